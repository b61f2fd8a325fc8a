"""A trace as the steps that a reader follows. The figure, the page and the text all show this.

A region is called by its place among the boxes, so "#3" is the same box under any model or flip.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from nmtree.models.trace import SEQUENCE, Trace


def best(scores: Any) -> int:
    """The region with the highest score."""
    return int(np.argmax(scores))


def _percent(confidence: float) -> str:
    """Never rounded up to certainty."""
    return f"{min(confidence, 0.99):.0%}"


@dataclass(frozen=True, eq=False)
class Step:
    """One score map: a node of the tree, or without a tree one of `trace.maps`."""

    phrase: str
    scores: np.ndarray  # a probability for each region
    region: int  # the framed one: its best, or top-down the one that it stands for
    module: str = ""
    nodes: Sequence[int] = ()  # its words
    depth: int = 0
    parent: int = -1  # among the steps
    context: Sequence[float] | None = None  # a Comp's: a probability for each region


@dataclass(frozen=True, eq=False)
class View:
    title: str
    image: Image.Image
    boxes: np.ndarray
    categories: Sequence[str]
    trace: Trace | None = None
    indices: Sequence[int] = ()  # the regions meant
    warning: str | None = None
    top_down: bool = False  # show what each word stands for, in place of its own scores
    judges_presence: bool = False  # whether the model could have said "not found"
    headline: str = ""  # in place of "Found"
    truth: np.ndarray | None = None  # the true box, where it is known
    answer_mask: np.ndarray | None = None
    true_mask: np.ndarray | None = None
    expression_at: int = 0  # where the expression starts in the title
    confidence: float | None = None  # that the answer is right, where that is known
    confidences: Sequence[float] = ()  # that each of `indices` is meant
    proposed: Sequence[int] = ()  # regions that were proposed for their word, and not detected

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
            return [Step(name, np.array(own), best(own)) for name, own in trace.maps.items()]
        nodes = trace.nodes
        parents = np.array([node.parent for node in nodes])
        steps: list[Step] = []
        waiting = [(int(parents.argmin()), -1, 0)]
        while waiting:
            head, parent, depth = waiting.pop()
            node, words = nodes[head], [head]
            children: list[int] = []
            for word in words:  # which grows by the words that are folded into it
                for child in np.flatnonzero(parents == word).tolist():
                    (words if trace.is_folded(child) else children).append(child)
            words.sort()
            children.sort()
            scores = trace.shown_scores(node, self.top_down, self.categories)
            context = node.context
            if self.is_top_down and context and children:
                context = nodes[children[0]].belief
            waiting += [(child, len(steps), depth + 1) for child in reversed(children)]
            phrase = " ".join(nodes[n].word for n in words)
            region = best(node.belief if self.is_top_down else scores)
            module = node.module or ""
            steps.append(Step(phrase, scores, region, module, words, depth, parent, context))
        return steps

    @property
    def attentions(self) -> dict[str, list[tuple[str, float]]]:
        """Chain's one attention, or CMN's three: each word with its weight."""
        nodes = self.trace.nodes if self.trace and self.trace.structure == SEQUENCE else []
        parts = nodes[0].attention if nodes else ()
        return {part: [(node.word, node.attention[part]) for node in nodes] for part in parts}

    @cached_property
    def candidates(self) -> list[int]:
        """The regions meant, then the next best that have any chance."""
        if self.trace is None:
            return []
        scores = self.trace.scores
        likely = [n for n in np.argsort(scores)[::-1][:3].tolist() if scores[n] >= 0.01]
        return list(dict.fromkeys([*self.indices, self.trace.index, *likely]))

    @cached_property
    def tags(self) -> dict[int, str]:
        """What is written on the picture: the answer's numbers, with a confidence if it has one."""
        tags = {region: f"#{region}" for region in self.candidates or range(len(self.boxes))}
        if self.confidence is not None:
            for region, confidence in zip(self.indices, self.confidences, strict=True):
                tags[region] += f" {_percent(confidence)}"
        return tags

    def framed(self, step: Step) -> Sequence[int]:
        """The step's region, or at the root of a plural all that are meant."""
        return self.indices if step is self.steps[0] and len(self.indices) > 1 else [step.region]

    def name(self, region: int, scores: Sequence[float] | np.ndarray | None = None) -> str:
        """ "#2 chair", or with scores "#2 chair, 40%"."""
        label = self.categories[region]
        if label and region in self.proposed:
            label = f"proposed for \u201c{label}\u201d"
        name = f"#{region} {label}".strip()
        return name if scores is None else f"{name}, {scores[region]:.0%}"

    def finding(self, step: Step) -> str:
        """What a step found, and how sure it was."""
        found = "; ".join(self.name(region, step.scores) for region in self.framed(step))
        if step.context is None:
            return found
        return f"{found} (context: {self.name(best(step.context), step.context)})"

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
        choices = np.count_nonzero(self.trace.scores)
        among = f"Best of {choices} regions" if choices > 1 else "The only region"
        return f"{among}: {names}. This model assumes that the thing is there.{sure}"

    @property
    def remarks(self) -> Iterator[str]:
        trace = self.trace
        if trace is None:
            return
        if self.warning and self.indices:
            yield self.warning
        if trace.object is not None:
            yield f"Subject: {self.name(trace.index)}. Its object: {self.name(trace.object)}."
        if self.is_top_down:
            yield "Top-down view (ours, not the paper's): what each word stands for in the answer."
        if closer := {r for n in trace.nodes for r, added in enumerate(n.close_up or ()) if added}:
            yield f"Looked closer at {len(closer)} regions, each on its own crop."
        said = self.warning or ""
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
        lines += self.remarks
        said = " ".join(lines)
        for region, box in enumerate(self.boxes):
            if re.search(rf"#{region}\b", said):
                lines.append(f"  #{region} is at {','.join(f'{value:.0f}' for value in box)}")
        # An expression's control characters must not reach the terminal.
        return "\n".join(
            "".join(mark if mark.isprintable() else "?" for mark in line) for line in lines
        )
