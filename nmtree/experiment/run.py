"""A finished run: the files of its folder, its model, its predictions, and any of its examples.

Beside the checkpoint, the folder has the record `run.json`, and for each evaluation a record
`NAME.json`, the predictions in `NAME.csv` and the assembly in `NAME.modules.csv`. `runner.py`
writes them, and names each field.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import pandas as pd
from torch import Tensor, nn

from nmtree.checkpoint import Checkpoint
from nmtree.errors import InputError, check_format
from nmtree.evaluate import BOX, TRUE_BOX
from nmtree.experiment.plan import Job
from nmtree.files import expecting, read_csv, read_json, write_text
from nmtree.metrics import as_frame

if TYPE_CHECKING:
    from nmtree.experiment.gallery import Example, Gallery, Scene

FORMAT = 3
RUN = ["method", "variant", "features", "seed", "run"]
PREDICTIONS = [
    *RUN, "dataset", "split", "regions", "example", "image", "expression_id", "expression",
    "correct", "probability", *BOX, "category", *TRUE_BOX, "true_category", "words", "depth",
    "target", "prediction",
]  # fmt: skip
ASSEMBLY = [*RUN, "dataset", "split", "image", "word", "tag", "module"]


def write_record(path: Path, *files: Path, **fields: object) -> None:
    """It is written last, and vouches for the `files` beside it by their sizes."""
    sizes = {file.name: file.stat().st_size for file in files if file.exists()}
    write_text(path, json.dumps({"format": FORMAT, "sizes": sizes, **fields}, indent=1))


def is_whole(record: Path) -> bool:
    """Whether the record is there, and none of its files was deleted or cut short."""
    try:
        sizes = json.loads(record.read_bytes())["sizes"]
        return all(record.with_name(name).stat().st_size == sizes[name] for name in sizes)
    except (OSError, ValueError):
        return False


def read_record(path: Path) -> SimpleNamespace:
    content = read_json(path)
    check_format(content.get("format"), FORMAT, path)
    if content["format"] < FORMAT:
        from nmtree.stored import upgrade_record

        content = upgrade_record(content)
    return SimpleNamespace(**content, path=path)


def joined(frames: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """End to end, with `columns` first; they are there even if no frame has them."""
    frame = pd.concat(frames or [pd.DataFrame()], ignore_index=True)
    frame = frame.reindex(columns=[*dict.fromkeys([*columns, *frame])])
    return frame.astype({"correct": bool}) if "correct" in columns else frame


def with_numeric_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """Ids are text, unless all of them are plain numbers."""
    if "expression_id" not in rows:
        return rows
    ids = rows.expression_id.astype(str)
    are_numbers = ids.str.fullmatch(r"0|[1-9]\d{0,17}").all()
    return rows.assign(expression_id=ids.astype(int) if are_numbers else ids)


class Run:
    """`Study.runs()` gives these. `Run(folder)` opens any run's folder, but has no examples."""

    def __init__(self, folder: str | Path, job: Job | None = None) -> None:
        self.folder, self.job = Path(folder).expanduser(), job
        paths = job.evaluation_records if job else sorted(self.folder.glob("*-*.json"))
        with expecting("the folder of a run", folder):
            self.record = record = read_record(self.folder / "run.json")
            self.method, self.variant, self.label = record.method, record.variant, record.label
            self.dataset, self.seed = record.dataset, record.seed
            #: what describes a region, and after a plus sign the method's evidence
            self.features = f"{record.features}+{record.evidence}".removesuffix("+")
            self.evaluations = [*map(read_record, paths)]
            for each in self.evaluations:  # its `kind` is the regions, or else the perturbation
                each.regions = each.metrics[0]["regions"] if each.metrics else each.kind
                each.perturbation = "" if each.kind == each.regions else each.kind
        values = self.method, self.variant, self.features, self.seed, self.folder.name
        self._columns = dict(zip(RUN, values, strict=True))

    def __repr__(self) -> str:
        return f"Run of {self.label} on {self.dataset}, seed {self.seed}"

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.load(self.folder)

    @property
    def model(self) -> nn.Module:
        """The trained torch module. `example` and `tensors` run this very object."""
        return self.checkpoint.model

    def metrics(self) -> pd.DataFrame:
        """Its rows of `metrics.csv`."""
        return as_frame([self._columns | row for each in self.evaluations for row in each.metrics])

    def curve(self) -> pd.DataFrame:
        """Loss and validation accuracy after each epoch."""
        own = {"dataset": self.dataset} | self._columns
        return pd.DataFrame([own | epoch for epoch in self.record.history])

    def _read(self, evaluation: SimpleNamespace, suffix: str = ".csv") -> pd.DataFrame:
        rows = with_numeric_ids(read_csv(evaluation.path.with_suffix(suffix)))
        return rows.assign(dataset=evaluation.dataset, **self._columns)

    def predictions(self, perturbed: bool = False) -> pd.DataFrame:
        """A row for each expression and kind of regions. Row `i` is `example(i)`.

        With `perturbed`, the answers to perturbed expressions follow, and `perturbation` says how.
        """
        frames = [
            self._read(each).assign(regions=each.regions, perturbation=each.perturbation)
            for each in self.evaluations
            if perturbed or not each.perturbation
        ]
        rows = joined(frames, [*PREDICTIONS, "perturbation"])
        rows["example"] = rows.index.where(rows.perturbation == "", -1)
        return rows if perturbed else rows.drop(columns="perturbation")

    def assembly(self) -> pd.DataFrame:
        """A row for each Sum and Comp node of the evaluation splits; none without a tree."""
        first: dict[str, SimpleNamespace] = {}
        for each in self.evaluations:
            if each.path.with_suffix(".modules.csv").exists():
                first.setdefault(each.dataset, each)
        return joined([self._read(each, ".modules.csv") for each in first.values()], ASSEMBLY)

    @cached_property
    def _places(self) -> "list[tuple[Gallery, int]]":
        """For each row of `predictions()`: its evaluation's examples, and its place among them."""
        from nmtree.experiment.gallery import Gallery  # training does without its libraries

        if not self.job:
            raise InputError("Examples need the run's data: take the run from `Study.runs()`.")
        places = []
        for spec, each in zip(self.job.evaluations, self.evaluations, strict=True):
            if not each.perturbation:
                gallery = Gallery(spec, self.checkpoint, self._read(each))
                places += [(gallery, place) for place in gallery.answers.index]
        return places

    def _locate(self, i: int) -> "tuple[Gallery, int, bool]":
        """Row `i` of `predictions()`: its examples, its row there, and whether it was right."""
        try:
            gallery, place = self._places[i]
        except (IndexError, TypeError) as error:
            last = len(self._places) - 1
            raise InputError(f"There is no example {i!r}: this run has 0 to {last}.") from error
        rows = gallery.prepared.rows(*gallery.answers.split.unique())
        return gallery, rows[place], bool(gallery.answers.correct[place])

    def example(self, i: int, flip: Sequence[int] = (), masks: bool = False) -> "Example":
        """Row `i` of `predictions()`, with its picture and trace.

        `flip` lists inner nodes that take the other of Sum and Comp. `masks` adds the masks.
        """
        gallery, row, correct = self._locate(i)
        example = gallery.example(row, masks)
        if example.regions:
            trace = gallery.tracer.trace(row, flip)
            example = replace(example, trace=trace, answer=trace.index)
            correct = example.is_right(trace.index, gallery.prepared.regions)
        return replace(example, model=self.label, correct=correct)

    def tensors(self, i: int) -> dict[str, Tensor]:
        """What the forward pass computes on `example(i)`, with nodes in the order of the words."""
        gallery, row, _ = self._locate(i)
        if not gallery.scene(row).regions:
            raise InputError(f"Example {i} has no candidate regions, so the model did not run.")
        return gallery.tracer.tensors(row)

    def scene(self, i: int) -> "Scene":
        """The picture and candidates of `example(i)`, to ask other things of."""
        gallery, row, _ = self._locate(i)
        return gallery.scene(row)

    def images_with_pictures(self) -> set[str]:
        """Those of `predictions().image` whose photo is there."""
        sources = (gallery.source for gallery in dict(self._places))
        return {scene.id for each in sources if each for scene in each.scenes if scene.picture}

    def probe(self, photos: int = 250) -> pd.DataFrame:
        """Its answers, as `nmtree.ground` gives them, to questions about absent things and plurals.

        The questions are generated from the annotations of that many evaluation photos.
        """
        from nmtree.plus.exam import probe

        return probe(self, photos)
