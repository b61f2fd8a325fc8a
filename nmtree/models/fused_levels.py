"""The paper's Sum and Comp (Eq. 11 to 13) for all levels, as one autograd function.

It computes what `NMTree.climb` does with an unchanged `Comp`, and training uses it because a level
of a small model is too little work to pay for autograd's bookkeeping. `pair_score.py` explains p
and q. The tests compare both ways with `reference.py`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nmtree.models.batch import Batch
from nmtree.models.scores import LEAST_SQUARED_NORM


class _Climb:
    """One pass. Tensors lie on `batch.inner_regions`, or have a row for each of `batch.inner`."""

    def __init__(
        self, batch: Batch, is_comp: Tensor, p: Tensor, q: Tensor, w: Tensor, y: Tensor
    ) -> None:
        self.batch, self.regions, self.parents = batch, batch.inner_regions, batch.upper_parents
        self.levels = self.regions.parts(batch.inner_counts)
        self.depths = range(1, len(self.levels) - 1)  # the last level has only leaves
        self.choice = self.regions.by_row(is_comp)
        self.p, self.q, self.w, self.y = p, q, w, y
        self.pp, self.wy, self.yy = p * p, w * y, y * y
        self.level_wy = self.wy.split_with_sizes(batch.inner_counts)
        self.level_yy = self.yy.split_with_sizes(batch.inner_counts)
        self.beta: dict[int, Tensor] = {}
        self.average: dict[int, Tensor] = {}  # the q of each node's context

    def _by_level(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        return [values.split_with_sizes(self.batch.inner_entries) for values in tensors]

    @torch.inference_mode()
    def forward(self, single: Tensor, from_leaves: Tensor) -> Tensor:
        # These two start as Eq. 9's numerator and squared norm, without the terms in q.
        self.composed = self.regions.raw_dot(self.wy, self.p)
        self.inverse_norm = self.regions.raw_dot(self.yy, self.pp)
        composed, norm, choice = self._by_level(self.composed, self.inverse_norm, self.choice)
        self.sums, sizes = from_leaves.clone(), self.batch.upper_entries
        own, sums = single.split_with_sizes(sizes), self.sums.split_with_sizes(sizes)
        for depth in reversed(self.depths):
            regions = self.levels[depth]
            beta = self.beta[depth] = regions.raw_softmax(own[depth] + sums[depth])  # Eq. 12
            q = self.average[depth] = regions.raw_mix(beta, self.q)
            q_yy = q * self.level_yy[depth]
            norm[depth].add_(regions.raw_dot(q_yy, self.p), alpha=2)
            norm[depth].add_(regions.by_row(q_yy.mul_(q).sum(1)))
            composed[depth].add_(regions.by_row((q * self.level_wy[depth]).sum(1)))
            composed[depth].mul_(norm[depth].clamp_min_(LEAST_SQUARED_NORM).rsqrt_())  # Eq. 13
            passed = torch.lerp(sums[depth], composed[depth], choice[depth])
            sums[depth - 1].index_add_(0, self.parents[depth], passed)  # Eq. 11
        return own[0] + sums[0]  # Eq. 10

    def backward(self, of_answer: Tensor) -> tuple[Tensor, ...]:
        """The gradients of the inputs of `FusedLevels`."""
        # The derivatives of what a node passes up, by Eq. 9's numerator and by p . q y^2. The loop
        # multiplies them by its gradient.
        of_projection = self.choice * self.inverse_norm
        of_cross = (of_projection * self.composed).mul_(self.inverse_norm).neg_()
        of_single, of_sums, of_passed, of_average, p_by_cross = [of_answer], [of_answer], [], [], []
        with torch.inference_mode():
            projection, cross, is_sum = self._by_level(of_projection, of_cross, 1 - self.choice)
            for depth in self.depths:
                regions, q = self.levels[depth], self.average[depth]
                of_passed.append(of_sums[-1].index_select(0, self.parents[depth]))
                projection[depth].mul_(of_passed[-1])
                p_by_cross.append(regions.raw_mix(cross[depth].mul_(of_passed[-1]), self.p))
                of_q = torch.addcmul(p_by_cross[-1], q, regions.totals(cross[depth]))
                of_q.mul_(self.level_yy[depth])
                of_q.addcmul_(self.level_wy[depth], regions.totals(projection[depth]))
                of_average.append(of_q)
                of_beta = regions.raw_dot(of_q, self.q)
                of_single.append(regions.softmax_gradient(self.beta[depth], of_beta))
                of_sums.append(torch.addcmul(of_single[-1], of_passed[-1], is_sum[depth]))
        comp_over_sum = self.composed - self.sums[len(of_answer) :]
        of_is_comp = self.regions.sum(torch.cat(of_passed).mul_(comp_over_sum))
        shared = self._shared(of_projection, of_cross, torch.cat(of_average), torch.cat(p_by_cross))
        return torch.cat(of_single), torch.cat(of_sums), of_is_comp, *shared

    def _shared(
        self, of_projection: Tensor, of_cross: Tensor, of_average: Tensor, p_by_cross: Tensor
    ) -> tuple[Tensor, ...]:
        """The gradients of p, q, w and y, taken once for all levels."""
        regions = self.regions
        beta = torch.cat([self.beta[depth] for depth in self.depths])
        q = torch.cat([self.average[depth] for depth in self.depths])
        of_wy = regions.raw_mix(of_projection, self.p).addcmul_(q, regions.totals(of_projection))
        of_y = regions.raw_mix(of_cross, self.pp)
        of_y.addcmul_(q, p_by_cross.addcmul_(q, regions.totals(of_cross), value=0.5), value=2)
        of_y.mul_(self.y).addcmul_(of_wy, self.w)
        of_p = regions.raw_mix_rows(of_projection, self.wy)
        of_p.add_(regions.raw_mix_rows(of_cross, q.mul_(self.yy)))
        of_p.addcmul_(regions.raw_mix_rows(of_cross, self.yy), self.p)
        of_w = of_wy.mul_(self.y).sum(0, keepdim=True)
        return of_p, regions.raw_mix_rows(beta, of_average), of_w, of_y


class FusedLevels(torch.autograd.Function):
    """Gives the answer, from Single's scores (`batch.upper` of them, and `batch.sum_of_leaves`),
    `is_comp`, and the pair score's p, q, w and y."""

    @staticmethod
    def forward(ctx: Any, batch: Batch, *inputs: Tensor) -> Tensor:
        single, from_leaves, *others = (values.detach() for values in inputs)
        ctx.climb = _Climb(batch, *others)
        return ctx.climb.forward(single, from_leaves).clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_answer: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.climb.backward(of_answer)
