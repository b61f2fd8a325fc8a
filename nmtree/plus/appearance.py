"""The module that reads the evidence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.ragged import Ragged
from nmtree.plus.evidence import CLOSE_UP, SOURCES
from nmtree.plus.modules import constant_layer

TRUST_UNIT = 2.0  # z is divided by it, so that the trust moves slower than the other scores


def without_photo_features(sizes: Sizes) -> Sizes:
    """Where regions have categories, looks come only through the evidence.

    Given the regions' own vectors, a model memorises the few training photos, and then learns to
    trust the evidence too little.
    """
    return sizes._replace(features=0) if sizes.categories else sizes


def by_source(batch: Batch, read: Callable[[str], Tensor]) -> dict[str, Tensor]:
    """What `read` gives for each source that the batch has."""
    return {each.name: read(each.name) for each in SOURCES if each.name in batch.data.evidence}


def _pad_for_later_sources(
    module: nn.Module, stored: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    for name, parameter in module.named_parameters():
        if (own := stored.get(prefix + name)) is not None and len(own) < len(parameter):
            zeros = own.new_zeros(len(parameter) - len(own), *own.shape[1:])
            stored[prefix + name] = torch.cat([own, zeros])


class Appearance(nn.Module):
    """A weighted sum of the evidence. The phrase says how far to trust each of its sources."""

    def __init__(self, size: int, closer_look: bool) -> None:
        super().__init__()
        self.unread = () if closer_look else (CLOSE_UP,)
        self._counts = [source.views if source.views > 1 else 0 for source in SOURCES]
        self.views = nn.Parameter(torch.zeros(sum(self._counts)))
        self.trust = constant_layer(size, *(source.first_trust for source in SOURCES))
        self.register_load_state_dict_pre_hook(_pad_for_later_sources)

    def shares_of_views(self) -> dict[str, Tensor]:
        """By source: what each of its views counts for."""
        return {
            source.name: logits.softmax(0) if len(logits) else logits.new_ones(1)
            for source, logits in zip(SOURCES, self.views.split(self._counts), strict=True)
        }

    def terms(self, z: Tensor, evidence: dict[str, Tensor], regions: Ragged) -> dict[str, Tensor]:
        """What each source adds, from its numbers (P, views) on `regions`."""
        trust, shares = regions.by_row(self.trust(z / TRUST_UNIT)), self.shares_of_views()
        return {
            name: trust[:, number] * (evidence[name].to(z.dtype) @ own)
            for number, (name, own) in enumerate(shares.items())
            if name in evidence and name not in self.unread
        }

    def forward(self, z: Tensor, evidence: dict[str, Tensor], regions: Ragged) -> Tensor:
        return torch.stack([*self.terms(z, evidence, regions).values()]).sum(0)
