"""What NMTree+ knows of each pair (i, j) of an image's regions, before it reads any word."""

import torch
from torch import Tensor

from nmtree.models.batch import Batch, Pairs
from nmtree.models.ragged import Ragged
from nmtree.plus.switches import pair_geometry

ORDERS = 7  # that regions can be put in without a context; see `_keys`
PAIR_FEATURES = 17
_TIE = 0.004  # of the diagonal: boxes this close in an order count as half before each other


def _keys(boxes: Tensor, middle: Tensor) -> Tensor:
    """(R, ORDERS): x, y, the foot, the head, the size, the height, and the way from the middle."""
    centre, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clamp_min(1e-3)
    size, height = sides.prod(1).log() / 8, sides[:, 1].log() / 4  # scaled to tie as places do
    off_centre = (centre - middle).norm(dim=1)
    return torch.stack([*centre.unbind(1), boxes[:, 3], boxes[:, 1], size, height, off_centre], 1)


class Geometry:
    """Each tensor has a row for each entry of `batch.region_pairs`."""

    def __init__(self, batch: Batch, dtype: torch.dtype) -> None:
        self.batch, both, data = batch, batch.region_pairs, batch.data
        image = data.region_start.searchsorted(batch.regions, "right") - 1
        aspect = batch.send(data.phrases.aspect[image]).to(dtype)
        boxes = batch.location[:, :4].to(dtype)
        true_boxes = (boxes + 1) / 2 * aspect.repeat(1, 2)  # in units of the diagonal
        own, other = both.by_row(true_boxes), both.by_column(true_boxes)
        self.is_other = batch.send(both.rows != both.columns).to(dtype)

        keys = _keys(true_boxes, aspect / 2)
        self.before = ((both.by_row(keys) - both.by_column(keys)) / _TIE).sigmoid()  # j before i
        offset = (other[:, :2] + other[:, 2:] - own[:, :2] - own[:, 2:]) / 2
        apart = (other[:, :2] - own[:, 2:]).maximum(own[:, :2] - other[:, 2:]).clamp_min(0)
        self.distances = torch.stack([offset.norm(dim=1), apart.norm(dim=1)], dim=1)
        self.direction = offset / (self.distances[:, :1] + 1e-3)
        relative = pair_geometry(both.by_row(boxes), both.by_column(boxes))
        sharp = (relative[:, 4:6] * 4).tanh()
        nearness = (self.distances * -12).exp()
        self.features = torch.cat(
            [relative, sharp, self.direction, nearness, self.is_other[:, None]], 1
        )

    def ranks(self, members: Tensor, regions: Ragged) -> Tensor:
        """(P, ORDERS): how many of a row's members are before each region, itself aside."""
        before = [expected(self.before, members, pairs) for pairs in self.batch.pairs(regions)]
        return torch.cat(before) - members[:, None] / 2

    def ranks_by_distance(self, members: Tensor, beta: Tensor, regions: Ragged) -> Tensor:
        """(P, 2): the same by the distance to a row's context, between centres and edges."""
        closer = []
        for pairs in self.batch.pairs(regions):
            distances, both = expected(self.distances, beta, pairs) / _TIE, pairs.of_entry
            is_closer = (both.by_row(distances) - both.by_column(distances)).sigmoid()
            closer.append(both.sum(is_closer * both.by_column(members[pairs.entries])[:, None]))
        return torch.cat(closer) - members[:, None] / 2


def expected(values: Tensor, weights: Tensor, pairs: Pairs) -> Tensor:
    """For each (row, i): the sum over j of weights[row, j] * values[i, j]."""
    return pairs.over_j.mix(pairs.of_entry.by_column(weights[pairs.entries]), values)
