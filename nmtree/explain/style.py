"""The look that all figures share, and the one function that turns them into files."""

import functools
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# The papers' colours, in shades of the Okabe-Ito palette.
BLACK, BLUE, RED, GREEN, YELLOW = "#000000", "#0072B2", "#D5400A", "#009E73", "#E6B400"
GREY = "#666666"
MODULE_COLOURS = {"Single": BLACK, "Sum": BLUE, "Comp": RED}

# Without parse_math, an expression that holds "$" would be read as a formula.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9, "figure.dpi": 120}
_STYLE |= {"pdf.fonttype": 42, "svg.fonttype": "none"}  # real text, not outlines


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Gives a figure the shared look, in which a user's words are never read as a formula."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            figure = draw(*args, **kwargs)
            figure.findobj()  # makes the tick labels now, while the style holds
        return figure

    return wrapper


def encoded(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(_STYLE):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an emoji is drawn as a box
        undated = {"CreationDate": None} if kind == "pdf" else None
        figure.savefig(buffer, format=kind, metadata=undated)
    return buffer.getvalue()
