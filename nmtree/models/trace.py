"""One forward pass as plain data, indexed by node, for figures and for JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nmtree.language import Tree

TREE, SEQUENCE = "tree", "sequence"


@dataclass(frozen=True)
class Node:
    """One word. Each list has a probability for every region, or is None if it does not apply."""

    word: str
    tag: str
    label: str  # the dependency label
    parent: int  # -1 at the root
    module: str | None = None  # Single, Sum or Comp; None for a model without a tree
    scores: list[float] | None = None  # what the node passes up
    context: list[float] | None = None  # a Comp's beta (Eq. 12)
    belief: list[float] | None = None  # the region it stands for, given the whole expression
    phrase: str | None = None  # a noun's own words, where their appearance is scored
    appearance: list[float] | None = None  # how well each region fits those words
    attention: dict[str, float] = field(default_factory=dict)  # Chain's one, or CMN's three
    members: list[float] | None = None  # how far each region is among those that a noun counts
    known: bool = True  # whether the word is in the model's vocabulary
    close_up: list[float] | None = None  # what a region's own crop added to its score


@dataclass(frozen=True)
class Trace:
    """A method with another kind of tree overrides the three methods, which say how it is shown."""

    method: str
    text: str
    nodes: list[Node]
    scores: list[float]  # a probability for each region
    index: int  # the chosen region
    object: int | None = None  # CMN's object for it
    # Scores of the `whole` expression's appearance. CMN's `subject` and `object` by each region's
    # own features, and its `paired object` by the best pair.
    maps: dict[str, list[float]] = field(default_factory=dict)
    model: str = ""  # the class of the torch module that made it
    structure: str = TREE  # or SEQUENCE, for a model whose words have no modules

    @classmethod
    def phrases_of(cls, tree: Tree) -> list[str]:
        """Each node's `phrase`; "" where it has none."""
        return [""] * len(tree.words)

    def is_folded(self, number: int) -> bool:
        """Whether a word is shown in the phrase above it. The papers draw every word."""
        return False

    def shown_scores(self, node: Node, top_down: bool, categories: Sequence[str]) -> np.ndarray:
        """The probabilities that a node's panel shows, over regions of these `categories`."""
        if top_down and node.belief:
            return np.array(node.belief)
        return np.array(self.scores if node.parent < 0 else node.scores)
