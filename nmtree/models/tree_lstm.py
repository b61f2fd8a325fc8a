"""The bidirectional Child-Sum Tree-LSTM (Eq. 4, 5 and 17 to 24), one level at a time.

A level of a small model is too little work to pay for autograd's bookkeeping. So each direction
is one autograd function, which fills buffers for all nodes level by level, and takes one weight
gradient for all levels. `reference.py` has the same equations plainly, and the tests compare them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from nmtree.models.batch import Batch, Level


class _Cells:
    """The gates and states of all nodes. A tuple holds a view of each level."""

    def __init__(self, iou: Tensor, f: Tensor, levels: list[Level]) -> None:
        self.levels, self.sizes = levels, [level.size for level in levels]
        self.non_leaves = [level.non_leaves for level in levels]
        self.all_iou, self.all_f = iou, f  # W e + b at first, the gates at last
        size = f.shape[1]
        self.all_c = iou.new_zeros(len(iou), size)
        self.all_h, self.all_tanh_c = iou.new_empty(2, len(iou), size)
        self.iou, self.c, self.h = map(self.split, (self.all_iou, self.all_c, self.all_h))
        self.f = self.split_below_roots(self.all_f)
        self._i, self._o, self._u = map(self.split, self.all_iou.chunk(3, dim=1))
        self._tanh_c = self.split(self.all_tanh_c)

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split_with_sizes(self.sizes)

    def split_below_roots(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split_with_sizes([0, *self.sizes[1:]])

    def fire(self, depth: int) -> None:
        """Eq. 19 to 21, 23 and 24, once `iou` has U h added, and `c` holds the sum of f * c."""
        u = self._u[depth].clone().tanh_()  # whole rows are far faster than slices of them
        self.iou[depth].sigmoid_()
        self.c[depth].addcmul_(self._i[depth], self._u[depth].copy_(u))
        torch.tanh(self.c[depth], out=self._tanh_c[depth])
        torch.mul(self._o[depth], self._tanh_c[depth], out=self.h[depth])


class _Gradients:
    """The gradients of `_Cells`. What does not depend on the level is worked out at the start."""

    def __init__(self, cells: _Cells, of_h: Tensor) -> None:
        i, o, u = cells.all_iou.chunk(3, dim=1)
        self.all_iou = torch.empty_like(cells.all_iou)
        of_i, of_o, of_u = self.all_iou.chunk(3, dim=1)
        # The derivatives of c by i and u, and of h by o, which `finish` multiplies by theirs.
        iu = i * u
        torch.addcmul(iu, iu, i, value=-1, out=of_i)
        torch.addcmul(cells.all_h, cells.all_h, o, value=-1, out=of_o)
        torch.addcmul(i, iu, u, value=-1, out=of_u)
        self._i, self._o, self._u = map(cells.split, (of_i, of_o, of_u))
        self._h_by_c = cells.split(torch.addcmul(o, cells.all_h, cells.all_tanh_c, value=-1))
        self.all_f = torch.addcmul(cells.all_f, cells.all_f, cells.all_f, value=-1)
        self.iou, self.f = cells.split(self.all_iou), cells.split_below_roots(self.all_f)
        self.h = cells.split(of_h.clone(memory_format=torch.contiguous_format))
        self.c = cells.split(torch.zeros_like(cells.all_c))

    def finish(self, depth: int) -> None:
        """Once all that the level fed has added to its `h` and `c`."""
        self.c[depth].addcmul_(self.h[depth], self._h_by_c[depth])
        self._i[depth].mul_(self.c[depth])
        self._o[depth].mul_(self.h[depth])
        self._u[depth].mul_(self.c[depth])


class _BottomUp:
    """`f` has a row for each node but the roots: its parent's W_f e."""

    def __init__(self, cells: _Cells, u_iou: Tensor, u_f: Tensor) -> None:
        self.cells, self.u_iou, self.u_f = cells, u_iou, u_f
        self.sums = u_f.new_zeros(sum(cells.non_leaves), len(u_f))
        sums, u_iou_t, u_f_t = self.sums.split(cells.non_leaves), u_iou.T, u_f.T
        cells.fire(-1)
        for depth in reversed(range(len(cells.levels) - 1)):
            below, parent = depth + 1, cells.levels[depth + 1].parent
            f = cells.f[below].addmm_(cells.h[below], u_f_t).sigmoid_()  # Eq. 22
            cells.c[depth].index_add_(0, parent, f * cells.c[below])
            sums[depth].index_add_(0, parent, cells.h[below])  # Eq. 18
            cells.iou[depth][: cells.non_leaves[depth]].addmm_(sums[depth], u_iou_t)
            cells.fire(depth)

    def backward(self, grads: _Gradients) -> list[tuple[Tensor, Tensor]]:
        """Fills `grads`. Returns, for each U, the gradient of U h, and that h."""
        cells, roots = self.cells, self.cells.sizes[0]
        grads.all_f.mul_(cells.all_c[roots:])
        of_parents: list[Tensor] = []
        for depth, level in enumerate(cells.levels):
            if depth:
                of_c = grads.c[depth - 1].index_select(0, level.parent)
                grads.c[depth].addcmul_(of_c, cells.f[depth])
                grads.h[depth].add_(of_parents[-1].mm(self.u_iou).index_select(0, level.parent))
                grads.h[depth].addmm_(grads.f[depth].mul_(of_c), self.u_f)
            grads.finish(depth)
            of_parents.append(grads.iou[depth][: level.non_leaves])
        return [(torch.cat(of_parents), self.sums), (grads.all_f, cells.all_h[roots:])]


class _TopDown:
    """The same equations, with the parent as a node's only child. `f` is a node's own W_f e."""

    def __init__(self, cells: _Cells, u_iou: Tensor, u_f: Tensor) -> None:
        self.cells, self.u_iou, self.u_f = cells, u_iou, u_f
        self.parents_h = [h[:count] for h, count in zip(cells.h, cells.non_leaves, strict=True)]
        u_iou_t, u_f_t = u_iou.T, u_f.T
        cells.fire(0)
        for depth in range(1, len(cells.levels)):
            h, parent = self.parents_h[depth - 1], cells.levels[depth].parent
            f = cells.f[depth].add_(h.mm(u_f_t).index_select(0, parent)).sigmoid_()  # Eq. 22
            cells.c[depth].addcmul_(f, cells.c[depth - 1].index_select(0, parent))
            cells.iou[depth].add_(h.mm(u_iou_t).index_select(0, parent))
            cells.fire(depth)

    def backward(self, grads: _Gradients) -> list[tuple[Tensor, Tensor]]:
        cells, parents_h = self.cells, torch.cat(self.parents_h)
        of_uh_iou, of_uh_f = (u.new_zeros(len(parents_h), len(u)) for u in (self.u_iou, self.u_f))
        iou_sums, f_sums = of_uh_iou.split(cells.non_leaves), of_uh_f.split(cells.non_leaves)
        for depth in reversed(range(1, len(cells.levels))):
            above, parent = depth - 1, cells.levels[depth].parent
            grads.finish(depth)
            of_f = grads.f[depth].mul_(grads.c[depth]).mul_(cells.c[above].index_select(0, parent))
            grads.c[above].index_add_(0, parent, grads.c[depth] * cells.f[depth])
            of_h = grads.h[above][: cells.non_leaves[above]]
            of_h.addmm_(iou_sums[above].index_add_(0, parent, grads.iou[depth]), self.u_iou)
            of_h.addmm_(f_sums[above].index_add_(0, parent, of_f), self.u_f)
        grads.finish(0)
        return [(of_uh_iou, parents_h), (of_uh_f, parents_h)]


class _Sweep(torch.autograd.Function):
    """One direction, from what `Gates` gives and the rows of it that each node takes.

    Inference mode makes its many small steps cheaper still.
    """

    @staticmethod
    def forward(ctx: Any, direction: Any, levels: list[Level], *inputs: Tensor) -> Tensor:
        iou, f, u_iou, u_f, for_iou, for_f = inputs
        with torch.inference_mode():
            cells = _Cells(iou.index_select(0, for_iou), f.index_select(0, for_f), levels)
            ctx.sweep = direction(cells, u_iou.detach(), u_f.detach())
        ctx.rows = len(iou), for_iou, for_f
        return ctx.sweep.cells.all_h.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_h: Tensor) -> tuple[Tensor | None, ...]:
        with torch.inference_mode():
            grads = _Gradients(ctx.sweep.cells, of_h)
            products = ctx.sweep.backward(grads)
        count, for_iou, for_f = ctx.rows
        of_we = [
            values.new_zeros(count, values.shape[1]).index_add_(0, rows, values)
            for rows, values in ((for_iou, grads.all_iou), (for_f, grads.all_f))
        ]
        return None, None, *of_we, *(of_uh.T @ h for of_uh, h in products), None, None


class Gates(nn.Module):
    """The parameters of one direction: W and b on the embedding, U on the hidden state."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.w_iou = nn.Linear(input_size, 3 * hidden_size)
        self.w_f = nn.Linear(input_size, hidden_size)
        self.u_iou = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.u_f = nn.Linear(hidden_size, hidden_size, bias=False)

    def forward(self, e: Tensor) -> tuple[Tensor, ...]:
        """The two W e + b, and the two U in the same precision."""
        iou, f = self.w_iou(e), self.w_f(e)
        return iou, f, self.u_iou.weight.to(iou.dtype), self.u_f.weight.to(iou.dtype)


class TreeLSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.up = Gates(input_size, hidden_size)
        self.down = Gates(input_size, hidden_size)

    def forward(self, e: Tensor, rows: Tensor, batch: Batch) -> Tensor:
        """Eq. 5: hidden vectors (N, 2H). Node n's embedding is `e[rows[n]]`."""
        roots = len(batch)
        of_parents = rows.index_select(0, batch.send(batch.parent[roots:]))
        up = _Sweep.apply(_BottomUp, batch.levels, *self.up(e), rows, of_parents)
        down = _Sweep.apply(_TopDown, batch.levels, *self.down(e), rows, rows[roots:])
        return torch.cat([up, down], dim=1)
