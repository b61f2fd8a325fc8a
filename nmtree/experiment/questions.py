"""What a study asks of any model, and how another model's answers become rows like ours."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nmtree import metrics
from nmtree.data import names
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.evaluate import BOX, TRUE_BOX
from nmtree.experiment.answers import judged
from nmtree.experiment.plan import Job
from nmtree.experiment.run import PREDICTIONS, joined, with_numeric_ids
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared

_ASKED = ["split", "image", "expression_id", "expression", *TRUE_BOX, "true_category"]


class Questions(NamedTuple):
    """Those of one dataset."""

    about: metrics.Measured
    expressions: pd.DataFrame  # those that are evaluated
    candidates: pd.DataFrame  # the regions of their images


def _rows_of_file(data: Prepared) -> tuple[list[tuple], list[tuple]]:
    if np.isnan(data.true_box).all():
        raise InputError(f"This prepared file of {data.dataset} lacks the true boxes.")
    images = np.array(data.images)
    said = np.array(data.splits)[data.split], images[data.image], data.expression_ids, data.texts
    truth = *data.true_box.T, data.true_categories, *data.image_size[data.image].T.tolist()
    regions = images.repeat(data.region_count), *data.boxes.T, data.spelt("category")
    return [*zip(*said, *truth, strict=True)], [*zip(*regions, strict=True)]


def _rows_of_scenes(scenes: list[Scene]) -> tuple[list[tuple], list[tuple]]:
    expressions, regions = [], []
    for scene in scenes:
        for e in scene.expressions:
            box, category = scene.truth(e)
            row = e.split, scene.id, e.id, e.text, *box.tolist(), category
            expressions.append((*row, scene.width, scene.height))
        each = zip(scene.regions.boxes.tolist(), scene.regions.categories, strict=True)
        regions += [(scene.id, *box, category) for box, category in each]
    return expressions, regions


def _questions(spec: Spec, every_split: bool) -> Questions:
    if names.is_prepared(spec.dataset):
        data = Prepared.load(Path(spec.dataset))
        dataset, regions, official = data.dataset, data.regions, data.official
        rows, region_rows = _rows_of_file(data)
    else:
        from nmtree.prepare.selection import annotated  # a prepared file does without it

        source = annotated(spec)
        dataset, regions, official = names.short(spec.dataset), spec.regions, source.official
        rows, region_rows = _rows_of_scenes(source.scenes)
    asked = pd.DataFrame(rows, columns=[*_ASKED, "width", "height"])
    asked["expression_id"] = [
        str(n if own == "" else own) for n, own in asked.expression_id.items()
    ]
    asked = with_numeric_ids(asked[every_split | ~asked.split.isin(names.LEARNING)])
    candidates = pd.DataFrame(region_rows, columns=["image", *BOX, "category"])
    candidates = candidates[candidates.image.isin(asked.image)]
    for frame, box in ((asked, TRUE_BOX), (candidates, BOX)):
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
    parts = [each.expressions.assign(regions=each.about.regions) for each in questions]
    asked = pd.concat(parts, ignore_index=True)
    splits = list(asked.split.unique())
    wanted = asked.split.isin(names.split_names(split, splits) if split else splits)
    rows = judged(asked, answers, wanted, box_format, box_unit).drop(columns=["width", "height"])
    run = method + "-seed" + rows.seed.astype(str)
    own = {"method": method, "variant": "", "features": "", "category": "", "example": -1}
    return joined([rows.assign(run=run, **own)], PREDICTIONS)


def metrics_of(questions: list[Questions], rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of `metrics.csv` for what `scored` gave; also of the answered expressions alone."""
    found = []
    for about, *_ in questions:
        for _, own in rows[rows.dataset == about.dataset].groupby("run"):
            run = own[["method", "variant", "features", "seed", "run"]].iloc[0].to_dict()
            found += [run | row for row in metrics.measure(own, about, pooled=True)]
            if not own.answered.all():
                part = metrics.measure(own[own.answered], about, pooled=True)
                found += [run | row | {"metric": f"{row['metric']}_answered"} for row in part]
    return metrics.as_frame(found)
