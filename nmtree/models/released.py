"""The model of the authors' released code (daqingliu/NMTree at d470ff5), which is not the paper's.

Every node draws Sum or Comp from its embedding alone, and the draw also picks its LSTM's gates.
The root may be Comp. Each U's bias is part of its W's here, since only their sum counts.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import Gates, PairScore, SingleScore, State, TreeModel, attend, choose
from nmtree.models.output import COMP, SUM, Internals, Output


class Sweep(nn.Module):
    """One direction of the Tree-LSTM, with a set of gates for Sum and one for Comp."""

    def __init__(self, config: ModelConfig, step: Callable[..., State], order: int) -> None:
        super().__init__()
        self.sum = Gates(config.embedding_size, config.hidden_size)
        self.comp = Gates(config.embedding_size, config.hidden_size)
        self.dropout, self.step, self.order = nn.Dropout(config.dropout), step, order

    def forward(self, e: Tensor, rows: Tensor, is_comp: Tensor, batch: Batch) -> Tensor:
        """h (N, H). Node n's embedding is `e[rows[n]]`."""
        for_sum, for_comp = self.sum.inputs(e, rows, batch), self.comp.inputs(e, rows, batch)
        choices = is_comp[:, None].split([level.size for level in batch.levels])
        states, state = [], None
        for depth, level in list(enumerate(batch.levels))[:: self.order]:
            as_sum = self.step(self.sum, *for_sum[depth], level, state)
            as_comp = self.step(self.comp, *for_comp[depth], level, state)
            z = choices[depth].to(as_sum[0].dtype)
            c, h = (torch.lerp(*both, z) for both in zip(as_sum, as_comp, strict=True))
            state = c, self.dropout(h)
            states.append(state[1])
        return torch.cat(states[:: self.order])


class ReleasedTree(TreeModel):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        size, scale, shared = config.embedding_size, config.score_scale, config.shared_size
        self.temperature = config.temperature
        self.assembler = nn.Linear(size, 2)
        self.up = Sweep(config, Gates.from_children, -1)
        self.down = Sweep(config, Gates.from_parent, 1)
        self.attend = nn.Linear(2 * config.hidden_size, 3, bias=False)  # subject, object, relation
        self.single = SingleScore(self.regions.size, size, scale, shared)
        self.pair = PairScore(2 * self.regions.size - shared, size, scale, shared)

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        x = self.regions(batch)
        distinct, rows = self.embed(batch)
        e = distinct.index_select(0, rows)
        is_comp = choose(self.assembler(e).to(e.dtype), self.temperature, self.training)
        h = torch.cat([sweep(distinct, rows, is_comp, batch) for sweep in (self.up, self.down)], 1)
        y, y_object, y_relation = (attend(a, e, batch.subtrees) for a in self.attend(h).unbind(1))
        regions, parents = batch.node_regions, batch.non_leaves
        p = self.single.fc(x, self.single.embed.weight)
        single = self.single.match(p, y, regions)
        leaves = batch.by_level(single)[1]
        objects = batch.by_level(self.single.match(p, y_object, regions))[0]
        choices = batch.by_level(regions.by_row(is_comp))[0]
        y_relation = y_relation.index_select(0, batch.send(parents))
        terms = self.pair.terms(x, y_relation, regions.select(parents), batch.per_level(parents))

        passed, contexts = [leaves[-1]], [single[:0]]
        for depth in reversed(range(len(batch.levels) - 1)):
            to_parents = batch.levels[depth].child_entries
            total = torch.zeros_like(objects[depth]).index_add_(0, to_parents, passed[0])  # Eq. 11
            beta = terms[depth].regions.softmax(objects[depth] + total)  # Eq. 12
            scores = torch.lerp(total, self.pair(beta, terms[depth]), choices[depth])  # Eq. 13
            passed.insert(0, torch.cat([scores, leaves[depth]]))
            contexts.insert(0, beta * choices[depth])
        # A root that drew Sum adds its Single score: for a lone word, a second time.
        is_sum = batch.candidates.by_row(1 - is_comp[: len(batch)])
        passed[0] = passed[0] + is_sum * single[: len(is_sum)]
        output = Output(passed[0])
        if trace:  # a leaf is a Single whatever it drew, and so is a root that drew Sum
            module, context = torch.zeros_like(is_comp), torch.zeros_like(single)
            module[batch.inner] = SUM
            module[parents] = torch.where(is_comp[parents] > 0, COMP, module[parents])
            context[regions.entries(parents)] = torch.cat(contexts)
            output.internals = Internals(x, e, h, y, module, single, torch.cat(passed), context)
        return output
