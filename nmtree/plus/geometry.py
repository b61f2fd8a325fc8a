"""What NMTree+ knows of each pair (i, j) of an image's regions, before it reads any word."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged
from nmtree.plus.pairs import Pairs, expected, pair_geometry, pairs_of, region_pairs

ORDERS = 7  # that regions can be put in without a context; see `order_keys`
PAIR_FEATURES, DEPTH_FEATURES = 17, 4
# Lengths are in diagonals of the image.
TIE = 0.004  # boxes this close in an order count as half before each other
LEAST_LENGTH = 1e-3  # so that an empty box has a size, and equal centres a direction
NEARNESS_DECAY = 12.0  # nearness halves every 6% of the diagonal
SIDE_SHARPNESS = 4.0  # a quarter of a box's size to one side already counts as "on that side"
_AREA_UNIT, _HEIGHT_UNIT = 8.0, 4.0  # with these, sizes tie within 3% and heights within 1.6%


def order_keys(boxes: Tensor, middle: Tensor) -> Tensor:
    """(R, ORDERS): x, y, the foot, the head, the size, the height, and the way from the middle."""
    centre = (boxes[:, :2] + boxes[:, 2:]) / 2
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp_min(LEAST_LENGTH)
    size, height = sides.prod(1).log() / _AREA_UNIT, sides[:, 1].log() / _HEIGHT_UNIT
    off_centre = (centre - middle).norm(dim=1)
    return torch.stack([*centre.unbind(1), boxes[:, 3], boxes[:, 1], size, height, off_centre], 1)


def depth_cues(own: Tensor, other: Tensor) -> Tensor:
    """(..., DEPTH_FEATURES): what two boxes show of which thing is nearer the camera.

    The nearer one stands lower, looks wider, and where they overlap it cuts off the other's foot.
    """
    sides, other_sides = ((b[..., 2:] - b[..., :2]).clamp_min(LEAST_LENGTH) for b in (own, other))
    height = (sides[..., 1] + other_sides[..., 1]) / 2
    foot, head = ((SIDE_SHARPNESS * (other - own)[..., n] / height).tanh() for n in (3, 1))
    across = own[..., 2].minimum(other[..., 2]) - own[..., 0].maximum(other[..., 0])
    in_line = (across / sides[..., 0].minimum(other_sides[..., 0])).clamp_min(0)
    return torch.stack([foot, head, in_line, in_line * foot], dim=-1)


def aspects(batch: Batch) -> np.ndarray:
    """(R, 2): the width and height of each region's image."""
    sizes = batch.data.image_size[batch.images]
    in_diagonals = sizes / np.linalg.norm(sizes, axis=1, keepdims=True)
    return in_diagonals.repeat(batch.data.region_count[batch.images], axis=0)


class Geometry:
    """Each tensor has a row for each entry of `region_pairs`."""

    def __init__(self, batch: Batch, dtype: torch.dtype, depth: bool) -> None:
        both = self._both = region_pairs(batch)
        aspect, boxes = batch.send(aspects(batch)).to(dtype), batch.location[:, :4].to(dtype)
        true_boxes = (boxes + 1) / 2 * aspect.repeat(1, 2)
        own, other = both.by_row(true_boxes), both.by_column(true_boxes)
        is_other = batch.send(both.rows != both.columns).to(dtype)

        keys = order_keys(true_boxes, aspect / 2)
        self.before = ((both.by_row(keys) - both.by_column(keys)) / TIE).sigmoid()  # j before i
        offset = (other[:, :2] + other[:, 2:] - own[:, :2] - own[:, 2:]) / 2
        apart = (other[:, :2] - own[:, 2:]).maximum(own[:, :2] - other[:, 2:]).clamp_min(0)
        self.distances = torch.stack([offset.norm(dim=1), apart.norm(dim=1)], dim=1)
        self.direction = offset / (self.distances[:, :1] + LEAST_LENGTH)
        relative = pair_geometry(both.by_row(boxes), both.by_column(boxes))
        side = (relative[:, 4:6] * SIDE_SHARPNESS).tanh()
        nearness = (self.distances * -NEARNESS_DECAY).exp()
        self.features = torch.cat([relative, side, self.direction, nearness, is_other[:, None]], 1)
        if depth:
            self.features = torch.cat([self.features, depth_cues(own, other)], 1)

    def pairs(self, regions: Ragged) -> Iterator[Pairs]:
        return pairs_of(regions, self._both)

    def ranks(self, members: Tensor, regions: Ragged) -> Tensor:
        """(P, ORDERS): how many of a row's members are before each region, itself aside."""
        before = [expected(self.before, members, pairs) for pairs in self.pairs(regions)]
        return torch.cat(before) - members[:, None] / 2

    def ranks_by_distance(self, members: Tensor, beta: Tensor, regions: Ragged) -> Tensor:
        """(P, 2): the same by the distance to a row's context, between centres and edges."""
        closer = []
        for pairs in self.pairs(regions):
            distances, both = expected(self.distances, beta, pairs) / TIE, pairs.of_entry
            is_closer = (both.by_row(distances) - both.by_column(distances)).sigmoid()
            closer.append(both.sum(is_closer * both.by_column(members[pairs.entries])[:, None]))
        return torch.cat(closer) - members[:, None] / 2
