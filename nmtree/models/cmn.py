"""Compositional Modular Networks (Hu et al. 2017), with the paper's two baselines."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch, Sequences
from nmtree.models.inputs import Model, Sizes, run_lstm
from nmtree.models.nmtree import Score, SingleScore, ratio
from nmtree.models.output import Internals, Output

PARTS = ("subject", "relation", "object")  # numbered as the parser's roles are


def _last_state(lstm: Any, e: Tensor, batch: Batch, shared: int, is_read: np.ndarray) -> Tensor:
    """(B, `shared` + H): the LSTM after those words of each expression; zero if it has none.

    No state lies in the regions' basis, so the mean of those words' shared dimensions goes first.
    """
    sequences = Sequences(batch, is_read)
    states = e.new_zeros(len(batch), lstm.hidden_size)
    if len(sequences.nodes):
        _, last = run_lstm(lstm, sequences.pack(e))
        states = states.index_copy(0, sequences.owners, last[0])
    if not shared:
        return states
    shares = is_read / np.bincount(batch.owner, is_read).clip(1)[batch.owner]
    looks = batch.words.mix(batch.words.by_column(batch.send(shares).to(e)), e[:, :shared])
    return torch.cat([looks, states], dim=1)


class RelationScore(Score):
    """CMN's relationship module (Eq. 15 to 18), fc(L2norm(fc([b_i; b_j]) * q)).

    fc([b_i; b_j]) is a part from b_i plus a part from b_j. Only their product in the norm depends
    on both boxes, and it needs five numbers for a pair, not E.
    """

    def forward(self, boxes: Tensor, q: Tensor, batch: Batch) -> Tensor:
        """Boxes (R, 5) and relations (B, E) to scores on `batch.subject_object`."""
        entries, pairs, w_j = batch.candidates, batch.subject_object, self.embed.weight[:, 5:]
        with torch.autocast("cuda" if q.is_cuda else "cpu", enabled=False):  # the terms cancel
            from_i, from_j = self.fc(boxes), boxes @ w_j.T
            product = (entries.by_row(2 * q * q) * entries.by_column(from_i)) @ w_j
        both = zip(self.moments(from_i, q, entries), self.moments(from_j, q, entries), strict=True)
        projection, squares = (pairs.by_row(i) + pairs.by_column(j) for i, j in both)
        return ratio(projection, squares + pairs.dot(product, entries.by_column(boxes)))


class _Attentions(nn.Module):
    """Eq. 4 to 10: embeddings (N, E) to q_subj, q_rel and q_obj (B, E), each with its attention.

    Under `bounded_attention` the logits are fc(L2norm(fc(e) * h)), on one layer's h, as in the
    authors' code for the shapes. So an attention cannot collapse onto one word early on.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.size, hidden = config.word_width, config.hidden_size
        self.is_bounded = config.bounded_attention
        self.first = nn.LSTM(self.size, hidden, bidirectional=True)
        if self.is_bounded:
            self.embed = nn.Linear(self.size, 2 * hidden)
        else:
            self.second = nn.LSTM(2 * hidden, hidden, bidirectional=True)
        self.dropout = nn.Dropout(config.dropout)
        self.beta = nn.Linear((2 if self.is_bounded else 4) * hidden, 3, bias=False)

    def forward(self, e: Tensor, batch: Batch) -> list[tuple[Tensor, Tensor]]:
        sequences = Sequences(batch)
        packed = sequences.pack(e)
        first = run_lstm(self.first, packed)[0]
        if self.is_bounded:
            h = nn.functional.normalize(self.embed(packed.data) * first.data)
        else:
            h = torch.cat([first.data, run_lstm(self.second, first)[0].data], dim=1)  # Eq. 4
        logits = self.beta(self.dropout(h))
        return [sequences.attend(own, e) for own in logits.unbind(1)]  # Eq. 5 to 10


class _Parsed(nn.Module):
    """Section 4.3: a parser's subject, relation and object, each through its own LSTM."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.shared, self.size = config.shared_size, config.shared_size + config.hidden_size
        self.lstms = nn.ModuleList(nn.LSTM(config.word_width, config.hidden_size) for _ in PARTS)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, e: Tensor, batch: Batch) -> list[tuple[Tensor, Tensor]]:
        parts = []
        for role, lstm in enumerate(self.lstms):
            is_read = batch.data.role[batch.nodes] == role
            q = self.dropout(_last_state(lstm, e, batch, self.shared, is_read))
            parts.append((q, batch.send(is_read).to(e)))
        return parts


class CMN(Model):
    def __init__(self, sizes: Sizes, config: ModelConfig, parser: bool = False) -> None:
        super().__init__(sizes, config)
        self.language = _Parsed(config) if parser else _Attentions(config)
        self.localize = SingleScore(self.regions.size, self.language.size, config)
        self.relate = RelationScore(10, self.language.size, replace(config, shared_size=0))
        self.term_weights = nn.Parameter(torch.ones(3)) if config.term_weights else None

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        e = self.words.of(batch, batch.nodes)
        (q_subject, q_relation, q_object), attentions = zip(*self.language(e, batch), strict=True)
        x, pairs = self.regions(batch), batch.subject_object
        p = self.localize.fc(x)
        subject = ratio(*self.localize.moments(p, q_subject, batch.candidates))  # Eq. 11 to 14
        other = ratio(*self.localize.moments(p, q_object, batch.candidates))
        relation = self.relate(batch.location[:, :5].to(e), q_relation, batch)
        if (w := self.term_weights) is not None:
            subject, relation, other = w[0] * subject, w[1] * relation, w[2] * other
        pair_scores = pairs.by_row(subject) + pairs.by_column(other) + relation  # Eq. 1
        attention = dict(zip(PARTS, attentions, strict=True))
        internals = Internals(
            x, e, attention=attention, terms={"subject": subject, "object": other}
        )
        return Output(pairs.max(pair_scores), pair_scores, internals=internals)  # Eq. 2


class _Localizer(Model):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        self.lstm = nn.LSTM(config.word_width, config.hidden_size)
        size = config.shared_size + config.hidden_size
        self.localize = SingleScore(self.regions.size, size, config)

    def forward(self, batch: Batch) -> Tensor:
        e, every_word = self.words.of(batch, batch.nodes), batch.owner >= 0
        q = _last_state(self.lstm, e, batch, self.words.shared, every_word)
        return self.localize(self.regions(batch), self.dropout(q), batch.candidates)


class Localization(nn.Module):
    """The baseline of Section 4.1, and under strong supervision its two-model form (4.2).

    The two share no parameter, and Eq. 19 on the sum of their scores is the sum of their losses.
    """

    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.subject = _Localizer(sizes, config)
        self.object = _Localizer(sizes, config) if config.supervision == "strong" else None

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        scores = self.subject(batch)
        if self.object is None:
            return Output(scores)
        pairs = batch.subject_object
        return Output(scores, pairs.by_row(scores) + pairs.by_column(self.object(batch)))
