"""Baselines for NMTree+'s table, which get its evidence but have no tree to pass it through."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.methods import Builder
from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.output import Output
from nmtree.plus.evidence import SIMILARITY
from nmtree.plus.modules import EvidenceScore, without_photo_features

_WORD_UNIT = 4.0  # embeddings start at order one, and the trust should move slowly


def sum_over_nodes(batch: Batch, values: Tensor) -> Tensor:
    """From `batch.node_regions` to `batch.candidates`."""
    entries = batch.send(batch.candidates.entries(batch.owner))
    return values.new_zeros(len(batch.candidates.columns)).index_add(0, entries, values)


class WithEvidence(nn.Module):
    """A model's scores, plus the appearance of the whole expression and of each of its phrases.

    As in NMTree+, the words say how far each is to be trusted.
    """

    def __init__(self, builder: Builder, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        size = config.attention_size
        self.model = builder(without_photo_features(sizes), replace(config, shared_size=0))
        self.trust = nn.Embedding(sizes.words, size)
        self.places = nn.Embedding(sizes.dependencies, size)
        self.appearance = EvidenceScore(2 * size, config.closer_look)
        self.appearance_of_whole = EvidenceScore(size, config.closer_look)

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        output, data = self.model(batch, trace), batch.data
        words = self.trust(batch.of_nodes(data.word)) + self.places(batch.of_nodes(data.dependency))
        lengths = batch.send(batch.words.counts)[:, None]
        sentences = batch.words.sum(batch.words.by_column(words)) / lengths
        z = torch.cat([words, sentences[batch.send(batch.owner)]], dim=1) / _WORD_UNIT
        terms = self.appearance.terms(z, batch, batch.evidence, batch.node_regions)
        whole = self.appearance_of_whole(sentences / _WORD_UNIT, batch)
        of_nodes = sum(sum_over_nodes(batch, each) for each in terms.values())
        output.scores = output.scores + of_nodes + whole
        return output


class LikenessAlone(nn.Module):
    """The image-text model by itself: the region most like the whole expression."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        return Output(batch.whole_evidence(SIMILARITY).mean(1))
