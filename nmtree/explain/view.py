"""A trace as the steps that a reader follows. The figure, the page and the text all show this.

A region is called by its place among the boxes, so "#3" is the same box under any model or flip.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from nmtree.data.photos import pixels
from nmtree.data.records import Regions, Scene, box_iou
from nmtree.models.trace import SEQUENCE, Trace


def picture(scene: Scene) -> Image.Image:
    """The scene's pixels; without a photo, its boxes and their categories."""
    if scene.picture:
        return pixels(scene)
    image = Image.new("RGB", (scene.width, scene.height), "white")
    draw, size = ImageDraw.Draw(image), max(8, max(image.size) // 30)
    written = np.zeros((0, 4))
    for box, name in zip(scene.regions.boxes, scene.regions.categories, strict=True):
        draw.rectangle(box.tolist(), outline="grey", width=2)
        room = np.array([draw.textbbox(box[:2] + 3, name, font_size=size)])
        if name and not box_iou(room, written).any():
            draw.text(box[:2] + 3, name, "black", font_size=size)
            written = np.concatenate([written, room])
    return image


@dataclass(eq=False)
class Step:
    """One score map: a node of the tree, or without a tree one of `trace.maps`."""

    phrase: str
    scores: np.ndarray  # a probability for each region
    region: int  # the framed one: its best, or top-down the one that it stands for
    module: str = ""
    nodes: Sequence[int] = ()  # its words
    depth: int = 0
    parent: "Step | None" = None
    context: np.ndarray | None = None  # a Comp's: a probability for each region


@dataclass(frozen=True, eq=False)
class View:
    expression: str
    picture: Image.Image = field(repr=False)  # without a photo, a sketch of the boxes
    regions: Regions = field(repr=False)  # the candidates: `boxes` and `categories`
    trace: Trace | None = field(default=None, repr=False)
    top_down: bool = False  # show what each word stands for, in place of its own scores
    true_box: np.ndarray | None = None
    true_mask: np.ndarray | None = field(default=None, repr=False)
    masks: Sequence[np.ndarray] = field(default=(), repr=False)  # of the candidates, if asked for

    @property
    def title(self) -> str:
        """It ends in the expression."""
        return self.expression

    @property
    def indices(self) -> Sequence[int]:
        """The regions meant."""
        return [self.trace.index] if self.trace else []

    @property
    def mask(self) -> np.ndarray | None:
        """The answer's."""
        return self.masks[self.trace.index] if self.masks and self.trace else None

    @property
    def is_top_down(self) -> bool:
        """Some models have no such view."""
        return bool(self.top_down and self.trace and self.trace.nodes[0].belief)

    @cached_property
    def steps(self) -> list[Step]:
        """From the root down, each before its children."""
        trace = self.trace
        if trace is None:
            return []
        if trace.structure == SEQUENCE:
            return [Step(n, np.array(own), own.index(max(own))) for n, own in trace.maps.items()]
        nodes = trace.nodes
        parents = np.array([node.parent for node in nodes])

        def subtree(head: int, parent: Step | None, depth: int) -> Iterator[Step]:
            node, words, children = nodes[head], [head], list[int]()
            for word in words:  # which grows by the words that are folded into it
                for child in np.flatnonzero(parents == word).tolist():
                    (words if trace.is_folded(child) else children).append(child)
            scores = trace.shown_scores(node, self.top_down, self.regions.categories)
            phrase = " ".join(nodes[word].word for word in sorted(words))
            region = np.array(node.belief if self.is_top_down else scores).argmax()
            step = Step(phrase, scores, int(region), node.module or "", words, depth, parent)
            if node.context:
                is_paired = self.is_top_down and children
                step.context = np.array(nodes[min(children)].belief if is_paired else node.context)
            yield step
            for child in sorted(children):
                yield from subtree(child, step, depth + 1)

        return list(subtree(int(parents.argmin()), None, 0))

    @property
    def attentions(self) -> dict[str, list[tuple[str, float]]]:
        """Chain's one attention, or CMN's three: each word with its weight."""
        if self.trace is None or self.trace.structure != SEQUENCE:
            return {}
        nodes = self.trace.nodes
        return {part: [(n.word, n.attention[part]) for n in nodes] for part in nodes[0].attention}

    def framed(self, step: Step) -> Sequence[int]:
        return [step.region]

    def name(self, region: int, scores: Sequence[float] | np.ndarray | None = None) -> str:
        """ "#2 chair", or with scores "#2 chair, 40%"."""
        name = f"#{region} {self.regions.categories[region]}".strip()
        return name if scores is None else f"{name}, {scores[region]:.0%}"

    def finding(self, step: Step) -> str:
        """What a step found, and how sure it was."""
        found = "; ".join(self.name(region, step.scores) for region in self.framed(step))
        if step.context is None:
            return found
        return f"{found} (context: {self.name(int(step.context.argmax()), step.context)})"

    @property
    def verdict(self) -> str:
        if self.trace is None:
            return ""
        choices = np.count_nonzero(self.trace.scores)
        among = f"Best of {choices} regions" if choices > 1 else "The only region"
        name = self.name(self.trace.index, self.trace.scores)
        return f"{among}: {name}. This model assumes that the thing is there."

    def remarks(self, said: str = "") -> Iterator[str]:
        """They name no unknown word that has been `said`."""
        trace = self.trace
        if trace is None:
            return
        if trace.object is not None:
            yield f"Subject: {self.name(trace.index)}. Its object: {self.name(trace.object)}."
        if self.is_top_down:
            yield "Top-down view (ours, not the paper's): what each word stands for in the answer."
        if unknown := [n.word for n in trace.nodes if not n.known and n.word not in said]:
            yield f"Words that the model does not know: {', '.join(dict.fromkeys(unknown))}"

    def text(self) -> str:
        """A few lines, for a shell."""
        phrases = ["  " * step.depth + step.phrase for step in self.steps]
        width = min(40, max(map(len, phrases), default=0))
        lines = [self.verdict]
        for phrase, step in zip(phrases, self.steps, strict=True):
            lines.append(f"  {phrase:<{width}}  {step.module or 'alone':<6}  {self.finding(step)}")
        for part, weights in self.attentions.items():
            heeded = (f"{word} {weight:.0%}" for word, weight in weights if weight >= 0.01)
            lines.append(f"  {part} attends to: {', '.join(heeded)}")
        lines += self.remarks()
        said = " ".join(lines)
        for region, box in enumerate(self.regions.boxes):
            if re.search(rf"#{region}\b", said):
                lines.append(f"  #{region} is at {','.join(f'{value:.0f}' for value in box)}")
        # An expression's control characters must not reach the terminal.
        return "\n".join(
            "".join(mark if mark.isprintable() else "?" for mark in line) for line in lines
        )
