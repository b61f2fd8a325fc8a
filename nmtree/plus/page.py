"""A view as HTML, and the tags on its picture.

Pointing at a word, or tabbing to it, lights its regions; CSS does all of it.
"""

import base64
import io
import re
import uuid
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from nmtree.explain import panels, style
from nmtree.explain.view import View
from nmtree.plus.result import AnswerView, percent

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


def tags(view: View) -> dict[int, str]:
    """What is written on the picture: the numbers of the regions meant, with their confidence if
    they have one, and then of the next best that have any chance."""
    if view.trace is None:
        return {}
    scores = view.trace.scores
    likely = [n for n in np.argsort(scores)[::-1][:3].tolist() if scores[n] >= 0.01]
    texts = {region: f"#{region}" for region in [*view.indices, view.trace.index, *likely]}
    if isinstance(view, AnswerView) and view.confidence is not None:
        for region, confidence in zip(view.indices, view.confidences, strict=True):
            texts[region] += f" {percent(confidence)}"
    return texts


def placed_tags(view: View, texts: dict[int, str], point: float) -> dict[str, Bbox]:
    """Each region's text, at the first corner of the region's box where it covers no other.
    `point` is a typographic point, in the photo's pixels."""
    placed: dict[str, Bbox] = {}
    for region, text in texts.items():
        size = np.array([5.6 * len(text) + 4, 11]) * point
        x1, y1, x2, y2 = view.regions.boxes[region]
        for corner in product((x1, x2 - size[0]), (y1 - size[1], y2, y1)):
            place = Bbox.from_bounds(*np.clip(corner, 0, view.picture.size - size), *size)
            if not any(map(place.overlaps, placed.values())):
                placed[text] = place
                break
    return placed


def add_tags(axes: Axes, view: View) -> None:
    """On the panel of the answer: tell several regions apart, or frame the guesses if none is."""
    texts = tags(view)
    texts = {region: texts[region] for region in view.indices or texts}
    for region in texts.keys() - view.indices:
        panels.frame(axes, view, view.regions.boxes[region], style.GREY)
    if len(texts) > 1:
        point = view.picture.width * axes.figure.dpi / (72 * axes.bbox.width)
        plate = {"facecolor": "black", "alpha": 0.7, "pad": 1, "linewidth": 0}
        for text, place in placed_tags(view, texts, point).items():
            axes.text(*place.min, text, size=panels.TEXT_SIZE, color="white", va="top", bbox=plate)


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
