"""What every model takes.

Letters: I images, B expressions, N nodes, K regions (of one image, or R in all), D features.
Nothing is padded. A batch's nodes are ordered by depth, leaves last, so that each level is a slice
that talks only to its neighbours. Level 0 holds the roots, in the order of the expressions.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nmtree.models.ragged import Ragged, offsets, spans, upload

if TYPE_CHECKING:
    from nmtree.prepared import Prepared


class Evidence(NamedTuple):
    """What a method knows of a dataset's words and regions from elsewhere, such as a pretrained
    network. Equal texts on one image may share their rows."""

    values: np.ndarray  # (rows, C): for one text after another, the regions of its image
    of_nodes: np.ndarray  # where each node's rows start; -1 if it has none
    of_expressions: np.ndarray  # and those of each whole expression

    def on(self, pattern: Ragged, starts: np.ndarray) -> np.ndarray:
        """(P, C): for each row of `pattern`, the values that start there, or zeros."""
        found = np.zeros((len(pattern.columns), self.values.shape[1]), np.float32)
        has = starts >= 0
        found[has.repeat(pattern.counts)] = self.values[spans(starts[has], pattern.counts[has])]
        return found


class Level(NamedTuple):
    """The nodes of one depth."""

    size: int
    parents: int  # the non-leaves of the level above
    parent: Tensor  # (size,): each node's parent, as a place in the level above
    non_leaves: int  # they come first
    children: Tensor  # for each node of the level below: its parent, as a place in this one


class Batch:
    """Some expressions and their images. Each model builds only the indices that it reads."""

    def __init__(self, data: "Prepared", expressions: np.ndarray, device: torch.device) -> None:
        self.data, self.device = data, device
        self.expressions = expressions[np.argsort(data.node_count[expressions] == 1, kind="stable")]
        self.images, image = np.unique(data.image[self.expressions], return_inverse=True)
        counts = data.region_count[self.images]
        self.regions = spans(data.region_start[self.images], counts)  # their numbers in `data`
        of_images = Ragged(counts, np.arange(len(self.regions)), len(self.regions), device)
        self.candidates = of_images.select(image)  # (B, K): the pattern of a model's scores

        lengths = data.node_count[self.expressions]
        words = spans(data.node_start[self.expressions], lengths)
        order = np.lexsort((data.is_leaf[words], data.depth[words]))
        self.nodes = words[order]  # their numbers in `data`
        self.place = np.argsort(order)  # of each word, expression by expression
        self.words = Ragged(lengths, self.place, len(order), device)  # (B, N)
        self.owner = self.words.rows[order]  # each node's expression
        self.depth = data.depth[self.nodes]
        above = self.words.edges[self.owner] + data.parent[self.nodes]
        self.parent = np.where(self.depth > 0, self.place[above], -1)
        self.non_leaves = np.flatnonzero(~data.is_leaf[self.nodes])
        self.inner = self.non_leaves[self.non_leaves >= len(self)]  # those that are Sum or Comp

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
        return self.data.spelt("word", self.nodes)

    # Regions

    @cached_property
    def location(self) -> Tensor:
        return self.send(self.data.location[self.regions])

    @cached_property
    def node_regions(self) -> Ragged:
        """(N, K): the pattern of every node's scores."""
        return self.candidates.select(self.owner)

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

    def evidence(self, name: str) -> Tensor:
        """(P, C), on `node_regions`: a source's numbers for each node; zeros where it has none."""
        source = self.data.evidence[name]
        return self.send(source.on(self.node_regions, source.of_nodes[self.nodes]))

    def whole_evidence(self, name: str) -> Tensor:
        """(P, C), on `candidates`: the same for each whole expression."""
        source = self.data.evidence[name]
        return self.send(source.on(self.candidates, source.of_expressions[self.expressions]))

    # Trees

    def per_level(self, nodes: Any, weights: np.ndarray | None = None) -> list[int]:
        """How many of `nodes` each level has, or the sum of their `weights`."""
        return np.bincount(self.depth[nodes], weights, self.depth[-1] + 1).astype(int).tolist()

    @cached_property
    def levels(self) -> list[Level]:
        sizes, parents = self.per_level(slice(None)), [0, *self.per_level(self.non_leaves)]
        parent = self.send(self.parent - offsets(sizes)[self.depth - 1]).split([*sizes, 0])
        return list(map(Level, sizes, parents, parent, parents[1:], parent[1:]))

    @cached_property
    def parent_entries(self) -> tuple[Tensor, ...]:
        """For each level's entries of `node_regions`: their parents', within the level above."""
        pattern, above = self.node_regions, self.depth.searchsorted(self.depth - 1)
        entries = spans(pattern.edges[self.parent] - pattern.edges[above], pattern.counts)
        return self.send(entries).split(self.per_level(slice(None), pattern.counts))

    @cached_property
    def subtrees(self) -> Ragged:
        """A row for each node, over itself and everything below it."""
        steps, parent = [np.arange(len(self.nodes))], np.append(self.parent, -1)
        for _ in range(self.depth[-1]):
            steps.append(parent[steps[-1]])
        paths = np.stack(steps, axis=1)  # from each node up to its root, and then -1
        return Ragged(self.depth + 1, paths[paths >= 0], len(paths), self.device).transposed[0]


class Sequences:
    """Each expression's words, or those that `keep` (N,) marks, in the packed order of an LSTM:
    step by step, longest sequences first."""

    def __init__(self, batch: Batch, keep: np.ndarray | None = None) -> None:
        nodes = batch.place if keep is None else batch.place[keep[batch.place]]
        owner = batch.owner[nodes]
        lengths = np.bincount(owner, minlength=len(batch))
        step = spans(np.zeros_like(lengths), lengths)
        order = np.lexsort((-lengths[owner], step))
        self.words, self.nodes = batch.words, batch.send(nodes[order])
        self.position = batch.send(np.argsort(order))  # of each word
        self.owners = batch.send(owner[order][: np.count_nonzero(lengths)])
        self._sizes = torch.from_numpy(np.bincount(step))

    def pack(self, values: Tensor) -> PackedSequence:
        return PackedSequence(values.index_select(0, self.nodes), self._sizes)

    def attend(self, logits: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
        """Each expression's sum (B, E) of e (N, E) under a softmax of packed logits, and the
        softmax's weights (N,). All words must have been kept."""
        alpha = self.words.softmax(logits.index_select(0, self.position))
        return self.words.mix(alpha, e), self.words.sum_columns(alpha.detach())
