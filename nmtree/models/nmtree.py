"""NMTree (Liu et al. 2019), Eq. 3 to 16, for all trees of a batch at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.assembler import Assembler
from nmtree.models.batch import Batch
from nmtree.models.comp import Comp
from nmtree.models.fused_levels import FusedLevels
from nmtree.models.inputs import RegionEncoder, Sizes, Words, attend, attention
from nmtree.models.output import SUM, Internals, Output
from nmtree.models.scores import SingleScore
from nmtree.models.tree_lstm import TreeLSTM


@dataclass
class Nodes:
    """What is known of every node before any score is passed up."""

    x: Tensor  # (R, D)
    e: Tensor  # (N, E)
    h: Tensor  # (N, 2H)
    y: Tensor  # (N, E)
    single: Tensor  # on `batch.node_regions`
    is_comp: Tensor  # for each of `batch.inner`


@dataclass
class BottomUp:
    """One pass from the leaves to the roots."""

    nodes: Nodes
    answer: Tensor  # on `batch.candidates`
    inner: dict[int, Tensor]  # by level: the scores that its inner nodes pass up
    as_leaves: Tensor  # on `batch.node_regions`: what a node passes up if it is a leaf
    beta: dict[int, Tensor]  # the contexts that its inner nodes have, or would have as Comp

    def internals(self, batch: Batch) -> Internals:
        module = self.nodes.is_comp.new_zeros(len(batch.nodes))
        module[batch.inner] = SUM + self.nodes.is_comp.detach()
        scores, context = [self.answer], [torch.zeros_like(self.answer)]
        for depth, level in enumerate(self.as_leaves.split(batch.level_entries)[1:], 1):
            inner = self.inner.get(depth, level[:0])
            leaves = level[len(inner) :]
            scores += [inner, leaves]
            context += [self.beta.get(depth, torch.zeros_like(inner)), torch.zeros_like(leaves)]
        return Internals(
            x=self.nodes.x,
            e=self.nodes.e,
            h=self.nodes.h,
            y=self.nodes.y,
            module=module,
            single=self.nodes.single,
            scores=torch.cat(scores),
            context=torch.cat(context) * batch.node_regions.by_row(module > SUM),
        )


class NMTree(nn.Module):
    """`policy` is the assembler's: "learned", or for an ablation "sum", "comp" or "rule"."""

    def __init__(
        self, sizes: Sizes, config: ModelConfig, policy: str = "learned", comp: type[Comp] = Comp
    ) -> None:
        super().__init__()
        size, hidden = config.embedding_size, 2 * config.hidden_size
        self.regions = RegionEncoder(sizes, config)
        self.words = Words(sizes, config)
        self.tags = nn.Embedding(sizes.tags, config.tag_size)
        self.dependencies = nn.Embedding(sizes.dependencies, config.tag_size)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = TreeLSTM(size, config.hidden_size)
        self.assembler = Assembler(policy, size + hidden, config.temperature)
        self.attend_single = attention(hidden, config.attention_size)
        self.single = SingleScore(self.regions.size, size, config.score_scale, config.shared_size)
        self.comp = None if policy == "sum" else comp(self.regions.size, config)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Eq. 3: embeddings, and each node's row among them. Like nodes share a row."""
        nodes, rows = batch.distinct_nodes
        if self.training and self.dropout.p:  # then no two are alike
            nodes = rows = np.arange(len(rows))
        data, chosen = batch.data, batch.nodes[nodes]
        words = self.words.of(batch, chosen)
        tags = self.tags(batch.send(data.tag[chosen]))
        dependencies = self.dependencies(batch.send(data.dependency[chosen]))
        return self.dropout(torch.cat([words, tags, dependencies], dim=1)), batch.send(rows)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        nodes = self.read(batch, flip)
        if self.training and not trace and type(self.comp) is Comp and len(batch.inner):
            return Output(self._climb_fused(batch, nodes, self.comp))
        result = self.climb(batch, nodes)
        output = Output(result.answer)
        if trace:
            output.internals = result.internals(batch)
        return output

    def read(self, batch: Batch, flip: Tensor | None = None) -> Nodes:
        """Eq. 3 to 8."""
        x, (distinct, rows) = self.regions(batch), self.embed(batch)
        e, h = distinct.index_select(0, rows), self.lstm(distinct, rows, batch)  # Eq. 5
        is_comp = self.assembler(distinct, rows, h, batch)  # Eq. 6
        if flip is not None:
            is_comp = (1 - is_comp).where(flip[batch.inner], is_comp)
        subtrees = batch.subtrees(np.arange(len(e)))
        y = attend(self.attend_single(h)[:, 0], e, subtrees)  # Eq. 7
        return Nodes(x, e, h, y, self.single(x, y, batch.node_regions), is_comp)  # Eq. 8

    def climb(self, batch: Batch, nodes: Nodes, bias: Tensor | None = None) -> BottomUp:
        """Eq. 10 to 13. A subclass may give a `bias`, which each node adds to what it passes up."""
        # Leaves wait for nothing, so only the inner nodes go level by level, the deepest first.
        as_leaves = nodes.single if bias is None else nodes.single + bias
        sizes = batch.upper_entries
        own = batch.upper(nodes.single).split(sizes)
        from_leaves = batch.sum_of_leaves(as_leaves).split(sizes)
        biases = () if bias is None else batch.upper(bias).split(sizes)
        choices = batch.inner_regions.by_row(nodes.is_comp).split(batch.inner_entries)
        prepared = self.comp.prepare(batch, nodes.x, nodes.e, nodes.h) if self.comp else []
        passed: dict[int, Tensor] = {}
        beta: dict[int, Tensor] = {}
        for depth in reversed(range(len(own))):
            scores = from_leaves[depth]  # Eq. 11, Sum
            if depth + 1 in passed:
                scores = scores.index_add(0, batch.upper_parents[depth + 1], passed[depth + 1])
            if depth == 0:
                scores = own[depth] + scores  # Eq. 10, Single
            elif self.comp:
                composed, beta[depth] = self.comp(own[depth] + scores, prepared[depth])
                scores = torch.lerp(scores, composed, choices[depth])
            passed[depth] = scores + biases[depth] if biases else scores
        return BottomUp(nodes, passed.pop(0), passed, as_leaves, beta)

    def _climb_fused(self, batch: Batch, nodes: Nodes, comp: Comp) -> Tensor:
        """The answer of `climb`, for less overhead in training."""
        scores = batch.upper(nodes.single), batch.sum_of_leaves(nodes.single)
        pair = *comp.pair.project(nodes.x), comp.pair.w, comp.language(batch, nodes.e, nodes.h)
        return FusedLevels.apply(batch, *scores, nodes.is_comp, *pair)
