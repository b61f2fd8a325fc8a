"""All that a table needs, as plain data that a results folder keeps: `metrics.csv`, `runs.json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pandas as pd

from nmtree import methods, metrics
from nmtree.data import names
from nmtree.errors import InputError, check_format
from nmtree.experiment.run import Run
from nmtree.files import expecting, read_csv, read_json, write_csv, write_text

FORMAT = 1


@dataclass(frozen=True)
class RunSummary:
    """What a run's figures must be read with."""

    name: str  # as in the column `run` of the metrics
    method: str
    variant: str
    label: str
    dataset: str  # what it was trained on
    features: str
    backbone: bool = False  # it repeats another run with other features
    n_train: int = 0
    n_train_official: int | None = None
    departures: list[str] = field(default_factory=list)  # from its paper's settings
    notes: dict[str, list[str]] = field(default_factory=dict)  # by dataset

    @property
    def joint(self) -> bool:
        return self.dataset in names.JOINTS


def _summary(run: Run) -> RunSummary:
    notes = {run.dataset: list(run.record.notes)}
    for each in run.evaluations:
        notes[each.dataset] = list(dict.fromkeys(notes.get(each.dataset, []) + each.notes))
    return RunSummary(
        name=run.folder.name,
        method=run.method,
        variant=run.variant,
        label=run.label,
        dataset=run.dataset,
        features=run.features,
        backbone=run.job is not None and run.job.backbone,
        n_train=run.record.n_train,
        n_train_official=run.record.n_train_official,
        departures=run.record.departures,
        notes=notes,
    )


def _summaries_without_notes(rows: pd.DataFrame) -> list[RunSummary]:
    """For a folder that has only `metrics.csv`. A run's name starts with its dataset."""
    runs = rows[["run", "method", "variant", "features"]].drop_duplicates()
    return [
        RunSummary(
            name=name,
            method=method,
            variant=variant,
            label=methods.label(method, variant),
            dataset=name.rpartition(f"-{method}-")[0],
            features=features,
        )
        for name, method, variant, features in runs.itertuples(index=False)
    ]


@dataclass(frozen=True, eq=False)
class Measurements:
    metrics: pd.DataFrame  # a row for each run and measurement
    runs: list[RunSummary]
    read_from: Path | None = None  # the folder that had them saved; None for runs in `work/`
    changes: list[str] = field(default_factory=list)  # from the profile's full run

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Measurements":
        rows = [row for run in runs for row in run.metrics().to_dict("records")]
        return cls(metrics.as_frame(rows), [_summary(run) for run in runs])

    @classmethod
    def load(cls, folder: str | Path) -> "Measurements":
        """What a results folder has saved; nothing, if it has no `metrics.csv`."""
        folder = Path(folder).expanduser()
        if not (folder / "metrics.csv").exists():
            return cls.of([])
        with expecting("a table of metrics", folder / "metrics.csv"):
            rows = metrics.as_frame(read_csv(folder / "metrics.csv")[metrics.COLUMNS])
        if not (path := folder / "runs.json").exists():
            return cls(rows, _summaries_without_notes(rows), folder)
        with expecting("a list of runs", path):
            content = read_json(path)
            check_format(content.get("format"), FORMAT, path)
            return cls(
                rows, [RunSummary(**run) for run in content["runs"]], folder, content["changes"]
            )

    def save(self, folder: Path) -> None:
        write_csv(self.metrics, folder / "metrics.csv")
        lines = ",\n".join(json.dumps(asdict(run)) for run in self.runs)
        start = f'"format": {FORMAT}, "changes": {json.dumps(self.changes)}'
        write_text(folder / "runs.json", f'{{{start}, "runs": [\n{lines}\n]}}\n')

    def only(self, runs: Sequence[RunSummary]) -> "Measurements":
        own = self.metrics.run.isin([run.name for run in runs])
        return replace(self, metrics=self.metrics[own], runs=list(runs))


def holds_full_run(folder: Path) -> bool:
    """Whether a results folder has the figures of a whole profile, as it is written."""
    try:
        saved = Measurements.load(folder)
    except InputError:
        return False
    return bool(saved.runs) and not saved.changes
