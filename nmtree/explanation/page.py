"""A view as HTML. Pointing at a word, or tabbing to it, lights its regions; CSS does all of it."""

import base64
import html
import io
import re
import uuid
from pathlib import Path

import numpy as np
from PIL import Image

from nmtree.explanation.marks import BLUE, RED, arrow_ends, tinted
from nmtree.explanation.view import Step, View

_MOST_PIXELS, _MOST_BYTES, _MOST_LIT = 1600, 550_000, 8


def _text(text: str) -> str:
    """Neither a browser nor MathJax reads anything into it."""
    return html.escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def _jpeg(view: View) -> tuple[str, float]:
    """The photo as an address, as large as the limits allow; and its scale."""
    scale = min(1.0, _MOST_PIXELS / max(view.image.size))
    while True:
        size = [max(1, round(length * scale)) for length in view.image.size]
        buffer = io.BytesIO()
        tinted(view, view.image.resize((size[0], size[1]), Image.Resampling.BICUBIC)).save(
            buffer, "JPEG", quality=88
        )
        if buffer.tell() <= _MOST_BYTES:
            return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}", scale
        scale *= 0.8


class _Overlay:
    """SVG marks in the photo's own pixels."""

    def __init__(self, view: View, key: str) -> None:
        self.view, self.key, self.unit = view, key, max(view.image.size) / 320

    def _place(self, region: int) -> str:
        x1, y1, x2, y2 = self.view.boxes[region]
        return f'x="{x1:.1f}" y="{y1:.1f}" width="{x2 - x1:.1f}" height="{y2 - y1:.1f}"'

    def frame(self, region: int, colour: str, weight: float = 1.5) -> str:
        strokes = ("#000", weight + 1.8), ("#fff", weight + 1.1), (colour, weight)
        return "".join(
            f'<rect {self._place(region)} fill="none" stroke="{own}" stroke-width="{width * self.unit:.2f}"/>'
            for own, width in strokes
        )

    def tag(self, region: int, text: str = "") -> str:
        text, size = f"#{self.view.numbers[region]} {text}".strip(), 8 * self.unit
        width, (x, y) = 0.62 * size * (len(text) + 1), self.view.boxes[region][:2]
        x, y = min(x, self.view.image.width - width), max(y - 1.4 * size, 0)
        return (
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{1.4 * size:.1f}" fill="#000c"/>'
            f'<text x="{x + size / 3:.1f}" y="{y + 1.05 * size:.1f}" font-size="{size:.1f}" fill="#fff">{text}</text>'
        )

    def arrow(self, context: int, region: int) -> str:
        (x1, y1), (x2, y2) = arrow_ends(self.view.boxes[context], self.view.boxes[region])
        line = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
        return (
            f'<line {line} stroke="#000" stroke-width="{3 * self.unit:.2f}"/>'
            f'<line {line} stroke="#fff" stroke-width="{1.6 * self.unit:.2f}" marker-end="url(#{self.key}-tip)"/>'
        )

    def answer(self) -> str:
        view = self.view
        assert view.trace is not None
        marks = [
            self.frame(r, RED if r in view.indices else "#999", 1.5 if r in view.indices else 0.4)
            for r in view.numbers
        ]
        shows = {r: f"{view.trace.scores[r]:.0%}" for r in view.candidates if len(view.indices) < 2}
        return "".join(
            [*marks[::-1], *(self.tag(r, shows.get(r, "")) for r in reversed(view.numbers))]
        )

    def step(self, number: int, step: Step) -> str:
        light = step.scores / step.scores.max()
        if step.parent < 0:
            light[list(self.view.indices)] = 1
        if step.context is not None:
            light[step.context] = 1
        lit = [region for region in np.argsort(light)[-_MOST_LIT:] if light[region] > 0.02]
        holes = "".join(
            f'<rect {self._place(r)} fill-opacity="{light[r] ** 0.6:.2f}"/>' for r in lit
        )
        mask = f"{self.key}-{number}"
        marks = [
            f'<mask id="{mask}"><rect width="100%" height="100%" fill="#fff"/>{holes}</mask>'
            f'<rect width="100%" height="100%" fill="#000" opacity=".6" mask="url(#{mask})"/>'
        ]
        if not step.is_flat:
            if step.context is not None:
                marks += [
                    self.frame(step.context, BLUE),
                    self.arrow(step.context, step.region),
                    self.tag(step.context, "context"),
                ]
            marks += [
                self.frame(step.region, RED),
                self.tag(step.region, f"{step.probability:.0%}"),
            ]
        return "".join(marks)


def _photo(view: View, key: str) -> str:
    (address, scale), overlay, (width, height) = _jpeg(view), _Overlay(view, key), view.image.size
    layers = [f'<g class="answer">{overlay.answer()}</g>'] if view.trace else []
    layers += [
        f'<g class="step on{n}">{overlay.step(n, step)}</g>' for n, step in enumerate(view.steps)
    ]
    return (
        f'<svg role="img" aria-label="The photo, with the answer framed" viewBox="0 0 {width} {height}" '
        f'width="{max(400, width * scale):.0f}"><marker id="{key}-tip" viewBox="0 0 10 10" refX="7" refY="5" '
        'markerWidth="5" markerHeight="5" orient="auto"><path d="M1 1L9 5L1 9z" fill="#fff" stroke="#000"/></marker>'
        f'<image href="{address}" width="{width}" height="{height}" preserveAspectRatio="none"/>{"".join(layers)}</svg>'
    )


def _sentence(view: View) -> str:
    """The expression as typed, with the words of the tree as things to point at."""
    step_of = {node: number for number, step in enumerate(view.steps) for node in step.nodes}
    parts, at = [], 0
    for node in sorted(step_of):
        assert view.trace is not None
        word, number = view.trace.nodes[node].word, step_of[node]
        found = re.compile(rf"(?<!\w){re.escape(word)}|{re.escape(word)}$", re.IGNORECASE).search(
            view.title, at
        )
        if found:
            own = f'<span tabindex="0" class="s{number} {view.steps[number].module}">{_text(found[0])}</span>'
            parts += [_text(view.title[at : found.start()]), own]
            at = found.end()
    return "".join([*parts, _text(view.title[at:])])


def _side(view: View) -> str:
    tree = "".join(
        f'<li tabindex="0" class="s{number}" style="margin-left:{min(step.depth, 12)}em">'
        f'<b class="{step.module}">{_text(step.phrase)}</b> '
        f"<small>{step.module}: {_text(view.finding(step))}</small></li>"
        for number, step in enumerate(view.steps)
    )
    scores = view.trace.scores if view.trace and len(view.indices) < 2 else None
    candidates = "".join(
        f'<li><meter value="{scores[r]:.3f}"></meter> {_text(view.name(r))}, {scores[r]:.0%}</li>'
        for r in view.candidates
        if scores
    )
    hints = ["Point at a word, or tab to it, to see its regions."] if view.steps else []
    remarks = "".join(f"<li><small>{_text(text)}</small></li>" for text in [*view.remarks, *hints])
    return f'<div class="side"><ul class="tree">{tree}</ul><ul>{candidates}</ul><ul>{remarks}</ul></div>'


def as_fragment(view: View) -> str:
    """For a notebook. It takes the colours of the page that it is in."""
    key, rules = f"nmtree-{uuid.uuid4().hex[:8]}", [Path(__file__).with_suffix(".css").read_text()]
    for n in range(len(view.steps)):  # a word under the pointer wins over one that has the focus
        chosen = f"#{key}:is(:has(.s{n}:hover), :has(.s{n}:focus):not(:has([tabindex]:hover)))"
        rules.append(
            f"{chosen} .on{n} {{ display: inline; }} {chosen} .s{n} {{ background: #8884; }}"
        )
    return (
        f'<div id="{key}" class="nmtree tex2jax_ignore mathjax_ignore"><style>{"".join(rules)}</style>'
        f'<div class="sentence">{_sentence(view)}</div><div class="verdict">{_text(view.verdict)}</div>'
        f'<div class="both">{_photo(view, key)}{_side(view)}</div></div>'
    )


def as_page(view: View) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">'
        f'<title>{html.escape(view.title)}</title><body style="margin:1.5em">{as_fragment(view)}</body></html>\n'
    )
