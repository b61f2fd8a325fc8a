"""Profiles: small TOML files that say which runs to make, and with which settings."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from nmtree import config, methods
from nmtree.data import names
from nmtree.errors import InputError, unknown
from nmtree.files import decode_text, expecting, read_bytes

_HERE = Path(__file__).parent
BUILT_IN = sorted(path.stem for path in _HERE.glob("*.toml"))
# The keys of an override and of a run that are no settings, each with a value of its type.
_OF_AN_OVERRIDE = {"methods": [], "datasets": [], "tuning": False}
_OF_A_RUN = {
    "method": "", "variant": "", "datasets": [], "trained_on": "", "weights": "",
    "prepared_with": {},
}  # fmt: skip


class Row(NamedTuple):
    """A row of a table, which is a run for each dataset and seed."""

    method: str
    variant: str = ""
    settings: dict[str, Any] = {}
    datasets: list[str] = []  # the only ones that it is run on; empty for all
    trained_on: str = ""  # a joint dataset, in place of each one
    weights: str | Path = ""  # to start from
    prepared_with: dict[str, Any] = {}  # the settings of a fuller model, whose files it reads
    backbone: str = ""  # other features, for Table 2


class Profile(NamedTuple):
    name: str
    path: Path
    description: str = ""
    next: str = ""  # the profile to suggest afterwards
    datasets: list[str] = []
    optional: list[str] = []  # datasets that run where they are present
    methods: list[str] = list(methods.BUILT_IN)
    backbones: list[str] = []  # further features for NMTree's Table 2
    detected: bool = False  # evaluate on detected boxes and masks too
    joint: bool = False  # a method that can may train on all RefCOCO datasets together
    needs_gpu: bool = False  # warn if there is none
    seeds: int = 1
    one_seed: list[str] = []  # methods that `seeds` does not apply to
    overrides: list[dict[str, Any]] = []  # `[settings]` too
    runs: list[Row] = []  # further ones, such as ablations

    @property
    def is_built_in(self) -> bool:
        return self.path.parent == _HERE

    def values(self, method: str, dataset: str, tuning: bool = False) -> dict[str, Any]:
        """The paper's settings, and then each of the profile's that selects this run."""
        values = methods.get(method).paper_values
        groups = {dataset, "table"} if names.is_file(dataset) else {dataset}
        for override in self.overrides:
            if (
                method in override.get("methods", [method])
                and not groups.isdisjoint(override.get("datasets", groups))
                and tuning == override.get("tuning", tuning)
            ):
                values = config.overlaid(values, override["settings"])
        return values


def load(name: str | Path, _seen: tuple[Path, ...] = ()) -> Profile:
    """A built-in profile by name, or a user's by path."""
    path, plain = Path(name).expanduser().absolute(), str(name).strip().lower()
    if plain in BUILT_IN:
        path = _HERE / f"{plain}.toml"
    elif not path.is_file():
        raise unknown("profile", str(name), [*BUILT_IN, "the path of a .toml file"])
    if path.resolve() in _seen:
        raise InputError(f"{path} extends itself.")
    base = Profile(path.stem, path)
    with expecting("valid TOML", path):
        text = path.read_text("utf-8") if base.is_built_in else decode_text(read_bytes(path))
        content = tomllib.loads(text)
    if parent := str(content.pop("extends", "")):
        source = parent if parent in BUILT_IN else path.parent / parent
        base = load(source, (*_seen, path.resolve()))
    settings, keys = content.pop("settings", {}), Profile._field_defaults
    own = _taken(content, keys, path)
    for key in content:
        raise InputError(f"{path}: {unknown('key', key, [*keys, 'extends', 'settings'])}")
    if own.get("seeds", 1) < 1:
        raise InputError(f"{path}: seeds must be 1 or more.")
    if "seeds" in own:  # a number of its own holds for all
        own.setdefault("one_seed", [])
    # A profile's own settings come after all that it inherits, overrides included.
    tables = settings, *own.get("overrides", [])
    own["overrides"] = base.overrides + [_table(each, _OF_AN_OVERRIDE, path) for each in tables]
    if "runs" in own:
        own["runs"] = [_row(_table(each, _OF_A_RUN, path), path) for each in own["runs"]]
    return base._replace(name=path.stem, path=path, **own)


def _taken(table: dict[str, Any], keys: dict[str, Any], path: Path) -> dict[str, Any]:
    """Takes those `keys` out of the table, with their types checked and their names spelt out."""

    def dataset(name: str) -> str:
        if name in ("table", *names.JOINTS):
            return name
        return names.canonical(path.parent / Path(name).expanduser() if Path(name).suffix else name)

    own = {key: table.pop(key) for key in keys if key in table}
    for key, value in own.items():
        kind = type(keys[key])
        if type(value) is not kind:
            advice = "Numbers, true and false are written without quotes."
            raise InputError(f"{path}: {key} must be of type {kind.__name__}. {advice}")
        if key in ("methods", "one_seed"):
            own[key] = [*map(methods.canonical, value)]
        elif key in ("datasets", "optional"):
            own[key] = [*map(dataset, map(str, value))]
        elif kind is dict:
            own[key] = config.checked(value, path, path.parent)
    return own


def _table(item: object, keys: dict[str, Any], path: Path) -> dict[str, Any]:
    """An override or a run: those of its own `keys` that it has, and the rest as `settings`."""
    if not isinstance(item, dict):
        raise InputError(f"{path}: the settings, each override and each run are tables.")
    return _taken(item, keys, path) | {"settings": config.checked(item, path, path.parent)}


def _row(run: dict[str, Any], path: Path) -> Row:
    methods.plain_name(run.get("variant", "main"), f"{path}: a run's")
    if run.get("trained_on", names.JOINT) not in names.JOINTS:
        raise InputError(f"{path}: {unknown('trained_on', run['trained_on'], names.JOINTS)}")
    if not run.get("weights", "shipped").startswith("shipped"):
        run["weights"] = path.parent / Path(run["weights"]).expanduser()
    return Row(methods.canonical(run.pop("method", None)), **run)
