"""A batch's trees as phrases: nouns, and the links that say something about them.

Letters: M phrases, K regions of an image, B expressions.
"""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged, offsets, spans

# Evidence that only `nmtree.ground` adds: for a noun, 1 at the only regions that it can mean.
FOUND = "found"
# Dependency labels: of the heads of nouns and of links, and of a negation, which may head a link.
NEGATION, COPULA = "neg", "cop"
COPULAS = (COPULA, f"{NEGATION}:{COPULA}")  # "who is (not) a woman"
NOUN_HEADS = ("ROOT", "pobj", "appos")
LINK_HEADS = ("prep", "amod", f"{NEGATION}:prep", *COPULAS)
_IN_WORDS = ["second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]


def ordinal(word: str) -> int:
    """How many things come before the one that an ordinal means; 0 for any other word."""
    if figures := re.fullmatch(r"([1-9][0-9]{0,3})(?:st|nd|rd|th)", word):
        return int(figures[1]) - 1
    return _IN_WORDS.index(word) + 1 if word in _IN_WORDS else 0


class Group(NamedTuple):
    """Some phrases of one kind at one depth."""

    phrases: np.ndarray
    regions: Ragged  # a row for each of them


class Phrases:
    """Phrases are numbered as their heads are among the batch's nodes: by depth, roots first."""

    def __init__(self, batch: Batch) -> None:
        self.batch, labels = batch, batch.data.label[batch.nodes].astype(str)
        is_head = np.isin(labels, NOUN_HEADS + LINK_HEADS)
        self.heads = np.flatnonzero(is_head)
        number = np.cumsum(is_head) - 1
        self.of_node = np.where(is_head, number, number[batch.parent])
        self.nodes = batch.nodes[self.heads]  # their numbers in the dataset
        self.is_noun = np.isin(labels[self.heads], NOUN_HEADS)
        self.equates = np.isin(labels[self.heads], COPULAS)  # its object is its own noun's thing
        self.parent = np.where(batch.parent[self.heads] < 0, -1, number[batch.parent[self.heads]])
        self.negates = np.char.startswith(labels, NEGATION)  # by node
        self.is_negated = np.bincount(self.of_node, self.negates) % 2 == 1
        self.is_object = self.is_noun & (self.parent >= 0) & ~self.is_noun[self.parent]
        self.object_count = np.bincount(self.parent[self.is_object], minlength=len(self.heads))
        self.inner = np.flatnonzero(self.object_count)  # the links that are Sum or Comp
        # A clause is a noun with its links. Its depth counts the nouns above it.
        self.noun = np.where(self.is_noun, np.arange(len(self.heads)), self.parent)
        # A negated link is read apart: in "man not on the left", "man" must not hear "left".
        self.clause = np.where(self.is_negated, np.arange(len(self.heads)), self.noun)
        self.ordinal = np.array([ordinal(word) for word in batch.spelling])  # by node
        of_clauses = np.zeros(len(self.heads), np.int64)
        np.maximum.at(of_clauses, self.clause[self.of_node], self.ordinal)
        self.rank = of_clauses[self.clause]  # the one that its clause asks for, from 0
        self.depth = np.zeros(len(self.heads), np.int64)
        above = self.parent[self.noun]
        while (above >= 0).any():
            self.depth += above >= 0
            above = np.where(above >= 0, self.parent[self.noun[above]], -1)

    def __len__(self) -> int:
        return len(self.heads)

    @cached_property
    def regions(self) -> Ragged:
        """(M, K)."""
        return self.batch.with_regions(self.heads)

    def evidence(self, name: str) -> Tensor:
        """(P, views), on `regions`: one source's numbers for each phrase."""
        source = self.batch.data.evidence[name]
        return self.batch.send(source.on(self.regions, source.of_nodes[self.nodes]))

    def evidence_of_nouns(self, name: str) -> Tensor:
        """The same, with its noun's in the place of each link that has any, and zeros elsewhere."""
        source = self.batch.data.evidence[name]
        starts = source.of_nodes[self.nodes]
        of_nouns = np.where(self.is_noun | (starts < 0), -1, starts[self.noun])
        return self.batch.send(source.on(self.regions, of_nouns))

    @cached_property
    def has_own_regions(self) -> np.ndarray:
        """Whether each phrase has the evidence FOUND."""
        found = self.batch.data.evidence.get(FOUND)
        return np.zeros(len(self), bool) if found is None else found.of_nodes[self.nodes] >= 0

    def above(self, chosen: np.ndarray) -> np.ndarray:
        """Whether each phrase has a chosen one somewhere under it."""
        found, parents = np.zeros(len(self), bool), self.parent[chosen]
        while len(parents := parents[parents >= 0]):
            found[parents] = True
            parents = self.parent[parents]
        return found

    def group(self, chosen: np.ndarray) -> Group:
        phrases = np.flatnonzero(chosen)
        return Group(phrases, self.batch.with_regions(self.heads[phrases]))

    def entries(self, phrases: np.ndarray) -> Tensor:
        """Where the rows of these phrases lie on `regions`."""
        return self.batch.send(spans(self.regions.edges[phrases], self.regions.counts[phrases]))

    def places(self, phrases: np.ndarray, group: Group) -> Tensor:
        """Where the rows of these phrases lie on a group that has them."""
        rows = np.searchsorted(group.phrases, phrases)
        return self.batch.send(spans(group.regions.edges[rows], group.regions.counts[rows]))

    @cached_property
    def words(self) -> Ragged:
        """A row for each phrase, over its nodes."""
        order = np.argsort(self.of_node, kind="stable")
        return Ragged(np.bincount(self.of_node), order, len(order), self.batch.device)

    @cached_property
    def clause_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes as an LSTM takes them, each clause a sequence; and how many each step has."""
        in_words = self.batch.place
        clause = self.clause[self.of_node[in_words]]
        nodes = in_words[np.argsort(clause, kind="stable")]
        lengths = np.bincount(clause)
        step = np.arange(len(nodes)) - offsets(lengths)[:-1].repeat(lengths)
        return nodes[np.lexsort((-lengths.repeat(lengths), step))], np.bincount(step)
