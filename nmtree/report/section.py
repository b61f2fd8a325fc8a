"""What every part of a report returns, in Markdown and LaTeX, and the one guard on saving it."""

import html
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from nmtree.errors import InputError
from nmtree.explain.style import encoded
from nmtree.files import read_csv, work_dir, write_bytes, write_csv, write_text
from nmtree.report.plots import plot_table

_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"{{{mark}}}" for mark in "[]*-"}
_LATEX |= {mark: rf"\texttt{{\char{ord(mark)}}}" for mark in "\\~^<>|"}
_LATEX |= {"`": "", "\u2013": "--", "\u2020": r"$\dagger$"}
NOT_SAVED = "Not saved: the results folder has this with more datasets, methods or seeds."


@dataclass(frozen=True)
class Section:
    """Markdown, the figures that were saved with it, and its data. It shows itself in Jupyter."""

    text: str
    figures: list[Path] = field(default_factory=list)
    frame: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    latex: str = field(default="", repr=False)
    settings: str = field(default="", repr=False)  # Markdown: the page that a table links to
    read_from: Path | None = None  # the folder of saved results that it was drawn from

    def drawn_from(self, folder: Path | None) -> "Section":
        """If it was drawn from a folder of saved results, it says so."""
        if folder is None:
            return self
        origin = f"the saved {escape(folder.name)}/metrics.csv: nothing was trained here"
        text = f"{self.text}\n\nThese figures are redrawn from {origin}."
        return replace(self, text=text, read_from=folder)

    def _ipython_display_(self) -> None:
        from IPython.display import Image, Markdown, display

        folded = f"<details><summary>Settings and coverage</summary>\n\n{self.settings}\n</details>"
        text = f"{_unlinked(self.text)}\n\n{folded}" if self.settings else self.text
        display(Markdown(text), *(Image(filename=path) for path in self.figures))


def escape(text: object) -> str:
    """Text that Markdown, HTML and MathJax all leave as it is."""
    marks = r"[\\`*\[\]<>&|$~]|(?<![a-zA-Z0-9])_"
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", " ".join(str(text).split()))


def _unlinked(text: str) -> str:
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text)


def markdown(block: pd.DataFrame) -> str:
    """A frame of plain texts as a table, without its index."""
    safe = block.map(escape).rename(columns=escape)
    table = safe.to_markdown(index=False, disable_numparse=True)
    return re.sub(r"(?<=\|):-+", " --- ", re.sub(" +", " ", table))


def _latex(text: object) -> str:
    """In ASCII, which every engine and font takes: accents are dropped, other scripts become ?."""
    plain = unicodedata.normalize("NFKD", " ".join(str(text).split()))
    kept = (mark for mark in plain if not unicodedata.combining(mark))
    return "".join(_LATEX.get(mark, mark if mark.isascii() else "?") for mark in kept)


def _latex_table(caption: str, block: pd.DataFrame) -> str:
    styler = block.style.hide().format(_latex)
    styler.format_index(lambda name: r"\shortstack{%s}" % _latex(name).replace(" ", r"\\"), axis=1)  # noqa: UP031
    size = r"\tiny" if block.shape[1] > 6 else r"\scriptsize"
    table = styler.to_latex(hrules=True)
    start = rf"\caption{{{_latex(caption)}}}\centering{size}\setlength{{\tabcolsep}}{{2pt}}"
    return f"\\begin{{table*}}\n{start}\n{table}\\end{{table*}}"


def tabulated(
    title: str, blocks: Mapping[str, pd.DataFrame], notes: Sequence[str], frame: pd.DataFrame
) -> Section:
    """A table. `blocks` hold plain texts under their headings, and `notes` are Markdown."""
    text, latex = [f"## {escape(title)}"], [r"% Needs \usepackage{booktabs}"]
    for heading, block in blocks.items():
        text += [f"**{escape(heading)}**", markdown(block)]
        latex.append(_latex_table(f"{title}. {heading}", block))
    text.append("\n".join(f"- {note}" for note in notes))
    for note in notes:
        plain = html.unescape(_unlinked(note).replace("**", ""))
        latex.append(rf"\par\noindent{{\footnotesize\raggedright {_latex(plain)}\par}}")
    return Section("\n\n".join(text), frame=frame, latex="\n".join(latex) + "\n")


def _seeds(frame: pd.DataFrame) -> dict[object, float]:
    """How many seeds a frame has of each thing that it measures."""
    keys = ["dataset", "method", "variant", "regions", "claim"]
    rows = frame[frame.n.notna()] if "n" in frame else frame
    rows = rows.reindex(columns=[*keys, "seed", "seeds"])
    groups = rows.groupby([rows[key].fillna("").astype(str) for key in keys])
    return groups.seeds.max().astype(float).fillna(groups.seed.nunique()).to_dict()


def has_less(frame: pd.DataFrame, path: Path) -> bool:
    """Whether the CSV file at `path` has a dataset, a method or more seeds that `frame` lacks."""
    with suppress(OSError, ValueError):  # there is none, or a damaged one
        ours = _seeds(frame)
        return any(ours.get(key, -1) < seeds for key, seeds in _seeds(read_csv(path)).items())
    return False


def save_figure(figure: Figure, name: str, folder: str | Path, caption: str = "") -> Section:
    """Write `NAME.png` and `.pdf` in a folder."""
    for suffix in "pdf", "png":
        path = Path(folder, f"{name}.{suffix}").expanduser()
        write_bytes(path, encoded(figure, suffix))
    return Section(caption, [path])


def save_table(table: Section, name: str, results: str | Path) -> Section:
    """Write `tables/NAME.csv`, `.md` and `.tex` in a results folder, and a table's figure.

    It never replaces a table that has more datasets, methods or seeds. A table that was drawn from
    saved results is written only into their own folder, and only if it is missing there.
    """
    if table.frame is None:
        raise InputError("This section holds no table.")
    folder, text = Path(results).expanduser(), table.text
    path = folder / f"tables/{name}.csv"
    if table.read_from and (path.exists() or table.read_from != folder):
        folder = work_dir() / "unsaved"
    elif has_less(table.frame, path):
        folder, text = work_dir() / "unsaved", f"{text}\n\n{NOT_SAVED}"
    figures, tables = [], folder / "tables"
    if table.settings:
        write_text(tables / f"settings/{name}.md", table.settings + "\n")
        figures = save_figure(plot_table(table.frame), name, folder / "figures").figures
    write_text(tables / f"{name}.md", table.text + "\n")
    write_text(tables / f"{name}.tex", table.latex)
    write_csv(table.frame, tables / f"{name}.csv")
    return replace(table, text=text, figures=figures)
