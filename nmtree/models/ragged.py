"""Rows of unequal length, stored end to end, so that no work is spent on padding."""

from functools import cached_property
from typing import Any
from warnings import catch_warnings

import numpy as np
import torch
from torch import Tensor

_FEW_ENTRIES = 3000  # below this, a sparse matrix takes longer to set up than it saves


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device without waiting for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def offsets(counts: np.ndarray) -> np.ndarray:
    """Where each row starts, and where the last one ends."""
    edges = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=edges[1:])
    return edges


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    edges = offsets(counts)
    return np.arange(edges[-1]) + (starts - edges[:-1]).repeat(counts)


def full_precision(values: Tensor) -> Tensor:
    return values if values.element_size() >= 4 else values.float()


def _detached(values: Tensor) -> Tensor:
    return values.detach() if values.requires_grad else values


class Ragged:
    """A sparse pattern of P entries: each row meets a few of `width` columns.

    A row may be a node and its columns the regions of its image, or the nodes of its subtree.
    Values on the pattern are flat tensors of shape (P,).
    """

    def __init__(
        self, counts: np.ndarray, columns: np.ndarray, width: int, device: torch.device
    ) -> None:
        self.counts, self.columns, self.width, self.device = counts, columns, width, device
        self.edges = offsets(counts)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.counts)).repeat(self.counts)

    @cached_property
    def _row_length(self) -> int:
        """If all rows have the same, they are a matrix, which has faster kernels. Otherwise 0."""
        lengths = set(self.counts.tolist())
        return lengths.pop() if len(lengths) == 1 else 0

    @cached_property
    def _starts(self) -> Tensor:
        return upload(self.edges[:-1], self.device)

    @cached_property
    def _rows(self) -> Tensor:
        return upload(self.rows, self.device)

    @cached_property
    def _columns(self) -> Tensor:
        return upload(self.columns, self.device)

    @cached_property
    def _transposed(self) -> tuple["Ragged", Tensor]:
        narrow = self.columns.astype(np.min_scalar_type(self.width))  # for NumPy's radix sort
        order = narrow.argsort(kind="stable")
        counts = np.bincount(self.columns, minlength=self.width)
        pattern = Ragged(counts, self.rows.take(order), len(self.counts), self.device)
        return pattern, upload(order, self.device)

    def by_row(self, values: Tensor) -> Tensor:
        """(rows, ...) to (P, ...)."""
        return values.index_select(0, self._rows)

    def by_column(self, values: Tensor) -> Tensor:
        """(columns, ...) to (P, ...)."""
        return values.index_select(0, self._columns)

    def sum(self, values: Tensor) -> Tensor:
        if self._row_length:
            return values.reshape(-1, self._row_length, *values.shape[1:]).sum(1)
        total = values.new_zeros(len(self.counts), *values.shape[1:])
        return total.index_add_(0, self._rows, values)

    def sum_columns(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.width).index_add(0, self._columns, values)

    def max(self, values: Tensor) -> Tensor:
        """Minus infinity for an empty row."""
        lowest = values.new_full((len(self.counts),), -torch.inf)
        return lowest.scatter_reduce_(0, self._rows, values, "amax")

    def logsumexp(self, values: Tensor) -> Tensor:
        values = full_precision(values)
        top = self.max(values.detach())
        return self.sum((values - self.by_row(top)).exp()).log() + top

    def log_softmax(self, values: Tensor) -> Tensor:
        if self._row_length:
            return full_precision(values).reshape(-1, self._row_length).log_softmax(1).view(-1)
        return values - self.by_row(self.logsumexp(values))

    def softmax(self, values: Tensor) -> Tensor:
        if self._row_length:
            return full_precision(values).reshape(-1, self._row_length).softmax(1).view(-1)
        return _Softmax.apply(self, full_precision(values))

    def dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        """`rows[r] . columns[c]` for each entry: (rows, D) and (columns, D) to (P,)."""
        return _Dot.apply(self, full_precision(rows), full_precision(columns).contiguous())

    def mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        """Each row's weighted sum of its columns: (P,) and (columns, D) to (rows, D)."""
        return _Mix.apply(self, full_precision(weights), full_precision(columns).contiguous())

    def split(self, values: Tensor) -> list[np.ndarray]:
        """One array a row, on the host."""
        return np.split(values.detach().float().cpu().numpy(), self.edges[1:-1])

    def parts(self, row_counts: list[int]) -> list["Ragged"]:
        """The pattern cut into runs of rows."""
        firsts = offsets(np.array(row_counts))
        entries, part = self.edges[firsts], np.repeat(np.arange(len(row_counts)), row_counts)
        sizes = np.diff(entries).tolist()
        rows = upload(self.rows - firsts[part][self.rows], self.device).split(sizes)
        starts = upload(self.edges[:-1] - entries[part], self.device).split(row_counts)
        parts = []
        for n, columns in enumerate(self._columns.split(sizes)):
            counts, own = self.counts[firsts[n] : firsts[n + 1]], slice(entries[n], entries[n + 1])
            parts.append(Ragged(counts, self.columns[own], self.width, self.device))
            parts[-1]._rows, parts[-1]._columns, parts[-1]._starts = rows[n], columns, starts[n]
        return parts

    # Kernels for autograd functions: they record no gradient, and take contiguous `columns`.

    def _sparse_kernels(self) -> bool:
        """A CPU cannot afford the (P, D) tensor in between; a GPU can, and needs no extra index."""
        return self.device.type == "cpu"

    def totals(self, values: Tensor) -> Tensor:
        """`sum`, as a column (rows, 1)."""
        if self._row_length:
            return values.view(-1, self._row_length).sum(1, keepdim=True)
        return self.sum(values).unsqueeze_(1)

    def raw_softmax(self, values: Tensor) -> Tensor:
        if self._row_length:
            return self.softmax(values)
        weights = (values - self.by_row(self.max(values))).exp_()
        return weights.div_(self.by_row(self.sum(weights)))

    def softmax_gradient(self, weights: Tensor, of_weights: Tensor) -> Tensor:
        weighted = of_weights * weights
        return weighted.addcmul_(weights, self.by_row(self.sum(weighted)), value=-1)

    def raw_dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        if not self._sparse_kernels():
            return self.by_row(rows).mul_(self.by_column(columns)).sum(1)
        if len(self.columns) < _FEW_ENTRIES:  # the derivative of `raw_mix` by its weights is this
            derivative = torch.ops.aten._embedding_bag_per_sample_weights_backward.default
            return derivative(rows, columns, self._columns, self._starts, self._rows, 0)
        zeros, size = rows.new_zeros(len(self.columns)), (len(rows), len(columns))
        with catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False):  # "CSR is beta"
            pattern = torch.sparse_csr_tensor(
                torch.from_numpy(self.edges), self._columns, zeros, size, check_invariants=False
            )
            torch.sparse.sampled_addmm(pattern, rows, columns.T, out=pattern)
        return zeros

    def raw_mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        if not self._sparse_kernels():
            return self.sum(weights[:, None] * self.by_column(columns))
        columns, weights = _detached(columns), _detached(weights).contiguous()
        return torch.embedding_bag(columns, self._columns, self._starts, False, 0, False, weights)[
            0
        ]

    def raw_mix_rows(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Each column's weighted sum of its rows: (P,) and (rows, D) to (columns, D)."""
        if not self._sparse_kernels():
            total = rows.new_zeros(self.width, rows.shape[1])
            return total.index_add_(0, self._columns, weights[:, None] * self.by_row(rows))
        transposed, order = self._transposed
        return transposed.raw_mix(weights.index_select(0, order), rows.contiguous())


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, values: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights := pattern.raw_softmax(values))
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.pattern.softmax_gradient(*ctx.saved_tensors, grad)


class _Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(rows, columns)
        return pattern.raw_dot(rows, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None]:
        rows, columns = ctx.saved_tensors
        to_columns = ctx.pattern.raw_mix_rows(grad, rows) if ctx.needs_input_grad[2] else None
        return None, ctx.pattern.raw_mix(grad, columns), to_columns


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, weights: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights, columns)
        return pattern.raw_mix(weights, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None]:
        weights, columns = ctx.saved_tensors
        grad = grad.contiguous()
        to_columns = ctx.pattern.raw_mix_rows(weights, grad) if ctx.needs_input_grad[2] else None
        return None, ctx.pattern.raw_dot(grad, columns), to_columns
