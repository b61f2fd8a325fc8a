"""The look that all figures share, and the one function that saves them."""

import functools
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from nmtree.errors import InputError
from nmtree.files import write_bytes

# The papers' colours, in shades of the Okabe-Ito palette.
BLACK, BLUE, RED, GREEN, YELLOW = "#000000", "#0072B2", "#D5400A", "#009E73", "#E6B400"
GREY = "#666666"
MODULE_COLOURS = {"Single": BLACK, "Sum": BLUE, "Comp": RED}

_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
# Without parse_math, an expression that holds "$" would be read as a formula.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9, "figure.dpi": 120}
_STYLE |= {"pdf.fonttype": 42, "svg.fonttype": "none"}  # real text, not outlines


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Gives a figure the shared look, in which a user's words are never read as a formula."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            figure = draw(*args, **kwargs)
            figure.findobj(Text)  # makes the tick labels now, while the style holds
        return figure

    return wrapper


def encoded(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(_STYLE):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an emoji is drawn as a box
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(buffer, format=kind, metadata=undated)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"Cannot save a figure as {path.name}; use one of {', '.join(_FORMATS)}.")
    write_bytes(path, encoded(figure, suffix[1:]))
