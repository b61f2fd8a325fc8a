"""A table as plain text in rows and columns, and its two forms: Markdown and LaTeX."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "-": "{-}",
    "`": "",
    "\u00b1": r"$\pm$",
    "\u2013": "--",
    "\u2020": r"$\dagger$",
}
# What fits an article's page: letters in a line, by the size of the font, and lines of a table.
_LINE, _PAGE = {r"\scriptsize": 84, r"\tiny": 98}, 48
_WIDE, _GAP = 1.45, 1.0  # in letters: a capital, and the space between two columns
_ROOMY = 0.9  # the share of a line that the longest words may take before the font gets smaller
_HYPHEN = r"(?<=[a-z])(?=[A-Z]{2})|(?<=[^\W_]{12})(?=[^\W_]{3})"  # Ref-COCO, and any long word


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the first ones; figures follow


def escape(text: object) -> str:
    """Text that Markdown, HTML and MathJax all leave as it is."""
    marks = r"[\\`*\[\]<>&|$~]|(?<![a-zA-Z0-9])_"
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", " ".join(str(text).split()))


def markdown(grid: Grid) -> str:
    lines = [map(escape, grid.header), ["---"] * len(grid.header)]
    lines += [map(escape, row) for row in grid.rows]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"**{escape(grid.title)}**\n\n{table}" if grid.title else table


def _latex_text(text: str) -> str:
    """In ASCII, which every engine and font takes: accents are dropped, other scripts become ?."""
    plain = unicodedata.normalize("NFKD", " ".join(text.split()))
    kept = (mark for mark in plain if not unicodedata.combining(mark))
    return "".join(_LATEX.get(mark, mark if mark.isascii() else "?") for mark in kept)


def _length(text: str) -> float:
    return sum(_WIDE if mark.isupper() or mark in "+\u00b1%mw" else 1 for mark in text)


def _least_widths(grid: Grid, breaks: str) -> list[float]:
    """Of each column: its longest piece between these places, at which a line may break."""
    columns = zip(grid.header, *grid.rows, strict=True)
    pieces = ([piece for cell in own for piece in re.split(breaks, cell)] for own in columns)
    return [max(map(_length, own)) + _GAP for own in pieces]


def _size_and_widths(grid: Grid) -> tuple[str, list[float]]:
    """Widths are in letters. Long texts share the room that the longest words leave."""
    least = _least_widths(grid, r"\s|(?<=\w[_+])(?=\w)")
    size = r"\scriptsize" if sum(least) < _ROOMY * _LINE[r"\scriptsize"] else r"\tiny"
    if sum(least) > _LINE[size]:
        least = [width + 1 for width in _least_widths(grid, rf"\s|(?<=[_+])(?=\w)|{_HYPHEN}")]
    wishes = [
        max([width, *(_length(row[n]) + _GAP for row in grid.rows)]) - width
        for n, width in enumerate(least)
    ]
    share = min(1, max(0, _LINE[size] - sum(least)) / max(1, sum(wishes)))
    return size, [width + share * wish for width, wish in zip(least, wishes, strict=True)]


def _latex_row(cells: Sequence[str], shares: list[float], text_columns: int) -> str:
    """Each cell is a paragraph of its share of the line, so the table fits whatever that is."""
    boxes = []
    for number, (cell, share) in enumerate(zip(cells, shares, strict=True)):
        text = r"\-".join(map(_latex_text, re.split(_HYPHEN, cell)))
        text = re.sub(r"[_+](?=[A-Za-z])", r"\g<0>\\allowbreak{}", text)
        side = r"\raggedright" if number < text_columns else r"\centering"
        width = rf"\dimexpr {share:.3f}\linewidth - 3pt\relax"
        boxes.append(rf"\parbox[t]{{{width}}}{{{side}\strut {text}\strut}}")
    return " & ".join(boxes) + r" \\"


def _pages(grid: Grid, widths: list[float]) -> Iterator[list[Sequence[str]]]:
    """The rows, in runs that fit a page."""
    rows: list[Sequence[str]] = []
    lines = 0
    for row in grid.rows:
        wrapped = (textwrap.wrap(c, max(1, int(w) - 1)) for c, w in zip(row, widths, strict=True))
        own = max(1, *map(len, wrapped))
        if rows and lines + own > _PAGE:
            yield rows
            rows, lines = [], 0
        rows.append(row)
        lines += own
    yield rows


def latex(title: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """Floats for each grid, and then the notes, to `\\input` in a document that has booktabs."""
    lines = [r"% Needs \usepackage{booktabs}"]
    for grid in grids:
        size, widths = _size_and_widths(grid)
        shares = [0.99 * width / max(_LINE[size], sum(widths)) for width in widths]
        for number, rows in enumerate(_pages(grid, widths)):
            caption = _latex_text(f"{title}. {grid.title}{' (continued)' if number else ''}")
            lines += [r"\begin{table*}", rf"\caption{{{caption}}}"]
            lines += [rf"\centering{size}\setlength{{\tabcolsep}}{{1.5pt}}"]
            lines += [rf"\begin{{tabular}}{{{'l' * len(widths)}}}", r"\toprule"]
            lines += [_latex_row(grid.header, shares, grid.text_columns), r"\midrule"]
            lines += [_latex_row(row, shares, grid.text_columns) for row in rows]
            lines += [r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    lines += [
        rf"\par\noindent{{\footnotesize\raggedright {_latex_text(note)}\par}}" for note in notes
    ]
    return "\n".join(lines) + "\n"
