"""The score functions: NMTree's Eq. 8 and 9, and CMN's Eq. 11 to 18.

All are fc(L2norm(p * y)) with p = fc(x). That equals (p . (w * y)) / sqrt(p^2 . y^2) + b, so the
tensor of nodes x regions x features is never formed. The bias b shifts all regions alike and no
softmax sees it, so it is left out.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged


def _ratio(projection: Tensor, squared_norm: Tensor) -> Tensor:
    return projection * squared_norm.clamp_min(1e-12).rsqrt()


class _Score(nn.Module):
    def __init__(self, input_size: int, size: int, scale: float) -> None:
        super().__init__()
        self.embed = nn.Linear(input_size, size)
        self.out = nn.Linear(size, 1, bias=False)
        self.scale = scale

    @property
    def w(self) -> Tensor:
        return self.scale * self.out.weight


class SingleScore(_Score):
    """NMTree's Eq. 8, and CMN's localization module (Eq. 11 to 14)."""

    def forward(self, x: Tensor, y: Tensor, pattern: Ragged) -> Tensor:
        """Regions (R, D) and language (rows, E) to scores on `pattern`."""
        return self.match(self.embed(x), y, pattern)

    def match(self, p: Tensor, y: Tensor, pattern: Ragged) -> Tensor:
        return _ratio(pattern.dot(self.w * y, p), pattern.dot(y * y, p * p))


class PairTerms(NamedTuple):
    """The parts of Eq. 9 that do not depend on the context, for some nodes."""

    regions: Ragged  # a row for each node
    p: Tensor  # (R, E): the projection of a region as x1
    q: Tensor  # (R, E): and as x2
    wy: Tensor  # (rows, E)
    yy: Tensor  # (rows, E)
    p_wy: Tensor  # on `regions`
    pp_yy: Tensor  # on `regions`

    def parts(self, row_counts: list[int]) -> list["PairTerms"]:
        """The same, cut into runs of rows."""
        patterns = self.regions.parts(row_counts)
        entries = [len(pattern.columns) for pattern in patterns]
        by_row = self.wy.split(row_counts), self.yy.split(row_counts)
        by_entry = self.p_wy.split(entries), self.pp_yy.split(entries)
        return [
            PairTerms(pattern, self.p, self.q, *terms)
            for pattern, *terms in zip(patterns, *by_row, *by_entry, strict=True)
        ]


class PairScore(_Score):
    """NMTree's Eq. 9 against the average region of Eq. 12. fc([x1; x2]) is p(x1) + q(x2)."""

    def terms(self, x: Tensor, y: Tensor, regions: Ragged) -> PairTerms:
        """From regions (R, D) and language (rows, E)."""
        first, second = self.embed.weight.chunk(2, dim=1)
        p = nn.functional.linear(x, first, self.embed.bias).to(first.dtype)
        q = nn.functional.linear(x, second).to(first.dtype)
        wy, yy = self.w * y, y * y
        return PairTerms(regions, p, q, wy, yy, regions.dot(wy, p), regions.dot(yy, p * p))

    def forward(self, beta: Tensor, terms: PairTerms) -> Tensor:
        """`beta` lies on `terms.regions`, and sums to one in each row."""
        regions = terms.regions
        q = regions.mix(beta, terms.q)  # the projection of the average is the average projection
        qyy = q * terms.yy
        projection = terms.p_wy + regions.by_row((q * terms.wy).sum(1))
        cross = 2 * regions.dot(qyy, terms.p) + regions.by_row((q * qyy).sum(1))
        return _ratio(projection, terms.pp_yy + cross)


class RelationScore(_Score):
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
        return _ratio(pairs.by_row(subject) + pairs.by_column(other), squared_norm)
