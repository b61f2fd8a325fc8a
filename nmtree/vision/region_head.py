"""What models read of a region's one-pass vectors: principal components, and a category.

The category predictor is a two-layer network on the components and the box's shape, added to the
zero-shot scores of the categories' names, which carry the rare ones. Its sizes were chosen on
held-out training photos.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, linear

from nmtree.files import digest

COMPONENTS = 128  # that a model reads
FOLDS = 3
_PREDICTOR_COMPONENTS, _SHAPE_FEATURES, _HIDDEN = 256, 7, 384
_ZERO_SHOT_SCALE, _DROPOUT, _EPOCHS, _BATCH, _LEAST_STEPS = 50.0, 0.3, 12, 256, 100
_LAYERS = ("hidden_weight", "hidden_bias", "out_weight", "out_bias")


class Sample(NamedTuple):
    """Some training regions."""

    vectors: np.ndarray  # (K, V, D)
    boxes: np.ndarray  # (K, 4), in fractions of their photos
    categories: np.ndarray  # (K,): places among the names; -1 if unknown
    folds: np.ndarray  # (K,): from 1 to FOLDS, the same for a whole photo


def _by_scale(vectors: np.ndarray) -> Tensor:
    """(K, 2D): the mean view of the whole photo, beside that of the tiles."""
    return torch.from_numpy(vectors).float().unflatten(1, (2, -1)).mean(2).flatten(1)


def _shape(boxes: np.ndarray) -> Tensor:
    corners = torch.from_numpy(boxes).float()
    sides = (corners[:, 2:] - corners[:, :2]).clamp_min(0.005).log()
    return 2 * torch.cat([2 * corners - 1, sides + 1.5, sides[:, :1] - sides[:, 1:]], dim=1)


@dataclass(frozen=True, eq=False)
class RegionHead:
    """Each of the network's layers is a stack. Place 0 learned from all photos, and place f from
    all but fold f, so that a training photo can be given the errors that a new one would get."""

    names: tuple[str, ...]
    tensors: dict[str, Tensor]  # in half precision, as they are stored
    folds: dict[str, int] = field(default_factory=dict)  # of the images that it learned from

    def digest(self) -> str:
        return digest(self.names, *(t.numpy().tobytes() for _, t in sorted(self.tensors.items())))

    def stored(self) -> dict[str, Tensor]:
        """As a checkpoint holds it: without the networks of the folds."""
        own = {name: t[:1] if name in _LAYERS else t for name, t in self.tensors.items()}
        return {f"head.{name}": values.contiguous() for name, values in own.items()}

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values.numpy() for name, values in self.tensors.items()}

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        return {name: values.float() for name, values in self.tensors.items()}

    def _inputs(self, vectors: np.ndarray, boxes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The network's input, and the zero-shot scores."""
        weights, means = self._weights, _by_scale(vectors)
        components = (means - weights["mean"]) @ weights["components"]
        own_patches = torch.from_numpy(vectors[:, 2::3]).float().mean(1)
        centred = own_patches - weights["mean"].view(2, -1).mean(0)
        zero_shot = _ZERO_SHOT_SCALE * centred @ weights["name_vectors"].T
        return torch.cat([components, _shape(boxes)], dim=1), zero_shot

    @torch.no_grad()
    def describe(
        self, vectors: np.ndarray, boxes: np.ndarray, fold: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Components (K, COMPONENTS), and each region's probabilities of `names`."""
        inputs, zero_shot = self._inputs(vectors, boxes)
        first, first_bias, second, second_bias = (self._weights[name][fold] for name in _LAYERS)
        logits = linear(gelu(linear(inputs, first, first_bias)), second, second_bias) + zero_shot
        return inputs[:, :COMPONENTS].numpy(), logits.softmax(1).numpy()


def _principal_components(samples: Iterable[Sample]) -> dict[str, Tensor]:
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for sample in samples:
        means = _by_scale(sample.vectors)
        count, total, products = (
            count + len(means),
            total + means.sum(0),
            products + means.T @ means,
        )
    mean = total / count
    variances, directions = torch.linalg.eigh((products / count - mean[:, None] * mean).double())
    kept = min(_PREDICTOR_COMPONENTS, len(mean))
    scale = variances[-kept:].mean().clamp_min(1e-6).rsqrt()
    components = directions[:, -kept:].flip(1) * scale
    return {
        "mean": mean,
        "components": nn.functional.pad(components, (0, _PREDICTOR_COMPONENTS - kept)),
    }


@torch.enable_grad()
def _fit_network(inputs: Tensor, zero_shot: Tensor, targets: Tensor, rows: Tensor) -> list[Tensor]:
    first = nn.Linear(_PREDICTOR_COMPONENTS + _SHAPE_FEATURES, _HIDDEN)
    second = nn.Linear(_HIDDEN, max(1, zero_shot.shape[1]))
    network = nn.Sequential(nn.Dropout(_DROPOUT), first, nn.GELU(), nn.Dropout(_DROPOUT), second)
    batches: list[Tensor] = []
    while len(rows) and len(batches) < max(_LEAST_STEPS, _EPOCHS * len(rows) // _BATCH):
        batches += rows[torch.randperm(len(rows))].split(_BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches) + 1)
    for batch in batches:
        optimizer.zero_grad()
        cross_entropy(network(inputs[batch].float()) + zero_shot[batch], targets[batch]).backward()
        optimizer.step()
        schedule.step()
    count = zero_shot.shape[1]
    return [
        t.detach() for t in (first.weight, first.bias, second.weight[:count], second.bias[:count])
    ]


def fit_head(
    names: Sequence[str], name_vectors: np.ndarray, samples: Callable[[], Iterable[Sample]]
) -> RegionHead:
    """`samples` gives the training regions a few photos at a time, and is called twice."""
    tensors = _principal_components(samples()) | {"name_vectors": torch.from_numpy(name_vectors)}
    projection = RegionHead(tuple(names), {name: t.half() for name, t in tensors.items()})
    parts = []
    for sample in samples():
        inputs, zero_shot = projection._inputs(sample.vectors, sample.boxes)
        parts.append((inputs.half(), zero_shot.half(), *map(torch.from_numpy, sample[2:])))
    inputs, zero_shot, targets, folds = map(torch.cat, zip(*parts, strict=True))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        networks = [
            _fit_network(
                inputs, zero_shot, targets, ((folds != fold) & (targets >= 0)).nonzero()[:, 0]
            )
            for fold in range(FOLDS + 1)
        ]
    layers = (torch.stack(layer).half() for layer in zip(*networks, strict=True))
    return RegionHead(tuple(names), projection.tensors | dict(zip(_LAYERS, layers, strict=True)))
