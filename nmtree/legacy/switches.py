"""Release 1.0's NMTree+: the papers' models with two switches, exact Comp and appearance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.errors import InputError
from nmtree.language.tree import SUBJECT, Tree
from nmtree.legacy.similarity import CROPS, WithCrops, noun_phrases
from nmtree.methods import Builder, Method
from nmtree.models.batch import Batch
from nmtree.models.chain import Chain
from nmtree.models.comp import Comp, Composed
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import BottomUp, NMTree
from nmtree.models.output import Output
from nmtree.models.pair_score import PairTerms
from nmtree.models.ragged import Ragged, offsets, spans
from nmtree.models.trace import Trace
from nmtree.plus.pairs import Pairs, contexts_of, pair_geometry, pairs_of, region_pairs
from nmtree.reading import OwnReading


class _ExactLevel(NamedTuple):
    terms: PairTerms
    both: Ragged  # the batch's `region_pairs`
    relation: Tensor  # a vector for each node
    geometry: Tensor  # and for each of the batch's pairs

    def joint(self, log_beta: Tensor) -> Iterator[tuple[Pairs, Tensor]]:
        """pair[i, j] + log beta[j], for a few nodes at a time."""
        for pairs in pairs_of(self.terms.regions, self.both):
            pair = pairs.of_row.dot(self.relation[pairs.rows], self.geometry)
            yield pairs, pair + pairs.of_entry.by_column(log_beta[pairs.entries])


class ExactComp(Comp):
    """Adds logsumexp_j(pair[i, j] + log beta[j]) to Eq. 13, whose average region blurs.

    pair[i, j] scores the relative geometry of two boxes against the node's words.
    """

    def __init__(self, region_size: int, config: ModelConfig) -> None:
        super().__init__(region_size, config)
        size = config.pair_size
        self.geometry = nn.Sequential(nn.Linear(10, size), nn.ReLU(), nn.Linear(size, size))
        self.relation = nn.Linear(config.embedding_size, size)

    def prepare(self, batch: Batch, x: Tensor, e: Tensor, h: Tensor) -> list[Any]:
        y, boxes = self.language(batch, e, h), batch.location[:, :4].to(e.dtype)
        both = region_pairs(batch)
        geometry = self.geometry(pair_geometry(both.by_row(boxes), both.by_column(boxes)))
        terms = self.pair.terms(x, y, batch.inner_regions, batch.inner_counts)
        relations = self.relation(y).split(batch.inner_counts)
        return [
            _ExactLevel(own, both, relation, geometry)
            for own, relation in zip(terms, relations, strict=True)
        ]

    def forward(self, scores: Tensor, level: Any) -> Composed:
        log_beta = level.terms.regions.log_softmax(scores)
        beta = log_beta.exp()
        exact = [pairs.of_entry.logsumexp(joint) for pairs, joint in level.joint(log_beta)]
        return Composed(self.pair(beta, level.terms) + torch.cat(exact), beta)

    def hand_down(self, belief: Tensor, beta: Tensor, level: Any) -> Tensor:
        """From p(i), the nodes' own regions, to p(j) = sum_i p(j | i) p(i), their contexts."""
        pieces = level.joint(beta.clamp_min(1e-38).log())
        return torch.cat([contexts_of(belief, joint, pairs) for pairs, joint in pieces])


class Appearance(nn.Module):
    """Weights on the cosines between crops and words. `mode` is "whole" or "phrases"."""

    UNIT = 20.0  # cosines differ by hundredths, and the weights should be of order one

    def __init__(self, mode: str) -> None:
        super().__init__()
        self.mode = mode
        self.structure = nn.Parameter(torch.tensor(1.0))
        self.whole = nn.Parameter(torch.tensor(1.0))
        self.subject = nn.Parameter(torch.tensor(0.0))
        self.context = nn.Parameter(torch.tensor(0.0))

    def at_nodes(self, batch: Batch) -> Tensor:
        """Each noun's own phrase, on `batch.node_regions`."""
        weight = self.subject.where(batch.of_nodes(batch.data.role) == SUBJECT, self.context)
        weight = weight * (self.UNIT if self.mode == "phrases" else 0.0)
        return batch.node_regions.by_row(weight) * batch.evidence(CROPS)[:, 0]

    def at_root(self, batch: Batch) -> Tensor:
        """The whole expression, on `batch.candidates`."""
        return self.UNIT * self.whole * batch.whole_evidence(CROPS)[:, 0]


class SwitchedTree(NMTree):
    """NMTree with the switches that `config` turns on."""

    def __init__(self, sizes: Sizes, config: ModelConfig, policy: str = "learned") -> None:
        super().__init__(sizes, config, policy, ExactComp if config.exact_comp else Comp)
        self.appearance = None if config.appearance == "none" else Appearance(config.appearance)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        phrases = self.appearance.at_nodes(batch) if self.appearance else None
        result, terms = self.climb(batch, self.read(batch, flip), phrases), {}
        if self.appearance:
            terms["whole"] = self.appearance.at_root(batch)
            result.answer = self.appearance.structure * result.answer + terms["whole"]
        output = Output(result.answer)
        if trace:
            output.internals = result.internals(batch)
            output.internals.appearance, output.internals.terms = phrases, terms
            if isinstance(self.comp, ExactComp):
                output.internals.belief = _top_down(self.comp, batch, result)
        return output


def _top_down(comp: ExactComp, batch: Batch, result: BottomUp) -> Tensor:
    """Which region each node stands for, given the whole expression.

    Bottom-up, "a blue triangle" lights up every blue triangle. Exact Comp holds p(j | i), so the
    root's distribution can be handed down through it to the one that the answer relies on.
    """
    levels = comp.prepare(batch, result.nodes.x, result.nodes.e, result.nodes.h)
    choices = result.nodes.is_comp.split(batch.inner_counts)
    handed = batch.candidates.softmax(result.answer)
    beliefs = [handed]
    pattern, starts = batch.node_regions, offsets(np.array([level.size for level in batch.levels]))
    for depth in range(1, len(batch.levels)):
        nodes = slice(starts[depth], starts[depth + 1])
        of_parents = pattern.edges[batch.parent[nodes]] - pattern.edges[starts[depth - 1]]
        handed = handed.index_select(0, batch.send(spans(of_parents, pattern.counts[nodes])))
        beliefs.append(handed)
        if depth in result.beta:
            beta, level = result.beta[depth], levels[depth]
            inner, leaves = handed[: len(beta)], handed[len(beta) :]
            is_comp = level.terms.regions.by_row(choices[depth])
            inner = torch.lerp(inner, comp.hand_down(inner, beta, level), is_comp)
            handed = torch.cat([inner, leaves])
    return torch.cat(beliefs)


class ChainWithAppearance(Chain):
    """The tree's evidence, but with no relation to pass it through."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        self.appearance = Appearance(config.appearance)

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        output = super().forward(batch, trace)
        structure = output.scores + batch.sum_over_nodes(self.appearance.at_nodes(batch))
        output.scores = self.appearance.structure * structure + self.appearance.at_root(batch)
        return output


class SimilarityAlone(nn.Module):
    """The image-text model by itself: the crop most like the whole expression."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        return Output(batch.whole_evidence(CROPS)[:, 0])


@dataclass(frozen=True)
class NounTrace(Trace):
    """Each noun's own phrase was looked for in the crops."""

    @classmethod
    def phrases_of(cls, tree: Tree) -> list[str]:
        return noun_phrases(tree)


_TREES: dict[str, Builder] = {
    "nmtree": SwitchedTree,
    "nmtree_plus": SwitchedTree,
    "nmtree_no_comp": partial(SwitchedTree, policy="sum"),
    "nmtree_no_sum": partial(SwitchedTree, policy="comp"),
    "nmtree_rule": partial(SwitchedTree, policy="rule"),
}


def switched(method: Method, config: ModelConfig) -> Method:
    """`method` under `exact_comp` and `appearance`. CMN's models ignore both."""
    if method.name in _TREES:
        trace = NounTrace if config.appearance == "phrases" else Trace
        method = replace(method, builder=_TREES[method.name], trace=trace)
    if config.appearance == "none":
        return method
    if isinstance(method.reading, OwnReading):
        raise InputError(f"{method.name} has a parser or evidence, which appearance would replace.")
    others: dict[str, Builder] = {"chain": ChainWithAppearance, "siglip": SimilarityAlone}
    return replace(
        method,
        builder=others.get(method.name, method.builder),
        reading=WithCrops(),
        finds="nmtree.grounding.inference:finds",
    )
