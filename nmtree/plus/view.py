"""What `ground` adds to a view: several regions or none, a confidence, and tags on the picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from nmtree.explain import panels, style
from nmtree.explain.view import Step, View


def _percent(confidence: float) -> str:
    """Never rounded up to certainty."""
    return f"{min(confidence, 0.99):.0%}"


@dataclass(frozen=True, eq=False, kw_only=True)
class AnswerView(View):
    indices: Sequence[int] = ()
    mask: np.ndarray | None = None
    warning: str | None = None
    judges_presence: bool = False  # whether the model could have said "not found"
    headline: str = ""  # in place of "Found"
    confidence: float | None = None  # that the answer is right, where that is known
    confidences: Sequence[float] = ()  # that each of `indices` is meant

    def framed(self, step: Step) -> Sequence[int]:
        """At the root of a plural, all that are meant."""
        return self.indices if step is self.steps[0] and len(self.indices) > 1 else [step.region]

    def name(self, region: int, scores: Sequence[float] | np.ndarray | None = None) -> str:
        name, label = super().name(region, scores), self.regions.categories[region]
        if label and region in self.regions.proposed:
            return name.replace(f" {label}", f" proposed for \u201c{label}\u201d", 1)
        return name

    @property
    def verdict(self) -> str:
        if self.trace is None:
            return self.warning or ""
        count = len(self.indices)
        scores = self.trace.scores if self.confidence is None and count < 2 else None
        names = ", ".join(self.name(n, scores) for n in self.indices or [self.trace.index])
        sure = "" if self.confidence is None else f" Confidence: {_percent(self.confidence)}."
        if not count:
            return f"{self.warning or ''}{sure} Best guess: {names}".strip()
        if self.judges_presence:
            found = f"Found {count}" if count > 1 else "Found"
            return f"{self.headline or found}: {names}.{sure}"
        among = super().verdict.partition(":")[0]
        return f"{among}: {names}. This model assumes that the thing is there.{sure}"

    def remarks(self, said: str = "") -> Iterator[str]:
        if self.warning and self.indices:
            yield self.warning
        nodes = self.trace.nodes if self.trace else []
        if closer := {r for node in nodes for r, added in enumerate(node.close_up or ()) if added}:
            yield f"Looked closer at {len(closer)} regions, each on its own crop."
        yield from super().remarks(self.warning or "")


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
            texts[region] += f" {_percent(confidence)}"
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
