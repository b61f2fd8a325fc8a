"""From the words of each phrase to a vector for it."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nmtree.config import ModelConfig
from nmtree.models.inputs import attend, attention, run_lstm
from nmtree.plus.phrases import Phrases

_WORD_DROPOUT = 0.03  # so that the vector of an unknown word is trained too


class Reader(nn.Module):
    """A BiLSTM reads each clause: a noun and its links, without their objects.

    So a phrase means the same at any depth, and "second" hears "from the left". The word vectors
    stay as pretrained, so that a word that training lacks still lies beside its synonyms.
    """

    def __init__(self, words: int, config: ModelConfig) -> None:
        super().__init__()
        size, self.size = 2 * config.hidden_size, 2 * config.hidden_size
        self.words = nn.Embedding(words, config.word_size).requires_grad_(False)
        self.project = nn.Linear(config.word_size, size)
        # Stand-ins for an unknown word, a negation and an ordinal; then what is added to a noun's
        # word, a link's word, and that of a link with an object.
        self.roles = nn.Embedding(6, size)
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
        meaning = self.roles.weight[0].where(
            is_unknown, self.project(self.dropout(self.words(ids)))
        )
        meaning = self.roles.weight[1].where(negates, meaning)
        meaning = self.roles.weight[2].where(batch.send(phrases.ordinal > 0)[:, None], meaning)
        role = 3 + (~phrases.is_noun).astype(int) + (phrases.object_count > 0)
        return meaning + self.roles(batch.send(role[phrases.of_node]))

    def forward(self, phrases: Phrases) -> tuple[Tensor, Tensor, Tensor]:
        """Embeddings and states, both (N, size), and the phrases' vectors (M, size)."""
        e, (order, steps) = self._embed(phrases), phrases.clause_order
        packed = PackedSequence(
            e.index_select(0, phrases.batch.send(order)), torch.from_numpy(steps)
        )
        h = run_lstm(self.lstm, packed)[0].data.index_select(0, phrases.batch.send(order.argsort()))
        pooled = attend(self.attend(h)[:, 0], e / 2 + h, phrases.words)
        return e, h, self.norm(pooled + self.mix(self.dropout(pooled))) / 2
