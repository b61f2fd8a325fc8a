"""The papers' figures that set several examples one above the other."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmtree.errors import InputError
from nmtree.explain import panels
from nmtree.explain.panels import TEXT_SIZE
from nmtree.explain.style import BLUE, GREEN, GREY, RED, YELLOW, styled
from nmtree.explain.view import Step, View, best
from nmtree.models.trace import Trace


def _trace(view: View) -> Trace:
    if view.trace is None:
        raise InputError(f"The example {view.title!r} has no answer to draw.")
    return view.trace


def _grid(
    views: Sequence[View], widths: Sequence[float], height: float
) -> tuple[Figure, list[list[Axes]]]:
    """A row of axes under each view's title."""
    size = sum(widths), height * len(views)
    figure, rows = Figure(figsize=size, dpi=140, layout="constrained"), []
    for part, view in zip(figure.subfigures(len(views), squeeze=False).flat, views, strict=True):
        title = textwrap.fill(view.title, int(size[0] * 12), max_lines=4)
        part.suptitle(title, weight="bold", size=9, x=0.01, ha="left")
        rows.append(list(part.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]))
    return figure, rows


def _word_attentions(axes: Axes, view: View) -> None:
    nodes = _trace(view).nodes
    words = [node.word[:15] for node in nodes]
    weights = np.transpose([list(node.attention.values()) for node in nodes])
    axes.imshow(weights, cmap="Greys", vmin=0, aspect="auto")
    axes.set(title=f"attention (black is {weights.max():.0%})", box_aspect=0.08 * len(weights))
    axes.set_xticks(range(len(words)), words, rotation=90, size=TEXT_SIZE)
    axes.set_yticks(range(len(weights)), view.attentions, size=TEXT_SIZE)


@styled
def attentions(views: Sequence[View]) -> Figure:
    """CMN's Figures 4 to 6: the truth, the subject and its object, and the words' attentions."""
    words = max(len(_trace(view).nodes) for view in views)
    count = 1 + any(view.truth is not None for view in views)
    plot_width = np.clip(0.7 + 0.125 * words, 3.2, 30)
    photo_width = max((6.9 - plot_width) / count, 1.4)
    figure, rows = _grid(views, [*[photo_width] * count, plot_width], 2.8)
    for (*truths, photo, plot), view in zip(rows, views, strict=True):
        trace = _trace(view)
        pixels = panels.picture(view, 600, masks=True)
        for axes in truths:
            panels.show(axes, view, pixels)
            axes.set_title("truth")
            if view.truth is not None:
                panels.frame(axes, view, view.truth, YELLOW)
        panels.show(photo, view, pixels)
        photo.set_title("answer")
        if trace.object is not None:
            panels.frame(photo, view, view.boxes[trace.object], GREEN, dashed=True)
            photo.set_title("subject, object (dashed)")
        for region in view.indices:
            panels.frame(photo, view, view.boxes[region], RED)
        if view.attentions:
            _word_attentions(plot, view)
        else:
            plot.set_axis_off()
        said = "\n".join(textwrap.fill(line, 115) for line in [view.verdict, *view.remarks])
        plot.figure.supxlabel(said, size=TEXT_SIZE, x=0.01, ha="left")
    return figure


def _part_of_tree(axes: Axes, view: View, comp: Step) -> None:
    """As in the paper: the parent in green, the node in red, and its children in blue."""
    children = [step for step in view.steps if step.parent == view.steps.index(comp)]
    others = [(view.steps[comp.parent], (0.5, 0.9), GREEN)] if comp.parent >= 0 else []
    for rank, child in enumerate(children):  # at several heights, so that none covers another
        others.append((child, ((rank + 0.5) / len(children), 0.3 - 0.12 * (rank % 3)), BLUE))
    for step, place, colour in [*others, (comp, (0.5, 0.6), RED)]:
        axes.plot([0.5, place[0]], [0.6, place[1]], color=GREY, linewidth=0.9)
        words, plate = textwrap.fill(step.phrase, 14), {"color": "white", "pad": 1.5}
        axes.text(*place, words, color=colour, ha="center", va="center", bbox=plate, weight="bold")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()


@styled
def inside_comp(views: Sequence[View]) -> Figure:
    """NMTree's Figures 6 and 8: the picture, its first Comp's context, and that Comp's output."""
    figure, rows = _grid(views, [1.85, 1.85, 1.85, 1.35], 2.5)
    for (photo, context, output, part), view in zip(rows, views, strict=True):
        comp = next((step for step in view.steps if step.context), None)
        if comp is None:
            raise InputError(f"The example {view.title!r} has no Comp node.")
        panels.answer(photo, view)
        photo.set_title("image")
        panels.node(context, view, Step("", np.array(comp.context), best(comp.context)), BLUE)
        context.set_title("context (Eq. 12)")
        panels.node(output, view, comp, RED)
        output.set_title("output (Eq. 13)")
        _part_of_tree(part, view, comp)
    return figure


@styled
def cell_scores(baselines: Sequence[View], views: Sequence[View]) -> Figure:
    """CMN's Figure 3, from the baseline's traces and the full model's. Darker is higher."""
    figure, rows = _grid(views, [2, 2, 2, 2, 3], 2.5)
    for (photo, *grids, words), baseline, view in zip(rows, baselines, views, strict=True):
        full = _trace(view)
        panels.answer(photo, view)
        photo.set_title("image")
        maps = {
            "baseline": _trace(baseline).scores,
            "subject": full.scores,
            "object": full.maps["object"],
        }
        for axes, (name, scores) in zip(grids, maps.items(), strict=True):
            axes.imshow(np.reshape(scores, (5, 5)), cmap="Greys", vmin=0)
            axes.set(title=f"{name} scores", xticks=[], yticks=[])
        _word_attentions(words, view)
    return figure
