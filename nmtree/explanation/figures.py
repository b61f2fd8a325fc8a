"""Figures of a model's reasoning, all drawn from the trace of its ordinary forward pass."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmtree.explanation import panels
from nmtree.explanation.panels import View
from nmtree.explanation.style import BLACK, BLUE, GREEN, GREY, MODULE_COLOURS, RED, styled
from nmtree.explanation.trace import Trace

_PANEL, _ANSWER, _MARGIN = 1.25, 2.7, 0.2  # inches
_COLUMNS = 7  # a deeper tree goes on in a band below
_LARGEST = 40.0  # inches a side, past which a huge tree's panels shrink
_NUMBER_BOX = {"facecolor": BLACK, "pad": 1, "linewidth": 0}


def _wrapped(text: str, inches: float, size: float = 11) -> str:
    return textwrap.fill(" ".join(text.split()), max(12, int(inches * 115 / size)), max_lines=8)


def _places(trace: Trace) -> list[tuple[int, int]]:
    """A column and a row for each node: depth runs to the right, and each leaf has its own row."""
    places, leaves = [(0, 0)] * len(trace.nodes), 0
    children = [[j for j, n in enumerate(trace.nodes) if n.parent == t] for t in range(len(places))]

    def height(node: int) -> int:
        return 1 + max(map(height, children[node]), default=0)

    waiting = [(next(t for t, node in enumerate(trace.nodes) if node.parent < 0), 0)]
    while waiting:
        node, depth = waiting.pop()
        places[node] = depth, leaves
        leaves += not children[node]
        waiting += [(child, depth + 1) for child in sorted(children[node], key=height)]
    return places


def _packed(trace: Trace) -> list[tuple[int, int]]:
    """`_places`, with each branch moved up to the first row that has room for it."""
    places, taken = _places(trace), set[tuple[int, int]]()
    packed = list(places)
    for row in range(max(r for _, r in places) + 1):
        branch = [node for node, place in enumerate(places) if place[1] == row]
        columns = {places[node][0] for node in branch}
        first = 1 + max((r for column, r in taken if column in columns), default=-1)
        parent = trace.nodes[min(branch, key=lambda node: places[node][0])].parent
        first = max(first, packed[parent][1] if parent >= 0 else 0)
        for node in branch:
            packed[node] = places[node][0], first
            taken.add(packed[node])
    return packed


def _folded(places: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Column, row, and the first row of the node's band. The bands are equally wide."""
    depth = max(column for column, _ in places) + 1
    width = math.ceil(depth / math.ceil(depth / _COLUMNS))
    rows = sorted({(column // width, row) for column, row in places})
    bands = [band for band, _ in rows]
    return [(c % width, rows.index((c // width, r)), bands.index(c // width)) for c, r in places]


@styled
def tree(
    trace: Trace, view: View, title: str, warning: str | None = None, belief: bool = False
) -> Figure:
    """NMTree's Figures 4, 5 and 9 to 11. Scores flow from the leaves, on the right, to the root."""
    places = _folded(_packed(trace))
    aspect = min(max(view.image.height / view.image.width, 0.5), 1.4)
    columns, rows = (max(place[axis] for place in places) + 1 for axis in (0, 1))
    side = min(_PANEL, _LARGEST / (1.25 * max(columns, rows * aspect)))
    step_x, step_y = 1.25 * side, side * aspect + 0.52
    left = _ANSWER + 3 * _MARGIN
    width = max(left + columns * step_x + 0.1, 7.5)
    heading = _wrapped(title, width - 0.4) + (f"\n{warning}" if warning else "")
    top = 0.55 + 0.19 * (heading.count("\n") + 1)
    height = top + max(rows * step_y - 0.4, _ANSWER * aspect) + 0.5
    figure = Figure(figsize=(width, height))
    lines = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    lines.set_axis_off()
    lines.text(_MARGIN, 0.12, heading, va="top", size=11)

    def panel(x: float, y: float, size: float) -> Axes:
        bottom = 1 - (y + size * aspect) / height
        return figure.add_axes((x / width, bottom, size / width, size * aspect / height))

    panels.answer(panel(_MARGIN, top, _ANSWER), view, trace.index)
    lines.text(_MARGIN + _ANSWER / 2, top - 0.08, "answer", ha="center", size=10)
    corners = [(left + column * step_x, top + row * step_y) for column, row, _ in places]
    for node, (x, y), (_, _, band) in zip(trace.nodes, corners, places, strict=True):
        colour, middle = MODULE_COLOURS[node.module], side * aspect / 2
        scores = node.belief if belief else node.scores
        panels.attention(panel(x, y, side), view, scores or [], colour)
        word = textwrap.shorten(node.word, 15, placeholder="") or node.word[:14] + "\u2026"
        lines.text(x + side / 2, y - 0.08, word, color=colour, ha="center", size=10, weight="bold")
        if node.phrase and node.phrase != node.word:
            cut = node.phrase if len(node.phrase) <= 21 else "\u2026" + node.phrase[-20:]
            phrase = f"\u201c{cut}\u201d"
            lines.text(x + side / 2, y + 2 * middle + 0.15, phrase, color=GREY, ha="center", size=8)
        if node.parent >= 0:
            to_x, to_y = corners[node.parent]
            out, back, turn = x - side / 8, x - side / 8, y
            if to_x >= x:  # around the band above, in a lane of the parent's own
                lane = 0.04 * (band - 1 - places[node.parent][1])
                out, back = out - lane, to_x + side * 9 / 8 + lane
                turn = top + band * step_y - 0.26 - middle - lane
            path = [x, out, out, back, back, to_x + side], [y, y, turn, turn, to_y, to_y]
            lines.plot(path[0], np.array(path[1]) + middle, color=GREY, linewidth=1.2)
    key = [("Single", BLACK), ("Sum", BLUE), ("Comp", RED)]
    for number, (name, colour) in enumerate(key):
        lines.text(left + 0.6 * number, height - 0.12, name, color=colour, weight="bold")
    direction = "top-down: what each word stands for" if belief else "scores flow right to left"
    lines.text(left + 1.8, height - 0.12, direction, color=GREY)
    lines.text(_MARGIN, height - 0.12, "red: prediction", color=RED)
    if view.truth is not None:
        lines.text(_MARGIN + 1.15, height - 0.12, "dashed green: truth", color=GREEN)
    return figure


def _word_attentions(axes: Axes, trace: Trace) -> None:
    parts = list(trace.nodes[0].attention)
    weights = [[node.attention[part] for node in trace.nodes] for part in parts]
    axes.imshow(weights, cmap="Greys", vmin=0, vmax=1)
    words = [node.word[:15] for node in trace.nodes]
    axes.set_xticks(range(len(words)), words, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(parts)), parts)


def _grid(
    titles: Sequence[str], widths: Sequence[float], row: float
) -> tuple[Figure, list[list[Axes]]]:
    """A row of axes under each title."""
    figure = Figure(figsize=(sum(widths), (row + 0.5) * len(titles)), layout="constrained")
    rows = []
    for part, title in zip(
        figure.subfigures(len(titles), squeeze=False)[:, 0], titles, strict=True
    ):
        part.suptitle(_wrapped(title, sum(widths), 10), size=10, x=0.01, ha="left")
        rows.append(list(part.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]))
    return figure, rows


@styled
def attentions(examples: Sequence[tuple[Trace, View, str]]) -> Figure:
    """CMN's Figures 4 to 6: subject and object boxes, and the attentions over the words."""
    words = max(len(trace.nodes) for trace, _, _ in examples)
    figure, rows = _grid(
        [title for *_, title in examples], [3, min(max(3.5, 0.3 * words), 30)], 2.4
    )
    for (photo, plot), (trace, view, _) in zip(rows, examples, strict=True):
        panels.answer(photo, view, trace.index)
        if trace.object is not None:
            corners = view.boxes[trace.object]
            if trace.object == trace.index:  # inset, or it hides the red
                corners = corners + np.array([1, 1, -1, -1]) * max(view.image.size) / 50
            panels.box(photo, corners, BLUE)
            truth = "" if view.truth is None else ", green: truth"
            photo.set_xlabel(f"red: subject, blue: object{truth}", size=8)
        if trace.nodes[0].attention:
            _word_attentions(plot, trace)
        else:
            plot.set_axis_off()
    return figure


@styled
def inside_comp(examples: Sequence[tuple[Trace, View, int]]) -> Figure:
    """NMTree's Figures 6 and 8: the picture, a Comp node's context, and its output."""
    figure, rows = _grid([trace.text for trace, *_ in examples], [2.4] * 3, 2.4)
    for (photo, context, output), (trace, view, number) in zip(rows, examples, strict=True):
        node = trace.nodes[number]
        below = ", ".join(child.word for child in trace.nodes if child.parent == number)
        panels.answer(photo, view, trace.index)
        panels.attention(context, view, node.context or [], BLUE)
        panels.attention(output, view, node.scores or [], RED)
        photo.set_title(f"Comp[{node.word[:15]}]", color=RED)
        context.set_title(f"context, from: {below[:20]}", color=BLUE)
        output.set_title(f"output, to: {trace.nodes[node.parent].word[:15]}", color=RED)
    return figure


@styled
def cell_scores(examples: Sequence[tuple[Trace, Trace, View]]) -> Figure:
    """CMN's Figure 3, from the baseline's trace and the full model's. Darker is higher."""
    figure, rows = _grid([full.text for _, full, _ in examples], [2, 2, 2, 2, 3], 2.1)
    for (photo, *grids, words), (baseline, full, view) in zip(rows, examples, strict=True):
        panels.answer(photo, view, full.index)
        photo.set_title("image")
        maps = {"baseline": baseline.scores, "subject": full.scores, "object": full.maps["object"]}
        for axes, (name, scores) in zip(grids, maps.items(), strict=True):
            axes.imshow(np.reshape(scores, (5, 5)), cmap="Greys", vmin=0)
            axes.set(title=f"{name} scores", xticks=[], yticks=[])
        _word_attentions(words, full)
    return figure


@styled
def draw(
    trace: Trace | None, view: View, text: str, warning: str | None = None, belief: bool = False
) -> Figure:
    """Whichever figure suits the model; without one, the candidates."""
    title = f"{text} ({warning})" if warning else text
    if trace is None:
        figure, ((axes,),) = _grid([title], [5], 4)
        for number, corners in enumerate(view.boxes):
            panels.box(axes, corners, GREY, width=0.8)
            axes.text(corners[0], corners[1], str(number), size=8, color="white", bbox=_NUMBER_BOX)
        panels.answer(axes, view, None)
        return figure
    if trace.nodes[0].module:
        return tree(trace, view, text, warning, belief and trace.nodes[0].belief is not None)
    return attentions([(trace, view, title)])
