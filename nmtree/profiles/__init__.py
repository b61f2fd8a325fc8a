"""Profiles: small TOML files that say which runs to make, and with which settings."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from nmtree import config, methods
from nmtree.data import names
from nmtree.errors import InputError, unknown
from nmtree.files import decode_text, read_bytes

BUILT_IN = tuple(sorted(path.stem for path in Path(__file__).parent.glob("*.toml")))
_SELECTORS = ("methods", "datasets", "tuning")
_OF_A_RUN = ("method", "variant", "trained_on", "prepared_with", "weights")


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
    runs: list[dict[str, Any]] = field(default_factory=list)  # further ones, such as ablations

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
        content = tomllib.loads(
            path.read_text("utf-8")
            if path.parent == Path(__file__).parent
            else decode_text(read_bytes(path))
        )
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
    if "runs" in content:
        values["runs"] = [_run(item, path) for item in content["runs"]]
    return Profile(path.stem, path, **values)


def _dataset(name: str, folder: Path) -> str:
    return names.canonical(folder / Path(name).expanduser() if Path(name).suffix else name)


def _override(item: object, path: Path) -> dict[str, Any]:
    if not isinstance(item, dict) or not all(
        isinstance(item.get(key, []), list) for key in ("methods", "datasets")
    ):
        raise InputError(f"{path}: an override is a table, and its methods and datasets are lists.")
    settings = {key: value for key, value in item.items() if key not in _SELECTORS}
    result = item | config.checked(settings, str(path), path.parent)
    if "methods" in item:
        result["methods"] = [methods.canonical(method) for method in item["methods"]]
    if "datasets" in item:
        named = map(str, item["datasets"])
        groups = "table", *names.JOINTS
        result["datasets"] = [d if d in groups else _dataset(d, path.parent) for d in named]
    if not isinstance(item.get("tuning", False), bool):
        raise InputError(f"{path}: tuning is true or false, without quotes.")
    return result


def _run(item: object, path: Path) -> dict[str, Any]:
    """A further run, as the arguments of its job."""
    if not isinstance(item, dict) or "method" not in item:
        raise InputError(f"{path}: each of the runs is a table that names its method.")
    if item.get("trained_on", names.JOINT) not in names.JOINTS:
        raise InputError(f"{path}: {unknown('trained_on', item['trained_on'], names.JOINTS)}")
    run = {key: item[key] for key in _OF_A_RUN if key in item}
    settings = {key: value for key, value in item.items() if key not in run}
    if "variant" in run:
        methods.plain_name(run["variant"], f"{path}: a run's")
    if not str(run.get("weights", "shipped")).startswith("shipped"):
        run["weights"] = path.parent / Path(str(run["weights"])).expanduser()
    return run | {
        "method": methods.canonical(item["method"]),
        "settings": config.checked(settings, str(path), path.parent),
    }
