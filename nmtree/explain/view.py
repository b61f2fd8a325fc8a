"""A trace as the steps that a reader follows. The page, the figure and the text all show this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from nmtree.models.trace import SEQUENCE, Node, Trace, is_flat

_SHOWN_CANDIDATES = 3


def _percent(confidence: float) -> str:
    """Never rounded up to certainty."""
    return f"{min(confidence, 0.99):.0%}"


@dataclass(frozen=True)
class Step:
    """A node of the tree, with the words that add nothing of their own folded into it."""

    nodes: tuple[int, ...]  # in the order of the words
    phrase: str
    module: str
    depth: int
    parent: int  # among the steps; -1 at the root
    scores: np.ndarray  # a probability for each region
    region: int  # the one that it stands for
    context: int | None  # a Comp's
    is_flat: bool  # it tells no region from another

    @property
    def probability(self) -> float:
        return float(self.scores[self.region])


@dataclass(frozen=True, eq=False)
class View:
    title: str
    image: Image.Image
    boxes: np.ndarray
    categories: Sequence[str]
    trace: Trace | None = None
    indices: Sequence[int] = ()  # the regions meant
    warning: str | None = None
    top_down: bool = True  # show what each phrase stands for, where the model can say
    truth: np.ndarray | None = None  # the true box, where it is known
    answer_mask: np.ndarray | None = None
    true_mask: np.ndarray | None = None
    expression_at: int = 0  # where the expression starts in the title
    confidence: float | None = None  # that the answer is right, where that is known
    confidences: Sequence[float] = ()  # that each of `indices` is meant
    proposed: Sequence[int] = ()  # regions that were proposed for their word, and not detected

    def _region(self, node: Node, scores: np.ndarray) -> int:
        """Its best; but under a Comp, a phrase speaks of the context that the answer relies on."""
        assert self.trace is not None
        above = node
        if node.belief and node.module == "Comp" and not self.top_down:
            return int(np.argmax(node.belief))
        while node.belief and above.parent >= 0:
            above = self.trace.nodes[above.parent]
            if above.module == "Comp":
                return int(np.argmax(node.belief))
        return int(scores.argmax())

    @cached_property
    def steps(self) -> list[Step]:
        """From the root down, each before its children. There are none without a tree."""
        if self.trace is None or self.trace.structure == SEQUENCE:
            return []
        nodes = self.trace.nodes
        heads = list(range(len(nodes)))
        folded = list(map(self.trace.is_folded, heads))
        for number in heads.copy():
            while folded[heads[number]]:
                heads[number] = nodes[heads[number]].parent
        steps: list[Step] = []
        waiting = [(next(n for n, node in enumerate(nodes) if node.parent < 0), -1)]
        while waiting:
            head, parent = waiting.pop()
            node, own = nodes[head], tuple(n for n, its in enumerate(heads) if its == head)
            below = [
                n
                for n, each in enumerate(nodes)
                if not folded[n] and each.parent >= 0 and heads[each.parent] == head
            ]
            scores, context = self.trace.shown_scores(node, self.top_down, self.categories), None
            if node.context:
                beliefs = [nodes[n].belief for n in below if nodes[n].belief]
                context = int(np.argmax(beliefs[0] if beliefs else node.context))  # type: ignore[arg-type]
            step = Step(
                nodes=own,
                phrase=" ".join(nodes[n].word for n in own),
                module=node.module or "",
                depth=steps[parent].depth + 1 if steps else 0,
                parent=parent,
                scores=scores,
                region=self._region(node, scores),
                context=context,
                is_flat=parent >= 0 and is_flat(scores[scores > 0].tolist()),
            )
            waiting += [(child, len(steps)) for child in reversed(below)]
            steps.append(step)
        return steps

    @cached_property
    def candidates(self) -> list[int]:
        """The regions meant, then the next best that have any chance."""
        if self.trace is None:
            return []
        scores = self.trace.scores
        best = [
            n for n in np.argsort(scores)[::-1][:_SHOWN_CANDIDATES].tolist() if scores[n] >= 0.01
        ]
        return list(dict.fromkeys([*self.indices, self.trace.index, *best]))

    @cached_property
    def numbers(self) -> dict[int, int]:
        """Every region that is spoken of has a number from 1: the candidates, then the others."""
        others = [
            r for s in self.steps if not s.is_flat for r in (s.region, s.context) if r is not None
        ]
        if self.trace and self.trace.object is not None:
            others.append(self.trace.object)
        return {region: n for n, region in enumerate(dict.fromkeys([*self.candidates, *others]), 1)}

    @property
    def tags(self) -> dict[int, str]:
        """What is written on the photo: numbers, with the confidences or else the softmax."""
        tags = {region: f"#{number}" for region, number in self.numbers.items()}
        if self.confidence is not None:
            for region, confidence in zip(self.indices, self.confidences, strict=True):
                tags[region] += f" {_percent(confidence)}"
        elif self.trace and len(self.indices) < 2:
            for region in self.candidates:
                tags[region] += f" {self.trace.scores[region]:.0%}"
        return tags

    def regions_of(self, step: Step) -> Sequence[int]:
        """The one that it stands for, or at the root of a plural all of them."""
        return self.indices if step.parent < 0 and len(self.indices) > 1 else [step.region]

    def tags_of(self, step: Step) -> dict[int, str]:
        tags = {region: f"#{self.numbers[region]}" for region in self.regions_of(step)}
        if len(tags) == 1:
            tags[step.region] += f" {step.probability:.0%}"
        if step.context is not None:
            tags.setdefault(step.context, f"#{self.numbers[step.context]} context")
        return tags

    def light(self, step: Step) -> np.ndarray:
        """How brightly a step shows each region, from 0 to 1."""
        light = step.scores / step.scores.max()
        light[[*self.regions_of(step), *([] if step.context is None else [step.context])]] = 1
        return light

    def name(self, region: int) -> str:
        """ "#2 chair"."""
        label = self.categories[region]
        if label and region in self.proposed:
            label = f"proposed for \u201c{label}\u201d"
        return f"#{self.numbers[region]} {label}".strip()

    def finding(self, step: Step) -> str:
        """What a step found, and how sure it was."""
        if step.is_flat:
            return "fits all alike"
        if step.parent < 0 and len(self.indices) > 1:
            return f"{len(self.indices)} regions"
        found = f"{self.name(step.region)}, {step.probability:.0%}"
        return found if step.context is None else f"{self.name(step.context)} \u2192 {found}"

    @property
    def verdict(self) -> str:
        if self.trace is None:
            return self.warning or ""
        names = ", ".join(map(self.name, self.indices or [self.trace.index]))
        if len(self.indices) < 2 and self.confidence is None:
            names += f", {self.trace.scores[self.trace.index]:.0%}"
        sure = "" if self.confidence is None else f"Confidence: {_percent(self.confidence)}."
        if not self.indices:
            return " ".join(filter(None, [self.warning, sure, f"Best guess: {names}"]))
        found = f"Found {len(self.indices)}" if len(self.indices) > 1 else "Found"
        return f"{found}: {names}. {sure}" if sure else f"{found}: {names}"

    @property
    def remarks(self) -> list[str]:
        nodes, said = self.trace.nodes if self.trace else [], self.warning or ""
        unknown = dict.fromkeys(n.word for n in nodes if not n.known and n.word not in said)
        found = [self.warning] if self.warning and self.indices else []
        if closer := {r for node in nodes for r, added in enumerate(node.close_up or ()) if added}:
            found.append(f"Looked closer at {len(closer)} regions, each on its own crop.")
        if unknown:
            found.append(f"Words that the model does not know: {', '.join(unknown)}")
        return found
