"""NMTree's Eq. 9: each region against the average region of Eq. 12.

With fc([x1; x2]) = p(x1) + q(x2), the score is (p + q) . wy / sqrt((p + q)^2 . y^2). Only q, the
average, depends on the level below, so the terms without it are computed once for all levels.
"""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import linear, pad

from nmtree.models.ragged import Ragged
from nmtree.models.scores import Score, moments, ratio


class PairTerms(NamedTuple):
    """The parts of Eq. 9 that do not depend on the context, for the nodes of one level."""

    regions: Ragged
    p: Tensor  # (R, E)
    q: Tensor  # (R, E)
    y: Tensor  # (rows, E)
    p_wy: Tensor  # on `regions`
    pp_yy: Tensor  # on `regions`


class PairScore(Score):
    def project(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """p and q, each (R, E), of regions (R, D). Only p has the shared dimensions."""
        first, second = self.embed.weight.chunk(2, dim=1)
        own = x[:, self.shared :]
        p = self._after_shared(x, linear(own, first, self.embed.bias).to(first.dtype))
        q = linear(own, second).to(first.dtype)
        return p, pad(q, (self.shared, 0)) if self.shared else q

    def terms(self, x: Tensor, y: Tensor, regions: Ragged, counts: list[int]) -> list[PairTerms]:
        """From regions (R, D) and language (rows, E), for levels of `counts` rows each."""
        (p, q), patterns = self.project(x), regions.parts(counts)
        entries = [len(pattern.columns) for pattern in patterns]
        p_wy, pp_yy = (values.split(entries) for values in moments(self.w, y, p, regions))
        levels = zip(patterns, y.split(counts), p_wy, pp_yy, strict=True)
        return [PairTerms(pattern, p, q, *own) for pattern, *own in levels]

    def forward(self, beta: Tensor, terms: PairTerms) -> Tensor:
        """`beta` lies on `terms.regions`, and sums to one in each row."""
        regions, y = terms.regions, terms.y
        qy = regions.mix(beta, terms.q) * y  # the projection of the average is the average's
        projection = terms.p_wy + regions.by_row((self.w * qy).sum(1))
        cross = regions.dot(qy * y, terms.p)
        return ratio(projection, terms.pp_yy + 2 * cross + regions.by_row((qy * qy).sum(1)))
