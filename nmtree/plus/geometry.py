"""What NMTree+ knows of each pair (i, j) of an image's regions, before it reads any word."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nmtree.models.ragged import Ragged, offsets, spans
from nmtree.plus.phrases import Phrases

ORDERS = 7  # that regions can be put in without a context; see `order_keys`
PAIR_FEATURES, DEPTH_FEATURES = 17, 4
# Lengths are in diagonals of the image.
TIE = 0.004  # boxes this close in an order count as half before each other
LEAST_LENGTH = 1e-3  # so that an empty box has a size, and equal centres a direction
NEARNESS_DECAY = 12.0  # nearness halves every 6% of the diagonal
SIDE_SHARPNESS = 4.0  # a quarter of a box's size to one side already counts as "on that side"
_AREA_UNIT, _HEIGHT_UNIT = 8.0, 4.0  # with these, sizes tie within 3% and heights within 1.6%
_PAIRS_AT_ONCE = 2_000_000  # which take about 300 MB


def pair_geometry(first: Tensor, second: Tensor) -> Tensor:
    """How box `second` lies relative to box `first`: two (P, 4) in [-1, 1] to (P, 10)."""
    size, other_size = ((box[:, 2:] - box[:, :2]).clamp_min(0.01) for box in (first, second))
    offset = (second[:, :2] + second[:, 2:] - first[:, :2] - first[:, 2:]) / 2
    shared = first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])
    overlap = shared.clamp_min(0).prod(1, keepdim=True)
    covered = [overlap / size.prod(1, keepdim=True), overlap / other_size.prod(1, keepdim=True)]
    in_sizes = (2 * offset / (size + other_size)).asinh()
    ratio = (other_size / size).log()
    return torch.cat([2 * offset, 2 * offset.abs(), in_sizes, ratio, *covered], dim=1)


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


class Geometry:
    """Each tensor has a row for each entry of `both`: a region, and any region of its image."""

    def __init__(self, phrases: Phrases, dtype: torch.dtype, depth: bool) -> None:
        self.phrases, batch = phrases, phrases.batch
        of_images, sizes = (
            batch.data.region_count[batch.images],
            batch.data.image_size[batch.images],
        )
        starts, counts = offsets(of_images)[:-1].repeat(of_images), of_images.repeat(of_images)
        self.both = both = Ragged(counts, spans(starts, counts), len(counts), batch.device)
        aspect = batch.send((sizes / np.hypot(*sizes.T)[:, None]).repeat(of_images, 0)).to(dtype)
        boxes = batch.location[:, :4].to(dtype)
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

    def pairs(self, chosen: np.ndarray) -> Iterator["Pairs"]:
        """Those of the chosen phrases, a few at a time, since each has K x K."""
        own = np.flatnonzero(chosen)
        piece = offsets(self.phrases.regions.counts[own] ** 2)[:-1] // _PAIRS_AT_ONCE
        return (Pairs(self, own[piece == each]) for each in set(piece))


class Pairs:
    """Some phrases, with every pair (i, j) of each one's regions.

    Its methods take values on all phrases' regions, and give values on its own `regions`.
    """

    def __init__(self, geometry: Geometry, own: np.ndarray) -> None:
        every, batch = geometry.phrases.regions, geometry.phrases.batch
        self.geometry, self.regions, self.size = geometry, every.select(own), len(every.rows)
        self.phrases, self.entries = batch.send(own), batch.send(every.entries(own))
        rows = own[self.regions.rows]  # the phrase of each (phrase, i)
        counts, pairs = every.counts[rows], geometry.both.entries(self.regions.columns)
        width = len(geometry.before)
        # One list of (phrase, i, j), in three patterns. Each is named as rows, then columns.
        self.phrase_pair = Ragged(self.regions.counts**2, pairs, width, batch.device)
        self.i_pair = Ragged(counts, pairs, width, batch.device)
        self.i_j = Ragged(counts, every.entries(rows), self.size, batch.device)

    def among_all(self, values: Tensor) -> Tensor:
        """From its own regions to all phrases', with zeros for the others."""
        return values.new_zeros(self.size, *values.shape[1:]).index_copy(0, self.entries, values)

    def expected(self, values: Tensor, weights: Tensor) -> Tensor:
        """For each (phrase, i): the sum over j of weights[phrase, j] * values[i, j]."""
        return self.i_pair.mix(self.i_j.by_column(weights), values)

    def ranks(self, members: Tensor, beta: Tensor) -> Tensor:
        """(P, ORDERS + 2): how many members are before each region, itself aside.

        The last two orders are by the distance to the context, between centres and between edges.
        """
        distances, i_j = self.expected(self.geometry.distances, beta) / TIE, self.i_j
        is_closer = (i_j.by_row(distances) - i_j.by_column(self.among_all(distances))).sigmoid()
        closer = i_j.sum(is_closer * i_j.by_column(members)[:, None])
        before = self.expected(self.geometry.before, members)
        return torch.cat([before, closer], 1) - members[self.entries, None] / 2
