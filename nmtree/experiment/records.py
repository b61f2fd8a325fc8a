"""The JSON files of a run's folder: its record, and one for each evaluation."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from nmtree.errors import check_format
from nmtree.files import expecting, read_json, write_text

FORMAT = 3  # the older ones lack some of the fields that have a default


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

    @classmethod
    def is_whole(cls, path: Path) -> bool:
        """Whether the record is there, and none of its files was deleted or cut short."""
        try:
            sizes = json.loads(path.read_bytes())["sizes"]
        except (OSError, ValueError):
            return False
        return sizes == sizes_of(*(path.with_name(name) for name in sizes))


def sizes_of(*paths: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in paths if path.exists()}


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
    label: str = ""  # as tables show it
    backbone: bool = False  # it repeats another run with other features
    departures: list[str] = field(default_factory=list)  # from its paper's settings
    machine: str = ""  # the GPU or the CPU
    command: str = ""
    finished: str = ""  # when, in ISO 8601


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
