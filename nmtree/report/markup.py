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
# What fits an article's page in \scriptsize: letters in a line, and lines of a table.
_LINE, _PAGE = 84, 48
_LONGEST_WORD = 12  # a longer one is hyphenated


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


def _words(cell: str) -> list[str]:
    """The pieces between which a line may break."""
    return re.split(r"(?<=[_+])(?=\w)|\s+", cell)


def _widths(grid: Grid) -> list[float]:
    """In letters. Each column has room for its longest word, and long texts share what is left."""
    columns = list(zip(grid.header, *grid.rows, strict=True))
    least = [min(_LONGEST_WORD, max(len(w) for c in own for w in _words(c))) + 1 for own in columns]
    more = [
        max(0, max(map(len, own[1:]), default=0) - n) for own, n in zip(columns, least, strict=True)
    ]
    wishes = [own if n < grid.text_columns else own / 4 for n, own in enumerate(more)]
    share = min(1, max(0, _LINE - sum(least)) / max(1, sum(wishes)))
    return [own + share * further for own, further in zip(least, wishes, strict=True)]


def _latex_row(cells: Sequence[str], widths: list[float], text_columns: int) -> str:
    """Each cell is a paragraph of its share of the line, so the table fits whatever that is."""
    boxes, whole = [], max(_LINE, sum(widths))
    for number, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        text = _latex_text(cell).replace(r"\_", r"\_\allowbreak{}")
        text = re.sub(r"\w{8}(?=\w{5})", r"\g<0>\\-", text) if "\\" not in text else text
        side = r"\raggedright" if number < text_columns else r"\centering"
        boxes.append(
            rf"\parbox[t]{{{0.99 * width / whole:.3f}\linewidth}}{{{side}\strut {text}\strut}}"
        )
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
        widths = _widths(grid)
        size = r"\scriptsize" if sum(widths) <= _LINE + 1 else r"\tiny"
        for number, rows in enumerate(_pages(grid, widths)):
            caption = _latex_text(f"{title}. {grid.title}{' (continued)' if number else ''}")
            lines += [r"\begin{table*}", rf"\caption{{{caption}}}"]
            lines += [rf"\centering{size}\setlength{{\tabcolsep}}{{0pt}}"]
            lines += [rf"\begin{{tabular}}{{{'l' * len(widths)}}}", r"\toprule"]
            lines += [_latex_row(grid.header, widths, grid.text_columns), r"\midrule"]
            lines += [_latex_row(row, widths, grid.text_columns) for row in rows]
            lines += [r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    lines += [
        rf"\par\noindent{{\footnotesize\raggedright {_latex_text(note)}\par}}" for note in notes
    ]
    return "\n".join(lines) + "\n"
