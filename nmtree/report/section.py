"""What every part of a report returns, and the Markdown that it is made of."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from nmtree._files import write_text
from nmtree.experiment.runs import write_csv


@dataclass(frozen=True)
class Section:
    """Markdown, the figures that were saved with it, and its data. It shows itself in Jupyter."""

    text: str
    figures: list[Path] = field(default_factory=list)
    frame: pd.DataFrame | None = field(default=None, repr=False, compare=False)

    def _ipython_display_(self) -> None:
        from IPython.display import Image, Markdown, display

        display(Markdown(self.text), *(Image(filename=path) for path in self.figures))


def escape(text: object) -> str:
    """Text that Markdown, HTML and MathJax all leave as it is."""
    marks = r"[\\`*\[\]<>&|$~]|(?<![a-zA-Z0-9])_"
    return re.sub(marks, lambda mark: f"&#{ord(mark[0])};", " ".join(str(text).split()))


def grid(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def save_table(results: Path, name: str, text: str, frame: pd.DataFrame) -> Section:
    write_csv(frame, results / "tables" / f"{name}.csv")
    write_text(results / "tables" / f"{name}.md", text + "\n")
    return Section(text, frame=frame)
