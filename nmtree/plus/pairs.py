"""Every pair (i, j) of an image's regions, for scores that sum over a second region."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged, offsets, spans

_PAIRS_AT_ONCE = 2_000_000  # which take about 300 MB


class Pairs(NamedTuple):
    """For some rows of a node-by-region pattern, every (i, j) of the row's image."""

    of_row: Ragged  # a row for each node; columns are entries of `region_pairs`
    of_entry: Ragged  # the same entries, in a row for each (node, i); columns are (node, j)
    over_j: Ragged  # the rows of `of_entry`, with the columns of `of_row`
    rows: slice  # where those rows are in the whole pattern
    entries: slice


def region_pairs(batch: Batch) -> Ragged:
    """A row for each region of the batch, over the regions of its own image."""
    of_images = batch.data.region_count[batch.images]
    starts, counts = offsets(of_images)[:-1].repeat(of_images), of_images.repeat(of_images)
    return Ragged(counts, spans(starts, counts), len(counts), batch.device)


def pairs_of(pattern: Ragged, both: Ragged) -> Iterator[Pairs]:
    """A few rows at a time, since a row of K regions has K x K pairs. `both` is `region_pairs`."""
    piece = offsets(pattern.counts**2)[:-1] // _PAIRS_AT_ONCE
    sizes, row, width = np.unique(piece, return_counts=True)[1], 0, both.edges[-1]
    for part in pattern.parts(sizes.tolist()) if len(sizes) > 1 else [pattern]:
        first = both.edges[part.columns[part.edges[:-1]]]
        squares, counts = part.counts**2, part.counts[part.rows]
        of_region_pairs, of_j = spans(first, squares), spans(part.edges[part.rows], counts)
        rows = slice(row, row := row + len(part.counts))
        yield Pairs(
            of_row=Ragged(squares, of_region_pairs, width, pattern.device),
            of_entry=Ragged(counts, of_j, len(counts), pattern.device),
            over_j=Ragged(counts, of_region_pairs, width, pattern.device),
            rows=rows,
            entries=slice(pattern.edges[rows.start], pattern.edges[rows.stop]),
        )


def expected(values: Tensor, weights: Tensor, pairs: Pairs) -> Tensor:
    """For each (row, i): the sum over j of weights[row, j] * values[i, j]."""
    return pairs.over_j.mix(pairs.of_entry.by_column(weights[pairs.entries]), values)


def contexts_of(belief: Tensor, joint: Tensor, pairs: Pairs) -> Tensor:
    """sum_i p(j | i) belief[i], where p(j | i) is the softmax of `joint` over j."""
    of_entry = pairs.of_entry
    return of_entry.sum_columns(of_entry.softmax(joint) * of_entry.by_row(belief[pairs.entries]))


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
