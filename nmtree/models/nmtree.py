"""NMTree (Liu et al. 2019), Eq. 3 to 16, for all trees of a batch at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.assembler import Assembler
from nmtree.models.batch import Batch
from nmtree.models.comp import Comp, Composed
from nmtree.models.inputs import RegionEncoder, Sizes, attend, attention
from nmtree.models.output import SUM, Internals, Output
from nmtree.models.scores import SingleScore
from nmtree.models.tree_lstm import TreeLSTM


@dataclass
class BottomUp:
    """One pass from the leaves to the roots."""

    x: Tensor  # (R, D)
    e: Tensor  # (N, E)
    h: Tensor  # (N, 2H)
    y: Tensor  # (N, E)
    single: Tensor  # on `batch.node_regions`
    is_comp: Tensor  # for each of `batch.inner`
    levels: list[Tensor]  # the scores that each level passes up; the first is the answer's
    composed: dict[int, Composed]  # by level: what its inner nodes would give as Comp

    def internals(self, batch: Batch) -> Internals:
        module = self.is_comp.new_zeros(len(batch.nodes))
        module[batch.inner] = SUM + self.is_comp.detach()
        context = [torch.zeros_like(scores) for scores in self.levels]
        for depth, composed in self.composed.items():
            context[depth][: len(composed.beta)] = composed.beta
        return Internals(
            x=self.x,
            e=self.e,
            h=self.h,
            y=self.y,
            module=module,
            single=self.single,
            scores=torch.cat(self.levels),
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
        self.words = nn.Embedding(sizes.words, config.word_size)
        self.tags = nn.Embedding(sizes.tags, config.tag_size)
        self.dependencies = nn.Embedding(sizes.dependencies, config.tag_size)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = TreeLSTM(size, config.hidden_size)
        self.assembler = Assembler(policy, size + hidden, config.temperature)
        self.attend_single = attention(hidden, config.attention_size)
        self.single = SingleScore(self.regions.size, size, config.score_scale)
        self.comp = None if policy == "sum" else comp(self.regions.size, config)

    def embed(self, batch: Batch) -> Tensor:
        """Eq. 3: (N, E)."""
        words = self.words(batch.of_nodes(batch.data.word))
        tags = self.tags(batch.of_nodes(batch.data.tag))
        dependencies = self.dependencies(batch.of_nodes(batch.data.dependency))
        return torch.cat([words, tags, dependencies], dim=1)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        result = self.bottom_up(batch, flip)
        output = Output(result.levels[0])
        if trace:
            output.internals = result.internals(batch)
        return output

    def bottom_up(
        self, batch: Batch, flip: Tensor | None = None, bias: Tensor | None = None
    ) -> BottomUp:
        """`bias`, on `batch.node_regions`, is added to what each node passes up."""
        x, e = self.regions(batch), self.dropout(self.embed(batch))
        h = self.lstm(e, batch)  # Eq. 5
        is_comp = self.assembler(e, h, batch)  # Eq. 6
        if flip is not None:
            is_comp = (1 - is_comp).where(flip[batch.inner], is_comp)
        subtrees = batch.subtrees(np.arange(len(e)))
        y = attend(self.attend_single(h)[:, 0], e, subtrees)  # Eq. 7
        single = self.single(x, y, batch.node_regions)  # Eq. 8

        edges = batch.inner_regions.edges[np.cumsum([0, *batch.inner_counts])]
        inner_entries = np.diff(edges).tolist()
        singles = single.split(batch.level_entries)
        choices = batch.inner_regions.by_row(is_comp).split(inner_entries)
        prepared = self.comp.prepare(batch, x, e, h) if self.comp else []
        levels: list[Tensor] = []
        composed = {}
        for depth, count in reversed(list(enumerate(inner_entries))):
            children = torch.zeros_like(singles[depth])
            if levels:
                children = children.index_add(0, batch.parent_entries[depth + 1], levels[0])
            scores = singles[depth] + children  # Eq. 10, Single
            if count:
                inner = children[:count]  # Eq. 11, Sum
                if self.comp:
                    composed[depth] = self.comp(scores[:count], prepared[depth])
                    inner = torch.lerp(inner, composed[depth].scores, choices[depth])
                scores = torch.cat([inner, scores[count:]])
            if bias is not None:
                scores = scores + bias.split(batch.level_entries)[depth]
            levels.insert(0, scores)
        return BottomUp(x, e, h, y, single, is_comp, levels, composed)
