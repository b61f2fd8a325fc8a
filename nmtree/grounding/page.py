"""A view as HTML. Pointing at a word, or tabbing to it, lights its regions; CSS does all of it."""

import base64
import io
import re
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape
from PIL import Image

from nmtree.explanation import marks
from nmtree.explanation.view import Step, View

_MOST_PIXELS, _MOST_BYTES, _MOST_LIT, _LEAST_WIDTH = 1600, 550_000, 8, 400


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


def _jpeg(view: View) -> tuple[bytes, int]:
    """The photo, as large as the limits allow, and its width."""
    scale = min(1.0, _MOST_PIXELS / max(view.image.size))
    while True:
        width, height = (max(1, round(length * scale)) for length in view.image.size)
        buffer = io.BytesIO()
        resized = view.image.resize((width, height), Image.Resampling.BICUBIC)
        marks.tinted(view, resized).save(buffer, "JPEG", quality=88)
        if buffer.tell() <= _MOST_BYTES:
            return buffer.getvalue(), width
        scale *= 0.8


def _lit(view: View, step: Step) -> list[tuple[int, float]]:
    light = view.light(step)
    brightest = np.argsort(light)[-_MOST_LIT:]
    return [(int(region), light[region] ** 0.6) for region in brightest if light[region] > 0.02]


def _sentence(view: View) -> Iterator[tuple[str, int | None]]:
    """The expression as typed, in pieces. Those that are words of the tree have their step."""
    step_of = {node: number for number, step in enumerate(view.steps) for node in step.nodes}
    at = view.expression_at
    yield view.title[:at], None
    for node in sorted(step_of):
        assert view.trace is not None
        word = re.escape(view.trace.nodes[node].word)
        pattern = re.compile(rf"(?<!\w){word}|{word}(?!\w)", re.IGNORECASE)
        if found := pattern.search(view.title, at):
            yield view.title[at : found.start()], None
            yield found[0], step_of[node]
            at = found.end()
    yield view.title[at:], None


def as_html(view: View, standalone: bool = False) -> str:
    """A whole page, or a part for a notebook, which takes the colours around it."""
    (jpeg, jpeg_width), unit = _jpeg(view), max(view.image.size) / 320
    return (
        _TEMPLATES.get_template("page.html")
        .render(
            view=view,
            standalone=standalone,
            key=f"nmtree-{uuid.uuid4().hex[:8]}",
            jpeg=base64.b64encode(jpeg).decode(),
            width=view.image.width,
            height=view.image.height,
            shown_width=max(_LEAST_WIDTH, jpeg_width),
            unit=unit,
            boxes=view.boxes.tolist(),
            sentence=_sentence(view),
            lit=_lit,
            placed=partial(marks.placed_tags, view, point=0.9 * unit),
            arrow_ends=marks.arrow_ends,
            red=marks.RED,
            blue=marks.BLUE,
            green=marks.GREEN,
        )
        .lstrip()
    )
