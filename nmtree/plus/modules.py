"""The parts of NMTree+ that score regions.

Each is called as `module(z, ..., regions)`: `z` (M, size) has a vector for each phrase, `regions`
has a row for each, and the result is a score on `regions`. The tests have their formulas
plainly. Adam moves every weight about equally fast, so a factor that is called a gain here lets a
term reach the size that it needs within a short training.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from nmtree.models.ragged import Ragged
from nmtree.plus.geometry import DEPTH_FEATURES, ORDERS, PAIR_FEATURES, Geometry
from nmtree.plus.pairs import Pairs, expected

DOT_UNIT = 4.0  # a product of two long vectors is divided by it, to start out small
# Seen from between two contexts, the directions to them cancel. Their mean has this length where
# they are 113 degrees apart, and "between" turns from no to yes within about a quarter of it.
BETWEEN_LENGTH, BETWEEN_SHARPNESS, BETWEEN_GAIN = 0.55, 8.0, 3.0
RANK_GAIN = 3.0  # on having just the rank that is wanted
SLACK_GAIN = 3.0  # on how far behind the best a region may be, and still pass a phrase
PENALTY_GAIN = 6.0  # a denied region starts at e^-6 of its odds, which outweighs any liking
# These keep a logarithm, a root and a mean finite.
LEAST_CONTEXT, LEAST_SQUARED_LENGTH, LEAST_MEMBERS = 1e-12, 1e-4, 1e-6
_ROUNDING = 1e-5


def constant_layer(size: int, *bias: float) -> nn.Linear:
    """A linear layer that starts out as the constants `bias`."""
    layer = nn.Linear(size, len(bias))
    nn.init.zeros_(layer.weight)
    layer.bias.data = torch.tensor(bias)
    return layer


def gap(first: Tensor, second: Tensor) -> Tensor:
    """|first - second|, without a gradient at a tie, where rounding would choose its sign."""
    size = (first - second).abs()
    return size.where(size > _ROUNDING, size.detach())


class Prefer(nn.Linear):
    """What a phrase's words make of a region's place, size and category."""

    def forward(self, z: Tensor, keys: Tensor, regions: Ragged) -> Tensor:  # type: ignore[override]
        """`keys` (R, size) are the batch's regions."""
        return regions.dot(super().forward(z), keys) / DOT_UNIT


class Category(nn.Linear):
    """sum_c p(the noun names c) p(the region is c). Place 0 is no category, and fits any region."""

    def logits(self, z: Tensor) -> Tensor:
        return super().forward(z)

    def forward(self, z: Tensor, categories: Tensor, regions: Ragged) -> Tensor:  # type: ignore[override]
        """`categories` (R, C) are the regions' probabilities."""
        fits = torch.cat([torch.ones_like(categories[:, :1]), categories[:, 1:]], dim=1)
        return regions.dot(self.logits(z).softmax(1), fits)


class Relate(nn.Module):
    """Comp, exactly: log sum_j beta[j] exp(pair[i, j]), where Eq. 13 has an average region.

    One context at a time cannot say "between", so a second term reads their mean direction.
    """

    def __init__(self, size: int, pair_size: int, depth: bool) -> None:
        super().__init__()
        features = PAIR_FEATURES + depth * DEPTH_FEATURES
        self.geometry = nn.Sequential(
            nn.Linear(features, pair_size), nn.ReLU(), nn.Linear(pair_size, pair_size)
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
        log_beta, related, directions = (beta + LEAST_CONTEXT).log(), [], []
        for pairs in geometry.pairs(regions):
            related.append(pairs.of_entry.logsumexp(self.joint(z, projected, log_beta, pairs)))
            directions.append(expected(geometry.direction, beta, pairs))
        length = torch.cat(directions).square().sum(1).add(LEAST_SQUARED_LENGTH).sqrt()
        is_between = (BETWEEN_SHARPNESS * (BETWEEN_LENGTH - length)).sigmoid()
        between = torch.stack([1 - length, is_between], dim=1) * regions.by_row(self.surrounded(z))
        return torch.cat(related) + BETWEEN_GAIN * between.sum(1)


class Count(nn.Module):
    """Superlatives and ordinals: a score for each region's rank among the noun's members.

    Region i's rank in an order is sum_j member[j] [j is before i]. The clause's ordinal says which
    rank is wanted, and without one it is the first. The phrase says how much each order matters,
    from either end. Were it to choose one order by a softmax, training would settle on the first
    order that helps at all.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        orders = ORDERS + 2  # with the two distances to a context
        terms = 2 * 2 + 1  # hitting the rank and missing it, from either end; and the middle
        self.worth = constant_layer(size, *[0.0] * (terms * orders))

    def forward(
        self, z: Tensor, wanted: Tensor, members: Tensor, ranks: Tensor, regions: Ragged
    ) -> Tensor:
        """`wanted` has a rank for each phrase. `ranks` (P, ORDERS + 2) are among `members`."""
        rivals = (regions.by_row(regions.sum(members)) - members)[:, None]
        both_ways = torch.cat([ranks, rivals - ranks], dim=1).clamp_min(0)
        missed_by = (both_ways - regions.by_row(wanted)[:, None]).abs()
        is_wanted = (1 - missed_by).relu() * members[:, None]
        off_middle = gap(2 * ranks, rivals) / (rivals + 1)
        basis = torch.cat([RANK_GAIN * is_wanted, missed_by.log1p(), off_middle], dim=1)
        scores = (basis * regions.by_row(self.worth(z))).sum(1)
        # What is no member has no rank to speak of, so it gains nothing over an average member.
        average = regions.sum(members * scores) / (regions.sum(members) + LEAST_MEMBERS)
        return scores - (1 - members) * (scores - regions.by_row(average)).relu()


def _below_best(scores: Tensor, log_members: Tensor, regions: Ragged) -> Tensor:
    """Scores less the best of those of a noun's members."""
    return scores - regions.by_row(regions.max(scores + log_members))


class Membership(nn.Module):
    """The log-probability that a region passes a phrase: it does if it is nearly the best."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.threshold = constant_layer(size, 0.5, 1.0)

    def forward(self, z: Tensor, scores: Tensor, log_members: Tensor, regions: Ragged) -> Tensor:
        slope, slack = regions.by_row(self.threshold(z)).unbind(1)
        behind = _below_best(scores, log_members, regions).clamp_max(0)
        return logsigmoid(softplus(slope) * behind + SLACK_GAIN * slack)


class Not(nn.Module):
    """Negation: a bounded penalty on the regions that fit a link better than their rivals do.

    Unbounded, it would favour any object of another category that fits the link badly. Every
    negation acts alike, so it leaves `z` unread.
    """

    def __init__(self) -> None:
        super().__init__()
        self.penalty = nn.Parameter(torch.tensor(1.0))
        self.slope = nn.Parameter(torch.tensor(0.5))
        self.slack = nn.Parameter(torch.tensor(0.5))

    def forward(self, z: Tensor, scores: Tensor, log_members: Tensor, regions: Ragged) -> Tensor:
        behind = _below_best(scores, log_members, regions)
        fits = (self.slope * behind + SLACK_GAIN * self.slack).sigmoid()
        return -PENALTY_GAIN * self.penalty * fits
