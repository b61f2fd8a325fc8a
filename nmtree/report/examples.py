"""The seeded rule that draws the examples of the qualitative figures."""

from collections.abc import Collection, Sequence

import pandas as pd

from nmtree import methods
from nmtree.experiment import Run
from nmtree.explain.example import Example


def sample(
    predictions: pd.DataFrame, right: int, wrong: int, prefer: Collection[str] = ()
) -> list[int]:
    """The `example` of some successes, then of some failures, drawn with a fixed seed.

    Where there are enough, they have one of the images in `prefer`, and four words or more.
    """
    rows = predictions.query("prediction >= 0").sample(frac=1, random_state=0)
    rank = 2 * rows.image.isin(prefer) + (rows.words >= 4)
    rows = rows.iloc[(-rank).argsort(kind="stable")]
    return [*rows.example[rows.correct].head(right), *rows.example[~rows.correct].head(wrong)]


def showcase(runs: list[Run], method: str) -> Run | None:
    """A method's first run; on the dataset with the longest expressions."""
    own = [run for run in runs if run.method == method and run.variant in methods.MAIN_VARIANTS]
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
    if where or (rows.regions != "det").any():
        rows = rows.query(where or "regions != 'det'")
    chosen = sample(rows, right, wrong, run.images_with_pictures())
    return [run.example(i, masks=masks) for i in chosen]
