"""The parts of NMTree+ that score regions.

`z` (M, size) has a vector for each phrase, and `regions` a row for each, on which the scores lie.
`tests/plus_reference.py` has their formulas plainly. Adam moves every weight about equally fast,
so a factor that is called a gain here lets a term reach its size within a short training.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.ragged import Ragged
from nmtree.plus.evidence import CLOSE_UP, SOURCES
from nmtree.plus.geometry import DEPTH_FEATURES, ORDERS, PAIR_FEATURES, Pairs

# Seen from between two contexts, the directions to them cancel. Their mean has this length where
# they are 113 degrees apart, and "between" turns from no to yes within about a quarter of it.
BETWEEN_LENGTH, BETWEEN_SHARPNESS, BETWEEN_GAIN = 0.55, 8.0, 3.0
RANK_GAIN = 3.0  # on having just the rank that is wanted
SLACK_GAIN = 3.0  # on how far behind the best a region may be, and still pass a phrase
PENALTY_GAIN = 6.0  # a denied region starts at e^-6 of its odds, which outweighs any liking
# These keep a logarithm, a root and a mean finite.
LEAST_CONTEXT, LEAST_SQUARED_LENGTH, LEAST_MEMBERS = 1e-12, 1e-4, 1e-6
_ROUNDING = 1e-5
TRUST_UNIT = 2.0  # z is divided by it, so that the trust moves slower than the other scores

type Read = Callable[[str], Tensor]  # from the name of a source to its numbers (P, views)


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


def without_photo_features(sizes: Sizes) -> Sizes:
    """Where regions have categories, looks come only through the evidence.

    Given the regions' own vectors, a model memorises the few training photos, and then learns to
    trust the evidence too little.
    """
    return sizes._replace(features=0) if sizes.categories else sizes


class EvidenceScore(nn.Module):
    """A weighted sum of the evidence. The phrase says how far to trust each of its sources."""

    def __init__(self, size: int, closer_look: bool) -> None:
        super().__init__()
        self.unread = () if closer_look else (CLOSE_UP,)
        views, first_trust = zip(*SOURCES.values(), strict=True)
        self._counts = [count if count > 1 else 0 for count in views]
        self.views = nn.Parameter(torch.zeros(sum(self._counts)))
        self.trust = constant_layer(size, *first_trust)
        self.register_load_state_dict_pre_hook(_pad_for_later_sources)

    def terms(self, z: Tensor, batch: Batch, read: Read, regions: Ragged) -> dict[str, Tensor]:
        """What each source of the batch adds, as a learned mean over its views."""
        trusts, terms = regions.by_row(self.trust(z / TRUST_UNIT)).T, {}
        for name, trust, logits in zip(
            SOURCES, trusts, self.views.split(self._counts), strict=True
        ):
            if name in batch.data.evidence and name not in self.unread:
                values = read(name).to(z.dtype)
                terms[name] = trust * (values @ logits.softmax(0) if len(logits) else values[:, 0])
        return terms

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        """For whole expressions."""
        terms = self.terms(z, batch, batch.whole_evidence, batch.candidates)
        return torch.stack([*terms.values()]).sum(0)


def _pad_for_later_sources(
    module: nn.Module, stored: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Older weights give them no trust."""
    for name, parameter in module.named_parameters():
        if (own := stored.get(prefix + name)) is not None:
            stored[prefix + name] = torch.cat([own, own.new_zeros(parameter[len(own) :].shape)])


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
        pair = pairs.phrase_pair.dot(self.relation(z[pairs.phrases]), projected)
        return pair + pairs.i_j.by_column(log_beta)

    def forward(self, z: Tensor, projected: Tensor, beta: Tensor, pairs: Pairs) -> Tensor:
        related = pairs.i_j.logsumexp(self.joint(z, projected, (beta + LEAST_CONTEXT).log(), pairs))
        direction = pairs.expected(pairs.geometry.direction, beta)
        length = (direction.square().sum(1) + LEAST_SQUARED_LENGTH).sqrt()
        is_between = (BETWEEN_SHARPNESS * (BETWEEN_LENGTH - length)).sigmoid()
        softly, sharply = pairs.regions.by_row(self.surrounded(z[pairs.phrases])).T
        between = softly * (1 - length) + sharply * is_between
        return pairs.among_all(related + BETWEEN_GAIN * between)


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


class Membership(nn.Module):
    """The log-probability that a region passes a phrase: it does if it is nearly the best."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.threshold = constant_layer(size, 0.5, 1.0)

    def forward(self, z: Tensor, behind: Tensor, regions: Ragged) -> Tensor:
        """`behind` are the phrase's scores, less the best of those of its noun's members."""
        slope, slack = regions.by_row(self.threshold(z)).T
        return logsigmoid(softplus(slope) * behind.clamp_max(0) + SLACK_GAIN * slack)


class Not(nn.Module):
    """Negation: a bounded penalty on the regions that fit a link better than their rivals do.

    Unbounded, it would favour any object of another category that fits the link badly. Every
    negation acts alike.
    """

    def __init__(self) -> None:
        super().__init__()
        self.penalty = nn.Parameter(torch.tensor(1.0))
        self.slope = nn.Parameter(torch.tensor(0.5))
        self.slack = nn.Parameter(torch.tensor(0.5))

    def forward(self, behind: Tensor) -> Tensor:
        fits = (self.slope * behind + SLACK_GAIN * self.slack).sigmoid()
        return -PENALTY_GAIN * self.penalty * fits
