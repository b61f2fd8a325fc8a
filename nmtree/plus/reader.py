"""From the words of each phrase to a vector for it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nmtree.config import ModelConfig
from nmtree.models.inputs import run_lstm
from nmtree.models.nmtree import attend, attention
from nmtree.models.ragged import Ragged, spans
from nmtree.plus.phrases import Phrases

_WORD_DROPOUT = 0.03  # so that the vector of an unknown word is trained too
WORD_SHARE = 0.5  # of a word's embedding beside its state, which lies within -1 and 1
PHRASE_SCALE = 0.5  # of the normalised vector, so that the modules' scores start out small
# The rows of `Reader.roles`. Three stand in for a word, and one of the others is added to it.
UNKNOWN, NEGATED, ORDINAL, OF_A_NOUN, OF_A_LINK, OF_A_RELATION = range(6)


class Reader(nn.Module):
    """A BiLSTM reads each clause: a noun and its links, without their objects.

    So a phrase means the same at any depth, and "second" hears "from the left". The word vectors
    stay as pretrained, so that a word that training lacks still lies beside its synonyms.
    """

    def __init__(self, words: int, config: ModelConfig) -> None:
        super().__init__()
        self.size = size = 2 * config.hidden_size
        self.words = nn.Embedding(words, config.word_size).requires_grad_(False)
        self.project = nn.Linear(config.word_size, size)
        self.roles = nn.Embedding(OF_A_RELATION + 1, size)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = nn.LSTM(size, config.hidden_size, bidirectional=True)
        self.attend = attention(size, config.attention_size)
        self.mix = nn.Sequential(nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size))
        self.norm = nn.LayerNorm(size)

    def _embed(self, phrases: Phrases) -> Tensor:
        """(N, size). Negations look alike, and so do ordinals: `Not` and `Count` apply them."""
        batch = phrases.batch
        ids, negates = batch.of_nodes(batch.data.word), batch.send(phrases.negates)[:, None]
        is_unknown = ids[:, None] == 0
        if self.training:
            is_unknown = is_unknown | (torch.rand(len(ids), 1, device=ids.device) < _WORD_DROPOUT)
        stand_in, meaning = self.roles.weight, self.project(self.dropout(self.words(ids)))
        meaning = stand_in[UNKNOWN].where(is_unknown, meaning)
        meaning = stand_in[NEGATED].where(negates, meaning)
        meaning = stand_in[ORDINAL].where(batch.send(phrases.ordinal > 0)[:, None], meaning)
        of_links = np.where(phrases.object_count > 0, OF_A_RELATION, OF_A_LINK)
        role = np.where(phrases.is_noun, OF_A_NOUN, of_links)
        return meaning + self.roles(batch.send(role[phrases.of_node]))

    def forward(self, phrases: Phrases) -> tuple[Tensor, Tensor, Tensor]:
        """Embeddings and states, both (N, size), and the phrases' vectors (M, size)."""
        e, batch = self._embed(phrases), phrases.batch
        # An LSTM takes the clauses step by step, the longest first.
        clause = phrases.clause[phrases.of_node[batch.place]]
        lengths = np.bincount(clause)
        step = spans(0 * lengths, lengths)
        order = batch.place[clause.argsort(stable=True)][
            np.lexsort((-lengths.repeat(lengths), step))
        ]
        packed = PackedSequence(e[batch.send(order)], torch.from_numpy(np.bincount(step)))
        h = run_lstm(self.lstm, packed)[0].data[batch.send(order.argsort())]
        nodes = phrases.of_node.argsort(stable=True)
        words = Ragged(np.bincount(phrases.of_node), nodes, len(nodes), batch.device)
        pooled = attend(self.attend(h)[:, 0], WORD_SHARE * e + h, words)
        return e, h, PHRASE_SCALE * self.norm(pooled + self.mix(self.dropout(pooled)))
