"""The parts of NMTree+ that score regions. Each takes a vector z for each phrase."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from nmtree.models.batch import Pairs
from nmtree.models.inputs import Sizes
from nmtree.models.ragged import Ragged
from nmtree.plus.geometry import ORDERS, PAIR_FEATURES, Geometry, expected
from nmtree.plus.phrases import CHANNELS, VIEWS


def _layer(size: int, *bias: float) -> nn.Linear:
    """A linear layer that starts out as the constants `bias`."""
    layer = nn.Linear(size, len(bias))
    nn.init.zeros_(layer.weight)
    layer.bias.data = torch.tensor(bias)
    return layer


def without_photo_features(sizes: Sizes) -> Sizes:
    """Where regions have categories, looks come only through the evidence.

    Given the regions' own vectors, a model memorises the few training photos, and then learns to
    trust the evidence too little.
    """
    return sizes._replace(features=0) if sizes.categories else sizes


class Appearance(nn.Module):
    """A weighted sum of the evidence. The phrase says how far to trust each of its sources."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.views = nn.Parameter(torch.zeros(VIEWS))
        self.trust = _layer(size, 0.5, 0.1, 0.1)

    def forward(self, z: Tensor, evidence: Tensor, regions: Ragged) -> Tensor:
        """`evidence` (P, CHANNELS) lies on `regions`."""
        of_views, detected = evidence.to(z.dtype).split([VIEWS, CHANNELS - VIEWS], dim=1)
        sources = torch.cat([(of_views @ self.views.softmax(0))[:, None], detected], dim=1)
        return (sources * regions.by_row(self.trust(z / 2))).sum(1)


class Relate(nn.Module):
    """Comp, exactly: log sum_j beta[j] exp(pair[i, j]), where Eq. 13 has an average region."""

    def __init__(self, size: int, pair_size: int) -> None:
        super().__init__()
        self.geometry = nn.Sequential(
            nn.Linear(PAIR_FEATURES, pair_size), nn.ReLU(), nn.Linear(pair_size, pair_size)
        )
        self.relation = nn.Linear(size, pair_size)
        self.surrounded = nn.Linear(size, 2)

    def joint(self, z: Tensor, projected: Tensor, log_beta: Tensor, pairs: Pairs) -> Tensor:
        """pair[i, j] + log beta[j]. `projected` is `self.geometry` of the batch's pairs."""
        pair = pairs.of_row.dot(self.relation(z[pairs.rows]), projected)
        return pair + pairs.of_entry.by_column(log_beta[pairs.entries])

    def forward(
        self, z: Tensor, projected: Tensor, beta: Tensor, geometry: Geometry, regions: Ragged
    ) -> Tensor:
        log_beta, related, directions = (beta + 1e-12).log(), [], []
        for pairs in geometry.batch.pairs(regions):
            related.append(pairs.of_entry.logsumexp(self.joint(z, projected, log_beta, pairs)))
            directions.append(expected(geometry.direction, beta, pairs))
        # Seen from between two contexts, the directions to them cancel.
        spread = torch.cat(directions).square().sum(1).add(1e-4).sqrt()
        between = torch.stack([1 - spread, (8 * (0.55 - spread)).sigmoid()], dim=1)
        return torch.cat(related) + 3 * (between * regions.by_row(self.surrounded(z))).sum(1)


class Count(nn.Module):
    """Superlatives and ordinals: a score for each region's rank among the noun's members.

    Region i's rank in an order is sum_j member[j] [j is before i]. The clause's ordinal says which
    rank is wanted, and without one it is the first. The phrase says how much each order matters,
    from either end. Were it to choose one order by a softmax, training would settle on the first
    order that helps at all.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.worth = _layer(size, *[0.0] * (5 * (ORDERS + 2)))

    def forward(
        self, z: Tensor, wanted: Tensor, members: Tensor, ranks: Tensor, regions: Ragged
    ) -> Tensor:
        """`wanted` has a rank for each phrase. `ranks` (P, ORDERS + 2) are among `members`."""
        rivals = (regions.by_row(regions.sum(members)) - members)[:, None]
        both_ways = torch.cat([ranks, rivals - ranks], dim=1).clamp_min(0)
        missed_by = (both_ways - regions.by_row(wanted)[:, None]).abs()
        is_wanted = (1 - missed_by).relu() * members[:, None]
        off_middle = (2 * ranks - rivals).abs() / (rivals + 1)
        basis = torch.cat([3 * is_wanted, missed_by.log1p(), off_middle], dim=1)
        scores = (basis * regions.by_row(self.worth(z))).sum(1)
        # What is no member has no rank to speak of, so it gains nothing over an average member.
        average = regions.sum(members * scores) / (regions.sum(members) + 1e-6)
        return scores - (1 - members) * (scores - regions.by_row(average)).relu()


def relative(scores: Tensor, log_members: Tensor, regions: Ragged) -> Tensor:
    """Scores less the best of those of a noun's members."""
    return scores - regions.by_row(regions.max(scores + log_members))


class Membership(nn.Module):
    """The log-probability that a region passes a phrase: it does if it is nearly the best."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.threshold = _layer(size, 0.5, 1.0)

    def forward(self, z: Tensor, below_best: Tensor, regions: Ragged) -> Tensor:
        slope, slack = regions.by_row(self.threshold(z)).unbind(1)
        return logsigmoid(nn.functional.softplus(slope) * below_best.clamp_max(0) + 3 * slack)


class Not(nn.Module):
    """Negation: a bounded penalty on the regions that fit a link better than their rivals do.

    Unbounded, it would favour any object of another category that fits the link badly.
    """

    def __init__(self) -> None:
        super().__init__()
        self.penalty = nn.Parameter(torch.tensor(1.0))
        self.slope = nn.Parameter(torch.tensor(0.5))
        self.slack = nn.Parameter(torch.tensor(0.5))

    def forward(self, below_best: Tensor) -> Tensor:
        return -6 * self.penalty * (self.slope * below_best + 3 * self.slack).sigmoid()
