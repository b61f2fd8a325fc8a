"""What models read of a region's one-pass vectors: principal components, and a category.

The category predictor is a two-layer network on the components and the box's shape, added to the
zero-shot scores of the categories' names, which carry the rare ones. Its sizes were chosen on
held-out training photos.

The head may also hold one basis for words and regions. Eq. 8 multiplies a region by a mean of word
embeddings, dimension by dimension, and sums. In this shared space that sum is the image-text
model's own similarity, before any training. Its constants were chosen on training photos, by how
well that similarity alone tells a referent from its rivals.

Letters: K regions, V views of a region, W words, D features.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn, tensor
from torch.nn.functional import cross_entropy, gelu, linear, normalize, pad

from nmtree.config import MOST_SHARED
from nmtree.data.records import Scene
from nmtree.files import digest
from nmtree.language import UNKNOWN, indices

COMPONENTS = 128  # that a model reads
_FOLDS = 3
_PREDICTOR_COMPONENTS, _SHAPE_FEATURES, _HIDDEN = 256, 7, 384
_ZERO_SHOT_SCALE, _DROPOUT, _EPOCHS, _BATCH, _LEAST_STEPS = 50.0, 0.3, 12, 256, 100
_WHITENING = 0.35  # the power of its variance that a component of a word is divided by
_LAYERS = "hidden_weight", "hidden_bias", "out_weight", "out_bias"


def _by_scale(vectors: np.ndarray) -> Tensor:
    """(K, 2D): the mean view of the whole photo, beside that of the tiles."""
    return tensor(vectors).float().unflatten(1, (2, -1)).mean(2).flatten(1)


def _of_order_one(components: Tensor) -> np.ndarray:
    return (normalize(components) * components.shape[1] ** 0.5).half().numpy()


@dataclass(frozen=True, eq=False)
class RegionHead:
    """Each of the network's layers is a stack. Place 0 learned from all photos, and place f from
    all but fold f, so that a training photo can be given the errors that a new one would get."""

    names: tuple[str, ...]
    tensors: dict[str, Tensor]  # in half precision, as they are stored
    folds: dict[str, int] = field(default_factory=dict)  # of the images that it learned from

    def __getitem__(self, name: str) -> Tensor:
        """One of the tensors, in single precision."""
        return self.tensors[name].float()

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: t.numpy() for name, t in sorted(self.tensors.items())}

    def digest(self) -> str:
        return digest(self.names, *map(np.ndarray.tobytes, self.arrays.values()))

    def stored(self) -> dict[str, Tensor]:
        """As a checkpoint holds it: without the networks of the folds."""
        return {
            f"head.{name}": (t[:1] if name in _LAYERS else t).contiguous()
            for name, t in self.tensors.items()
        }

    def _centred(self, vectors: np.ndarray) -> Tensor:
        """(K, D): the mean of some views, less that of all training regions."""
        return tensor(vectors).float().mean(1) - self["mean"].view(2, -1).mean(0)

    def inputs(self, vectors: np.ndarray, boxes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The network's input and the zero-shot scores. `boxes` are fractions of the photo."""
        components = (_by_scale(vectors) - self["mean"]) @ self["components"]
        corners = tensor(boxes).float()
        sides = (corners[:, 2:] - corners[:, :2]).clamp_min(0.005).log()
        shape = 2 * torch.hstack([2 * corners - 1, sides + 1.5, -sides.diff()])
        zero_shot = _ZERO_SHOT_SCALE * self._centred(vectors[:, 2::3]) @ self["name_vectors"].T
        return torch.hstack([components, shape]), zero_shot

    def describe(
        self, vectors: np.ndarray, boxes: np.ndarray, fold: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Components (K, COMPONENTS), and each region's probabilities of `names`."""
        inputs, zero_shot = self.inputs(vectors, boxes)
        layers = [self[name][fold] for name in _LAYERS]
        logits = linear(gelu(linear(inputs, *layers[:2])), *layers[2:]) + zero_shot
        return inputs[:, :COMPONENTS].numpy(), logits.softmax(1).numpy()

    def shared_words(self, vectors: np.ndarray, size: int) -> np.ndarray:
        """(W, D) to (W, `size`)."""
        components = (tensor(vectors) - self["word_mean"]) @ self["word_basis"] * self["word_scale"]
        return _of_order_one(components[:, :size])

    def shared_regions(self, vectors: np.ndarray, size: int) -> np.ndarray:
        """(K, V, D) to (K, `size`)."""
        return _of_order_one(self._centred(vectors) @ self["word_basis"][:, :size])


def _largest(values: Tensor, kept: int, size: int) -> Tensor:
    """Those of the largest eigenvalues first, along the last axis; filled up to `size` with 0."""
    largest = values.flip(-1)[..., :kept]
    return pad(largest, (0, size - largest.shape[-1])).half()


def fit_basis(words: np.ndarray, counts: list[int]) -> dict[str, Tensor]:
    """The principal components of the words' vectors (W, D), each weighted by its count's root."""
    vectors, weights = tensor(words).double(), tensor(counts).double().sqrt()
    weights /= weights.sum()
    mean = weights @ vectors
    variances, directions = torch.linalg.eigh((weights * (vectors - mean).T) @ (vectors - mean))
    kept = min(MOST_SHARED, len(words) - 1)
    return {
        "word_mean": mean.half(),
        "word_basis": _largest(directions, kept, MOST_SHARED),
        "word_scale": _largest(variances.clamp_min(1e-8) ** -_WHITENING, kept, MOST_SHARED),
    }


@torch.enable_grad()
def _fit_network(inputs: Tensor, zero_shot: Tensor, targets: Tensor, rows: Tensor) -> list[Tensor]:
    network = nn.Sequential(
        nn.Dropout(_DROPOUT),
        nn.Linear(_PREDICTOR_COMPONENTS + _SHAPE_FEATURES, _HIDDEN),
        nn.GELU(),
        nn.Dropout(_DROPOUT),
        nn.Linear(_HIDDEN, zero_shot.shape[1] or 1),
    )
    batches: list[Tensor] = []
    while len(rows) and len(batches) < max(_LEAST_STEPS, _EPOCHS * len(rows) // _BATCH):
        batches += rows[torch.randperm(len(rows))].split(_BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, len(batches) + 1)
    for batch in batches:
        optimizer.zero_grad()
        cross_entropy(network(inputs[batch].float()) + zero_shot[batch], targets[batch]).backward()
        optimizer.step()
        schedule.step()
    return [*network.half().state_dict().values()]


def fit_head(
    scenes: list[Scene],
    names: list[str],
    name_vectors: np.ndarray,
    vectors: Callable[[], Iterable[np.ndarray]],
) -> RegionHead:
    """`vectors` gives each scene's (K, V, D) in turn, and is called twice."""
    folds = {scene.id: 1 + number % _FOLDS for number, scene in enumerate(scenes)}
    fold = tensor([folds[scene.id] for scene in scenes for _ in scene.regions.categories])
    categories = (name for scene in scenes for name in scene.regions.categories)
    targets = tensor(indices(categories, [UNKNOWN, *names]) - 1)

    total = products = tensor(0)
    for means in map(_by_scale, vectors()):
        total = total + means.sum(0)
        products = products + means.T @ means
    mean = total / len(fold)
    variances, directions = torch.linalg.eigh((products / len(fold) - mean.outer(mean)).double())
    directions *= variances[-_PREDICTOR_COMPONENTS:].mean().clamp_min(1e-6).rsqrt()
    tensors = {
        "mean": mean.half(),
        "components": _largest(directions, _PREDICTOR_COMPONENTS, _PREDICTOR_COMPONENTS),
        "name_vectors": tensor(name_vectors),
    }
    head = RegionHead(tuple(names), tensors, folds)

    parts = map(head.inputs, vectors(), (scene.relative_boxes for scene in scenes))
    inputs, zero_shot = (torch.cat(each).half() for each in zip(*parts, strict=True))
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        networks = [
            _fit_network(inputs, zero_shot, targets, *torch.where((fold != n) & (targets >= 0)))
            for n in range(_FOLDS + 1)
        ]
    tensors.update(zip(_LAYERS, map(torch.stack, zip(*networks, strict=True)), strict=True))
    return head
