"""Chain, NMTree's baseline (its Section 4.3): one attention over a BiLSTM, and one Eq. 8."""

from torch import nn

from nmtree.config import ModelConfig
from nmtree.models.batch import Batch, Sequences
from nmtree.models.inputs import Model, Sizes, run_lstm
from nmtree.models.nmtree import SingleScore, attention
from nmtree.models.output import Internals, Output


class Chain(Model):
    def __init__(self, sizes: Sizes, config: ModelConfig) -> None:
        super().__init__(sizes, config)
        self.lstm = nn.LSTM(config.word_width, config.hidden_size, bidirectional=True)
        self.attend = attention(2 * config.hidden_size, config.attention_size)
        self.single = SingleScore(self.regions.size, config.word_width, config)

    def forward(self, batch: Batch, trace: bool = False) -> Output:
        e, sequences = self.dropout(self.words.of(batch, batch.nodes)), Sequences(batch)
        h = run_lstm(self.lstm, sequences.pack(e))[0].data
        y, alpha = sequences.attend(self.attend(h)[:, 0], e)  # (B, E) and (N,)
        x = self.regions(batch)
        internals = Internals(x, e, attention={"attention": alpha})
        return Output(self.single(x, y, batch.candidates), internals=internals)
