"""Rows of unequal length, stored end to end, so that no work is spent on padding."""

from functools import cached_property
from itertools import pairwise
from typing import Any
from warnings import catch_warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device without waiting for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def offsets(counts: np.ndarray) -> np.ndarray:
    """Where each row starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    edges = offsets(counts)
    return np.arange(edges[-1]) + np.repeat(starts - edges[:-1], counts)


def _full_precision(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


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
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def _edges(self) -> Tensor:
        return upload(self.edges, self.device)

    @cached_property
    def _rows(self) -> Tensor:
        return upload(self.rows, self.device)

    @cached_property
    def _columns(self) -> Tensor:
        return upload(self.columns, self.device)

    @cached_property
    def _transposed(self) -> tuple["Ragged", Tensor]:
        narrow = self.columns.astype(np.min_scalar_type(self.width))  # for NumPy's radix sort
        order = np.argsort(narrow, kind="stable")
        counts = np.bincount(self.columns, minlength=self.width)
        pattern = Ragged(counts, self.rows[order], len(self.counts), self.device)
        return pattern, upload(order, self.device)

    def by_row(self, values: Tensor) -> Tensor:
        """(rows, ...) to (P, ...)."""
        return values.index_select(0, self._rows)

    def by_column(self, values: Tensor) -> Tensor:
        """(columns, ...) to (P, ...)."""
        return values.index_select(0, self._columns)

    def sum(self, values: Tensor) -> Tensor:
        total = values.new_zeros(len(self.counts), *values.shape[1:])
        return total.index_add(0, self._rows, values)

    def sum_columns(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.width).index_add(0, self._columns, values)

    def max(self, values: Tensor) -> Tensor:
        """Minus infinity for an empty row."""
        lowest = values.new_full((len(self.counts),), -torch.inf)
        return lowest.scatter_reduce(0, self._rows, values, "amax")

    def logsumexp(self, values: Tensor) -> Tensor:
        values = _full_precision(values)
        top = self.max(values.detach())
        return self.sum((values - self.by_row(top)).exp()).log() + top

    def log_softmax(self, values: Tensor) -> Tensor:
        return values - self.by_row(self.logsumexp(values))

    def softmax(self, values: Tensor) -> Tensor:
        return self.log_softmax(values).exp()

    def dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        """`rows[r] . columns[c]` for each entry: (rows, D) and (columns, D) to (P,)."""
        rows, columns = _full_precision(rows), _full_precision(columns)
        if self._sparse_kernels():
            return _Dot.apply(self, rows, columns)
        return (self.by_row(rows) * self.by_column(columns)).sum(1)

    def mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        """Each row's weighted sum of its columns: (P,) and (columns, D) to (rows, D)."""
        weights, columns = _full_precision(weights), _full_precision(columns)
        if self._sparse_kernels():
            return _Mix.apply(self, weights, columns)
        return self.sum(weights[:, None] * self.by_column(columns))

    def split(self, values: Tensor) -> list[np.ndarray]:
        """One array a row, on the host."""
        return np.split(values.detach().float().cpu().numpy(), self.edges[1:-1])

    def parts(self, row_counts: list[int]) -> list["Ragged"]:
        """The pattern cut into runs of rows."""
        rows = offsets(np.array(row_counts))
        return [
            Ragged(
                self.counts[first:last],
                self.columns[self.edges[first] : self.edges[last]],
                self.width,
                self.device,
            )
            for first, last in pairwise(rows)
        ]

    def _sparse_kernels(self) -> bool:
        """A CPU cannot afford the (P, D) tensor in between; a GPU can, and needs no extra index."""
        return self.device.type == "cpu"

    def _raw_dot(self, rows: Tensor, columns: Tensor) -> Tensor:
        size, zeros = (len(rows), len(columns)), rows.new_zeros(len(self.columns))
        with catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False):  # "CSR is beta"
            pattern = torch.sparse_csr_tensor(
                self._edges, self._columns, zeros, size, check_invariants=False
            )
            return torch.sparse.sampled_addmm(pattern, rows, columns.contiguous().T).values()

    def _raw_mix(self, weights: Tensor, columns: Tensor) -> Tensor:
        return embedding_bag(
            self._columns,
            columns.detach().contiguous(),
            self._edges,
            mode="sum",
            per_sample_weights=weights.detach().contiguous(),
            include_last_offset=True,
        )

    def _raw_mix_rows(self, weights: Tensor, rows: Tensor) -> Tensor:
        transposed, order = self._transposed
        return transposed._raw_mix(weights.index_select(0, order), rows)


class _Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(rows, columns)
        return pattern._raw_dot(rows, columns).clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None]:
        rows, columns = ctx.saved_tensors
        to_columns = ctx.pattern._raw_mix_rows(grad, rows) if ctx.needs_input_grad[2] else None
        return None, ctx.pattern._raw_mix(grad, columns), to_columns


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Ragged, weights: Tensor, columns: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights, columns)
        return pattern._raw_mix(weights, columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        weights, columns = ctx.saved_tensors
        grad = grad.contiguous()
        return None, ctx.pattern._raw_dot(grad, columns), ctx.pattern._raw_mix_rows(weights, grad)
