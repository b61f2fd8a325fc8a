"""Profiles: small TOML files that say which runs to make, and with which settings."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from nmtree import config, methods
from nmtree.data import names
from nmtree.errors import InputError, unknown
from nmtree.files import decode_text, read_bytes

__all__: list[str] = []

BUILT_IN = ("demo", "layout", "photos", "paper_layout", "paper")
_SELECTORS = ("methods", "datasets", "tuning")
_GROUPS = ("table", *names.JOINTS, "refcoco_held_out")  # the last for release 1.0's profiles
_PATHS = {"vectors": (".txt", ".zip"), "detector": (".json",), "candidates": (".json",)}


@dataclass(frozen=True)
class Profile:
    name: str
    path: Path
    description: str = ""
    next: str = ""  # the profile to suggest afterwards
    datasets: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)  # datasets that run where they are present
    methods: list[str] = field(default_factory=lambda: list(methods.BUILT_IN))
    backbones: list[str] = field(default_factory=list)  # further features for NMTree's Table 2
    detected: bool = False  # evaluate on detected boxes and masks too
    joint: bool = False  # a method that can may train on all RefCOCO datasets together
    needs_gpu: bool = False  # warn if there is none
    seeds: int = 1
    one_seed: list[str] = field(default_factory=list)  # methods that `seeds` does not apply to
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_built_in(self) -> bool:
        return self.path.parent == Path(__file__).parent

    def values(self, method: str, dataset: str, tuning: bool = False) -> dict[str, Any]:
        """The paper's settings, then the profile's, then each override that selects this run."""
        values = config.overlaid(methods.get(method).paper_values, self.settings)
        groups = {dataset, "table"} if names.is_file(dataset) else {dataset}
        for override in self.overrides:
            chosen = (
                method in override.get("methods", [method])
                and not groups.isdisjoint(override.get("datasets", groups))
                and tuning == override.get("tuning", tuning)
            )
            if chosen:
                own = {k: v for k, v in override.items() if k not in _SELECTORS}
                values = config.overlaid(values, own)
        return values


def _number_or_flag(text: str) -> bool | int | float:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.lstrip("+-").replace("_", "").isdigit() else float(text)


def parse_settings(given: dict[str, Any] | list[str] | str) -> dict[str, Any]:
    """Settings from a dict, or from text such as "epochs=3; candidates=detector"."""
    if isinstance(given, dict):
        return _anchored(config.checked(given, "settings"), Path.cwd())
    values: dict[str, Any] = {}
    for item in given if isinstance(given, list) else str(given).split(";"):
        if item.strip():
            name, _, text = (part.strip() for part in item.partition("="))
            values[name] = text
            if type(config.DEFAULTS.get(name, "")) is not str:
                try:
                    values[name] = _number_or_flag(text.lower())
                except ValueError:
                    raise InputError(f"settings: cannot read {item!r} as NAME=VALUE.") from None
    return parse_settings(values)


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    paths = [name for name, ends in _PATHS.items() if values.get(name, "").lower().endswith(ends)]
    return values | {name: str(folder / Path(values[name]).expanduser()) for name in paths}


def load(name: str | Path, _seen: tuple[Path, ...] = ()) -> Profile:
    """A built-in profile by name, or a user's by path."""
    path = Path(name).expanduser().absolute()
    if str(name).strip().lower() in BUILT_IN:
        path = Path(__file__).with_name(f"{str(name).strip().lower()}.toml")
    elif not path.is_file():
        raise unknown("profile", str(name), [*BUILT_IN, "the path of a .toml file"])
    if path.resolve() in _seen:
        raise InputError(f"{path} extends itself.")
    try:
        content = tomllib.loads(decode_text(read_bytes(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error

    base = Profile(path.stem, path)
    if parent := str(content.pop("extends", "")):
        base = load(
            parent if parent in BUILT_IN else path.parent / parent, (*_seen, path.resolve())
        )
    keys = [f.name for f in fields(Profile)][2:]
    for key, value in content.items():
        if key not in keys:
            raise InputError(f"{path}: {unknown('key', key, [*keys, 'extends'])}")
        if type(value) is not type(getattr(base, key)):
            raise InputError(f"{path}: {key} must be of type {type(getattr(base, key)).__name__}.")
    values = {key: content.get(key, getattr(base, key)) for key in keys}
    if values["seeds"] < 1:
        raise InputError(f"{path}: seeds must be 1 or more.")
    for key in ("datasets", "optional"):
        values[key] = [_dataset(str(dataset), path.parent) for dataset in values[key]]
    for key in ("methods", "one_seed"):
        values[key] = [methods.canonical(method) for method in values[key]]
    if "seeds" in content and "one_seed" not in content:  # a number of its own holds for all
        values["one_seed"] = []
    # A profile's own settings come after all that it inherits, overrides included.
    own = [
        _override(item, path)
        for item in (content.get("settings", {}), *content.get("overrides", []))
    ]
    values["settings"] = base.settings if parent else own.pop(0)
    values["overrides"] = base.overrides + own
    return Profile(path.stem, path, **values)


def _dataset(name: str, folder: Path) -> str:
    return names.canonical(folder / Path(name).expanduser() if Path(name).suffix else name)


def _override(item: object, path: Path) -> dict[str, Any]:
    if not isinstance(item, dict) or not all(
        isinstance(item.get(key, []), list) for key in ("methods", "datasets")
    ):
        raise InputError(f"{path}: an override is a table, and its methods and datasets are lists.")
    settings = {key: value for key, value in item.items() if key not in _SELECTORS}
    result = item | _anchored(config.checked(settings, str(path)), path.parent)
    if "methods" in item:
        result["methods"] = [methods.canonical(method) for method in item["methods"]]
    if "datasets" in item:
        named = map(str, item["datasets"])
        result["datasets"] = [d if d in _GROUPS else _dataset(d, path.parent) for d in named]
    if not isinstance(item.get("tuning", False), bool):
        raise InputError(f"{path}: tuning is true or false, without quotes.")
    return result
