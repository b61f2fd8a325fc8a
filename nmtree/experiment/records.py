"""The JSON files of a run's folder: its record, and one for each evaluation."""

import functools
import json
import platform
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from nmtree import __version__
from nmtree.errors import check_format
from nmtree.files import expecting, read_json, write_text

FORMAT = 2  # format 1 lacks the fields that have a default


@dataclass(frozen=True, kw_only=True)
class Stored:
    """A record in a JSON file, which also knows the files that it vouches for."""

    sizes: dict[str, int] = field(default_factory=dict)  # in bytes, by name in the same folder

    def save(self, path: Path) -> None:
        write_text(path, json.dumps({"format": FORMAT, **asdict(self)}, indent=1))

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_json(path)
        check_format(
            content.pop("format", None) if isinstance(content, dict) else None, FORMAT, path
        )
        with expecting("one of nmtree's records", path):
            return cls(**content)


def sizes_of(*paths: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in paths if path.exists()}


def is_whole(kind: type[Stored], path: Path) -> bool:
    """Whether the record is there, and none of its files was deleted or cut short."""
    try:
        json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    sizes = kind.load(path).sizes
    return sizes == sizes_of(*(path.with_name(name) for name in sizes))


@dataclass(frozen=True, kw_only=True)
class Record(Stored):
    """`run.json`."""

    method: str
    variant: str
    seed: int
    dataset: str
    features: str
    notes: list[str]
    settings: dict[str, dict[str, Any]]  # of the data, the model and the training
    data_hash: str
    n_train: int
    n_train_official: int | None
    start: str | None  # the checkpoint that it began from
    device: str
    cpu_seconds: float
    history: list[dict[str, float]]  # an entry for each epoch
    commit: str | None
    versions: dict[str, str]
    code: str = ""  # a hash of the model's code


@dataclass(frozen=True, kw_only=True)
class Evaluation(Stored):
    """`NAME.json`, beside the predictions in `NAME.csv` and the assembly in `NAME.modules.csv`."""

    dataset: str
    kind: str  # the regions, or the perturbation
    notes: list[str]
    metrics: list[dict[str, Any]]

    @property
    def regions(self) -> str:
        return str(self.metrics[0]["regions"]) if self.metrics else self.kind

    @property
    def perturbation(self) -> str:
        return "" if self.kind == self.regions else self.kind


@functools.cache
def commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        with suppress(OSError, subprocess.CalledProcessError):
            found = subprocess.check_output(command, cwd=checkout, stderr=subprocess.DEVNULL)
            return found.decode().strip()
    return None


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "nmtree": __version__}
    for package in ("torch", "numpy", "h5py", "pandas", "spacy", "timm", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
