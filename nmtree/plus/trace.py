"""How a pass over a tree of phrases is shown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nmtree.language import Tree
from nmtree.models.trace import Node, Trace
from nmtree.plus.queries import phrase_texts


@dataclass(frozen=True)
class PhraseTrace(Trace):
    @classmethod
    def phrases_of(cls, tree: Tree) -> list[str]:
        return phrase_texts(tree)

    def is_folded(self, number: int) -> bool:
        """A phrase is shown at its head."""
        return self.nodes[number].phrase is None

    def _is_below_comp(self, node: Node) -> bool:
        return node.parent >= 0 and self.nodes[node.parent].module == "Comp"

    def shown_scores(self, node: Node, top_down: bool, categories: Sequence[str]) -> np.ndarray:
        """A context noun shows what it stands for, and a link what it says of its noun's kind."""
        if node.parent < 0:
            return np.array(self.scores)
        if node.label == "pobj" and self._is_below_comp(node):
            return np.array(node.belief if top_down else node.scores)
        noun = self.nodes[node.parent]
        while noun.parent >= 0 and not (noun.members and self._is_below_comp(noun)):
            noun = self.nodes[noun.parent]
        kinds = {categories[n] for n, share in enumerate(noun.members or ()) if share > 0.5}
        scores = (np.array(node.scores) + 1e-30) * [name in kinds for name in categories]
        return scores / scores.sum()
