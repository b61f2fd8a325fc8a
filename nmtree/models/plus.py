"""The two switches of nmtree_plus: exact Comp, and open-vocabulary appearance."""

import torch
from torch import Tensor, nn

from nmtree.language.tree import SUBJECT
from nmtree.models.batch import Batch, Output, Pairs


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


class ExactComp(nn.Module):
    """Scores each pair (i, j) from its relative geometry and the node's words."""

    def __init__(self, language_size: int, size: int) -> None:
        super().__init__()
        self.geometry = nn.Sequential(nn.Linear(10, size), nn.ReLU(), nn.Linear(size, size))
        self.relation = nn.Linear(language_size, size)

    def project(self, batch: Batch) -> Tensor:
        """Features of each image's own K x K pairs, once a batch."""
        pairs, boxes = batch.region_pairs, batch.location[:, :4]
        geometry = pair_geometry(pairs.by_row(boxes), pairs.by_column(boxes))
        return self.geometry(geometry.to(self.relation.weight.dtype))

    def forward(self, projected: Tensor, log_beta: Tensor, y: Tensor, pairs: Pairs) -> Tensor:
        """pair[i, j] + log beta[j], on `pairs`; its logsumexp over j is the node's score."""
        return pairs.of_row.dot(self.relation(y), projected) + pairs.of_entry.by_column(log_beta)


class Appearance(nn.Module):
    """Weights on the cosines between crops and words. `mode` is "whole" or "phrases"."""

    UNIT = 20.0  # cosines differ by hundredths, and the weights should be of order one

    def __init__(self, mode: str) -> None:
        super().__init__()
        self.mode = mode
        self.structure = nn.Parameter(torch.tensor(1.0))
        self.whole = nn.Parameter(torch.tensor(1.0))
        self.subject = nn.Parameter(torch.tensor(0.0))
        self.context = nn.Parameter(torch.tensor(0.0))

    def at_nodes(self, batch: Batch) -> Tensor:
        """Each noun's own phrase, on `batch.node_regions`."""
        weight = self.subject.where(batch.of_nodes(batch.data.role) == SUBJECT, self.context)
        weight = weight * (self.UNIT if self.mode == "phrases" else 0.0)
        return batch.node_regions.by_row(weight) * batch.phrase_likeness()

    def at_root(self, batch: Batch) -> Tensor:
        """The whole expression, on `batch.candidates`."""
        return self.UNIT * self.whole * batch.whole_likeness()


class Likeness(nn.Module):
    """The image-text model alone, as a baseline: the crop most like the whole expression."""

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        return Output(batch.whole_likeness())
