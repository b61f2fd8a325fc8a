"""A pruned dependency tree, and the triplet that can be read off it."""

from collections.abc import Sequence
from typing import NamedTuple

SUBJECT, RELATION, OBJECT = 0, 1, 2


class Tree(NamedTuple):
    """One entry a node, in the order of the words."""

    words: Sequence[str]
    tags: Sequence[str]  # Penn Treebank
    dependencies: Sequence[str]  # of the edge to the parent
    parents: Sequence[int]  # -1 at the root
    starts: Sequence[int]  # where the word starts in the normalised text
    categories: Sequence[str] = ()  # that each word names, where the parser can tell; else ""

    def ancestors(self, node: int) -> list[int]:
        """From the node's parent up to the root."""
        path = []
        while (node := self.parents[node]) >= 0:
            path.append(node)
        return path

    def is_noun(self, node: int) -> bool:
        return self.tags[node].startswith("NN")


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
