"""The score functions: NMTree's Eq. 8 (`pair_score.py` has Eq. 9), and CMN's Eq. 11 to 18.

All are fc(L2norm(p * y)) with p = fc(x). That equals (p . (w * y)) / sqrt(p^2 . y^2) + b, so the
tensor of nodes x regions x features is never formed. The bias b shifts all regions alike and no
softmax sees it, so it is left out.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged, full_precision

LEAST_SQUARED_NORM = 1e-12
# With these, the frozen dimensions start with about the learned ones' share of the norm.
_FIRST_SHARED_EMBED, _FIRST_SHARED_OUT = 0.2, 0.15


def ratio(projection: Tensor, squared_norm: Tensor) -> Tensor:
    return projection * squared_norm.clamp_min(LEAST_SQUARED_NORM).rsqrt()


class Score(nn.Module):
    """The first `shared` dimensions of x and y have one basis. There both fc's are one number."""

    def __init__(self, input_size: int, size: int, scale: float, shared: int = 0) -> None:
        super().__init__()
        self.embed = nn.Linear(input_size - shared, size - shared)
        self.out = nn.Linear(size - shared, 1, bias=False)
        self.scale, self.shared = scale, shared
        if shared:
            self.shared_embed = nn.Parameter(torch.tensor(_FIRST_SHARED_EMBED))
            self.shared_out = nn.Parameter(torch.tensor(_FIRST_SHARED_OUT))

    @property
    def w(self) -> Tensor:
        """(1, E)."""
        if not self.shared:
            return self.scale * self.out.weight
        return self.scale * torch.cat([self.shared_out.expand(1, self.shared), self.out.weight], 1)

    def _after_shared(self, x: Tensor, learned: Tensor) -> Tensor:
        if not self.shared:
            return learned
        return torch.cat([self.shared_embed * x[:, : self.shared].detach(), learned], dim=1)

    def fc(self, x: Tensor) -> Tensor:
        """p (R, E), of regions (R, D)."""
        return self._after_shared(x, self.embed(x[:, self.shared :]))


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, w: Tensor, y: Tensor, p: Tensor, pattern: Ragged
    ) -> tuple[Tensor, Tensor]:
        wy, yy, pp = w * y, y * y, p * p
        ctx.pattern = pattern
        ctx.save_for_backward(w, y, p, wy, yy, pp)
        return pattern.raw_dot(wy, p), pattern.raw_dot(yy, pp)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_first: Tensor, of_second: Tensor) -> tuple[Tensor | None, ...]:
        (w, y, p, wy, yy, pp), pattern, of_second = ctx.saved_tensors, ctx.pattern, 2 * of_second
        of_p = pattern.raw_mix_rows(of_first, wy).addcmul_(pattern.raw_mix_rows(of_second, yy), p)
        of_wy = pattern.raw_mix(of_first, p)
        of_y = pattern.raw_mix(of_second, pp).mul_(y).addcmul_(of_wy, w)
        return of_wy.mul_(y).sum(0, keepdim=True), of_y, of_p, None


def moments(w: Tensor, y: Tensor, p: Tensor, pattern: Ragged) -> tuple[Tensor, Tensor]:
    """p . wy and p^2 . y^2, on a `pattern` whose rows are those of y, and columns those of p."""
    return _Moments.apply(*(full_precision(values).contiguous() for values in (w, y, p)), pattern)


class SingleScore(Score):
    """NMTree's Eq. 8, and CMN's localization module (Eq. 11 to 14)."""

    def forward(self, x: Tensor, y: Tensor, pattern: Ragged) -> Tensor:
        """Regions (R, D) and language (rows, E) to scores on `pattern`."""
        return self.match(self.fc(x), y, pattern)

    def match(self, p: Tensor, y: Tensor, pattern: Ragged) -> Tensor:
        return ratio(*moments(self.w, y, p, pattern))


class RelationScore(Score):
    """CMN's relationship module (Eq. 15 to 18), through an 11 x 11 Gram matrix an expression."""

    def __init__(self, size: int, scale: float) -> None:
        super().__init__(10, size, scale)

    def forward(self, spatial: Tensor, q: Tensor, batch: Batch) -> Tensor:
        """Boxes (R, 5) and relations (B, E) to scores on `batch.subject_object`."""
        entries, pairs = batch.candidates, batch.subject_object
        with torch.autocast("cuda" if q.is_cuda else "cpu", enabled=False):  # the terms cancel
            weight = torch.cat([self.embed.weight, self.embed.bias[:, None]], dim=1)  # (E, 11)
            q = q.to(weight.dtype)
            outer = (weight[:, :, None] * weight[:, None, :]).flatten(1)
            gram = ((q * q) @ outer).view(-1, 11, 11)
            linear = entries.by_row((self.w * q) @ weight)
        x = entries.by_column(spatial)  # the subject is [x, 0, 0], and the object [0, x, 1]
        x1 = nn.functional.pad(x, (0, 1), value=1.0)
        from_subject = (entries.by_row(gram[:, :5]) * x[:, :, None]).sum(1)
        from_object = (entries.by_row(gram[:, 5:, 5:]) * x1[:, :, None]).sum(1)
        squared_norm = (
            pairs.by_row((from_subject[:, :5] * x).sum(1))
            + pairs.dot(2 * from_subject[:, 5:], x1)
            + pairs.by_column((from_object * x1).sum(1))
        )
        subject, other = (linear[:, :5] * x).sum(1), (linear[:, 5:] * x1).sum(1)
        return ratio(pairs.by_row(subject) + pairs.by_column(other), squared_norm)
