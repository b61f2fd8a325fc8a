"""Predicting the category of a box that came without one, from its image-text vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from nmtree.data.records import Regions
from nmtree.runtime.files import digest

_SHARPNESS = 100.0  # about the temperature that image-text models learn
_PULL = 1e-3  # towards the names' own vectors, so that unseen categories still work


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
        return replace(
            regions, categories=tuple(a if a in self.names else self.names[b] for a, b in pairs)
        )


def fit_predictor(
    names: Sequence[str], name_vectors: np.ndarray, crops: np.ndarray, labels: Sequence[str]
) -> np.ndarray:
    """Its weights: logistic regression that starts from the zero-shot classifier."""
    start = torch.from_numpy(np.pad(_SHARPNESS * name_vectors.astype(float), ((0, 0), (0, 1))))
    inputs = torch.from_numpy(np.pad(crops.astype(float), ((0, 0), (0, 1)), constant_values=1))
    targets = torch.tensor([names.index(label) for label in labels])
    change = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(inputs @ (start + change).T, targets)
        value = value + _PULL * change.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return (start + change).detach().float().numpy()
