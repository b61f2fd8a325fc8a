"""A finished run: its model, its predictions, and any one of its examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor, nn

from nmtree import methods, metrics
from nmtree.checkpoint import Checkpoint
from nmtree.config import ModelConfig
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import BOX, TRUE_BOX
from nmtree.experiment.plan import Job
from nmtree.experiment.records import Evaluation, Record
from nmtree.explain.tracer import Tracer
from nmtree.files import read_csv

if TYPE_CHECKING:
    from nmtree.data.records import Scene
    from nmtree.experiment.gallery import Gallery
    from nmtree.explain.example import Example

_OF_THE_RUN = ["method", "variant", "features", "seed", "run"]
PREDICTIONS = [
    *(*_OF_THE_RUN, "dataset", "split", "regions", "example", "image", "expression_id"),
    *("expression", "correct", "probability", *BOX, "category", *TRUE_BOX, "true_category"),
    *("words", "depth", "target", "prediction"),
]
ASSEMBLY = [*_OF_THE_RUN, "dataset", "split", "image", "word", "tag", "module"]


def joined(frames: Sequence[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """End to end, with `columns` first; they are there even if no frame has them."""
    frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    frame = frame.reindex(columns=[*columns, *frame.columns.difference(columns, sort=False)])
    return frame.astype({"correct": bool}) if "correct" in columns else frame


def with_numeric_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """Ids are text, unless all of them are plain numbers."""
    if "expression_id" in rows and rows.expression_id.str.fullmatch(r"0|[1-9]\d{0,17}").all():
        return rows.assign(expression_id=rows.expression_id.astype(int))
    return rows


class Run:
    """`Study.runs()` gives these. `Run(folder)` opens any run's folder, but has no examples."""

    def __init__(
        self, folder: str | Path, evaluations: Sequence[str] | None = None, job: Job | None = None
    ) -> None:
        self.folder, self.job = Path(folder).expanduser(), job
        self.record = Record.load(self.folder / "run.json")
        self.method, self.variant = self.record.method, self.record.variant
        self.dataset, self.seed = self.record.dataset, self.record.seed
        self._config = ModelConfig(**self.record.settings["model"])
        self.label = self.record.label or methods.label(self.method, self.variant, self._config)
        if evaluations is None:
            evaluations = sorted(path.stem for path in self.folder.glob("*-*.json"))
        self._names = list(evaluations)
        self.evaluations = [Evaluation.load(self.folder / f"{name}.json") for name in self._names]
        self._opened: dict[int, tuple[Gallery, Tracer]] = {}

    def __repr__(self) -> str:
        return f"Run of {self.label} on {self.dataset}, seed {self.seed}"

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.load(self.folder)

    @property
    def model(self) -> nn.Module:
        """The trained torch module. `example` and `tensors` run this very object."""
        return self.checkpoint.model

    @property
    def features(self) -> str:
        """What describes a region, and after a plus sign the method's evidence."""
        evidence = ""
        if methods.is_available(self.method) and self.method != "siglip":  # its name says so
            evidence = methods.configured(self.method, self._config).preprocessing.label
        return "+".join(filter(None, [self.record.features, evidence]))

    def _own_columns(self) -> dict[str, Any]:
        values = self.method, self.variant, self.features, self.seed, self.folder.name
        return dict(zip(_OF_THE_RUN, values, strict=True))

    def metrics(self) -> pd.DataFrame:
        """Its rows of `metrics.csv`."""
        own = self._own_columns()
        return metrics.as_frame([own | row for each in self.evaluations for row in each.metrics])

    def curve(self) -> pd.DataFrame:
        """Loss and validation accuracy after each epoch."""
        own = {"dataset": self.dataset} | self._own_columns()
        return pd.DataFrame([own | epoch for epoch in self.record.history])

    def _read(self, number: int) -> pd.DataFrame:
        evaluation, frame = self.evaluations[number], self.folder / f"{self._names[number]}.csv"
        rows = with_numeric_ids(read_csv(frame).assign(**self._own_columns()))
        return rows.assign(dataset=evaluation.dataset, regions=evaluation.regions)

    @cached_property
    def _intact(self) -> dict[int, pd.DataFrame]:
        numbers = [n for n, each in enumerate(self.evaluations) if not each.perturbation]
        return {number: self._read(number) for number in numbers}

    def predictions(self, perturbed: bool = False) -> pd.DataFrame:
        """A row for each expression and kind of regions. Row `i` is `example(i)`.

        With `perturbed`, the answers to perturbed expressions follow, and `perturbation` says how.
        """
        frame = joined(list(self._intact.values()), PREDICTIONS)
        frame["example"] = frame.index
        if not perturbed:
            return frame
        others = [
            self._read(number).assign(perturbation=each.perturbation, example=-1)
            for number, each in enumerate(self.evaluations)
            if each.perturbation
        ]
        return joined([frame.assign(perturbation=""), *others], PREDICTIONS)

    def assembly(self) -> pd.DataFrame:
        """A row for each Sum and Comp node of the evaluation splits; none without a tree."""
        found: dict[str, pd.DataFrame] = {}
        for name, evaluation in zip(self._names, self.evaluations, strict=True):
            path = self.folder / f"{name}.modules.csv"
            if evaluation.dataset not in found and path.exists():
                own = {"dataset": evaluation.dataset} | self._own_columns()
                found[evaluation.dataset] = read_csv(path).assign(**own)
        return joined(list(found.values()), ASSEMBLY)

    def _open(self, number: int) -> "tuple[Gallery, Tracer]":
        if self.job is None:
            raise InputError("Examples need the run's data: take the run from `Study.runs()`.")
        if number not in self._opened:
            from nmtree.experiment.gallery import Gallery  # training does without its libraries

            gallery = Gallery(self.job.evaluations[number])
            self._opened[number] = gallery, Tracer(self.checkpoint, gallery.prepared)
        return self._opened[number]

    def _locate(self, i: int) -> "tuple[Gallery, Tracer, int, bool]":
        """Row `i` of `predictions()`: its evaluation, its row there, and whether it was right."""
        places = [(n, place) for n, rows in self._intact.items() for place in range(len(rows))]
        if not hasattr(i, "__index__") or not -len(places) <= i < len(places):
            raise InputError(f"There is no example {i!r}: this run has 0 to {len(places) - 1}.")
        number, place = places[i]
        gallery, tracer = self._open(number)
        rows = self._intact[number]
        row = gallery.prepared.rows(*rows.split.unique())[place]
        return gallery, tracer, int(row), bool(rows.correct.iloc[place])

    def example(self, i: int, flip: Sequence[int] = (), masks: bool = False) -> "Example":
        """Row `i` of `predictions()`, with its picture and trace.

        `flip` lists inner nodes that take the other of Sum and Comp. `masks` adds the masks.
        """
        gallery, tracer, row, correct = self._locate(i)
        example = replace(gallery.example(row, masks), model=self.label, correct=correct)
        if not len(example.regions):
            return example
        trace = tracer.trace(row, flip)
        example = replace(example, trace=trace, answer=trace.index)
        return replace(example, correct=example.is_right(trace.index, gallery.prepared.regions))

    def tensors(self, i: int) -> dict[str, Tensor]:
        """What the forward pass computes on `example(i)`, with nodes in the order of the words."""
        gallery, tracer, row, _ = self._locate(i)
        if not len(gallery.scene(row).regions):
            raise InputError(f"Example {i} has no candidate regions, so the model did not run.")
        return tracer.tensors(row)

    def scene(self, i: int) -> "Scene":
        """The picture and candidates of `example(i)`, to ask other things of."""
        gallery, _, row, _ = self._locate(i)
        return gallery.scene(row)

    def probe(self, photos: int = 250) -> pd.DataFrame:
        """Its answers, as `nmtree.ground` gives them, to questions about absent things and plurals.

        The questions are generated from the annotations of that many evaluation photos.
        """
        from nmtree.plus.exam import probe

        if self.job is None or self.job.dataset not in names.ON_COCO:
            raise InputError("Probes need a run on the RefCOCO photos, from `Study.runs()`.")
        spec = self.job.training
        assert spec.root
        return probe(self.checkpoint, spec.root, photos, spec.config.detector)

    def images_with_pictures(self) -> set[str]:
        """Those of `predictions().image` whose photo is there."""
        return {image for n in self._intact for image in self._open(n)[0].images_with_pictures()}
