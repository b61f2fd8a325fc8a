"""Compositional Modular Networks (Hu et al. 2017), with the paper's two baselines."""

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import ModelConfig
from nmtree.language import OBJECT, RELATION, SUBJECT
from nmtree.models.batch import Batch, Sequences
from nmtree.models.inputs import RegionEncoder, Sizes, Words, run_lstm
from nmtree.models.nmtree import Score, SingleScore, ratio
from nmtree.models.output import Internals, Output

PARTS = ("subject", "relation", "object")


def _last_state(
    lstm: nn.LSTM, e: Tensor, batch: Batch, shared: int, role: int | None = None
) -> Tensor:
    """(B, `shared` + H): the LSTM after each expression's words of that role; zero if it has none.

    No state lies in the regions' basis, so the mean of those words' shared dimensions goes first.
    """
    is_read = batch.data.role[batch.nodes] == role if role is not None else batch.owner >= 0
    sequences = Sequences(batch, is_read)
    states = e.new_zeros(len(batch), lstm.hidden_size)
    if len(sequences.nodes):
        _, last = run_lstm(lstm, sequences.pack(e))
        states = states.index_copy(0, sequences.owners, last[0].to(e.dtype))
    if not shared:
        return states
    shares = is_read / np.bincount(batch.owner, is_read).clip(1)[batch.owner]
    looks = batch.words.mix(batch.words.by_column(batch.send(shares).to(e.dtype)), e[:, :shared])
    return torch.cat([looks, states], dim=1)


class RelationScore(Score):
    """CMN's relationship module (Eq. 15 to 18), fc(L2norm(fc([b_i; b_j]) * q)).

    Its norm comes from an 11 x 11 Gram matrix for each expression, so no pair needs E numbers.
    """

    def __init__(self, size: int, scale: float) -> None:
        super().__init__(10, size, scale)

    def forward(self, spatial: Tensor, q: Tensor, batch: Batch) -> Tensor:
        """Boxes (R, 5) and relations (B, E) to scores on `batch.subject_object`."""
        entries, pairs = batch.candidates, batch.subject_object
        with torch.autocast("cuda" if q.is_cuda else "cpu", enabled=False):  # the terms cancel
            weight = torch.cat([self.embed.weight, self.embed.bias[:, None]], dim=1)  # (E, 11)
            q = q.to(weight.dtype)
            outer = (weight[:, :, None] * weight[:, None, :]).flatten(1)
            gram = ((q * q) @ outer).view(-1, 11, 11)
            linear = entries.by_row((self.w * q) @ weight)
        x = entries.by_column(spatial)  # the subject is [x, 0, 0], and the object [0, x, 1]
        x1 = nn.functional.pad(x, (0, 1), value=1.0)
        from_subject = (entries.by_row(gram[:, :5]) * x[:, :, None]).sum(1)
        from_object = (entries.by_row(gram[:, 5:, 5:]) * x1[:, :, None]).sum(1)
        squared_norm = (
            pairs.by_row((from_subject[:, :5] * x).sum(1))
            + pairs.dot(2 * from_subject[:, 5:], x1)
            + pairs.by_column((from_object * x1).sum(1))
        )
        subject, other = (linear[:, :5] * x).sum(1), (linear[:, 5:] * x1).sum(1)
        return ratio(pairs.by_row(subject) + pairs.by_column(other), squared_norm)


class _Attentions(nn.Module):
    """Eq. 4 to 10: embeddings (N, E) to q_subj, q_rel and q_obj, each (B, E).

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

    def forward(self, e: Tensor, batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
        sequences, words = Sequences(batch), batch.words
        packed = sequences.pack(e)
        first = run_lstm(self.first, packed)[0]
        if self.is_bounded:
            h = nn.functional.normalize(self.embed(packed.data) * first.data)
        else:
            h = torch.cat([first.data, run_lstm(self.second, first)[0].data], dim=1)  # Eq. 4
        logits = words.by_column(self.beta(self.dropout(h)).index_select(0, sequences.position))
        attentions = [words.softmax(column) for column in logits.unbind(1)]  # Eq. 5 to 7
        vectors = [words.mix(a, e) for a in attentions]  # Eq. 8 to 10
        return vectors, [words.sum_columns(a) for a in attentions]


class _Parsed(nn.Module):
    """Section 4.3: a parser's subject, relation and object, each through its own LSTM."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.shared, self.size = config.shared_size, config.shared_size + config.hidden_size
        self.lstms = nn.ModuleList(nn.LSTM(config.word_width, config.hidden_size) for _ in PARTS)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, e: Tensor, batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
        roles, role_of = (SUBJECT, RELATION, OBJECT), batch.of_nodes(batch.data.role)
        lstms: list[nn.LSTM] = list(self.lstms)  # type: ignore[arg-type]
        vectors = [
            self.dropout(_last_state(lstms[role], e, batch, self.shared, role)) for role in roles
        ]
        return vectors, [(role_of == role).to(e.dtype) for role in roles]


class CMN(nn.Module):
    def __init__(self, sizes: Sizes, config: ModelConfig, parser: bool = False) -> None:
        super().__init__()
        self.regions = RegionEncoder(sizes, config)
        self.words = Words(sizes, config)
        self.language = _Parsed(config) if parser else _Attentions(config)
        self.localize = SingleScore(
            self.regions.size, self.language.size, config.score_scale, config.shared_size
        )
        self.relate = RelationScore(self.language.size, config.score_scale)
        self.term_weights = nn.Parameter(torch.ones(3)) if config.term_weights else None

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        e = self.words.of(batch, batch.nodes)
        (q_subject, q_relation, q_object), attentions = self.language(e, batch)
        x, pairs = self.regions(batch), batch.subject_object
        p = self.localize.fc(x, self.localize.embed.weight)
        subject = self.localize.match(p, q_subject, batch.candidates)
        other = self.localize.match(p, q_object, batch.candidates)
        relation = self.relate(batch.location[:, :5].to(e.dtype), q_relation, batch)
        if self.term_weights is not None:
            w = self.term_weights
            subject, relation, other = w[0] * subject, w[1] * relation, w[2] * other
        pair_scores = pairs.by_row(subject) + pairs.by_column(other) + relation  # Eq. 1
        output = Output(pairs.max(pair_scores), pair_scores)  # Eq. 2
        if trace:
            output.internals = Internals(
                x=x,
                e=e,
                attention=dict(zip(PARTS, attentions, strict=True)),
                terms={"subject": subject, "object": other},
            )
        return output


class _Localizer(nn.Module):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.regions = RegionEncoder(sizes, config)
        self.words = Words(sizes, config)
        self.lstm = nn.LSTM(config.word_width, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)
        shared, size = config.shared_size, config.shared_size + config.hidden_size
        self.localize = SingleScore(self.regions.size, size, config.score_scale, shared)

    def forward(self, batch: Batch) -> Tensor:
        q = _last_state(self.lstm, self.words.of(batch, batch.nodes), batch, self.words.shared)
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
