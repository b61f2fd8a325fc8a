"""The parts that every model shares: the sizes of its inputs, its regions, and word attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged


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
    """Joins visual features, category and location into x (R, `size`)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.categories, self.label_noise = sizes.categories, config.label_noise
        self.location_size = 30 if config.neighbours else 5
        self.standardize = config.standardize
        self.register_buffer("mean", torch.zeros(sizes.features))
        self.register_buffer("deviation", torch.ones(sizes.features))
        self.waves = config.position_waves
        self.size = sizes.features + sizes.categories + self.location_size + 4 * self.waves
        self.mlp = nn.Sequential()
        if width := config.region_mlp:
            layers = nn.Linear(self.size, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            self.mlp, self.size = nn.Sequential(*layers), width + 4 * self.waves

    def forward(self, batch: Batch) -> Tensor:
        parts = [batch.location[:, : self.location_size]]
        if self.waves:
            parts.append(_waves(batch.location, self.waves))
        if self.categories:
            category = batch.send(batch.data.category[batch.regions])
            if self.training and self.label_noise:
                other = torch.randint_like(category, self.categories)
                category = other.where(torch.rand_like(parts[0][:, 0]) < self.label_noise, category)
            parts.append(category[:, None] == torch.arange(self.categories, device=batch.device))
        if len(self.mean) and batch.data.features:
            visual = batch.data.features(batch.regions)
            parts.append((visual - self.mean) / self.deviation if self.standardize else visual)
        x = self.mlp(torch.cat([part.to(self.mean.dtype) for part in parts], dim=1))
        return torch.cat([x, parts[1].to(x.dtype)], dim=1) if self.waves and len(self.mlp) else x


def attention(input_size: int, hidden_size: int) -> nn.Module:
    """The fc under Eq. 7's softmax, with the hidden layer that Section 4.2 gives it."""
    return nn.Sequential(
        nn.Linear(input_size, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1, bias=False)
    )


def attend(logits: Tensor, e: Tensor, groups: Ragged) -> Tensor:
    """Eq. 7: for each group of nodes, their embeddings (N, E) weighted by a softmax of `logits`."""
    return groups.mix(groups.softmax(groups.by_column(logits)), e)
