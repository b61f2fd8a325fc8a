"""The category predictor that checkpoints with SigLIP's crop vectors carry: a linear layer."""

from dataclasses import dataclass, replace

import numpy as np

from nmtree.data.records import Regions
from nmtree.runtime.files import digest


@dataclass(frozen=True, eq=False)
class CategoryPredictor:
    names: tuple[str, ...]
    weights: np.ndarray  # (C, D + 1), the bias last

    def digest(self) -> str:
        return digest(self.names, self.weights.tobytes())

    def complete(self, regions: Regions, crops: np.ndarray) -> Regions:
        """The regions, with a prediction in place of each category that is missing or unknown."""
        best = (crops @ self.weights[:, :-1].T + self.weights[:, -1]).argmax(1)
        pairs = zip(regions.categories, best, strict=True)
        names = tuple(own if own in self.names else self.names[guess] for own, guess in pairs)
        return replace(regions, categories=names)
