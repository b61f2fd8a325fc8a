"""The model of the authors' released code (daqingliu/NMTree at d470ff5), which is not the paper's.

Every node draws Sum or Comp from its embedding alone, and the draw also picks its LSTM's gates.
The root may be Comp. Each U's bias is part of its W's here, since only their sum counts.
"""

import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models import nmtree as paper
from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.output import COMP, Internals, Output


class Sweep(nn.Module):
    """One direction of the Tree-LSTM, with a set of gates for Sum and one for Comp."""

    def __init__(self, config: ModelConfig, order: int) -> None:
        super().__init__()
        self.sum = paper.Gates(config.embedding_size, config.hidden_size)
        self.comp = paper.Gates(config.embedding_size, config.hidden_size)
        self.dropout, self.order = nn.Dropout(config.dropout), order

    def step(
        self, for_sum: paper.Inputs, for_comp: paper.Inputs, z: Tensor, state: paper.State | None
    ) -> paper.State:
        step = paper.Gates.from_children if self.order == paper.UP else paper.Gates.from_parent
        both = zip(step(self.sum, *for_sum, state), step(self.comp, *for_comp, state), strict=True)
        c, h = (as_sum.lerp(as_comp, z.to(as_sum)) for as_sum, as_comp in both)
        return c, self.dropout(h)

    def forward(self, e: Tensor, rows: Tensor, is_comp: Tensor, batch: Batch) -> Tensor:
        """h (N, H). Node n's embedding is `e[rows[n]]`."""
        choices = is_comp[:, None].split([level.size for level in batch.levels])
        inputs = self.sum.inputs(e, rows, batch), self.comp.inputs(e, rows, batch), choices
        return paper.sweep(self.step, list(zip(*inputs, strict=True)), self.order)


class ReleasedTree(paper.TreeModel):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        self.temperature = config.temperature
        self.assembler = nn.Linear(config.embedding_size, 2)
        self.up, self.down = Sweep(config, paper.UP), Sweep(config, paper.DOWN)
        self.attend = nn.Linear(2 * config.hidden_size, 3, bias=False)  # subject, object, relation
        self.single = paper.SingleScore(self.regions.size, config.embedding_size, config)
        self.pair = paper.PairScore(self.regions.size, config)

    def compose(self, scores: Tensor, terms: paper.PairTerms) -> tuple[Tensor, Tensor]:
        beta = terms.regions.softmax(scores)  # Eq. 12
        return self.pair(beta, terms), beta  # Eq. 13

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        x = self.regions(batch)
        distinct, rows = self.embed(batch)
        e = distinct.index_select(0, rows)
        is_comp = paper.choose(self.assembler(e).to(e), self.temperature, self.training)
        h = torch.cat([sweep(distinct, rows, is_comp, batch) for sweep in (self.up, self.down)], 1)
        y, y_object, y_relation = (paper.attend(a, e, batch.subtrees) for a in self.attend(h).T)
        regions, inner = batch.node_regions, batch.non_leaves
        single, objects = self.single(x, y, regions), self.single(x, y_object, regions)
        # A leaf is a Single whatever it drew. Eq. 12 takes the object's attention.
        own = single.where(regions.by_row(batch.of_nodes(batch.data.is_leaf)), objects)
        y_relation, z = (each.index_select(0, batch.send(inner)) for each in (y_relation, is_comp))
        terms = self.pair.terms(x, y_relation, regions.select(inner), batch.per_level(inner))
        module, passed, context = paper.climb(batch, own, inner, z, self.compose, terms)
        # A root that drew Sum is a Single. So a lone word's score counts twice.
        is_sum = batch.candidates.by_row(1 - is_comp[: len(batch)])
        passed[0] = passed[0] + is_sum * single[: len(is_sum)]
        module[: len(batch)] *= module[: len(batch)] == COMP
        internals = Internals(x, e, h, y, module, single, torch.cat(passed), context)
        return Output(passed[0], internals=internals)
