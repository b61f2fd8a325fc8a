"""One basis for words and regions, within the space of an image-text model.

Eq. 8 multiplies a region by a mean of word embeddings, dimension by dimension, and sums. In this
basis that sum is the model's own image-text similarity, before any training. The constants were
chosen on training photos, by how well that similarity alone tells a referent from its rivals.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from nmtree.config import MOST_SHARED

_WHITENING = 0.35  # the power of its variance that a component of a word is divided by


def fit_basis(words: np.ndarray, counts: np.ndarray) -> dict[str, Tensor]:
    """The principal components of the words' vectors (V, D), each weighted by its count's root."""
    vectors, weights = torch.from_numpy(words).double(), torch.from_numpy(counts).double().sqrt()
    weights /= weights.sum()
    mean = weights @ vectors
    variances, directions = torch.linalg.eigh((weights * (vectors - mean).T) @ (vectors - mean))
    kept = min(MOST_SHARED, len(mean), len(words) - 1)
    variances, directions = variances.flip(0)[:kept], directions.flip(1)[:, :kept]
    rest = 0, MOST_SHARED - kept
    return {
        "word_mean": mean.half(),
        "word_basis": pad(directions, rest).half(),
        "word_scale": pad(variances.clamp_min(1e-8) ** -_WHITENING, rest).half(),
    }


def _of_order_one(components: Tensor) -> np.ndarray:
    return (normalize(components, dim=1) * components.shape[1] ** 0.5).half().numpy()


def of_words(vectors: np.ndarray, fitted: dict[str, Tensor], size: int) -> np.ndarray:
    """(V, D) to (V, `size`)."""
    centred = torch.from_numpy(vectors).float() - fitted["word_mean"]
    components = centred @ fitted["word_basis"].float() * fitted["word_scale"]
    return _of_order_one(components[:, :size])


def of_regions(vectors: np.ndarray, fitted: dict[str, Tensor], size: int) -> np.ndarray:
    """(K, views, D) to (K, `size`)."""
    mean = fitted["mean"].float().view(2, -1).mean(0)
    centred = torch.from_numpy(vectors).float().mean(1) - mean
    return _of_order_one(centred @ fitted["word_basis"][:, :size].float())
