"""A view as HTML. Pointing at a word, or tabbing to it, lights its regions; CSS does all of it."""

import base64
import io
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from nmtree.explain import panels, style
from nmtree.explain.view import View
from nmtree.plus.view import add_tags, placed_tags, tags

_MOST_BYTES = 550_000


def plain(text: str) -> Markup:
    """Text that neither a browser nor MathJax reads anything into."""
    return Markup(re.sub(r"[$\\]", r"<span>\g<0></span>", str(escape(text))))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: f"{value:.2f}" if isinstance(value, float | np.floating) else value,
)
_TEMPLATES.filters["plain"] = plain
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()


def _jpeg(view: View, side: int) -> bytes:
    """The photo, as large as the limit allows."""
    buffer = io.BytesIO()
    panels.outlined(view, side).save(buffer, "JPEG", quality=88)
    return buffer.getvalue() if buffer.tell() <= _MOST_BYTES else _jpeg(view, side * 4 // 5)


def _still(view: View) -> bytes:
    """The answer as a plain picture, which even a notebook that is not trusted shows."""
    figure, buffer = Figure(tuple(panels.fitted(view, 4, 4) + 0.1)), io.BytesIO()
    axes = figure.add_axes((0, 0, 1, 1))
    panels.answer(axes, view)
    add_tags(axes, view)
    figure.savefig(buffer, format="jpeg", dpi=110)
    return buffer.getvalue()


def spans_of_words(view: View) -> dict[int, tuple[int, int]]:
    """Where each node's word stands in the title, as it was typed."""
    at, spans = len(view.title) - len(view.expression), {}
    for number, node in enumerate(view.trace.nodes if view.trace else []):
        word = re.escape(node.word)
        pattern = re.compile(rf"(?<!\w){word}|{word}(?!\w)", re.IGNORECASE)  # "is" and "n't"
        if found := pattern.search(view.title, at):
            spans[number], at = found.span(), found.end()
    return spans


def _sentence(view: View) -> Iterator[tuple[str, int | None]]:
    """The expression as typed, in pieces. Those that are words of the tree have their step."""
    step_of = {node: number for number, step in enumerate(view.steps) for node in step.nodes}
    at = 0
    for node, (start, end) in spans_of_words(view).items():
        yield view.title[at:start], None
        yield view.title[start:end], step_of.get(node)
        at = end
    yield view.title[at:], None


def as_html(view: View, standalone: bool = False) -> str:
    """A whole page, or a part for a notebook, which takes the colours around it."""
    side = int(np.clip(max(view.picture.size), 400, 1600))
    page = _TEMPLATES.get_template("page.html").render(
        view=view,
        standalone=standalone,
        key=f"nmtree-{uuid.uuid4().hex[:8]}",
        side=side,
        jpeg=_jpeg(view, side),
        still=None if standalone else _still(view),
        sentence=_sentence(view),
        tagged=tags(view),
        placed_tags=placed_tags,
        panels=panels,
        style=style,
    )
    return page.lstrip()
