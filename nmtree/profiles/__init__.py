"""Profiles: small TOML files that say which runs to make, and with which settings."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nmtree import config, methods
from nmtree.data import names
from nmtree.errors import InputError, unknown
from nmtree.files import decode_text, expecting, read_bytes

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
    overrides: list[dict[str, Any]] = field(default_factory=list)  # `[settings]` too
    runs: list[dict[str, Any]] = field(default_factory=list)  # further ones, such as ablations

    @property
    def is_built_in(self) -> bool:
        return self.path.parent == Path(__file__).parent

    def values(self, method: str, dataset: str, tuning: bool = False) -> dict[str, Any]:
        """The paper's settings, and then each of the profile's that selects this run."""
        values = methods.get(method).paper_values
        groups = {dataset, "table"} if names.is_file(dataset) else {dataset}
        for override in self.overrides:
            chosen = (
                method in override.get("methods", [method])
                and not groups.isdisjoint(override.get("datasets", groups))
                and tuning == override.get("tuning", tuning)
            )
            if chosen:
                values = config.overlaid(values, override["settings"])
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
    base = Profile(path.stem, path)
    with expecting("valid TOML", path):
        text = path.read_text("utf-8") if base.is_built_in else decode_text(read_bytes(path))
        content = tomllib.loads(text)
    if parent := str(content.pop("extends", "")):
        base = load(
            parent if parent in BUILT_IN else path.parent / parent, (*_seen, path.resolve())
        )
    settings, keys = content.pop("settings", {}), list(vars(base))[2:]
    for key, value in content.items():
        if key not in keys:
            raise InputError(f"{path}: {unknown('key', key, [*keys, 'extends', 'settings'])}")
        if type(value) is not type(getattr(base, key)):
            raise InputError(f"{path}: {key} must be of type {type(getattr(base, key)).__name__}.")
    if content.get("seeds", 1) < 1:
        raise InputError(f"{path}: seeds must be 1 or more.")
    if "seeds" in content:  # a number of its own holds for all
        content.setdefault("one_seed", [])
    # A profile's own settings come after all that it inherits, overrides included.
    own = [_table(item, _SELECTORS, path) for item in (settings, *content.get("overrides", []))]
    content["overrides"] = base.overrides + own
    if "runs" in content:
        content["runs"] = [_run(item, path) for item in content["runs"]]
    return replace(base, name=path.stem, path=path, **_with_names(content, path))


def _with_names(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Its lists of methods and datasets, however they are spelt. Paths count from the profile."""

    def dataset(name: str) -> str:
        if name in ("table", *names.JOINTS):
            return name
        return names.canonical(path.parent / Path(name).expanduser() if Path(name).suffix else name)

    for key in {"methods", "one_seed", "datasets", "optional"} & set(table):
        if not isinstance(table[key], list):
            raise InputError(f"{path}: {key} is a list.")
        spell = methods.canonical if key in ("methods", "one_seed") else dataset
        table[key] = [spell(str(name)) for name in table[key]]
    return table


def _table(item: object, keys: tuple[str, ...], path: Path) -> dict[str, Any]:
    """An override or a run: those of its own `keys` that it has, and the rest as `settings`."""
    if not isinstance(item, dict):
        raise InputError(f"{path}: the settings, each override and each run are tables.")
    if not isinstance(item.get("tuning", False), bool):
        raise InputError(f"{path}: tuning is true or false, without quotes.")
    own = _with_names({key: item.pop(key) for key in keys if key in item}, path)
    return own | {"settings": config.checked(item, str(path), path.parent)}


def _run(item: object, path: Path) -> dict[str, Any]:
    """A further run, as the arguments of its job."""
    run = _table(item, _OF_A_RUN, path)
    methods.plain_name(run.get("variant", "main"), f"{path}: a run's")
    if run.get("trained_on", names.JOINT) not in names.JOINTS:
        raise InputError(f"{path}: {unknown('trained_on', run['trained_on'], names.JOINTS)}")
    if not str(run.get("weights", "shipped")).startswith("shipped"):
        run["weights"] = path.parent / Path(str(run["weights"])).expanduser()
    return run | {"method": methods.canonical(run.get("method"))}
