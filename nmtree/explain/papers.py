"""The papers' figures that set several examples one above the other."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmtree.errors import InputError
from nmtree.explain import panels
from nmtree.explain.panels import TEXT_SIZE
from nmtree.explain.style import BLUE, GREEN, GREY, RED, YELLOW, styled
from nmtree.explain.view import Step, View
from nmtree.models.trace import Trace


def _trace(view: View) -> Trace:
    if view.trace is None:
        raise InputError(f"The example {view.title!r} has no answer to draw.")
    return view.trace


def _rows(
    figure: Figure, views: Sequence[View], titles: Sequence[str], widths: Sequence[float]
) -> Iterator[tuple[View, np.ndarray]]:
    """Each view, with a row of axes under its title. Widths are in inches."""
    figure.set(size_inches=(sum(widths), 2.7 * len(views)), dpi=140, layout_engine="constrained")
    for part, view in zip(figure.subfigures(len(views), squeeze=False).flat, views, strict=True):
        title = textwrap.fill(view.title, int(sum(widths) * 12), max_lines=4)
        part.suptitle(title, weight="bold", size=9, x=0.01, ha="left")
        row = part.subplots(1, len(widths), width_ratios=widths)
        for axes, name in zip(row, titles, strict=False):
            axes.set_title(name)
        yield view, row


def _word_attentions(axes: Axes, view: View) -> None:
    nodes = _trace(view).nodes
    weights = np.transpose([list(node.attention.values()) for node in nodes])
    if not weights.size:
        axes.set_axis_off()
        return
    axes.imshow(weights, cmap="Greys", vmin=0, aspect="auto")
    axes.set(title=f"attention (black is {weights.max():.0%})", box_aspect=0.08 * len(weights))
    axes.set_xticks(range(len(nodes)), [n.word[:15] for n in nodes], rotation=90, size=TEXT_SIZE)
    axes.set_yticks(range(len(weights)), view.attentions, size=TEXT_SIZE)


@styled
def plot_attentions(examples: Sequence[View]) -> Figure:
    """CMN's Figures 4 to 6: the candidates with the truth in yellow, the subject and its object,
    and the words' attentions."""
    figure, words = Figure(), max(len(_trace(view).nodes) for view in examples)
    widths = 1.85, 1.85, np.clip(0.7 + 0.125 * words, 3.2, 30)
    for view, (given, found, plot) in _rows(figure, examples, ["candidates", "answer"], widths):
        trace, boxes = _trace(view), view.regions.boxes
        panels.show(given, view, view.picture)
        for box in boxes[np.nonzero(trace.scores)]:
            panels.frame(given, view, box, GREY, width=0.3)
        if view.true_box is not None:
            panels.frame(given, view, view.true_box, YELLOW)
            given.set_title("truth (yellow)")
        panels.show(found, view, panels.outlined(view))
        if trace.object is not None:
            panels.frame(found, view, boxes[trace.object], GREEN, dashed=True)
            found.set_title("subject, object (dashed)")
        for region in view.indices:
            panels.frame(found, view, boxes[region], RED)
        _word_attentions(plot, view)
        said = "\n".join(textwrap.fill(line, 115) for line in [view.verdict, *view.remarks()])
        plot.figure.supxlabel(said, size=TEXT_SIZE, x=0.01, ha="left")
    return figure


def _part_of_tree(axes: Axes, steps: list[Step], comp: Step) -> None:
    """As in the paper: the parent in green, the node in red, and its children in blue."""
    children = [step for step in steps if step.parent is comp]
    for level, top, colour in (
        ([comp.parent], 0.9, GREEN),
        (children, 0.3, BLUE),
        ([comp], 0.6, RED),
    ):
        for rank, step in enumerate(filter(None, level)):
            x, y = (rank + 0.5) / len(level), top - 0.12 * (rank % 3)  # so that none covers another
            axes.plot([0.5, x], [0.6, y], color=GREY, linewidth=0.9)
            words = textwrap.fill(step.phrase, 14)
            axes.text(x, y, words, color=colour, ha="center", backgroundcolor="w", weight="bold")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()


@styled
def plot_comp(examples: Sequence[View]) -> Figure:
    """NMTree's Figures 6 and 8: the picture, its first Comp's context, and that Comp's output."""
    figure, titles = Figure(), ["image", "context (Eq. 12)", "output (Eq. 13)"]
    for view, (photo, context, output, part) in _rows(figure, examples, titles, [1.725] * 4):
        comp = next((step for step in view.steps if step.context is not None), None)
        if comp is None or comp.context is None:
            raise InputError(f"The example {view.title!r} has no Comp node.")
        panels.answer(photo, view)
        panels.node(context, view, Step("", comp.context, int(comp.context.argmax())), BLUE)
        panels.node(output, view, comp, RED)
        _part_of_tree(part, view.steps, comp)
    return figure


@styled
def plot_cell_scores(baseline: Sequence[View], full: Sequence[View]) -> Figure:
    """CMN's Figure 3, from the same examples of `shapes` under `cmn_loc` and under `cmn`.

    Darker is higher. A cell's score as the subject, or as the object, is that of its best pair.
    """
    figure, titles = Figure(), ["image", "baseline scores", "subject scores", "object scores"]
    rows = _rows(figure, full, titles, [2, 2, 2, 2, 3])
    for (view, (photo, *grids, words)), alone in zip(rows, baseline, strict=True):
        panels.answer(photo, view)
        maps = _trace(alone).scores, _trace(view).scores, _trace(view).maps["paired object"]
        for axes, scores in zip(grids, maps, strict=True):
            axes.imshow(np.reshape(scores, (5, 5)), cmap="Greys", vmin=0)
            axes.set(xticks=[], yticks=[])
        _word_attentions(words, view)
    return figure
