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
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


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

    def entries(self, rows: Any) -> np.ndarray:
        """Where some rows lie."""
        return spans(self.edges[:-1][rows], self.counts[rows])

    def select(self, rows: Any) -> "Ragged":
        """The pattern of some rows."""
        return Ragged(self.counts[rows], self.columns[self.entries(rows)], self.width, self.device)

    def parts(self, row_counts: list[int]) -> list["Ragged"]:
        """The pattern cut into runs of rows."""
        return [self.select(slice(*ends)) for ends in pairwise(offsets(row_counts))]

    @cached_property
    def transposed(self) -> tuple["Ragged", np.ndarray]:
        """The pattern with rows and columns exchanged, and where its entries lie in this one."""
        narrow = self.columns.astype(np.min_scalar_type(self.width))  # for NumPy's radix sort
        order = narrow.argsort(kind="stable")
        counts = np.bincount(self.columns, minlength=self.width)
        return Ragged(counts, self.rows[order], len(self.counts), self.device), order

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
        if len(set(self.counts.tolist())) == 1:  # a matrix, which has a faster kernel
            return values.reshape(len(self.counts), -1).softmax(1).flatten()
        weights = (values - self.by_row(self.max(values.detach()))).exp()
        return weights / self.by_row(self.sum(weights))

    def dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        """`rows[r] . columns[c]` for each entry: (rows, D) and (columns, D) to (P,)."""
        if self._has_sparse_kernels():
            return _Sparse.apply(self, rows, columns)
        return (self.by_row(full_precision(rows)) * self.by_column(full_precision(columns))).sum(1)

    def mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        """Each row's weighted sum of its columns: (P,) and (columns, D) to (rows, D)."""
        if self._has_sparse_kernels():
            return _Sparse.apply(self, weights, columns)
        return self.sum(weights[:, None] * self.by_column(full_precision(columns)))

    def _has_sparse_kernels(self) -> bool:
        """A CPU cannot afford the (P, D) tensors of `dot` and `mix`."""
        return self.device.type == "cpu"

    def _kernel(self, first: Tensor, columns: Tensor) -> Tensor:
        """`mix` if `first` holds weights, and `dot` if it holds rows."""
        first = full_precision(first.detach()).contiguous()
        columns = full_precision(columns.detach()).contiguous()
        starts = torch.from_numpy(self.edges[:-1])
        if first.ndim == 1:
            return torch.embedding_bag(columns, self._columns, starts, per_sample_weights=first)[0]
        if len(self.columns) < _FEW_ENTRIES:
            dot = torch.ops.aten._embedding_bag_per_sample_weights_backward.default
            return dot(first, columns, self._columns, starts, self._rows, 0)
        values, size = first.new_zeros(len(self.columns)), (len(first), len(columns))
        with catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False):  # "CSR is beta"
            matrix = torch.sparse_csr_tensor(
                torch.from_numpy(self.edges), self._columns, values, size
            )
            torch.sparse.sampled_addmm(matrix, first, columns.T, out=matrix)
        return values


class _Sparse(torch.autograd.Function):
    """The kernels record no gradient, but `dot` and `mix` are each other's derivative."""

    @staticmethod
    def forward(ctx: Any, pattern: Ragged, first: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(first, columns)
        return pattern._kernel(first, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, columns = ctx.saved_tensors
        grad_columns = None
        if ctx.needs_input_grad[2]:
            weights, rows = (first, grad) if first.ndim == 1 else (grad, first)
            transposed, order = ctx.pattern.transposed
            grad_columns = transposed._kernel(
                weights.index_select(0, torch.from_numpy(order)), rows
            )
        return None, ctx.pattern._kernel(grad, columns), grad_columns
