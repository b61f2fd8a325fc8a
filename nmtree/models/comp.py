"""NMTree's Comp module (Eq. 12 and 13): find the context, then score each region against it."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch
from nmtree.models.inputs import attend, attention
from nmtree.models.pair_score import PairScore
from nmtree.models.ragged import Ragged


class Composed(NamedTuple):
    """What the Comp nodes of one level give, on their (node, region) entries."""

    scores: Tensor
    beta: Tensor


class Comp(nn.Module):
    """To change it, override `context` or `forward`, and pass the class as `NMTree(comp=...)`."""

    def __init__(self, region_size: int, config: ModelConfig) -> None:
        super().__init__()
        self.attend = attention(2 * config.hidden_size, config.attention_size)
        shared = config.shared_size  # which only the first of the two regions brings
        size = 2 * region_size - shared
        self.pair = PairScore(size, config.embedding_size, config.score_scale, shared)

    def language(self, batch: Batch, e: Tensor, h: Tensor) -> Tensor:
        """Eq. 7's y_p for each of `batch.inner`, from embeddings (N, E) and states (N, 2H)."""
        roots = len(batch)  # no root is under a Comp, so none needs this attention
        logits = nn.functional.pad(self.attend(h[roots:])[:, 0], (roots, 0))
        return attend(logits, e, batch.subtrees(batch.inner))

    def prepare(self, batch: Batch, x: Tensor, e: Tensor, h: Tensor) -> list[Any]:
        """All that does not depend on the children, computed at once. An entry for each level."""
        y = self.language(batch, e, h)
        return self.pair.terms(x, y, batch.inner_regions, batch.inner_counts)

    def context(self, scores: Tensor, regions: Ragged) -> Tensor:
        """Eq. 12: the weights beta. `regions` has a row for each node; both tensors lie on it."""
        return regions.softmax(scores)

    def forward(self, scores: Tensor, level: Any) -> Composed:
        """`scores` are the nodes' own Single scores plus their children's, and `level` is their
        entry of `prepare`."""
        beta = self.context(scores, level.regions)
        return Composed(self.pair(beta, level), beta)  # Eq. 13
