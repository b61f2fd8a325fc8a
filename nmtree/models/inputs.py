"""The parts that every model shares: the sizes of its inputs, its regions and its words."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch


class Sizes(NamedTuple):
    words: int
    tags: int
    dependencies: int
    categories: int  # 0 if the model does not see them
    features: int  # 0 if it sees no pixels


def _waves(location: Tensor, count: int) -> Tensor:
    """(R, 4 * count). Eq. 12's average of boxes is one point; of these, a map of where they are."""
    centre = (location[:, :2] + location[:, 2:4]) / 2
    angles = centre[:, :, None] * torch.pi * torch.arange(1, count + 1, device=location.device)
    return torch.cat([angles.sin().flatten(1), angles.cos().flatten(1)], dim=1)


class RegionEncoder(nn.Module):
    """Joins visual features, category and location into x (R, `size`).

    The features' first `shared_size` dimensions go round all of that, and stand first in x.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.categories, self.label_noise = sizes.categories, config.label_noise
        self.location_size = 30 if config.neighbours else 5
        self.standardize = config.standardize
        self.shared = min(config.shared_size, sizes.features)
        self.register_buffer("mean", torch.zeros(sizes.features - self.shared))
        self.register_buffer("deviation", torch.ones(sizes.features - self.shared))
        self.waves = config.position_waves
        self.size = len(self.mean) + sizes.categories + self.location_size + 4 * self.waves
        self.mlp = nn.Sequential()
        if width := config.region_mlp:
            layers = nn.Linear(self.size, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            self.mlp, self.size = nn.Sequential(*layers), width + 4 * self.waves
        self.size += self.shared

    def read_categories(self, batch: Batch) -> Tensor:
        """(R, categories), with label noise in training."""
        categories = batch.send(batch.data.category_probabilities(batch.regions, self.categories))
        if not (self.training and self.label_noise):
            return categories
        other = torch.randint(self.categories, (len(categories), 1), device=batch.device)
        one_hot = torch.zeros_like(categories).scatter_(1, other, 1.0)
        return one_hot.where(torch.rand_like(categories[:, :1]) < self.label_noise, categories)

    def _visual(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The distinct visual features (n, D), and each region's row (R,) among them."""
        if not len(self.mean) + self.shared:
            return self.mean[None], batch.send(0 * batch.regions)  # one row, of no numbers
        _, first, rows = np.unique(batch.data.feature_rows(batch.regions), True, True)
        return batch.data.visual(batch.regions[first]).to(self.mean), batch.send(rows)

    def forward(self, batch: Batch) -> Tensor:
        waves = _waves(batch.location, self.waves)
        parts = [batch.location[:, : self.location_size], waves]
        if self.categories:
            parts.append(self.read_categories(batch))
        x = torch.cat(parts, dim=1).to(self.mean)
        visual, rows = self._visual(batch)
        shared, own = visual.tensor_split([self.shared], dim=1)
        own = (own - self.mean).div_(self.deviation)  # which `train.standardize` may have set
        if not self.mlp:
            return torch.cat([shared[rows], x, own[rows]], dim=1)
        first: Any = self.mlp[0]  # on [x; own], with each distinct feature read once
        for_x, for_own = first.weight.split([x.shape[1], own.shape[1]], dim=1)
        x = linear(x, for_x) + linear(own, for_own, first.bias).index_select(0, rows)
        return torch.cat([shared[rows], self.mlp[1:](x), waves], dim=1)


class Words(nn.Embedding):
    """Word embeddings. Under `shared_size` they begin with each word's frozen looks."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes.words, config.word_size)
        self.shared = config.shared_size
        self.requires_grad_(not config.frozen_words)

    def of(self, batch: Batch, nodes: np.ndarray) -> Tensor:
        """(n, `word_width`), for these nodes of the dataset."""
        learned = self(batch.send(batch.data.word[nodes]))
        if not self.shared:
            return learned
        looks = batch.send(batch.data.word_looks[batch.data.symbol[nodes]])
        return torch.cat([looks.to(learned), learned], dim=1)


class Model(nn.Module):
    """What each of the papers' models starts from."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.regions = RegionEncoder(sizes, config)
        self.words = Words(sizes, config)
        self.dropout = nn.Dropout(config.dropout)


def run_lstm(lstm: nn.LSTM, sequences: PackedSequence) -> tuple[PackedSequence, Tensor]:
    """Every word's state, and each sequence's last. Never in half precision.

    Autocast would run cuDNN's LSTM in float16 even when asked for bfloat16, and without a gradient
    scaler about half of the gradients into it would become zero.
    """
    with torch.autocast("cuda" if sequences.data.is_cuda else "cpu", enabled=False):
        states, (last, _) = lstm(sequences)
    return states, last
