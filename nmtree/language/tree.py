"""A pruned dependency tree, and the phrases that can be read off it."""

from collections.abc import Sequence
from typing import NamedTuple

SUBJECT, RELATION, OBJECT = 0, 1, 2
_MODIFIERS = {"amod", "compound", "nmod", "nummod", "advmod", "npadvmod"}


class Tree(NamedTuple):
    """One entry a node, in the order of the words."""

    words: Sequence[str]
    tags: Sequence[str]  # Penn Treebank
    dependencies: Sequence[str]  # of the edge to the parent
    parents: Sequence[int]  # -1 at the root
    starts: Sequence[int]  # where the word starts in the normalised text

    def ancestors(self, node: int) -> list[int]:
        """From the node's parent up to the root."""
        path = []
        while (node := self.parents[node]) >= 0:
            path.append(node)
        return path

    def is_noun(self, node: int) -> bool:
        return self.tags[node].startswith("NN")


def noun_phrases(tree: Tree) -> list[str]:
    """For each noun, itself and the modifiers before it ("red car"); "" for every other node."""
    owner = list(range(len(tree.words)))
    for node in reversed(owner):
        if tree.dependencies[node] in _MODIFIERS and tree.parents[node] > node:
            owner[node] = owner[tree.parents[node]]
    return [
        " ".join(word for word, its in zip(tree.words, owner, strict=True) if its == node)
        if tree.is_noun(node)
        else ""
        for node in range(len(owner))
    ]


def triplet_roles(tree: Tree) -> list[int]:
    """Each node's part in (subject, relation, object), for CMN with an external parser.

    The object is the subtree of the first object of a verb or preposition, and the relation is
    the run of other words than nouns above it. So "chair on the left of the table" becomes
    (chair, on, left of table), the very fault that the paper reports of its parser.
    """
    nodes = range(len(tree.words))
    head = next((n for n in nodes if n > 0 and tree.dependencies[n] in ("pobj", "dobj")), None)
    if head is None:
        return [SUBJECT] * len(nodes)
    relation = set()
    for node in tree.ancestors(head):
        if tree.is_noun(node) or node == 0:
            break
        relation.add(node)
    helpers = ("aux", "auxpass", "prt", "neg")
    relation |= {
        n for n in nodes if tree.parents[n] in relation and tree.dependencies[n] in helpers
    }
    return [
        OBJECT if head in (n, *tree.ancestors(n)) else RELATION if n in relation else SUBJECT
        for n in nodes
    ]
