"""A view as a figure of a page's width: the answer, the tree, and a panel for each phrase."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nmtree.explain import panels, papers
from nmtree.explain.marks import GREY, MODULE_COLOURS
from nmtree.explain.panels import TEXT_SIZE
from nmtree.explain.style import styled
from nmtree.explain.view import View
from nmtree.models.trace import SEQUENCE

# In inches
_WIDTH, _MARGIN, _ANSWER, _GAP, _LINE, _INDENT = 6.9, 0.1, 3.2, 0.12, 0.16, 0.11
_PANELS_A_ROW, _MOST_PANELS, _MOST_STEPS, _MOST_INDENTS = 4, 16, 40, 12


def _lines(text: str, inches: float, size: float, most: int = 4) -> list[str]:
    letters = max(8, int(inches * 112 / size))
    return textwrap.wrap(
        " ".join(text.split()), letters, max_lines=most, placeholder=" \u2026"
    ) or [""]


class _Sheet:
    """Things are placed in inches from the top left. The height is known only at the end."""

    def __init__(self) -> None:
        self.texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self.connectors: list[tuple[list[float], list[float]]] = []

    def write(
        self,
        x: float,
        y: float,
        text: str,
        inches: float,
        size: float = TEXT_SIZE,
        most: int = 4,
        **look: Any,
    ) -> float:
        """Returns where the next line starts."""
        for line in _lines(text, inches, size, most):
            self.texts.append((x, y, line, {"size": size, **look}))
            y += _LINE * size / TEXT_SIZE * 0.92
        return y

    def outline(self, view: View, left: float, y: float) -> float:
        """The tree: each phrase under its head, with what it found."""
        rows: list[tuple[float, float]] = []
        for step in view.steps[:_MOST_STEPS]:
            x = left + _INDENT * min(step.depth, _MOST_INDENTS)
            if step.parent >= 0:
                above_x, above_y = rows[step.parent]
                middle, stem = y + _LINE * 0.42, min(above_x + 0.04, x - 0.07)
                self.connectors.append(
                    ([stem, stem, x - 0.02], [above_y + _LINE * 0.9, middle, middle])
                )
            rows.append((x, y))
            room, colour = _WIDTH - _MARGIN - x, MODULE_COLOURS[step.module]
            y = self.write(x, y, step.phrase, room * 0.9, 9, 2, color=colour, weight="bold")
            finding = f"{step.module}: {view.finding(step)}"
            y = self.write(x + _INDENT, y, finding, room - _INDENT, most=2, color=GREY) + 0.03
        if (hidden := len(view.steps) - _MOST_STEPS) > 0:
            y = self.write(left, y, f"and {hidden} more phrases", 3, color=GREY)
        return y

    def figure(self, height: float) -> Figure:
        figure = Figure(figsize=(_WIDTH, height))
        sheet = figure.add_axes((0, 0, 1, 1), xlim=(0, _WIDTH), ylim=(height, 0))
        sheet.set_axis_off()
        for x, y, text, look in self.texts:
            sheet.text(x, y + _LINE * look["size"] / TEXT_SIZE * 0.65, text, **look)
        for xs, ys in self.connectors:
            sheet.plot(xs, ys, color=GREY, linewidth=0.7)
        return figure


def _axes(figure: Figure, x: float, y: float, width: float, height: float) -> Axes:
    total = figure.get_figheight()
    return figure.add_axes((x / _WIDTH, 1 - (y + height) / total, width / _WIDTH, height / total))


def _fitted(view: View, width: float, tallest: float) -> tuple[float, float]:
    aspect = view.image.height / view.image.width
    height = min(width * aspect, width * tallest)
    return height / aspect, height


def _key(view: View) -> str:
    parts = ["Red: what is found."]
    if any(step.context is not None for step in view.steps):
        parts.append("Blue: a Comp's context.")
    if view.truth is not None:
        parts.append("Dashed green: the truth.")
    return " ".join(parts if view.trace else parts[1:])


@styled
def as_figure(view: View) -> Figure:
    """NMTree's Figures 4 to 6 and 8 to 11 in one. A model without a tree shows its attentions."""
    if view.trace and view.trace.structure == SEQUENCE:
        return papers.attentions([view])
    sheet, full = _Sheet(), _WIDTH - 2 * _MARGIN
    y = sheet.write(_MARGIN, _MARGIN, view.title, full * 0.92, 11, 6, weight="bold")
    for text in filter(None, [view.verdict, *view.remarks]):
        y = sheet.write(_MARGIN, y, text, full, 9)
    top, answer = y + 0.05, _fitted(view, _ANSWER if view.steps else 4.5, 1.0)
    y = max(top + answer[1], sheet.outline(view, _MARGIN + answer[0] + 0.2, top)) + _GAP

    cell = (full - (_PANELS_A_ROW - 1) * _GAP) / _PANELS_A_ROW
    size, places = _fitted(view, cell, 1.0), []
    shown = view.steps[1 : 1 + _MOST_PANELS]
    for first in range(0, len(shown), _PANELS_A_ROW):
        row = [
            (_MARGIN + n * (cell + _GAP), step)
            for n, step in enumerate(shown[first : first + _PANELS_A_ROW])
        ]
        y = max(
            sheet.write(
                x, y, s.phrase, cell * 0.9, most=2, color=MODULE_COLOURS[s.module], weight="bold"
            )
            for x, s in row
        )
        places += [(x, y + 0.02, step) for x, step in row]
        y += size[1] + _GAP
    figure = sheet.figure(
        sheet.write(_MARGIN, y - 0.05, _key(view), full, color=GREY) + _MARGIN / 2
    )
    panels.answer(_axes(figure, _MARGIN, top, *answer), view)
    for x, y, step in places:
        panels.step(_axes(figure, x, y, *size), view, step)
    return figure
