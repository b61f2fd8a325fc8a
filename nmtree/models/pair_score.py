"""NMTree's Eq. 9: each region against the average region of Eq. 12.

With fc([x1; x2]) = p(x1) + q(x2), the score is (p + q) . wy / sqrt((p + q)^2 . y^2). Only q, the
average, depends on the level below. So a level is one autograd function that computes just that
part, and the gradients of all that the levels share are taken once, after the last of them.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from nmtree.models.ragged import Ragged, offsets, upload
from nmtree.models.scores import LEAST_SQUARED_NORM, Score


class _Backward(NamedTuple):
    """What a level's backward pass leaves for the shared gradients."""

    # On its entries
    beta: Tensor
    of_projection: Tensor
    of_cross: Tensor  # twice the gradient of the squared norm
    # For its rows
    q: Tensor
    of_q: Tensor
    p_by_cross: Tensor


@dataclass
class _Shared:
    """The terms of all levels, outside autograd."""

    p: Tensor  # (R, E)
    q: Tensor  # (R, E)
    wy: Tensor  # (rows, E)
    yy: Tensor  # (rows, E)
    # For each level's backward pass: its pattern, the numbers of its rows, and what it found
    finished: list[tuple[Ragged, range, _Backward]] = field(default_factory=list)


class PairTerms(NamedTuple):
    """The parts of Eq. 9 that do not depend on the context, for the nodes of one level.

    They carry no gradient, but through `PairScore.forward`.
    """

    regions: Ragged
    wy: Tensor
    yy: Tensor
    p_wy: Tensor  # on `regions`
    pp_yy: Tensor  # on `regions`
    rows: range
    shared: _Shared
    link: Tensor  # empty; it makes autograd run `_AllLevels.backward` after this level's


class _AllLevels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, p: Tensor, q: Tensor, wy: Tensor, yy: Tensor, shared: _Shared) -> Tensor:
        ctx.shared = shared
        return p.new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _of_link: Tensor) -> tuple[Tensor | None, ...]:
        shared: _Shared = ctx.shared
        patterns, numbers, levels = zip(*shared.finished, strict=True)
        shared.finished.clear()
        found = _Backward(*map(torch.cat, zip(*levels, strict=True)))
        regions, p = Ragged.joined(patterns), shared.p
        rows = upload(
            np.concatenate([np.arange(each.start, each.stop) for each in numbers]), p.device
        )
        wy, yy = shared.wy.index_select(0, rows), shared.yy.index_select(0, rows)
        of_wy = regions.raw_mix(found.of_projection, p)
        of_wy.addcmul_(found.q, regions.sum(found.of_projection)[:, None])
        of_yy = regions.raw_mix(found.of_cross, p * p)
        of_yy.addcmul_(found.q * found.q, regions.sum(found.of_cross)[:, None])
        of_yy.mul_(0.5).addcmul_(found.q, found.p_by_cross)
        of_p = regions.raw_mix_rows(found.of_projection, wy)
        of_p.add_(regions.raw_mix_rows(found.of_cross, found.q * yy))
        of_p.addcmul_(regions.raw_mix_rows(found.of_cross, yy), p)
        of_q = regions.raw_mix_rows(found.beta, found.of_q)
        of_wy, of_yy = (torch.zeros_like(shared.wy).index_add_(0, rows, g) for g in (of_wy, of_yy))
        return of_p, of_q, of_wy, of_yy, None


class _OneLevel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, beta: Tensor, _link: Tensor, terms: PairTerms) -> Tensor:
        regions, shared, beta = terms.regions, terms.shared, beta.detach()
        q = regions.raw_mix(beta, shared.q)  # the projection of the average is the average's
        q_yy = q * terms.yy
        projection = regions.by_row((q * terms.wy).sum(1)).add_(terms.p_wy)
        squared_norm = regions.by_row((q * q_yy).sum(1)).add_(terms.pp_yy)
        squared_norm.add_(regions.raw_dot(q_yy, shared.p), alpha=2)
        inverse_norm = squared_norm.clamp_min_(LEAST_SQUARED_NORM).rsqrt_()
        ctx.steps = terms, beta, q, projection, inverse_norm
        return projection * inverse_norm

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        terms, beta, q, projection, inverse_norm = ctx.steps
        regions, shared = terms.regions, terms.shared
        of_projection = grad * inverse_norm
        of_cross = (of_projection * projection).mul_(inverse_norm).mul_(inverse_norm).neg_()
        p_by_cross = regions.raw_mix(of_cross, shared.p)
        of_q = torch.addcmul(p_by_cross, q, regions.sum(of_cross).unsqueeze_(1)).mul_(terms.yy)
        of_q.addcmul_(terms.wy, regions.sum(of_projection).unsqueeze_(1))
        found = _Backward(beta, of_projection, of_cross, q, of_q, p_by_cross)
        shared.finished.append((regions, terms.rows, found))
        return regions.raw_dot(of_q, shared.q), None, None


class PairScore(Score):
    def terms(self, x: Tensor, y: Tensor, regions: Ragged, counts: list[int]) -> list[PairTerms]:
        """From regions (R, D) and language (rows, E), for levels of `counts` rows each."""
        first, second = self.embed.weight.chunk(2, dim=1)
        p = nn.functional.linear(x, first, self.embed.bias).to(first.dtype)
        q = nn.functional.linear(x, second).to(first.dtype)
        inputs = p, q, self.w * y, y * y
        shared = _Shared(*(values.detach() for values in inputs))  # type: ignore[arg-type]
        link, patterns = _AllLevels.apply(*inputs, shared), regions.parts(counts)
        entries = [len(pattern.columns) for pattern in patterns]
        rows = offsets(np.array(counts)).tolist()
        wy, yy = shared.wy.split(counts), shared.yy.split(counts)
        p_wy = regions.raw_dot(shared.wy, shared.p).split(entries)
        pp_yy = regions.raw_dot(shared.yy, shared.p * shared.p).split(entries)
        return [
            PairTerms(
                pattern, wy[n], yy[n], p_wy[n], pp_yy[n], range(*rows[n : n + 2]), shared, link
            )
            for n, pattern in enumerate(patterns)
        ]

    def forward(self, beta: Tensor, terms: PairTerms) -> Tensor:
        """`beta` lies on `terms.regions`, and sums to one in each row."""
        return _OneLevel.apply(beta, terms.link, terms)
