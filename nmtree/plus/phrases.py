"""A batch's trees as phrases: nouns, and the links that say something about them.

A *clause* is a noun with its links, and its depth counts the nouns above it. Scores lie on
`Phrases.regions`, which has a row for each of the M phrases, over the K regions of its image.
"""

import numpy as np
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.plus.evidence import CLOSE_UP, FOUND, SIMILARITY
from nmtree.plus.grammar import COPULAS, LINK_HEADS, NEGATION, NOUN_HEADS
from nmtree.plus.nouns import ordinal


class Phrases:
    """Phrases are numbered as their heads are among the batch's nodes: by depth, roots first."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        labels = batch.data.spelt("dependency", batch.nodes).astype(str)
        is_head, is_noun = np.isin(labels, NOUN_HEADS + LINK_HEADS), np.isin(labels, NOUN_HEADS)
        self.heads = heads = np.flatnonzero(is_head)
        self.nodes = batch.nodes[heads]  # their numbers in the dataset
        self.regions = batch.node_regions.select(heads)
        number, own = is_head.cumsum() - 1, np.arange(len(heads))

        # By expression: the kind of question, or "" if a person asked it
        kinds = batch.data.kinds
        self.kinds = np.array([kinds[row] if kinds else "" for row in batch.expressions])

        # By node
        self.of_node = np.where(is_head, number, number[batch.parent])
        self.negates = np.char.startswith(labels, NEGATION)
        self.ordinal = np.array([ordinal(word) for word in batch.spelling])

        # By phrase. A root is its own parent.
        self.is_noun = is_noun[heads]
        self.is_root = own < len(batch)
        self.parent = np.where(self.is_root, own, number[batch.parent[heads]])
        self.noun = np.where(self.is_noun, own, self.parent)
        self.depth = np.bincount(batch.subtrees.columns, is_noun[batch.subtrees.rows])[heads] - 1
        self.is_object = self.is_noun & ~self.is_noun[self.parent]
        self.is_apposition = self.is_noun & ~self.is_object & ~self.is_root  # "man, red shirt"
        self.object_count = np.bincount(self.parent[self.is_object], minlength=len(heads))
        self.inner = np.flatnonzero(self.object_count)  # the links that are Sum or Comp
        self.equates = np.isin(labels[heads], COPULAS)  # its object is its own noun's thing
        self.is_negated = np.bincount(self.of_node, self.negates) % 2 == 1
        # A negated link is read apart: in "man not on the left", "man" must not hear "left".
        self.clause = np.where(self.is_negated, own, self.noun)
        ranks = np.zeros_like(own)
        np.maximum.at(ranks, self.clause[self.of_node], self.ordinal)
        self.rank = ranks[self.clause]  # the one that its clause asks for, from 0
        found = batch.data.evidence.get(FOUND)
        self.has_own_regions = found.of_nodes[self.nodes] >= 0 if found else own < 0

        # By entry of `regions`: where the same region lies in another phrase's row
        self.at_parent = batch.send(self.regions.entries(self.parent))
        self.at_noun = batch.send(self.regions.entries(self.noun))

    def each(self, values: np.ndarray) -> Tensor:
        """From one value a phrase to one for each of its regions."""
        return self.regions.by_row(self.batch.send(values))

    def from_below(self, values: Tensor, chosen: np.ndarray) -> Tensor:
        """For each phrase, the sum over its chosen children."""
        values = values * self.each(chosen)
        return values.new_zeros(len(values)).index_add(0, self.at_parent, values)

    def over_clause(self, values: Tensor) -> Tensor:
        """For each phrase, the sum over its noun and that noun's links."""
        return (values + self.from_below(values, ~self.is_noun)).index_select(0, self.at_noun)

    def less_best(self, values: Tensor) -> Tensor:
        return values - self.regions.by_row(self.regions.max(values))

    def evidence(self, name: str) -> Tensor:
        """(P, views). Of a similarity, a link keeps what it adds: "red cup" less "cup"."""
        source = self.batch.data.evidence[name]
        starts = source.of_nodes[self.nodes]
        found = source.on(self.regions, starts)
        if name in (SIMILARITY, CLOSE_UP):
            of_nouns = np.where(self.is_noun | (starts < 0), -1, starts[self.noun])
            found -= source.on(self.regions, of_nouns)
        return self.batch.send(found)
