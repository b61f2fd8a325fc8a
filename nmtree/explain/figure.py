"""NMTree's Figures 4, 5 and 9 to 11: the tree, with a score map at each node.

Parsed expressions are deep and narrow, so the root is on the left. A tree that is too deep for a
page's width turns at the margin, and goes on in a band below. Lengths are in inches.
"""

import math
import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch

from nmtree.explain import panels, papers
from nmtree.explain.panels import TEXT_SIZE
from nmtree.explain.style import GREY, MODULE_COLOURS, styled
from nmtree.explain.view import Step, View
from nmtree.models.trace import SEQUENCE

_WIDTH, _MARGIN, _LINE, _LETTER = 6.9, 0.1, 0.14, 0.067
_ROOM = _WIDTH - 2 * _MARGIN
_MOST_NODES, _MOST_COLUMNS = 60, 9


def _rows(steps: list[Step], columns: int) -> dict[Step | None, float]:
    """Each step's row, from the top. It is as near its parent's as it can be."""
    counts = np.bincount([step.depth for step in steps]).tolist()
    rows, bottom = dict[Step | None, float](), 0
    for depth, count in enumerate(counts):
        if depth % columns == 0:
            top, bottom = bottom, bottom + max(counts[depth : depth + columns])
        level, row = [step for step in steps if step.depth == depth], top - 1
        for rank, step in enumerate(level):
            siblings = sum(other.parent is step.parent for other in level)
            wanted = rows.get(step.parent, (bottom - 1) / 2) - (siblings - 1) / 2
            row = rows[step] = np.clip(wanted, row + 1, bottom - count + rank)
    return rows


def _wrapped(text: str, inches: float, most: int) -> str:
    return textwrap.fill(text, int(inches / _LETTER), max_lines=most, placeholder="\u2026")


def _height(text: str) -> float:
    return _LINE * (1 + text.count("\n"))


def _notes(view: View) -> list[str]:
    notes = [view.verdict, *view.remarks()]
    if len(view.steps) > _MOST_NODES:
        notes.append(f"Only the first {_MOST_NODES} nodes are drawn.")
    if view.steps:
        notes.append("Black words: Single. Blue: Sum. Red: Comp. Faded regions score low.")
    if view.true_box is not None:
        notes.append("In the corner, the truth is green.")
    return notes


@styled
def as_figure(view: View) -> Figure:
    """The tree, and in the bottom right corner the answer. Without a tree, the attentions."""
    if view.trace and view.trace.structure == SEQUENCE:
        return papers.plot_attentions([view])
    steps = view.steps[:_MOST_NODES]
    levels = 1 + max((step.depth for step in steps), default=0)
    columns = math.ceil(levels / math.ceil(levels / _MOST_COLUMNS))
    rows = _rows(steps, columns)
    count = 1 + max(rows.values(), default=-1)
    lowest = panels.fitted(view, 0.55, 0.75)[1]  # a map that can still be read
    width = min(_ROOM / columns, 1.7)
    size = panels.fitted(view, 0.76 * width, np.clip(3.2 / max(count, 1) - 0.34, lowest, 1.2))
    labels = [_wrapped(step.phrase, width, 3) for step in steps]
    pitch = size[1] + max(map(_height, labels), default=0) + 1.4 * _LINE

    corner = panels.fitted(view, 2.6 if steps else 4.5, max(3.6 / (1 + count / 2), 1.3))
    title = _wrapped(view.title, 0.8 * _ROOM, 6)
    notes = "\n".join(_wrapped(note, _ROOM - corner[0], 8) for note in _notes(view))
    foot = _MARGIN + max(corner[1], _height(notes)) + 1.8 * _LINE
    page = np.array([_WIDTH, foot + count * pitch + 1.3 * _height(title)])
    figure = Figure(tuple(page), dpi=150)
    left, bottom = _MARGIN / page
    figure.text(left, 1 - bottom, title, weight="bold", va="top")
    figure.text(left, bottom, notes, size=TEXT_SIZE, va="bottom")
    start = _WIDTH - _MARGIN - corner[0], _MARGIN
    panels.answer(figure.add_axes((*start / page, *corner / page)), view)

    maps = {}
    for step, label in zip(steps, labels, strict=True):
        band, column = divmod(step.depth, columns)
        x = _MARGIN + width * (columns - column - 0.5 if band % 2 else column + 0.5) - size[0] / 2
        start = x, foot + (count - 1 - rows[step]) * pitch
        axes = maps[step] = figure.add_axes((*start / page, *size / page))
        panels.node(axes, view, step, MODULE_COLOURS[step.module])
        axes.set_title(label, color=MODULE_COLOURS[step.module], size=TEXT_SIZE, pad=3, y=1)
        if step.parent:  # an arrow to it, the way that scores flow
            ends = (band % 2, 0.5), (1 - step.parent.depth // columns % 2, 0.5)
            bend = 0 if column else 0.2 if band % 2 else -0.2
            edge = ConnectionPatch(*ends, axes.transAxes, maps[step.parent].transAxes, color=GREY)
            edge.set(arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", mutation_scale=7)
            figure.add_artist(edge)
    return figure
