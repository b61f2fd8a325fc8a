"""NMTree's Figures 4, 5 and 9 to 11: the tree, with a score map at each node.

Parsed expressions are deep and narrow, so the root is on the left. A tree that is too deep for a
page's width turns at the margin, and goes on in a band below. Lengths are in inches, and places
count from the top left.
"""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmtree.explain import panels, papers
from nmtree.explain.panels import TEXT_SIZE
from nmtree.explain.style import GREY, MODULE_COLOURS, styled
from nmtree.explain.view import Step, View
from nmtree.models.trace import SEQUENCE

_WIDTH, _MARGIN, _LINE, _LETTER = 6.9, 0.1, 0.14, 0.067
_ROOM = _WIDTH - 2 * _MARGIN
_MOST_NODES = 60


def _cells(steps: list[Step], columns: int) -> np.ndarray:
    """(N, 2): each step's column, and its row, which is as near its parent's as it can be."""
    depths = np.array([step.depth for step in steps], int)
    counts = np.bincount(depths).tolist()
    cells, top, bottom = np.zeros((len(steps), 2)), 0, 0
    for depth, count in enumerate(counts):
        band, column = divmod(depth, columns)
        if column == 0:
            top, bottom = bottom, bottom + max(counts[depth : depth + columns])
        level, row = np.flatnonzero(depths == depth), top - 1
        parents = [steps[n].parent for n in level]
        for rank, parent in enumerate(parents):
            among_siblings = rank - parents.index(parent) - (parents.count(parent) - 1) / 2
            wanted = cells[parent, 1] + among_siblings if depth else (bottom - 1) / 2
            row = np.clip(wanted, row + 1, bottom - count + rank)
            cells[level[rank]] = columns - 1 - column if band % 2 else column, row
    return cells


def _wrapped(text: str, inches: float, most: int) -> list[str]:
    return textwrap.wrap(text, int(inches / _LETTER), max_lines=most, placeholder="\u2026")


def _axes(sheet: Axes, centre: np.ndarray, size: np.ndarray) -> Axes:
    start = sheet.transLimits.transform(centre + size * (-0.5, 0.5))
    return sheet.figure.add_axes((*start, *size / sheet.figure.bbox_inches.size))


def _notes(view: View) -> list[str]:
    notes = [view.verdict, *view.remarks()]
    if len(view.steps) > _MOST_NODES:
        notes.append(f"Only the first {_MOST_NODES} nodes are drawn.")
    if view.steps:
        notes.append("Black: Single. Blue: Sum. Red: Comp. Faded regions score low.")
    if view.true_box is not None:
        notes.append("In the corner, the truth is green.")
    return notes


@styled
def as_figure(view: View) -> Figure:
    """The tree, and in the bottom right corner the answer. Without a tree, the attentions."""
    if view.trace and view.trace.structure == SEQUENCE:
        return papers.plot_attentions([view])
    title = _wrapped(view.title, 0.8 * _ROOM, 6)
    top = 2 * _MARGIN + 0.18 * len(title)
    steps = view.steps[:_MOST_NODES]

    levels = 1 + max((step.depth for step in steps), default=0)
    letters = max((len(word) for step in steps for word in step.phrase.split()), default=0)
    narrowest = _LETTER * np.clip(letters, 9, 14)
    bands = math.ceil(levels / (_ROOM // narrowest))
    columns = math.ceil(levels / bands)
    cells = _cells(steps, columns)
    rows = 1 + cells[:, 1].max(initial=0)
    lowest = panels.fitted(view, 0.55, 0.75)[1]  # a map that can still be read
    tallest = np.clip(3.6 / rows - 2.4 * _LINE, lowest, 1.2)
    size = panels.fitted(view, min(0.76 * _ROOM / columns, 1.4), tallest)
    width = np.clip(size[0] + 0.25, narrowest, _ROOM / columns)
    labels = [_wrapped(step.phrase, width, 3) for step in steps]
    label = _LINE * max(map(len, labels), default=0)
    cell = np.array([width, label + size[1] + 1.4 * _LINE])
    centres = cells * cell + (_MARGIN + width / 2, top + label + size[1] / 2)

    corner = panels.fitted(view, 2.2, 1.5) if steps else panels.fitted(view, 4.5, 3.6)
    notes = [line for note in _notes(view) for line in _wrapped(note, _ROOM - corner[0], 8)]
    bottoms = top + (cells[:, 1] + 1) * cell[1]
    over_corner = centres[:, 0] + width / 2 > _ROOM - corner[0]
    height = 2 * _MARGIN + max(
        bottoms.max(initial=top) + _LINE * len(notes),
        bottoms[over_corner].max(initial=top) + corner[1],
    )

    figure = Figure(figsize=(_WIDTH, height), dpi=150)
    sheet = figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH), ylim=(height, 0))
    sheet.set_axis_off()
    sheet.text(_MARGIN, _MARGIN, "\n".join(title), size=9, weight="bold", va="top")
    sheet.text(_MARGIN, height - _MARGIN, "\n".join(notes), size=TEXT_SIZE, va="bottom")
    panels.answer(_axes(sheet, (_WIDTH, height) - corner / 2 - _MARGIN, corner), view)
    for step, centre, lines in zip(steps, centres, labels, strict=True):
        colour = MODULE_COLOURS[step.module]
        axes = _axes(sheet, centre, size)
        panels.node(axes, view, step, colour)
        axes.set_title("\n".join(lines), color=colour, size=TEXT_SIZE, pad=3, y=1)
        if step.parent >= 0:
            way = -1 if (step.depth - 1) // columns % 2 else 1
            _edge(sheet, centres[step.parent], centre, way * size[0] / 2, step.depth % columns == 0)
    return figure


def _edge(sheet: Axes, parent: np.ndarray, child: np.ndarray, side: float, turns: bool) -> None:
    """An arrow to the parent, the way that scores flow. It ends `side` from the parent's centre."""
    x = parent[0] + side
    xs, ys = [x, child[0] - side], [parent[1], child[1]]
    if turns:  # edges from higher up go further out
        bend = x + np.sign(side) * (0.06 + 0.1 / (1 + parent[1]))
        xs, ys = [x, bend, bend, x], [parent[1], parent[1], child[1], child[1]]
    tip = 4 if side > 0 else 5  # matplotlib's carets to the left and right
    sheet.plot(xs, ys, color=GREY, linewidth=0.9, marker=tip, markevery=[0], mew=0)
