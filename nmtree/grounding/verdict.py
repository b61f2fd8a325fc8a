"""Reading a trace: is the thing there at all, and which regions does a plural mean?"""

import numpy as np

from nmtree.data.nouns import is_plural
from nmtree.explanation.trace import Trace
from nmtree.language.tree import Tree
from nmtree.plus.phrases import VIEWS
from nmtree.plus.queries import is_negated, named_categories, things_to_find
from nmtree.plus.words import Kind, listed_kind
from nmtree.preparation.prepared import Prepared

# Chosen on training photos, for few false alarms; see the model card.
_LEAST_PRESENCE = -8.5  # of a category: log p(the best region has it) + the detector's log-odds
_LEAST_OPEN_LOGIT = -5.5  # for a thing that is no category
_LEAST_CONTRAST = -1.6  # between "purple car" and "car" on the answer, in units of the evidence
_NUMBERS = {"both": 2, "pair": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_NUMBERS |= {str(number): number for number in range(2, 10)}
_PLURAL_MARGIN = 4.0  # in nats: how far behind the best a region "on the left" may be


class Presence:
    """How sure it is that each noun of the first expression of `prepared` is among the regions."""

    def __init__(self, prepared: Prepared, tree: Tree, choices: int) -> None:
        self.prepared, self.tree, self.choices = prepared, tree, choices

    def evidence(self, node: int) -> np.ndarray | None:
        """(K, CHANNELS)."""
        arrays = self.prepared.arrays
        if not len(arrays.node_evidence) or (start := arrays.node_evidence[node]) < 0:
            return None
        return arrays.evidence[start : start + arrays.region_count[0]].astype(np.float32)

    def _probabilities(self, category: str) -> np.ndarray:
        arrays, names = self.prepared.arrays, self.prepared.about.predicted_categories
        found = (self.prepared.spelt("category") == category).astype(float)
        if category in names:
            rows = arrays.probability_row
            found[rows >= 0] = arrays.probability_table[rows[rows >= 0], names.index(category)]
        return found

    def margin(self, node: int) -> float:
        """Below zero, the noun is absent."""
        evidence, category = self.evidence(node), named_categories(self.tree)[node]
        if evidence is None or node not in things_to_find(self.tree):
            return np.inf
        own = slice(self.choices if self.tree.parents[node] < 0 else None)
        if not category:
            return float(evidence[own, VIEWS:].max()) - _LEAST_OPEN_LOGIT
        probabilities = self._probabilities(category)[own]
        presence = np.log(probabilities + 1e-3) + evidence[own, VIEWS].clip(min=-6)
        return float(presence.max()) - _LEAST_PRESENCE

    def contrast(self, link: int, region: int) -> float:
        """Below zero, the region looks clearly less like its noun once the link describes it."""
        described, plain = self.evidence(link), self.evidence(self.tree.parents[link])
        if described is None or plain is None:
            return np.inf
        return float((described - plain)[region, :VIEWS].mean()) - _LEAST_CONTRAST


def why_not_found(trace: Trace, presence: Presence) -> str | None:
    """A sentence that names what is missing; None if the expression fits."""
    tree = presence.tree
    root = tree.parents.index(-1)
    for node, text in things_to_find(tree).items():
        links = [
            n
            for n in tree.ancestors(node)
            if not tree.dependencies[n].endswith(("obj", "ROOT", "appos"))
        ]
        # "Without a hat" needs no hat, and "in the park" is no object to look for.
        is_needed = all(trace.nodes[n].module == "Comp" and not is_negated(tree, n) for n in links)
        is_anchor = tree.dependencies[node] == "pobj" and named_categories(tree)[node]
        if (node == root or (is_needed and is_anchor)) and presence.margin(node) < 0:
            return f"Not found: this photo seems to have no {text}."
    for link, label in enumerate(tree.dependencies):
        describes_root = (
            label == "amod" and tree.parents[link] == root and not is_negated(tree, link)
        )
        if (
            describes_root
            and tree.words[link] not in _NUMBERS
            and presence.contrast(link, trace.index) < 0
        ):
            return f"Not found: no {tree.words[root]} here looks {trace.nodes[link].phrase}."
    return None


def meant(trace: Trace, tree: Tree, choices: int) -> tuple[int, ...]:
    """The answer; for a plural, all its regions, best first."""
    root = tree.parents.index(-1)
    node, scores = trace.nodes[root], np.log(np.array(trace.scores[:choices]) + 1e-300)
    own = [
        n
        for n in range(len(tree.words))
        if "pobj" not in {tree.dependencies[a] for a in (n, *tree.ancestors(n))}
    ]
    before = [tree.words[n] for n in own if n < root]
    picks_one = "of" in before and not set(before) & {*_NUMBERS, "all"}  # "the largest of the cups"
    if node.members is None or picks_one or not is_plural(node.word, node.tag):
        return (trace.index,)
    members = np.array(node.members[:choices])
    order = np.argsort(-scores, kind="stable")
    if count := next((_NUMBERS[word] for word in before if word in _NUMBERS), None):
        return tuple(order[members[order] > 0.02][:count].tolist()) or (trace.index,)
    kept = members[order] > 0.4 * members.max()
    links = {tree.parents[n] for n, label in enumerate(tree.dependencies) if label == "pobj"}
    places = [
        n
        for n in own
        if not {n, tree.parents[n]} & links and listed_kind(tree.words[n]) is Kind.PLACE
    ]
    if places:
        kept &= scores[order] > scores.max() - _PLURAL_MARGIN
    return tuple(dict.fromkeys([trace.index, *order[kept].tolist()]))
