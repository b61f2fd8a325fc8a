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
from PIL import Image, ImageDraw

from nmtree.explain import marks
from nmtree.explain.view import Step, View

_MOST_PIXELS, _MOST_BYTES, _MOST_LIT, _LEAST_WIDTH = 1600, 550_000, 8, 400
_STILL_PIXELS = 480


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
_TEMPLATES.filters["base64"] = lambda text: base64.b64encode(text.strip().encode()).decode()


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


def _still(view: View) -> str:
    """The answer as a plain picture, which even a notebook that is not trusted shows."""
    scale = min(1.0, _STILL_PIXELS / max(view.image.size))
    picture = view.image.resize(tuple(max(1, round(side * scale)) for side in view.image.size))  # type: ignore[arg-type]
    draw, buffer = ImageDraw.Draw(picture), io.BytesIO()
    for region, text in reversed(view.tags.items()):
        box = (view.boxes[region] * scale).tolist()
        colour, weight = (marks.RED, 3) if region in view.indices else (marks.GREY, 1)
        draw.rectangle(box, outline=colour, width=weight)
        draw.text(
            (box[0] + 4, box[1] + 3),
            text,
            "white",
            stroke_width=2,
            stroke_fill="black",
            font_size=13,
        )
    picture.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def _lit(view: View, step: Step) -> list[tuple[int, float]]:
    light = view.light(step)
    brightest = np.argsort(light)[-_MOST_LIT:]
    return [(int(region), light[region] ** 0.6) for region in brightest if light[region] > 0.02]


def spans_of_words(view: View) -> dict[int, tuple[int, int]]:
    """Where each node's word stands in the title, as it was typed."""
    at, spans = view.expression_at, {}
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
        if node in step_of:
            yield view.title[at:start], None
            yield view.title[start : (at := end)], step_of[node]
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
            still=None if standalone else _still(view),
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
