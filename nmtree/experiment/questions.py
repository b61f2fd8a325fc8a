"""What a study asks of any model, and how another model's answers become rows like ours."""

import numpy as np
import pandas as pd

from nmtree import metrics
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import BOX, TRUE_BOX, expressions
from nmtree.experiment.plan import Job
from nmtree.experiment.run import with_numeric_ids
from nmtree.prepare.spec import Spec

_ASKED = ["split", "image", "expression_id", "expression", *TRUE_BOX, "true_category"]


def questions(job: Job, spec: Spec) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The expressions of one of a job's evaluations, and the regions of their images.

    A dataset's come from its annotations, so no network is needed.
    """
    if names.is_prepared(spec.dataset):
        data = spec.load()
        dataset, regions = data.dataset, data.regions
        if np.isnan(data.true_box).all():
            raise InputError(f"This prepared file of {dataset} lacks the true boxes.")
        asked = expressions(data)
        asked[["width", "height"]] = data.image_size[data.image].astype(int)
        listed = np.repeat(data.images, data.region_count), *data.boxes.T, data.spelt("category")
        region_rows = [*dict.fromkeys(zip(*listed, strict=True))]  # an image may have copies
    else:
        from nmtree.prepare.selection import annotated  # a prepared file does without it

        dataset, regions, scenes = names.short(spec.dataset), spec.regions, annotated(spec).scenes
        rows = [
            (e.split, s.id, e.id, e.text, *s.truth(e)[0], s.truth(e)[1], s.width, s.height)
            for s in scenes
            for e in s.expressions
        ]
        region_rows = [
            (s.id, *box, category)
            for s in scenes
            for box, category in zip(s.regions.boxes, s.regions.categories, strict=True)
        ]
        asked = pd.DataFrame(rows, columns=[*_ASKED, "width", "height"])
        asked["expression_id"] = [n if own == "" else own for n, own in asked.expression_id.items()]
    asked = with_numeric_ids(asked[~asked.split.isin(job.unreported)]).assign(regions=regions)
    candidates = pd.DataFrame(region_rows, columns=["image", *BOX, "category"])
    candidates = candidates[candidates.image.isin(asked.image)]
    for frame, box in (asked, TRUE_BOX), (candidates, BOX):
        frame[box] = frame[box].astype(float).round(2)
        frame.insert(0, "dataset", dataset)
    return asked, candidates


def metrics_of(scored: pd.DataFrame) -> pd.DataFrame:
    """The metrics of what `Study.score` gave; also of the answered expressions alone."""
    found = []
    for _, own in scored.groupby(["dataset", "run"], sort=False):
        run = dict(own.iloc[0])  # `as_frame` keeps the columns that name the run
        splits = sorted({*own.split}, key=names.split_order)
        about = metrics.Measured(run["dataset"], run["regions"], splits, {})
        found += [run | row for row in metrics.measure(own, about, pooled=True)]
        if not own.answered.all():
            part = metrics.measure(own[own.answered], about, pooled=True)
            found += [run | row | {"metric": f"{row['metric']}_answered"} for row in part]
    return metrics.as_frame(found)
