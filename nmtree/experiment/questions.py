"""What a study asks of any model, and how another model's answers become rows like ours."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nmtree import metrics
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import BOX, TRUE_BOX
from nmtree.experiment.answers import judged
from nmtree.experiment.plan import Job
from nmtree.experiment.run import PREDICTIONS, joined, with_numeric_ids
from nmtree.prepare.spec import Spec

_ASKED = [
    "split",
    "image",
    "expression_id",
    "expression",
    *TRUE_BOX,
    "true_category",
    "width",
    "height",
]


class Questions(NamedTuple):
    """Those of one dataset."""

    about: metrics.Measured
    expressions: pd.DataFrame  # those that are evaluated
    candidates: pd.DataFrame  # the regions of their images


def _questions(spec: Spec, every_split: bool) -> Questions:
    if names.is_prepared(spec.dataset):
        data = spec.load()
        dataset, regions, official = data.dataset, data.regions, data.official
        if np.isnan(data.true_box).all():
            raise InputError(f"This prepared file of {dataset} lacks the true boxes.")
        images = np.array(data.images)
        rows: Any = zip(
            np.take(data.splits, data.split),
            images[data.image],
            data.expression_ids,
            data.texts,
            *data.true_box.T,
            data.true_categories,
            *data.image_size[data.image].T.tolist(),
            strict=True,
        )
        listed = images.repeat(data.region_count), *data.boxes.T, data.spelt("category")
        region_rows = [*dict.fromkeys(zip(*listed, strict=True))]  # an image may have copies
    else:
        from nmtree.prepare.selection import annotated  # a prepared file does without it

        source = annotated(spec)
        dataset, regions, official = names.short(spec.dataset), spec.regions, source.official
        rows = [
            (e.split, s.id, e.id, e.text, *s.truth(e)[0], s.truth(e)[1], s.width, s.height)
            for s in source.scenes
            for e in s.expressions
        ]
        region_rows = [
            (s.id, *box, category)
            for s in source.scenes
            for box, category in zip(s.regions.boxes, s.regions.categories, strict=True)
        ]
    asked = pd.DataFrame(rows, columns=_ASKED)
    asked["expression_id"] = [
        str(n if own == "" else own) for n, own in asked.expression_id.items()
    ]
    asked = with_numeric_ids(asked[every_split | ~asked.split.isin(names.LEARNING)])
    candidates = pd.DataFrame(region_rows, columns=["image", *BOX, "category"])
    candidates = candidates[candidates.image.isin(asked.image)]
    for frame, box in (asked, TRUE_BOX), (candidates, BOX):
        frame[box] = frame[box].astype(float).round(2)
        frame.insert(0, "dataset", dataset)
    splits = sorted({*asked.split}, key=names.split_order)
    return Questions(metrics.Measured(dataset, regions, splits, official), asked, candidates)


def questions_of(jobs: list[Job], datasets: list[str]) -> list[Questions]:
    """Each dataset's, as its first job is evaluated. A file that nothing trains on is all asked."""
    first: dict[str, Questions] = {}
    for job in sorted(jobs, key=lambda job: job.joint):
        for spec in job.evaluations:
            if spec.dataset not in first and (spec.dataset in datasets or job.dataset in datasets):
                first[spec.dataset] = _questions(
                    spec, names.is_file(spec.dataset) and not job.trains
                )
    if not first:
        raise InputError("This study has no run, and so no expressions.")
    return [*first.values()]


def scored(
    questions: list[Questions],
    answers: pd.DataFrame | str | Path,
    method: str,
    split: str = "",
    box_format: str | None = None,
    box_unit: str | None = None,
) -> pd.DataFrame:
    """Rows with the columns of `Run.predictions`."""
    if not isinstance(method, str) or not method.strip():
        raise InputError('Name the method, as in study.score(answers, "mine").')
    parts = [own.assign(regions=about.regions) for about, own, _ in questions]
    asked = pd.concat(parts, ignore_index=True)
    splits = list(asked.split.unique())
    wanted = asked.split.isin(names.split_names(split, splits) if split else splits)
    rows = judged(asked, answers, wanted, box_format, box_unit).drop(columns=["width", "height"])
    rows["run"] = method + "-seed" + rows.seed.astype(str)
    rows = rows.assign(method=method, variant="", features="", category="", example=-1)
    return joined([rows], PREDICTIONS)


def metrics_of(questions: list[Questions], rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of `metrics.csv` for what `scored` gave; also of the answered expressions alone."""
    found = []
    for about, *_ in questions:
        for _, own in rows[rows.dataset == about.dataset].groupby("run"):
            run = dict(own.iloc[0])  # `as_frame` keeps the columns that name the run
            found += [run | row for row in metrics.measure(own, about, pooled=True)]
            if not own.answered.all():
                part = metrics.measure(own[own.answered], about, pooled=True)
                found += [run | row | {"metric": f"{row['metric']}_answered"} for row in part]
    return metrics.as_frame(found)
