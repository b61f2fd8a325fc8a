"""The seeded rule that draws the examples of the qualitative figures."""

from collections.abc import Collection, Sequence

import pandas as pd

from nmtree import methods
from nmtree.experiment import Run
from nmtree.explain.example import Example

_LEAST_WORDS = 4


def sample(
    predictions: pd.DataFrame, right: int, wrong: int, prefer: Collection[str] = ()
) -> list[int]:
    """The `example` of some successes, then of some failures, drawn with a fixed seed.

    Where there are enough, they have four words or more, and one of the images in `prefer`.
    """
    rows = predictions[predictions.prediction >= 0]
    if (preferred := rows.image.isin(prefer)).any():
        rows = rows[preferred]
    chosen = []
    for outcome, count in ((True, right), (False, wrong)):
        pool = rows[rows.correct == outcome]
        if (pool.words >= _LEAST_WORDS).sum() >= count:
            pool = pool[pool.words >= _LEAST_WORDS]
        chosen += pool.example.sample(min(count, len(pool)), random_state=0).tolist()
    return chosen


def showcase(runs: list[Run], method: str, dataset: str = "") -> Run | None:
    """A method's first run; on the dataset with the longest expressions, unless one is named."""
    own = [run for run in runs if run.method == method and run.variant in methods.MAIN_VARIANTS]
    own = [run for run in own if dataset in ("", run.dataset)]
    preference = {"nested_shapes": 0, "refcocog": 1, "shapes": 3}
    return min(own, key=lambda run: preference.get(run.dataset, 2), default=None)


def draw_examples(
    run: Run,
    right: int,
    wrong: int,
    where: str = "",
    masks: bool = False,
    besides: Sequence[Example] = (),
) -> list[Example]:
    """A `sample` of a run's examples: on true boxes, or of those that fit the query `where`.

    No expression of `besides` is drawn again.
    """
    rows = run.predictions()
    rows = rows[~rows.expression.isin([each.expression for each in besides])]
    if where:
        rows = rows.query(where)
    elif (rows.regions != "det").any():
        rows = rows[rows.regions != "det"]
    if (rows.dataset == "refcocog").any():  # of a joint run's, it has the longest expressions
        rows = rows[rows.dataset == "refcocog"]
    return [
        run.example(i, masks=masks) for i in sample(rows, right, wrong, run.images_with_pictures())
    ]
