"""Rows of unequal length, stored end to end, so that no work is spent on padding."""

from functools import cached_property
from itertools import pairwise
from typing import Any
from warnings import catch_warnings

import numpy as np
import torch
from torch import Tensor

_FEW_ENTRIES = 3000  # below this, a sparse matrix takes longer to set up than it saves


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device without waiting for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (
        tensor.pin_memory().to(device, non_blocking=True)
        if device.type == "cuda"
        else tensor.to(device)
    )


def offsets(counts: Any) -> np.ndarray:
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
    def _rows(self) -> Tensor:
        return upload(self.rows, self.device)

    @cached_property
    def _columns(self) -> Tensor:
        return upload(self.columns, self.device)

    @cached_property
    def _row_length(self) -> int:
        """If all rows have the same, they are a matrix, which has faster kernels. Otherwise 0."""
        lengths = set(self.counts.tolist())
        return lengths.pop() if len(lengths) == 1 else 0

    def entries(self, rows: Any) -> np.ndarray:
        """Where some rows lie."""
        return spans(self.edges[:-1][rows], self.counts[rows])

    def select(self, rows: Any) -> "Ragged":
        """The pattern of some rows."""
        return Ragged(self.counts[rows], self.columns[self.entries(rows)], self.width, self.device)

    def parts(self, row_counts: list[int]) -> list["Ragged"]:
        """The pattern cut into runs of rows."""
        return [self.select(slice(*ends)) for ends in pairwise(offsets(row_counts))]

    def by_row(self, values: Tensor) -> Tensor:
        """(rows, ...) to (P, ...)."""
        return values.index_select(0, self._rows)

    def by_column(self, values: Tensor) -> Tensor:
        """(columns, ...) to (P, ...)."""
        return values.index_select(0, self._columns)

    def sum(self, values: Tensor) -> Tensor:
        """(P, ...) to (rows, ...)."""
        total = values.new_zeros(len(self.counts), *values.shape[1:])
        return total.index_add_(0, self._rows, values)

    def sum_columns(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.width).index_add_(0, self._columns, values)

    def max(self, values: Tensor) -> Tensor:
        """Minus infinity for an empty row."""
        lowest = values.new_full((len(self.counts),), -torch.inf)
        return lowest.scatter_reduce_(0, self._rows, values, "amax")

    def argmax(self, values: Tensor) -> np.ndarray:
        """The place of the first maximum within each row, on the host. No row may be empty."""
        found, starts = full_precision(values.detach()).cpu().numpy(), self.edges[:-1]
        is_top = ~(found < np.maximum.reduceat(found, starts)[self.rows])
        tops = np.flatnonzero(is_top)
        return tops[np.searchsorted(tops, starts)] - starts

    def logsumexp(self, values: Tensor) -> Tensor:
        values = full_precision(values)
        top = self.max(values.detach())
        return self.sum((values - self.by_row(top)).exp()).log() + top

    def log_softmax(self, values: Tensor) -> Tensor:
        return values - self.by_row(self.logsumexp(values))

    def softmax(self, values: Tensor) -> Tensor:
        values = full_precision(values)
        if self._row_length:
            return values.reshape(-1, self._row_length).softmax(1).view(-1)
        weights = (values - self.by_row(self.max(values.detach()))).exp()
        return weights / self.by_row(self.sum(weights))

    def dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        """`rows[r] . columns[c]` for each entry: (rows, D) and (columns, D) to (P,)."""
        rows, columns = full_precision(rows), full_precision(columns).contiguous()
        if self._has_sparse_kernels():
            return _Dot.apply(self, rows, columns)
        return (self.by_row(rows) * self.by_column(columns)).sum(1)

    def mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        """Each row's weighted sum of its columns: (P,) and (columns, D) to (rows, D)."""
        weights, columns = full_precision(weights), full_precision(columns).contiguous()
        if self._has_sparse_kernels():
            return _Mix.apply(self, weights, columns)
        return self.sum(weights[:, None] * self.by_column(columns))

    # A CPU cannot afford the (P, D) tensors of `dot` and `mix`, so it takes sparse kernels.
    # They record no gradient; each of the two operations is the other's derivative.

    def _has_sparse_kernels(self) -> bool:
        return self.device.type == "cpu"

    @cached_property
    def _starts(self) -> Tensor:
        return torch.from_numpy(self.edges[:-1])

    @cached_property
    def _transposed(self) -> tuple["Ragged", Tensor]:
        narrow = self.columns.astype(np.min_scalar_type(self.width))  # for NumPy's radix sort
        order = narrow.argsort(kind="stable")
        counts = np.bincount(self.columns, minlength=self.width)
        return Ragged(counts, self.rows[order], len(self.counts), self.device), torch.from_numpy(
            order
        )

    def _dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        if len(self.columns) < _FEW_ENTRIES:
            kernel = torch.ops.aten._embedding_bag_per_sample_weights_backward.default
            return kernel(rows.contiguous(), columns, self._columns, self._starts, self._rows, 0)
        values, size = rows.new_zeros(len(self.columns)), (len(rows), len(columns))
        with catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False):  # "CSR is beta"
            matrix = torch.sparse_csr_tensor(
                torch.from_numpy(self.edges), self._columns, values, size, check_invariants=False
            )
            torch.sparse.sampled_addmm(matrix, rows, columns.T, out=matrix)
        return values

    def _mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        weights, columns = weights.detach().contiguous(), columns.detach().contiguous()
        return torch.embedding_bag(
            columns, self._columns, self._starts, per_sample_weights=weights
        )[0]

    def _mix_rows(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Each column's weighted sum of its rows: (P,) and (rows, D) to (columns, D)."""
        transposed, order = self._transposed
        return transposed._mix(weights.index_select(0, order), rows)


class _Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(rows, columns)
        return pattern._dot(rows, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, columns = ctx.saved_tensors
        grad_columns = ctx.pattern._mix_rows(grad, rows) if ctx.needs_input_grad[2] else None
        return None, ctx.pattern._mix(grad, columns), grad_columns


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, weights: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights, columns)
        return pattern._mix(weights, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weights, columns = ctx.saved_tensors
        grad_columns = ctx.pattern._mix_rows(weights, grad) if ctx.needs_input_grad[2] else None
        return None, ctx.pattern._dot(grad, columns), grad_columns
