"""What every part of a report returns."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from nmtree.errors import InputError
from nmtree.explain import style
from nmtree.files import write_csv, write_text


@dataclass(frozen=True)
class Section:
    """Markdown, the figures that were saved with it, and its data. It shows itself in Jupyter."""

    text: str
    figures: list[Path] = field(default_factory=list)
    frame: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    latex: str = field(default="", repr=False)

    def _ipython_display_(self) -> None:
        from IPython.display import Image, Markdown, display

        display(Markdown(self.text), *(Image(filename=path) for path in self.figures))


def save_table(table: Section, name: str, results: str | Path) -> Section:
    """Write `tables/NAME.csv`, `.md` and `.tex` in a results folder."""
    if table.frame is None:
        raise InputError("This section holds no table.")
    folder = Path(results).expanduser() / "tables"
    write_csv(table.frame, folder / f"{name}.csv")
    write_text(folder / f"{name}.md", table.text + "\n")
    write_text(folder / f"{name}.tex", table.latex)
    return table


def save_figure(figure: Figure, name: str, folder: str | Path, caption: str = "") -> Section:
    """Write `NAME.png` and `.pdf` in a folder."""
    path = Path(folder).expanduser() / f"{name}.png"
    style.save_figure(figure, path.with_suffix(".pdf"))
    style.save_figure(figure, path)
    return Section(caption, [path])
