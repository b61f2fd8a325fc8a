"""What every model takes.

Letters: I images, B expressions, N nodes, K regions (of one image, or R in all), D features.
Nothing is padded. A batch's nodes are ordered by depth, leaves last, so that each
level is a slice that talks only to the level above it. Level 0 holds the roots, in the order of
the batch's expressions.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nmtree.models.ragged import Ragged, offsets, spans, upload

if TYPE_CHECKING:
    from nmtree.prepared import Prepared


class Level(NamedTuple):
    size: int
    non_leaves: int  # they come first
    parent: Tensor  # (size,) places in the level above


class Batch:
    """Some expressions and their images. Each model builds only the indices that it reads."""

    def __init__(self, data: "Prepared", expressions: np.ndarray, device: torch.device) -> None:
        self.data, self.device = data, device
        self.expressions = expressions[np.argsort(data.node_count[expressions] == 1, kind="stable")]
        self.images, self._image = np.unique(data.image[self.expressions], return_inverse=True)
        self._region_counts = data.region_count[self.images]
        self._region_starts = offsets(self._region_counts)
        self.regions = spans(data.region_start[self.images], self._region_counts)

        lengths = data.node_count[self.expressions]
        self._in_word_order = spans(data.node_start[self.expressions], lengths)
        order = np.argsort(
            2 * data.depth[self._in_word_order] + data.is_leaf[self._in_word_order], kind="stable"
        )
        self.place = np.argsort(order)  # of each word, expression by expression
        self.nodes = self._in_word_order[order]  # their numbers in `data`
        self.words = Ragged(lengths, self.place, len(order), device)  # (B, N)
        self.owner = self.words.rows[order]
        above = self.words.edges[self.owner] + data.parent[self.nodes].clip(0)
        self.parent = np.where(data.parent[self.nodes] < 0, -1, self.place[above])
        self._level_sizes = np.bincount(data.depth[self.nodes])
        self._level_starts = offsets(self._level_sizes)

    def __len__(self) -> int:
        return len(self.expressions)

    def send(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def of_nodes(self, values: np.ndarray) -> Tensor:
        return self.send(values[self.nodes])

    @property
    def targets(self) -> np.ndarray:
        """(B,): each expression's right region, within its image."""
        return self.data.target[self.expressions]

    @property
    def spelling(self) -> np.ndarray:
        """(N,): each node's word, as text."""
        return self.data.spelling[self.nodes]

    @cached_property
    def location(self) -> Tensor:
        return self.send(self.data.location[self.regions])

    def categories(self, count: int) -> Tensor:
        """(R, count): each region's probability of each category; one-hot where it is known."""
        return self.send(self.data.category_probabilities(self.regions, count))

    def with_regions(self, nodes: np.ndarray) -> Ragged:
        """A row for each of `nodes`, over the regions of its image."""
        image = self._image[self.owner[nodes]]
        counts = self._region_counts[image]
        columns = spans(self._region_starts[image], counts)
        return Ragged(counts, columns, len(self.regions), self.device)

    @cached_property
    def candidates(self) -> Ragged:
        """(B, K): the pattern of a model's scores."""
        return self.with_regions(np.arange(len(self)))

    @cached_property
    def is_choice(self) -> np.ndarray:
        """Which entries of `candidates` may be the answer."""
        choices = self.data.choices[self.expressions]
        allowed = np.full(self.candidates.edges[-1], choices.size == 0)
        allowed[self.candidates.edges[:-1, None] + choices] = True
        return allowed

    @cached_property
    def subject_object(self) -> Ragged:
        """A row for each entry of `candidates`, over the entries that may be its object."""
        pattern = self.candidates
        first = self.data.first_object[self.data.image[self.expressions]]
        counts = (pattern.counts - first)[pattern.rows] * self.is_choice
        columns = spans((pattern.edges[:-1] + first)[pattern.rows], counts)
        return Ragged(counts, columns, len(counts), self.device)

    # Trees

    @cached_property
    def distinct_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """One node for each distinct (word, tag, dependency), and every node's place among them."""
        word = self.data.symbol if self.data.word_looks.size else self.data.word
        ids = [values[self.nodes] for values in (word, self.data.tag, self.data.dependency)]
        keys = np.ravel_multi_index(ids, [values.max() + 1 for values in ids])
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    @cached_property
    def levels(self) -> list[Level]:
        depth = self.data.depth[self.nodes]
        non_leaves = np.bincount(depth, ~self.data.is_leaf[self.nodes]).astype(int).tolist()
        sizes = self._level_sizes.tolist()
        parents = self.send(self.parent - self._level_starts[depth - 1]).split(sizes)
        return [Level(*level) for level in zip(sizes, non_leaves, parents, strict=True)]

    @cached_property
    def non_leaves(self) -> np.ndarray:
        return np.flatnonzero(~self.data.is_leaf[self.nodes])

    @cached_property
    def inner(self) -> np.ndarray:
        """The nodes that are Sum or Comp: neither leaf nor root."""
        return self.non_leaves[self.non_leaves >= len(self)]

    @cached_property
    def inner_counts(self) -> list[int]:
        """How many of `inner` each level has."""
        return [0] + [level.non_leaves for level in self.levels[1:]]

    @cached_property
    def inner_regions(self) -> Ragged:
        """A row for each of `inner`, over the regions of its image."""
        return self.with_regions(self.inner)

    def subtrees(self, nodes: np.ndarray) -> Ragged:
        """A row for each of `nodes` (in rising order), over itself and everything below it."""
        top, member = self._ancestry
        counts = np.bincount(top, minlength=len(self.nodes))
        columns = member[spans(offsets(counts)[nodes], counts[nodes])]
        return Ragged(counts[nodes], columns, len(self.nodes), self.device)

    @cached_property
    def _ancestry(self) -> tuple[np.ndarray, np.ndarray]:
        tops, members = [np.arange(len(self.nodes))], [np.arange(len(self.nodes))]
        while (rising := self.parent[tops[-1]] >= 0).any():
            tops.append(self.parent[tops[-1][rising]])
            members.append(members[-1][rising])
        top, member = np.concatenate(tops), np.concatenate(members)
        order = np.argsort(top, kind="stable")
        return top[order], member[order]

    @cached_property
    def node_regions(self) -> Ragged:
        """(N, K): the pattern of every node's scores."""
        return self.with_regions(np.arange(len(self.nodes)))

    @cached_property
    def level_entries(self) -> list[int]:
        """How many entries of `node_regions` each level has."""
        return np.diff(self.node_regions.edges[self._level_starts]).tolist()

    @cached_property
    def inner_entries(self) -> list[int]:
        """How many entries of `inner_regions` each level has."""
        return np.diff(self.inner_regions.edges[offsets(np.array(self.inner_counts))]).tolist()

    @cached_property
    def _upper(self) -> np.ndarray:
        """The roots and the inner nodes."""
        return np.concatenate([np.arange(len(self)), self.inner])

    @cached_property
    def upper_entries(self) -> list[int]:
        """How many entries of `node_regions` the roots have, and then each level's inner nodes."""
        return [self.level_entries[0], *self.inner_entries[1:-1]]

    def entries(self, nodes: np.ndarray) -> Tensor:
        """Where the rows of these nodes lie on `node_regions`."""
        return self.send(spans(self.node_regions.edges[nodes], self.node_regions.counts[nodes]))

    def upper(self, values: Tensor) -> Tensor:
        """From `node_regions` to the entries of the roots, and then of each level's inner nodes."""
        return values.index_select(0, self.entries(self._upper))

    @cached_property
    def upper_parents(self) -> tuple[Tensor, ...]:
        """Level by level, for each (inner node, region): where (parent, region) is a level up."""
        edges, above = self.node_regions.edges, self.data.depth[self.nodes[self.inner]] - 1
        starts = edges[self.parent[self.inner]] - edges[self._level_starts[above]]
        return self.send(spans(starts, self.inner_regions.counts)).split(self.inner_entries)

    def sum_of_leaves(self, values: Tensor) -> Tensor:
        """Like `upper`, but each node gets the sum of `values` over its leaf children."""
        nodes, counts = self._upper, self.node_regions.counts
        leaves = np.flatnonzero(self.data.is_leaf[self.nodes] & (self.parent >= 0))
        starts = offsets(counts[nodes])[np.searchsorted(nodes, self.parent[leaves])]
        own = values.index_select(0, self.entries(leaves))
        total = values.new_zeros(sum(self.upper_entries))
        return total.index_add_(0, self.send(spans(starts, counts[leaves])), own)

    # A method's evidence

    def evidence(self, name: str) -> Tensor:
        """(P, C), on `node_regions`: a source's numbers for each node; zeros where it has none."""
        source = self.data.evidence[name]
        return self.send(source.on(self.node_regions, source.of_nodes[self.nodes]))

    def whole_evidence(self, name: str) -> Tensor:
        """(P, C), on `candidates`: the same for each whole expression."""
        source = self.data.evidence[name]
        return self.send(source.on(self.candidates, source.of_expressions[self.expressions]))

    def sum_over_nodes(self, values: Tensor) -> Tensor:
        """From `node_regions` to `candidates`."""
        entries = spans(self.candidates.edges[self.owner], self.node_regions.counts)
        return values.new_zeros(self.level_entries[0]).index_add(0, self.send(entries), values)

    # Words in their order

    def sequences(self, role: int | None = None) -> "Sequences":
        """Each expression's words, or only those of one role, laid out for an LSTM."""
        keep = slice(None) if role is None else self.data.role[self._in_word_order] == role
        return Sequences(self.place[keep], self.words.rows[keep], self)


class Sequences:
    """The packed order of an LSTM: step by step, longest sequences first."""

    def __init__(self, nodes: np.ndarray, owner: np.ndarray, batch: Batch) -> None:
        lengths = np.bincount(owner, minlength=len(batch))
        step = spans(np.zeros_like(lengths), lengths)
        order = np.lexsort((-lengths[owner], step))
        self.nodes = batch.send(nodes[order])
        self.position = batch.send(np.argsort(nodes[order]))  # of each node, if all are here
        self.owners = batch.send(owner[order][: np.count_nonzero(lengths)])
        self._sizes = torch.from_numpy(np.bincount(step))

    def pack(self, values: Tensor) -> PackedSequence:
        return PackedSequence(values.index_select(0, self.nodes), self._sizes)
