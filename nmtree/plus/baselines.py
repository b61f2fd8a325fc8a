"""Baselines for NMTree+'s table, which get its evidence but have no tree to pass it through."""

from dataclasses import replace

import torch
from torch import nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.output import Output
from nmtree.plus.appearance import Appearance, by_source, without_photo_features
from nmtree.plus.evidence import SIMILARITY

_WORD_UNIT = 4.0  # embeddings start at order one, and the trust should move slowly


class WithEvidence(nn.Module):
    """A model's scores, plus the appearance of the whole expression and of each of its phrases.

    As in NMTree+, the words say how far each is to be trusted.
    """

    def __init__(self, kind: type[nn.Module], sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        size = config.attention_size
        self.model = kind(without_photo_features(sizes), replace(config, shared_size=0))
        self.trust = nn.Embedding(sizes.words, size)
        self.places = nn.Embedding(sizes.dependencies, size)
        self.appearance = Appearance(2 * size, config.closer_look)
        self.appearance_of_whole = Appearance(size, config.closer_look)

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        output, data = self.model(batch, trace), batch.data
        words = self.trust(batch.of_nodes(data.word)) + self.places(batch.of_nodes(data.dependency))
        lengths = batch.send(batch.words.counts)[:, None]
        sentences = batch.words.sum(batch.words.by_column(words)) / lengths
        z = torch.cat([words, sentences[batch.send(batch.owner)]], dim=1) / _WORD_UNIT
        of_nodes, of_whole = (
            by_source(batch, own) for own in (batch.evidence, batch.whole_evidence)
        )
        phrases = batch.sum_over_nodes(self.appearance(z, of_nodes, batch.node_regions))
        whole = self.appearance_of_whole(sentences / _WORD_UNIT, of_whole, batch.candidates)
        output.scores = output.scores + phrases + whole
        return output


class SimilarityAlone(nn.Module):
    """The image-text model by itself: the region most like the whole expression."""

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        return Output(batch.whole_evidence(SIMILARITY).mean(1))
