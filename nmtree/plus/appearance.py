"""The module that reads the evidence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nmtree.models.inputs import Sizes
from nmtree.models.ragged import Ragged
from nmtree.plus.modules import constant_layer
from nmtree.plus.sources import SOURCES

TRUST_UNIT = 2.0  # z is divided by it, so that the trust moves slower than the other scores


def without_photo_features(sizes: Sizes) -> Sizes:
    """Where regions have categories, looks come only through the evidence.

    Given the regions' own vectors, a model memorises the few training photos, and then learns to
    trust the evidence too little.
    """
    return sizes._replace(features=0) if sizes.categories else sizes


def _pad_for_later_sources(
    module: nn.Module, stored: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    for name, parameter in module.named_parameters():
        if (own := stored.get(prefix + name)) is not None and len(own) < len(parameter):
            zeros = own.new_zeros(len(parameter) - len(own), *own.shape[1:])
            stored[prefix + name] = torch.cat([own, zeros])


class Appearance(nn.Module):
    """A weighted sum of the evidence. The phrase says how far to trust each of its sources."""

    def __init__(self, size: int) -> None:
        super().__init__()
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

    def forward(self, z: Tensor, evidence: Callable[[str], Tensor], regions: Ragged) -> Tensor:
        """`evidence` goes from a source's name to its numbers (P, views) on `regions`."""
        shares = self.shares_of_views()
        sources = torch.stack([evidence(name).to(z.dtype) @ own for name, own in shares.items()], 1)
        return (sources * regions.by_row(self.trust(z / TRUST_UNIT))).sum(1)
