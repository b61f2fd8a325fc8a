"""The papers' qualitative figures, from examples, and the seeded rule that draws those."""

from collections.abc import Collection, Sequence

import pandas as pd
from matplotlib.figure import Figure

from nmtree.errors import InputError
from nmtree.explanation import figures
from nmtree.explanation.example import Example
from nmtree.explanation.trace import Trace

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


def _trace(example: Example) -> Trace:
    if example.trace is None:
        raise InputError(f"The example {example.expression!r} has no answer to draw.")
    return example.trace


def plot_comp(examples: Sequence[Example]) -> Figure:
    """NMTree's Figures 6 and 8: the context and the output of each example's first Comp."""
    if not examples or not all(example.comp_nodes for example in examples):
        raise InputError("Give examples that have a Comp node.")
    return figures.inside_comp([(_trace(each), each.view, each.comp_nodes[0]) for each in examples])


def plot_attentions(examples: Sequence[Example]) -> Figure:
    """CMN's Figures 4 to 6: subject and object, and the attentions over the words."""
    return figures.attentions([(_trace(each), each.view, each.title) for each in examples])


def plot_cell_scores(baseline: Sequence[Example], full: Sequence[Example]) -> Figure:
    """CMN's Figure 3, from the same examples of `shapes` under `cmn_loc` and under `cmn`."""
    pairs = zip(baseline, full, strict=True)
    return figures.cell_scores([(_trace(first), _trace(each), each.view) for first, each in pairs])
