"""The papers' figures that set several examples one above the other."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmtree.errors import InputError
from nmtree.explain import panels
from nmtree.explain.marks import BLUE, RED
from nmtree.explain.style import styled
from nmtree.explain.view import View
from nmtree.models.trace import Trace


def _trace(view: View) -> Trace:
    if view.trace is None:
        raise InputError(f"The example {view.title!r} has no answer to draw.")
    return view.trace


def _word_attentions(axes: Axes, trace: Trace) -> None:
    parts = list(trace.nodes[0].attention)
    weights = [[node.attention[part] for node in trace.nodes] for part in parts]
    axes.imshow(weights, cmap="Greys", vmin=0, vmax=1)
    words = [node.word[:15] for node in trace.nodes]
    axes.set_xticks(range(len(words)), words, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(parts)), parts)


def _grid(
    views: Sequence[View], widths: Sequence[float], row: float
) -> tuple[Figure, list[list[Axes]]]:
    """A row of axes under each view's title."""
    figure = Figure(figsize=(sum(widths), (row + 0.5) * len(views)), layout="constrained")
    rows = []
    for part, view in zip(figure.subfigures(len(views), squeeze=False)[:, 0], views, strict=True):
        title = " ".join([view.title, view.warning or ""])
        part.suptitle(
            textwrap.fill(title, int(sum(widths) * 11.5), max_lines=4), size=10, x=0.01, ha="left"
        )
        rows.append(list(part.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]))
    return figure, rows


@styled
def attentions(views: Sequence[View]) -> Figure:
    """CMN's Figures 4 to 6: subject and object boxes, and the attentions over the words."""
    words = max(len(_trace(view).nodes) for view in views)
    figure, rows = _grid(views, [3, min(max(3.9, 0.3 * words), 30)], 2.4)
    for (photo, plot), view in zip(rows, views, strict=True):
        trace = _trace(view)
        panels.answer(photo, view, numbered=False)
        key = [f"red: subject, {trace.scores[trace.index]:.0%}"]
        if trace.object is not None:
            corners = view.boxes[trace.object]
            if trace.object == trace.index:  # inset, or it hides the red
                corners = corners + np.array([1, 1, -1, -1]) * max(view.image.size) / 50
            panels.box(photo, corners, BLUE)
            key.append("blue: object")
        if view.truth is not None:
            key.append("green: truth")
        photo.set_xlabel("; ".join(key), size=panels.TEXT_SIZE)
        if trace.nodes[0].attention:
            _word_attentions(plot, trace)
        else:
            plot.set_axis_off()
    return figure


@styled
def inside_comp(views: Sequence[View]) -> Figure:
    """NMTree's Figures 6 and 8: the picture, its first Comp's context, and that Comp's output."""
    figure, rows = _grid(views, [2.3] * 3, 2.3)
    for (photo, *maps), view in zip(rows, views, strict=True):
        node = next((node for node in _trace(view).nodes if node.module == "Comp"), None)
        if node is None:
            raise InputError(f"The example {view.title!r} has no Comp node.")
        panels.answer(photo, view, numbered=False)
        photo.set_title(f"Comp[{node.word[:15]}]", color=RED)
        parts = ("its context", node.context, BLUE), ("its output", node.scores, RED)
        for axes, (title, values, colour) in zip(maps, parts, strict=True):
            scores = np.array(values)
            panels.lit(axes, view, scores / scores.max())
            panels.box(axes, view.boxes[scores.argmax()], colour, width=1.2)
            axes.set_title(title, color=colour)
    return figure


@styled
def cell_scores(baselines: Sequence[View], views: Sequence[View]) -> Figure:
    """CMN's Figure 3, from the baseline's traces and the full model's. Darker is higher."""
    figure, rows = _grid(views, [2, 2, 2, 2, 3], 2.1)
    for (photo, *grids, words), baseline, view in zip(rows, baselines, views, strict=True):
        full = _trace(view)
        panels.answer(photo, view, numbered=False)
        photo.set_title("image")
        maps = {
            "baseline": _trace(baseline).scores,
            "subject": full.scores,
            "object": full.maps["object"],
        }
        for axes, (name, scores) in zip(grids, maps.items(), strict=True):
            axes.imshow(np.reshape(scores, (5, 5)), cmap="Greys", vmin=0)
            axes.set(title=f"{name} scores", xticks=[], yticks=[])
        _word_attentions(words, full)
    return figure
