"""Reading a trace: is the thing there at all, and which regions does a plural mean?"""

import numpy as np

from nmtree.data.nouns import plural, synonyms
from nmtree.language.tree import Tree
from nmtree.models.trace import Trace
from nmtree.plus.grammar import COUNTING, PLACING
from nmtree.plus.nouns import is_plural
from nmtree.plus.phrases import FOUND
from nmtree.plus.queries import is_negated, named_categories, things_to_find
from nmtree.plus.sources.detection import HoldsIt, IsIt
from nmtree.plus.sources.similarity import Similarity
from nmtree.plus.words import COLOURS, COUNTS, Kind, listed_kind
from nmtree.preparation.prepared import Prepared

# Chosen, or checked, on the photos that are held out of the shipped model's training.
_LEAST_PRESENCE = -8.5  # of a category: log p(the best region has it) + the detector's log-odds
_LEAST_OPEN_LOGIT = -5.5  # for a thing that is no category
_LEAST_CONTRAST = -1.05  # between "purple car" and "car" on the answer, in units of the evidence
_LEAST_MEMBER, _LEAST_COUNTED = 0.55, 0.02  # how surely a member, without a number and with one
_PLURAL_MARGIN = 4.0  # in nats: how far behind the best a region "on the left" may be


class Presence:
    """How sure it is that each noun of the first expression of `prepared` is among the regions."""

    def __init__(self, prepared: Prepared, tree: Tree, choices: int) -> None:
        self.prepared, self.tree, self.choices = prepared, tree, choices

    def evidence(self, node: int) -> dict[str, np.ndarray]:
        """By source, (K, views); none for a node that was not looked for."""
        count = self.prepared.arrays.region_count[0]
        return {
            name: source.values[start : start + count].astype(np.float32)
            for name, source in self.prepared.evidence.items()
            if name != FOUND and (start := source.of_nodes[node]) >= 0
        }

    def probabilities(self, category: str) -> np.ndarray:
        """That each region is of the category."""
        arrays, names = self.prepared.arrays, self.prepared.about.predicted_categories
        found = (self.prepared.spelt("category") == category).astype(float)
        if category in names:
            rows = arrays.probability_row
            found[rows >= 0] = arrays.probability_table[rows[rows >= 0], names.index(category)]
        return found

    def margin(self, node: int) -> float:
        """Below zero, the noun is absent."""
        evidence, category = self.evidence(node), named_categories(self.tree)[node]
        if not evidence or node not in things_to_find(self.tree):
            return np.inf
        own = slice(self.choices if self.tree.parents[node] < 0 else None)
        if not category:
            best = max(evidence[source.name][own].max() for source in (IsIt, HoldsIt))
            return float(best) - _LEAST_OPEN_LOGIT
        probabilities = self.probabilities(category)[own]
        presence = np.log(probabilities + 1e-3) + evidence[IsIt.name][own, 0].clip(min=-6)
        return float(presence.max()) - _LEAST_PRESENCE

    def contrast(self, link: int, region: int) -> float:
        """Below zero, the region looks clearly less like its noun once the link describes it."""
        described, plain = self.evidence(link), self.evidence(self.tree.parents[link])
        if not (described and plain):
            return np.inf
        added = described[Similarity.name] - plain[Similarity.name]
        return float(added[region].mean()) - _LEAST_CONTRAST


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
        is_colour = label == "amod" and tree.parents[link] == root and tree.words[link] in COLOURS
        if is_colour and not is_negated(tree, link) and presence.contrast(link, trace.index) < 0:
            return f"Not found: no {tree.words[root]} here looks {trace.nodes[link].phrase}."
    return None


def _says_where(tree: Tree) -> bool:
    """Whether the root has a place of its own, as "on the left", and not only a relation."""
    with_objects = {tree.parents[n] for n, label in enumerate(tree.dependencies) if label == "pobj"}
    return any(
        listed_kind(word) is Kind.PLACE and not {node, *tree.ancestors(node)} & with_objects
        for node, word in enumerate(tree.words)
        if word != "all"
    )


def _is_a_whole_category(tree: Tree, category: str) -> bool:
    """As "all the people" is, but neither "the men" nor "the people in red"."""
    words = " ".join(word for word in tree.words if word != "all")
    return words in map(plural, synonyms(category))


def meant(trace: Trace, presence: Presence) -> tuple[int, ...]:
    """The answer; for a plural, all its regions, best first."""
    tree, choices = presence.tree, presence.choices
    root = tree.parents.index(-1)
    node, scores = trace.nodes[root], np.log(np.array(trace.scores[:choices]) + 1e-300)
    own = {tree.words[n]: tree.dependencies[n] for n, up in enumerate(tree.parents) if up == root}
    count = next((COUNTS[word] for word, label in own.items() if label == COUNTING), None)
    picks_one = own.get("of") == PLACING  # "the largest of the cups"
    category = named_categories(tree)[root] or ""
    is_whole = bool(category) and _is_a_whole_category(tree, category)
    is_several = count or is_plural(node.word, node.tag)
    is_several = is_several or is_plural(" ".join(tree.words[: root + 1][-2:]), "")  # wine glasses
    if node.members is None or picks_one or not is_several:
        return (trace.index,)
    members = np.array(presence.probabilities(category) if is_whole else node.members)[:choices]
    order = np.argsort(-scores, kind="stable")
    if count:
        kept = order[members[order] > _LEAST_COUNTED]
        return tuple(dict.fromkeys([trace.index, *kept.tolist()]))[:count]
    passes = members[order] > _LEAST_MEMBER * members.max()
    if _says_where(tree):
        passes &= scores[order] > scores.max() - _PLURAL_MARGIN
    return tuple(dict.fromkeys([trace.index, *order[passes].tolist()]))
