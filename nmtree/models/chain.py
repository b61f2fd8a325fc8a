"""Chain, NMTree's baseline (its Section 4.3): one attention over a BiLSTM, and one Eq. 8."""

from torch import nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch, Sequences
from nmtree.models.inputs import RegionEncoder, Sizes, Words, run_lstm
from nmtree.models.nmtree import SingleScore, attention
from nmtree.models.output import Internals, Output


class Chain(nn.Module):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__()
        self.regions = RegionEncoder(sizes, config)
        self.words = Words(sizes, config)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = nn.LSTM(config.word_width, config.hidden_size, bidirectional=True)
        self.attend = attention(2 * config.hidden_size, config.attention_size)
        self.single = SingleScore(
            self.regions.size, config.word_width, config.score_scale, config.shared_size
        )

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        e, sequences = self.dropout(self.words.of(batch, batch.nodes)), Sequences(batch)
        h = run_lstm(self.lstm, sequences.pack(e))[0].data
        logits = self.attend(h)[:, 0].index_select(0, sequences.position)  # (N,)
        alpha = batch.words.softmax(batch.words.by_column(logits))
        y = batch.words.mix(alpha, e)  # (B, E)
        x = self.regions(batch)
        output = Output(self.single(x, y, batch.candidates))
        if trace:
            weights = batch.words.sum_columns(alpha)
            output.internals = Internals(x=x, e=e, attention={"attention": weights})
        return output
