"""What runs have measured, and the files in which a results folder keeps it.

`predictions.csv.xz`, `perturbed.csv.xz` and `assembly.csv.xz` hold the answers, and `runs.json`
describes the runs. `metrics.csv` follows from those. Format 1 of `runs.json` has fewer fields and
no answers beside it; a folder older than that has only `metrics.csv`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from nmtree import metrics
from nmtree.errors import InputError, check_format
from nmtree.experiment.run import RUN, Run
from nmtree.files import expecting, read_csv, read_json, write_csv, write_text

FORMAT = 2
_IMAGE = ["dataset", "split", "regions", "image"]
_FILES = {  # and their columns
    "predictions": [
        *_IMAGE, "expression_id", "words", "depth", "kind", *RUN, "correct", *metrics.COUNTED,
    ],
    "perturbed": [*_IMAGE, "n", "perturbation", *RUN, "correct"],
    "assembly": ["dataset", "split", "image", "tag", *RUN, "module", "n"],
}  # fmt: skip
_OF_THE_RECORD = [
    "method", "variant", "dataset", "seed", "backbone", "n_train", "n_train_official", "departures",
    "command", "commit", "versions", "machine", "cpu_seconds", "finished",
]  # fmt: skip


def _described(run: Run) -> dict[str, Any]:
    """Its entry in `runs.json`."""
    label = run.label
    if run.record.settings["model"].get("supervision") == "strong" and run.variant != "strong":
        label += ", strong supervision"
    notes, evaluations = {run.dataset: run.record.notes}, []
    for each in run.evaluations:
        notes[each.dataset] = list(dict.fromkeys(notes.get(each.dataset, []) + each.notes))
        official = {row["split"]: row["n_official"] for row in each.metrics}
        about = metrics.Measured(
            each.dataset, each.regions, [*official], official, each.perturbation
        )
        evaluations.append(about._asdict())
    record = {name: getattr(run.record, name) for name in _OF_THE_RECORD}
    names = {"name": run.folder.name, "label": label, "features": run.features}
    return names | record | {"notes": notes, "evaluations": evaluations}


def _answers(run: Run) -> pd.DataFrame:
    rows = run.predictions().astype({"expression_id": str})
    return rows.assign(kind=rows.get("kind", ""), **metrics.counted(rows).astype("Int64"))


def _perturbed_answers(run: Run) -> pd.DataFrame:
    rows = run.predictions(perturbed=True).query("perturbation != ''")
    groups = rows.groupby([*_IMAGE, "perturbation", *RUN], as_index=False)
    return groups.correct.agg(correct="sum", n="size")


def _nodes(run: Run) -> pd.DataFrame:
    rows = metrics.of_test(run.assembly())
    rows["tag"] = rows.tag.astype(str).str[:2]
    return rows.groupby(_FILES["assembly"][:-1], as_index=False).word.agg(n="size")


@dataclass(frozen=True, eq=False)
class Measurements:
    metrics: pd.DataFrame  # a row for each run and measurement
    runs: list[dict[str, Any]]  # as in `runs.json`
    read_from: Path | None = None  # the folder that had them saved
    changes: list[str] = field(default_factory=list)  # from the profile's full run
    finished: Sequence[Run] = ()  # the runs themselves, unless they were read from a folder

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Measurements":
        rows = [row for run in runs for row in run.metrics().to_dict("records")]
        return cls(metrics.as_frame(rows), list(map(_described, runs)), finished=runs)

    @classmethod
    def load(cls, folder: str | Path, anew: bool = False) -> "Measurements":
        """What a results folder has saved, if anything. `anew` measures its answers again."""
        folder = Path(folder).expanduser()
        if not (anew or (folder / "metrics.csv").exists()):
            return cls.of([])
        with expecting("a folder of results", folder):
            path = folder / "runs.json"
            rows = None if anew else read_csv(folder / "metrics.csv")[metrics.COLUMNS]
            if not (anew or path.exists()):
                from nmtree.stored import runs_of_metrics

                return cls(metrics.as_frame(rows), runs_of_metrics(rows), folder)
            content = read_json(path)
            check_format(content.get("format"), FORMAT, path)
            if anew:
                rows = _measured(folder, content["runs"])
            return cls(metrics.as_frame(rows), content["runs"], folder, content["changes"])

    def only(self, rows: pd.Series) -> "Measurements":
        """Those rows of `metrics`, and their runs."""
        names = set(self.metrics.run[rows])
        runs = [run for run in self.runs if run["name"] in names]
        finished = [run for run in self.finished if run.folder.name in names]
        return replace(self, metrics=self.metrics[rows], runs=runs, finished=finished)

    def _rows(self, name: str, of_run: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
        frames = [of_run(run)[_FILES[name]] for run in self.finished]
        if self.read_from:
            frames = list(map(read_csv, self.read_from.glob(f"{name}.csv.xz")))
        rows = pd.concat(frames or [pd.DataFrame(columns=_FILES[name])], ignore_index=True)
        return rows[rows.run.isin(self.metrics.run) & rows.dataset.isin(self.metrics.dataset)]

    def predictions(self) -> pd.DataFrame:
        """A row for each run and unperturbed expression, without its words or any box."""
        return self._rows("predictions", _answers)

    def perturbed(self) -> pd.DataFrame:
        """A row for each run, perturbation and image: `correct` of its `n` expressions."""
        return self._rows("perturbed", _perturbed_answers)

    def assembly(self) -> pd.DataFrame:
        """NMTree's `n` inner nodes by run, test image, module, and a tag's first two letters."""
        is_tree = self.metrics.method.isin(["nmtree", "nmtree_released"])
        return self.only(is_tree)._rows("assembly", _nodes)

    def save(self, folder: Path, profile: str, description: str) -> None:
        """Rows are sorted by expression and then by run, which packs far smaller."""
        frames = self.predictions(), self.perturbed(), self.assembly()
        for name, frame in zip(_FILES, frames, strict=True):
            write_csv(frame.sort_values(_FILES[name][:5]), folder / f"{name}.csv.xz")
        write_csv(self.metrics, folder / "metrics.csv")
        content = {"format": FORMAT, "profile": profile, "description": description}
        content |= {"changes": self.changes, "runs": self.runs}
        write_text(folder / "runs.json", json.dumps(content, indent=1) + "\n")


def _measured(folder: Path, runs: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The rows of `metrics.csv`, from a folder's answers."""
    intact = read_csv(folder / "predictions.csv.xz").assign(perturbation="")
    if set(intact.run) != {run["name"] for run in runs}:
        raise InputError(f"The predictions in {folder} are of other runs than its runs.json lists.")
    answers: dict[Any, pd.DataFrame] = {}
    for rows in intact, read_csv(folder / "perturbed.csv.xz"):
        answers.update(list(rows.groupby(["run", "dataset", "regions", "perturbation"])))
    for run in runs:
        for about in (metrics.Measured(**each) for each in run["evaluations"]):
            key = run["name"], about.dataset, about.regions, about.perturbation
            if key in answers:
                for row in metrics.measure(answers[key], about, "pooled" in about.splits):
                    yield run | row | {"run": run["name"]}
