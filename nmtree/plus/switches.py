"""Two switches on the papers' models: exact Comp, and open-vocabulary appearance."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.language.tree import SUBJECT
from nmtree.models.batch import Batch, Pairs
from nmtree.models.chain import Chain
from nmtree.models.comp import Comp, Composed
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import BottomUp, NMTree
from nmtree.models.output import Output
from nmtree.models.pair_score import PairTerms


def pair_geometry(first: Tensor, second: Tensor) -> Tensor:
    """How box `second` lies relative to box `first`: two (P, 4) in [-1, 1] to (P, 10)."""
    size, other_size = ((box[:, 2:] - box[:, :2]).clamp_min(0.01) for box in (first, second))
    offset = (second[:, :2] + second[:, 2:] - first[:, :2] - first[:, 2:]) / 2
    shared = first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])
    overlap = shared.clamp_min(0).prod(1, keepdim=True)
    covered = [overlap / size.prod(1, keepdim=True), overlap / other_size.prod(1, keepdim=True)]
    in_sizes = (2 * offset / (size + other_size)).asinh()
    ratio = (other_size / size).log()
    return torch.cat([2 * offset, 2 * offset.abs(), in_sizes, ratio, *covered], dim=1)


class _ExactLevel(NamedTuple):
    terms: PairTerms
    batch: Batch
    relation: Tensor  # a vector for each node
    geometry: Tensor  # and for each of the batch's pairs

    def joint(self, log_beta: Tensor) -> Iterator[tuple[Pairs, Tensor]]:
        """pair[i, j] + log beta[j], for a few nodes at a time."""
        for pairs in self.batch.pairs(self.terms.regions):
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
        both = batch.region_pairs
        geometry = self.geometry(pair_geometry(both.by_row(boxes), both.by_column(boxes)))
        terms = self.pair.terms(x, y, batch.inner_regions, batch.inner_counts)
        relations = self.relation(y).split(batch.inner_counts)
        return [
            _ExactLevel(own, batch, relation, geometry)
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


def contexts_of(belief: Tensor, joint: Tensor, pairs: Pairs) -> Tensor:
    """sum_i p(j | i) belief[i], where p(j | i) is the softmax of `joint` over j."""
    of_entry = pairs.of_entry
    return of_entry.sum_columns(of_entry.softmax(joint) * of_entry.by_row(belief[pairs.entries]))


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
        return batch.node_regions.by_row(weight) * batch.phrase_similarity()

    def at_root(self, batch: Batch) -> Tensor:
        """The whole expression, on `batch.candidates`."""
        return self.UNIT * self.whole * batch.whole_similarity()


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
    for depth in range(1, len(batch.levels)):
        handed = handed.index_select(0, batch.parent_entries[depth])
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


def tree(sizes: Sizes, config: ModelConfig, policy: str = "learned") -> nn.Module:
    """The paper's NMTree, unless a switch is on."""
    if config.exact_comp or config.appearance != "none":
        return SwitchedTree(sizes, config, policy)
    return NMTree(sizes, config, policy)


def chain(sizes: Sizes, config: ModelConfig) -> nn.Module:
    """The paper's Chain, unless the appearance switch is on."""
    if config.appearance != "none":
        return ChainWithAppearance(sizes, config)
    return Chain(sizes, config)
