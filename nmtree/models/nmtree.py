"""NMTree (Liu et al. 2019), Eq. 3 to 16, for all trees of a batch at once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.assembler import Assembler
from nmtree.models.batch import Batch, Output, Pairs
from nmtree.models.inputs import RegionEncoder, Sizes, attention
from nmtree.models.plus import Appearance, ExactComp
from nmtree.models.ragged import Ragged
from nmtree.models.scores import PairScore, SingleScore
from nmtree.models.tree_lstm import TreeLSTM


class _Step(NamedTuple):
    """What the Sum and Comp nodes of one level did, on their (node, region) entries."""

    is_comp: Tensor
    log_beta: Tensor
    joint: tuple[Pairs, Tensor] | None  # exact Comp's terms


def _attend(logits: Tensor, e: Tensor, subtrees: Ragged) -> Tensor:
    """Eq. 7: for each subtree, its embeddings (N, E) weighted by a softmax of `logits` (N,)."""
    return subtrees.mix(subtrees.softmax(subtrees.by_column(logits)), e)


class NMTree(nn.Module):
    def __init__(self, sizes: Sizes, config: ModelConfig, policy: str = "learned") -> None:
        super().__init__()
        size, hidden = config.word_size + 2 * config.tag_size, 2 * config.hidden_size
        self.regions = RegionEncoder(sizes, config)
        self.words = nn.Embedding(sizes.words, config.word_size)
        self.tags = nn.Embedding(sizes.tags, config.tag_size)
        self.labels = nn.Embedding(sizes.labels, config.tag_size)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = TreeLSTM(size, config.hidden_size)
        self.assembler = Assembler(policy, size + hidden, config.temperature)
        self.attend_single = attention(hidden, config.attention_size)
        self.single = SingleScore(self.regions.size, size, config.score_scale)
        self.has_comp = policy != "sum"
        if self.has_comp:
            self.attend_pair = attention(hidden, config.attention_size)
            self.pair = PairScore(2 * self.regions.size, size, config.score_scale)
        self.exact = ExactComp(size, config.pair_size) if config.exact_comp else None
        self.appearance = Appearance(config.appearance) if config.appearance != "none" else None

    def embed(self, batch: Batch) -> Tensor:
        """Eq. 3: (N, E)."""
        data = batch.data
        tables = (self.words, data.word), (self.tags, data.tag), (self.labels, data.label)
        return torch.cat([table(batch.of_nodes(ids)) for table, ids in tables], dim=1)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        x, e = self.regions(batch), self.dropout(self.embed(batch))
        h = self.lstm(e, batch)
        is_comp = self.assembler(e, h, batch)
        if flip is not None and self.has_comp:
            is_comp = (1 - is_comp).where(flip[batch.middle], is_comp)
        y_single = _attend(self.attend_single(h)[:, 0], e, batch.subtrees(np.arange(len(e))))
        single = self.single(x, y_single, batch.node_regions)
        phrases = self.appearance.at_nodes(batch) if self.appearance else None
        y_pair = None
        if self.has_comp:  # no root is under a Comp, so none needs this attention
            logits = nn.functional.pad(self.attend_pair(h[len(batch) :])[:, 0], (len(batch), 0))
            y_pair = _attend(logits, e, batch.subtrees(batch.middle))
        levels, steps = self._ground(batch, x, single, phrases, is_comp, y_pair)

        output = Output(levels[0])
        if self.appearance:
            whole = self.appearance.at_root(batch)
            output.scores = levels[0] = self.appearance.structure * levels[0] + whole
        if trace:
            output.trace = _trace(batch, is_comp, levels, steps, top_down=self.exact is not None)
            output.trace |= {"node_e": e, "node_h": h, "node_y": y_single, "map_single": single}
            if phrases is not None:
                output.trace |= {"map_phrase": phrases, "root_whole": whole}
        return output

    def _ground(
        self,
        batch: Batch,
        x: Tensor,
        single: Tensor,
        phrases: Tensor | None,
        is_comp: Tensor,
        y_pair: Tensor | None,
    ) -> tuple[list[Tensor], dict[int, _Step]]:
        """Eq. 10 to 13, from the deepest level up. Returns each level's scores."""
        middle = [0] + [level.inner for level in batch.levels[1:]]
        singles, choices = single.split(batch.level_entries), is_comp.split(middle)
        if y_pair is not None:
            y_pairs, projected = y_pair.split(middle), self.pair.project(x)
            geometry = self.exact.project(batch) if self.exact else x
        levels: list[Tensor] = []
        steps = {}
        for depth in reversed(range(len(middle))):
            children = torch.zeros_like(singles[depth])  # Eq. 11, Sum
            if levels:
                children = children.index_add(0, batch.parent_entries[depth + 1], levels[0])
            scores = singles[depth] + children  # Eq. 10, Single
            if middle[depth]:
                pattern = batch.with_regions(batch.middle_of(depth))
                count = len(pattern.columns)
                passed = children[:count]
                if y_pair is not None:
                    log_beta = pattern.log_softmax(scores[:count])  # Eq. 12
                    comp = self.pair(projected, log_beta.exp(), y_pairs[depth], pattern)  # Eq. 13
                    joint = None
                    if self.exact:
                        pairs = batch.pairs(pattern)
                        joint = pairs, self.exact(geometry, log_beta, y_pairs[depth], pairs)
                        comp = comp + pairs.of_entry.logsumexp(joint[1])
                    steps[depth] = _Step(pattern.by_row(choices[depth]), log_beta, joint)
                    passed = torch.lerp(passed, comp, steps[depth].is_comp)
                scores = torch.cat([passed, scores[count:]])
            if phrases is not None:
                scores = scores + phrases.split(batch.level_entries)[depth]
            levels.insert(0, scores)
        return levels, steps


def _trace(
    batch: Batch, is_comp: Tensor, levels: list[Tensor], steps: dict[int, _Step], top_down: bool
) -> dict[str, Tensor]:
    module = is_comp.new_zeros(len(batch.nodes))
    module[batch.middle] = 1 + is_comp.detach()
    context = [torch.zeros_like(scores) for scores in levels]
    for depth, step in steps.items():
        context[depth][: len(step.log_beta)] = step.log_beta.exp() * step.is_comp
    trace = {"node_module": module, "map_scores": torch.cat(levels)}
    trace["map_context"] = torch.cat(context)
    if top_down:
        trace["map_belief"] = _beliefs(batch, batch.candidates.softmax(levels[0]), steps)
    return trace


def _beliefs(batch: Batch, answer: Tensor, steps: dict[int, _Step]) -> Tensor:
    """The top-down pass: which region each node stands for, given the whole expression.

    Bottom-up, "a blue triangle" lights up every blue triangle. Exact Comp holds p(j | i), so the
    root's distribution can be handed down through it to the one that the answer relies on.
    """
    beliefs, handed = [answer], answer
    for depth in range(1, len(batch.levels)):
        handed = handed.index_select(0, batch.parent_entries[depth])
        beliefs.append(handed)
        if (step := steps.get(depth)) and step.joint:
            pairs: Ragged = step.joint[0].of_entry
            own, rest = handed[: pairs.width], handed[pairs.width :]
            context = pairs.sum_columns(pairs.softmax(step.joint[1]) * pairs.by_row(own))
            handed = torch.cat([torch.lerp(own, context, step.is_comp), rest])
    return torch.cat(beliefs)
