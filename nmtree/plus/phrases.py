"""A batch's trees as phrases: nouns, and the links that say something about them.

Letters: M phrases, K regions of an image, B expressions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged, offsets, spans

# Of the evidence: the one-pass encoder's six views, then the detector's "is it" and "holds it".
CHANNELS, VIEWS = 8, 6
# Dependency labels: of the heads of nouns and of links, and of a negation, which may head a link.
NEGATION, COPULA = "neg", "cop"
COPULAS = (COPULA, f"{NEGATION}:{COPULA}")  # "who is (not) a woman"
NOUN_HEADS = ("ROOT", "pobj", "appos")
LINK_HEADS = ("prep", "amod", f"{NEGATION}:prep", *COPULAS)
_IN_WORDS = ["second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_IN_FIGURES = ["2nd", "3rd", "4th", "5th", "6th", "7th", "8th", "9th", "10th"]
# How many things come before the one that an ordinal means.
ORDINALS = {word: n for words in (_IN_WORDS, _IN_FIGURES) for n, word in enumerate(words, 1)}


@dataclass
class PhraseData:
    """What NMTree+ reads beyond `Examples`, for a whole dataset."""

    aspect: np.ndarray  # for each image: its width and height, as shares of its diagonal
    is_generated: np.ndarray  # for each expression: whether it is of `coco_relations`
    # For each node
    heads_noun: np.ndarray
    heads_link: np.ndarray
    negates: np.ndarray
    equates: np.ndarray  # whether it heads a link whose object is the very thing that it describes
    ordinal: np.ndarray  # its value in ORDINALS; 0 for any other word
    named: np.ndarray  # a noun's category by its name; 0 if it names none
    context: np.ndarray  # the region that a noun means, where that is known; else -1
    # From photos; see `evidence.Gathered`
    evidence: np.ndarray
    node_evidence: np.ndarray
    whole_evidence: np.ndarray
    # Only for a single photo, (nodes, regions): what a detector found for a noun that names no
    # category. Those regions are then the noun's category.
    found: np.ndarray | None = None


def evidence_on(pattern: Ragged, starts: np.ndarray, batch: Batch) -> Tensor:
    """(P, CHANNELS): for each row of `pattern`, the evidence that starts there, or zeros."""
    values = np.zeros((len(pattern.columns), CHANNELS), np.float32)
    has = starts >= 0
    rows = spans(starts[has], pattern.counts[has])
    values[has.repeat(pattern.counts)] = batch.data.phrases.evidence[rows]
    return batch.send(values)


class Group(NamedTuple):
    """Some phrases of one kind at one depth."""

    phrases: np.ndarray
    regions: Ragged  # a row for each of them


class Phrases:
    """Phrases are numbered as their heads are among the batch's nodes: by depth, roots first."""

    def __init__(self, batch: Batch) -> None:
        self.batch, data = batch, batch.data.phrases
        is_head = (data.heads_noun | data.heads_link)[batch.nodes]
        self.heads = np.flatnonzero(is_head)
        number = np.cumsum(is_head) - 1
        self.of_node = np.where(is_head, number, number[batch.parent])
        self.nodes = batch.nodes[self.heads]  # their numbers in the dataset
        self.is_noun = data.heads_noun[self.nodes]
        self.parent = np.where(batch.parent[self.heads] < 0, -1, number[batch.parent[self.heads]])
        self.negates = data.negates[batch.nodes]  # by node
        self.is_negated = np.bincount(self.of_node, self.negates) % 2 == 1
        self.is_object = self.is_noun & (self.parent >= 0) & ~self.is_noun[self.parent]
        self.object_count = np.bincount(self.parent[self.is_object], minlength=len(self.heads))
        self.inner = np.flatnonzero(self.object_count)  # the links that are Sum or Comp
        # A clause is a noun with its links. Its depth counts the nouns above it.
        self.noun = np.where(self.is_noun, np.arange(len(self.heads)), self.parent)
        # A negated link is read apart: in "man not on the left", "man" must not hear "left".
        self.clause = np.where(self.is_negated, np.arange(len(self.heads)), self.noun)
        self.ordinal = data.ordinal[batch.nodes]  # by node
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

    def evidence(self) -> Tensor:
        """(P, CHANNELS). A link has what it adds to its noun's similarity: "red cup" less "cup"."""
        starts = self.batch.data.phrases.node_evidence[self.nodes]
        of_nouns = np.where(self.is_noun | (starts < 0), -1, starts[self.noun])
        own = evidence_on(self.regions, starts, self.batch)
        own[:, :VIEWS] -= evidence_on(self.regions, of_nouns, self.batch)[:, :VIEWS]
        return own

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
