"""A table as plain text in rows and columns, and its two forms: Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence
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


def _two_lines(first: str, second: str) -> str:
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{first}\\{second}\end{{tabular}}"


def _latex_cell(text: str) -> str:
    """An interval goes under its figure, so that eight columns fit a page."""
    figure, bracket, interval = text.partition(" (")
    if not (bracket and figure[:1].isdigit()):
        return _latex_text(text)
    return _two_lines(_latex_text(figure), rf"{{\tiny ({_latex_text(interval)}}}")


def _latex_heading(text: str) -> str:
    first, space, last = text.rpartition(" ")
    return _two_lines(_latex_text(first), _latex_text(last)) if space else _latex_text(text)


def latex(title: str, grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """A float for each grid, and then the notes, to `\\input` in a document that has booktabs."""
    lines = [r"% Needs \usepackage{booktabs}"]
    for grid in grids:
        columns = "l" * grid.text_columns + "c" * (len(grid.header) - grid.text_columns)
        caption = _latex_text(f"{title}. {grid.title}")
        lines += [r"\begin{table*}", rf"\caption{{{caption}}}"]
        lines += [r"\centering\scriptsize\setlength{\tabcolsep}{2pt}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        lines += [" & ".join(map(_latex_heading, grid.header)) + r" \\", r"\midrule"]
        lines += [" & ".join(map(_latex_cell, row)) + r" \\" for row in grid.rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    lines += [rf"\par\noindent{{\footnotesize {_latex_text(note)}\par}}" for note in notes]
    return "\n".join(lines) + "\n"
