"""NMTree (Liu et al. 2019), for all trees of a batch at once, in the order of the paper.

This is the one path for training, evaluation and traces. Only the loss, Eq. 14, is elsewhere: in
`output.py`. Letters: B expressions, N nodes, R regions, D region features, E the size of a node's
embedding, H that of an LSTM's state. Scores are flat tensors on a `Ragged` pattern, which has a row
for each node, over the regions of its image.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch, Level
from nmtree.models.inputs import Model, Sizes
from nmtree.models.output import SUM, Internals, Output
from nmtree.models.ragged import Ragged, full_precision

RULE_DEPENDENCIES = ("acl", "prep")  # what the paper's hand-crafted rule makes a Comp
UP, DOWN = -1, 1  # through the levels: from the deepest, or from the roots

type State = tuple[Tensor, Tensor]  # c and h, each (nodes of a level, H)
type Inputs = tuple[Tensor, Tensor, Level]  # its W e + b: of i, o and u (n, 3H), and of f (n, H)


# Eq. 3: the embedding of a node


class TreeModel(Model):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        self.tags = nn.Embedding(sizes.tags, config.tag_size)
        self.dependencies = nn.Embedding(sizes.dependencies, config.tag_size)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Eq. 3: e = [word; tag; dependency label].

        Returns the distinct embeddings, and each node's row (N,) among them, so that a layer over
        e runs once for all nodes that are alike.
        """
        data, nodes, rows = batch.data, batch.nodes, np.arange(len(batch.nodes))
        if not (self.training and self.dropout.p):  # after dropout no two are alike
            _, first, rows = np.unique(data.node_key[nodes], return_index=True, return_inverse=True)
            nodes = nodes[first]
        words = self.words.of(batch, nodes)
        tags = self.tags(batch.send(data.tag[nodes]))
        dependencies = self.dependencies(batch.send(data.dependency[nodes]))
        return self.dropout(torch.cat([words, tags, dependencies], dim=1)), batch.send(rows)


# Eq. 4 and 5: the bidirectional Child-Sum Tree-LSTM, which the appendix spells out as Eq. 17 to 24


def cell(iou: Tensor, kept: Tensor | float) -> State:
    """From the gates' inputs (n, 3H), and what the forget gates kept of earlier cells (n, H)."""
    i, o, u = iou.chunk(3, dim=1)  # Eq. 19 to 21
    c = i.sigmoid() * u.contiguous().tanh() + kept  # Eq. 23
    return c, o.sigmoid() * c.tanh()  # Eq. 24


class Gates(nn.Module):
    """One direction's parameters: W and b on the embedding, U on the hidden state."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.w_iou = nn.Linear(input_size, 3 * hidden_size)
        self.w_f = nn.Linear(input_size, hidden_size)
        self.u_iou = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.u_f = nn.Linear(hidden_size, hidden_size, bias=False)

    def inputs(self, e: Tensor, rows: Tensor, batch: Batch) -> list[Inputs]:
        """For each level."""
        sizes = [level.size for level in batch.levels]
        iou, f = (w(e).index_select(0, rows).split(sizes) for w in (self.w_iou, self.w_f))
        return list(zip(iou, f, batch.levels, strict=True))

    def from_children(self, iou: Tensor, f: Tensor, level: Level, below: State | None) -> State:
        """Eq. 4: a level's states, from its `inputs` and the states of the level below."""
        if below is None:
            return cell(iou, 0)
        c, h = below
        h_sum = h.new_zeros(level.non_leaves, h.shape[1]).index_add_(0, level.children, h)  # Eq. 18
        iou = iou + pad(self.u_iou(h_sum), (0, 0, 0, level.size - level.non_leaves))
        forget = (f.index_select(0, level.children) + self.u_f(h)).sigmoid()  # Eq. 22
        return cell(iou, torch.zeros_like(f).index_add_(0, level.children, forget * c))

    def from_parent(self, iou: Tensor, f: Tensor, level: Level, above: State | None) -> State:
        """The same from the level above, with its parent as a node's only child."""
        if above is None:
            return cell(iou, 0)
        c, h = above
        h = h[: level.parents]
        iou = iou + self.u_iou(h).index_select(0, level.parent)
        forget = (f + self.u_f(h).index_select(0, level.parent)).sigmoid()  # Eq. 22
        return cell(iou, forget * c.index_select(0, level.parent))


def sweep(step: Callable[..., State], levels: list[Any], order: int) -> Tensor:
    """h (N, H): `step` on each level's inputs and the state before, in the `order` UP or DOWN."""
    h, state = [], None
    for inputs in levels[::order]:
        state = step(*inputs, state)
        h.append(state[1])
    return torch.cat(h[::order])


class TreeLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.up = Gates(input_size, hidden_size)
        self.down = Gates(input_size, hidden_size)

    def forward(self, e: Tensor, rows: Tensor, batch: Batch) -> Tensor:
        """Eq. 5: h = [h up; h down], (N, 2H). Node n's embedding is `e[rows[n]]`."""
        up = sweep(self.up.from_children, self.up.inputs(e, rows, batch), UP)
        down = sweep(self.down.from_parent, self.down.inputs(e, rows, batch), DOWN)
        return torch.cat([up, down], dim=1)


# Eq. 6: Sum or Comp, for each node that is neither leaf nor root


class Assembler(nn.Module):
    """`policy` is "learned", or for an ablation "sum", "comp" or "rule"."""

    def __init__(self, policy: str, input_size: int, temperature: float) -> None:
        super().__init__()
        self.policy, self.temperature = policy, temperature
        if policy == "learned":
            self.fc = nn.Linear(input_size, 2)

    def forward(self, e: Tensor, h: Tensor, batch: Batch) -> Tensor:
        """From e (N, E) and h (N, 2H) to 1 for Comp and 0 for Sum, for each of `batch.inner`."""
        if self.policy == "rule":
            labels = batch.data.spelt("dependency", batch.nodes[batch.inner])
            return batch.send(np.isin(labels, RULE_DEPENDENCIES)).to(e)
        if self.policy != "learned":
            return e.new_full((len(batch.inner),), float(self.policy == "comp"))
        logits = self.fc(torch.cat([e, h], dim=1)).index_select(0, batch.send(batch.inner))  # Eq. 6
        return choose(logits.to(e), self.temperature, self.training)


# Eq. 7: the language vector of a node, y = sum of alpha_i e_i, with alpha = softmax(fc(h))


def attention(input_size: int, hidden_size: int) -> nn.Module:
    """The fc under the softmax, with the hidden layer that Section 4.2 gives it."""
    return nn.Sequential(
        nn.Linear(input_size, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1, bias=False)
    )


def attend(logits: Tensor, e: Tensor, groups: Ragged) -> Tensor:
    """Eq. 7: from fc(h) (N,) and e (N, E) to y (rows, E), for groups of nodes such as subtrees."""
    return groups.mix(groups.softmax(groups.by_column(logits)), e)


# Eq. 8 and 9: how well a region, or a pair of regions, fits a language vector

# With these, the frozen dimensions start with about the learned ones' share of the norm.
_FIRST_SHARED_EMBED, _FIRST_SHARED_OUT = 0.2, 0.15


def ratio(projection: Tensor, squared_norm: Tensor) -> Tensor:
    return projection * squared_norm.clamp_min(1e-12).rsqrt()


class Score(nn.Module):
    """The two fc of Eq. 8 and 9. The outer one, w, has no bias, since no softmax would see it.

    The first `shared` dimensions of x and y have one basis, and there each fc is one number.
    """

    def __init__(self, input_size: int, size: int, config: ModelConfig) -> None:
        super().__init__()
        self.scale, self.shared = config.score_scale, config.shared_size
        self.embed = nn.Linear(input_size - self.shared, size - self.shared)
        self.out = nn.Linear(size - self.shared, 1, bias=False)
        if self.shared:
            self.shared_embed = nn.Parameter(torch.tensor(_FIRST_SHARED_EMBED))
            self.shared_out = nn.Parameter(torch.tensor(_FIRST_SHARED_OUT))

    @property
    def w(self) -> Tensor:
        """(1, E)."""
        if not self.shared:
            return self.scale * self.out.weight
        return self.scale * torch.cat([self.shared_out.expand(1, self.shared), self.out.weight], 1)

    def fc(self, x: Tensor) -> Tensor:
        """p (R, E), of regions (R, D). In Eq. 9, the part that comes from x1."""
        own = x[:, self.shared :]
        p = full_precision(linear(own, self.embed.weight[:, : own.shape[1]], self.embed.bias))
        if not self.shared:
            return p
        return torch.cat([self.shared_embed * x[:, : self.shared].detach(), p], dim=1)

    def moments(self, p: Tensor, y: Tensor, regions: Ragged) -> tuple[Tensor, Tensor]:
        """w . (p * y) and |p * y|^2 on `regions`, without a tensor of nodes x regions x E."""
        return regions.dot(self.w * y, p), regions.dot(y * y, p * p)


class SingleScore(Score):
    """Eq. 8: S(x, y) = fc(L2norm(fc(x) * y)), which is w . (p * y) / |p * y| with p = fc(x)."""

    def forward(self, x: Tensor, y: Tensor, regions: Ragged) -> Tensor:
        """From x (R, D) and y (rows, E) to scores on `regions`."""
        return ratio(*self.moments(self.fc(x), y, regions))


class PairTerms(NamedTuple):
    """The parts of Eq. 9 that do not depend on the context, for the nodes of one level."""

    p: Tensor  # (R, E)
    q: Tensor  # (R, E)
    regions: Ragged  # a row for each node
    y: Tensor  # (rows, E)
    projection: Tensor  # the `moments` of p
    squares: Tensor


class PairScore(Score):
    """Eq. 9: S(x1, x2, y) = fc(L2norm(fc([x1; x2]) * y)).

    That is Eq. 8 with p(x1) + q(x2) in place of p. Only q waits for the levels below, so the terms
    without it are computed for all levels at once. Only x1 brings shared dimensions.
    """

    def __init__(self, region_size: int, config: ModelConfig) -> None:
        super().__init__(2 * region_size - config.shared_size, config.embedding_size, config)

    def terms(self, x: Tensor, y: Tensor, regions: Ragged, counts: list[int]) -> list[PairTerms]:
        """From x (R, D) and y (rows, E), for levels of `counts` rows each."""
        p, parts = self.fc(x), regions.parts(counts)
        q = pad(linear(x[:, self.shared :], self.embed.weight.chunk(2, 1)[1]), (self.shared, 0))
        entries = [len(part.columns) for part in parts]
        moments = (each.split(entries) for each in self.moments(p, y, regions))
        return [PairTerms(p, q, *own) for own in zip(parts, y.split(counts), *moments, strict=True)]

    def forward(self, beta: Tensor, terms: PairTerms) -> Tensor:
        """Each region as x1, with x2 the average of the regions under the weights `beta`."""
        p, q, regions, y, projection, squares = terms
        qy = regions.mix(beta, q) * y  # (rows, E): q is linear, so this has q of the average
        squares = squares.add(regions.dot(qy * y, p), alpha=2) + regions.by_row((qy * qy).sum(1))
        return ratio(projection + regions.by_row((qy * self.w).sum(1)), squares)


# Eq. 10 to 13: the modules. Single and Sum are a line each, in `climb`


class Comp(nn.Module):
    """To change it, override `context` or `forward`, and pass the class as `NMTree(comp=...)`."""

    def __init__(self, region_size: int, config: ModelConfig) -> None:
        super().__init__()
        self.attend = attention(2 * config.hidden_size, config.attention_size)
        self.pair = PairScore(region_size, config)

    def prepare(
        self, batch: Batch, x: Tensor, e: Tensor, h: Tensor, counts: list[int]
    ) -> list[PairTerms]:
        """All that does not depend on the children, for `batch.inner` in runs of `counts` nodes."""
        y = attend(self.attend(h)[:, 0], e, batch.subtrees.select(batch.inner))  # Eq. 7's y_p
        return self.pair.terms(x, y, batch.node_regions.select(batch.inner), counts)

    def context(self, scores: Tensor, regions: Ragged) -> Tensor:
        """Eq. 12: beta = softmax(scores). Both lie on `regions`, which has a row for each node."""
        return regions.softmax(scores)

    def forward(self, scores: Tensor, terms: PairTerms) -> tuple[Tensor, Tensor]:
        """From a level's Single scores plus its children's, to what it passes up, and beta."""
        beta = self.context(scores, terms.regions)
        return self.pair(beta, terms), beta  # Eq. 13


def climb(
    batch: Batch, single: Tensor, inner: np.ndarray, is_comp: Tensor, comp: Any, terms: Any
) -> tuple[Tensor, list[Tensor], Tensor]:
    """Run the modules, from the deepest level up. The nodes `inner` come first in their levels, and
    each is Sum, or `comp` on its level's `terms`. The others are Single.

    Returns each node's module, what each level passes up, and the Comps' beta.
    """
    regions, sizes = batch.node_regions.select(inner), [*map(len, batch.parent_entries)]
    choices = regions.by_row(is_comp).split(batch.per_level(inner, regions.counts))
    own, context = single.split(sizes), torch.zeros_like(single)
    passed, contexts = [own[-1]], context.split(sizes)
    for depth in reversed(range(len(own) - 1)):
        z, to_parents = choices[depth], batch.parent_entries[depth + 1]
        total = torch.zeros_like(own[depth]).index_add_(0, to_parents, passed[0])
        as_single = own[depth] + total  # Eq. 10: Single
        of_inner, of_singles = as_single.tensor_split([len(z)])
        scores = total[: len(z)]  # Eq. 11: Sum
        if comp and len(z):
            composed, beta = comp(of_inner, terms[depth])  # Eq. 12 and 13: Comp
            scores = torch.lerp(scores, composed, z)
            contexts[depth][: len(z)] = (z * beta).detach()
        passed.insert(0, torch.cat([scores, of_singles]))
    module = single.new_zeros(len(batch.nodes)).index_add(0, batch.send(inner), SUM + is_comp)
    return module.detach(), passed, context


class NMTree(TreeModel):
    """`policy` is the assembler's: "learned", or for an ablation "sum", "comp" or "rule"."""

    def __init__(
        self, sizes: Sizes, config: ModelConfig, policy: str = "learned", comp: type[Comp] = Comp
    ) -> None:
        super().__init__(sizes, config)
        size, hidden = config.embedding_size, 2 * config.hidden_size
        self.lstm = TreeLSTM(size, config.hidden_size)
        self.assembler = Assembler(policy, size + hidden, config.temperature)
        self.attend_single = attention(hidden, config.attention_size)
        self.single = SingleScore(self.regions.size, size, config)
        self.comp = None if policy == "sum" else comp(self.regions.size, config)

    def forward(self, batch: Batch, trace: bool = False, flip: Tensor | None = None) -> Output:
        """`flip` (N,) marks nodes that take the other of Sum and Comp than the one assembled."""
        x = self.regions(batch)  # (R, D)
        distinct, rows = self.embed(batch)  # Eq. 3
        e = distinct.index_select(0, rows)  # (N, E)
        h = self.lstm(distinct, rows, batch)  # Eq. 5: (N, 2H)
        is_comp = self.assembler(e, h, batch)  # Eq. 6
        if flip is not None:
            is_comp = (1 - is_comp).where(flip[batch.inner], is_comp)
        y = attend(self.attend_single(h)[:, 0], e, batch.subtrees)  # Eq. 7: (N, E)
        single = self.single(x, y, batch.node_regions)  # Eq. 8
        terms = self.comp and self.comp.prepare(batch, x, e, h, batch.per_level(batch.inner))
        module, passed, context = climb(batch, single, batch.inner, is_comp, self.comp, terms)
        internals = Internals(x, e, h, y, module, single, torch.cat(passed), context)
        return Output(passed[0], internals=internals)


# Eq. 15 and 16: training through the assembler's choice, by the straight-through Gumbel-Softmax


def gumbel_noise(like: Tensor) -> Tensor:
    return -torch.empty_like(like).exponential_().clamp_min(1e-20).log()


def choose(logits: Tensor, temperature: float, training: bool) -> Tensor:
    """From logits (n, 2) to (n,): 1 for Comp and 0 for Sum."""
    if not training:
        return logits.argmax(1).to(logits.dtype)
    logits = logits + gumbel_noise(logits)
    hard = logits.argmax(1)  # Eq. 15, for the value
    soft = (logits / temperature).softmax(1)[:, 1]  # Eq. 16, for the gradient
    return hard + (soft - soft.detach())
