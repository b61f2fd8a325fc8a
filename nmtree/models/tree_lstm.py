"""The bidirectional Child-Sum Tree-LSTM (Eq. 4, 5 and 17 to 24), one level at a time."""

import torch
from torch import Tensor, nn

from nmtree.models.batch import Batch


class Gates(nn.Module):
    """The parameters of one direction: W and b on the embedding, U on the hidden state."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.w_iou = nn.Linear(input_size, 3 * hidden_size)
        self.w_f = nn.Linear(input_size, hidden_size)
        self.u_iou = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.u_f = nn.Linear(hidden_size, hidden_size, bias=False)


def _cell(iou: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    """Eq. 19 to 21, 23 and 24. `kept` is the sum of f * c that reaches the node."""
    i, o, u = iou.chunk(3, dim=1)
    c = i.sigmoid() * u.tanh()
    c = c if kept is None else c + kept
    return c, o.sigmoid() * c.tanh()


class TreeLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.up = Gates(input_size, hidden_size)
        self.down = Gates(input_size, hidden_size)

    def forward(self, e: Tensor, batch: Batch) -> Tensor:
        """Eq. 5: embeddings (N, E) to hidden vectors (N, 2H)."""
        return torch.cat([self._bottom_up(e, batch), self._top_down(e, batch)], dim=1)

    def _bottom_up(self, e: Tensor, batch: Batch) -> Tensor:
        gates, levels = self.up, batch.levels
        sizes = [n for level in levels for n in (level.non_leaves, level.size - level.non_leaves)]
        w_iou = gates.w_iou(e).split(sizes)
        w_f = gates.w_f(e.index_select(0, batch.send(batch.non_leaves))).split(sizes[::2])
        c, h = _cell(w_iou[-1], None)
        hidden = [h]
        for depth in reversed(range(len(levels) - 1)):
            parent, zeros = levels[depth + 1].parent, torch.zeros_like(w_f[depth])
            f = (gates.u_f(h) + w_f[depth].index_select(0, parent)).sigmoid()  # Eq. 22
            h_sum = zeros.index_add(0, parent, h)  # Eq. 18
            kept = zeros.index_add(0, parent, f * c)
            c_parents, h_parents = _cell(w_iou[2 * depth] + gates.u_iou(h_sum), kept)
            c_leaf, h_leaf = _cell(w_iou[2 * depth + 1], None)
            c, h = torch.cat([c_parents, c_leaf]), torch.cat([h_parents, h_leaf])
            hidden.append(h)
        return torch.cat(hidden[::-1])

    def _top_down(self, e: Tensor, batch: Batch) -> Tensor:
        """The same equations, with the parent as a node's only child."""
        gates, levels = self.down, batch.levels
        sizes = [level.size for level in levels]
        w_iou = gates.w_iou(e).split(sizes)
        w_f = gates.w_f(e[sizes[0] :]).split([0, *sizes[1:]])
        c, h = _cell(w_iou[0], None)
        hidden = [h]
        for depth in range(1, len(levels)):
            parent, h_parents = levels[depth].parent, h[: levels[depth - 1].non_leaves]
            f = (w_f[depth] + gates.u_f(h_parents).index_select(0, parent)).sigmoid()
            iou = w_iou[depth] + gates.u_iou(h_parents).index_select(0, parent)
            c, h = _cell(iou, f * c.index_select(0, parent))
            hidden.append(h)
        return torch.cat(hidden)
