"""NMTree+ and its baselines as methods: how they read an expression and a photo, and how a pass
is shown. The core knows no more of them than these records.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from nmtree import language
from nmtree.config import ModelConfig
from nmtree.data.records import Regions, Scene, box_iou
from nmtree.errors import InputError
from nmtree.language import Tree
from nmtree.methods import Method
from nmtree.models.trace import Node, Trace
from nmtree.plus import close_up, evidence, grammar
from nmtree.plus.baselines import LikenessAlone, WithEvidence
from nmtree.plus.evidence import share_inside
from nmtree.plus.grammar import LINK_HEADS, NOUN_HEADS
from nmtree.plus.model import NMTreePlus
from nmtree.plus.queries import PhraseTree
from nmtree.prepared import Prepared
from nmtree.preprocessing import Preprocessing
from nmtree.store import Store

PHRASES = "noun-phrase"
_COMMON_WORDS = 9000
_SAME_OBJECT = 0.85


def merged(found: Regions) -> Regions:
    """Without each box that repeats a surer, earlier one: under another name, or as part of it."""
    names, inside = np.array(found.categories), share_inside(found.boxes, found.boxes)
    # A person may well stand in front of a larger one.
    is_part = (np.maximum(inside, inside.T) > 0.9) & (names[:, None] == names) & (names != "person")
    repeats = (box_iou(found.boxes, found.boxes) > _SAME_OBJECT) | (
        is_part & (np.minimum(inside, inside.T) > 0.15)
    )
    kept = ~np.tril(repeats, -1).any(1)
    fields = "categories", "ids", "masks", "scores"
    own: dict = {name: tuple(compress(getattr(found, name), kept)) for name in fields}
    return Regions(found.boxes[kept], **own)


def _parse(texts: Sequence[str], stores: type[Store]) -> list[Tree]:
    trees = []
    for tree in grammar.parse_phrases(texts, stores):
        named = PhraseTree(*tree).named
        trees.append(tree._replace(categories=[named.get(n, "") for n in range(len(tree.words))]))
    return trees


def _common_words() -> list[str]:
    """The commonest of spaCy's, which it lists by frequency. Frozen, they need no training."""
    known = language.spacy_vocabulary(language.spacy_vector_source())
    first = {row: key for key, row in reversed(known.vectors.key2row.items())}
    words = (known.strings[first[row]] for row in sorted(first))
    return list(islice((w for w in words if w.isalpha() and w.islower()), _COMMON_WORDS))


def _in_windows() -> object:
    from nmtree.plus.encoders import InWindows  # a prepared file trains without its libraries

    return InWindows()


def _complete(prepared: Prepared, annotated: Sequence[Scene], training: bool) -> None:
    """Add common words, and contexts. In people's expressions, the annotations settle a context
    noun that names a category of which the image has just one, unless that is the referent's."""
    if training:
        prepared.common_words = _common_words()
        prepared.symbols["word"] += sorted({*prepared.common_words} - {*prepared.symbols["word"]})
    if prepared.regions == "det" or not prepared.named.size:
        return
    names = np.array(prepared.named_categories, object)[prepared.named]
    owner = np.arange(len(prepared.image)).repeat(prepared.node_count)
    is_object = prepared.spelt("dependency") == "pobj"
    for node in np.flatnonzero(is_object & (names != "") & (prepared.object[owner] < 0)):
        name, row = names[node], owner[node]
        categories = annotated[prepared.image[row]].regions.categories
        if categories.count(name) == 1 and name != prepared.true_categories[row]:
            prepared.context[node] = categories.index(name)


TREES_ALONE = Preprocessing(
    parser=PHRASES,
    parse=_parse,
    version=str(grammar.VERSION),
    encoders=_in_windows,
    fit=evidence.fit,  # also without evidence, since fine-tuning may switch that on
    complete=_complete,
    candidates=merged,  # a model that counts needs each object once
)
WITH_EVIDENCE = replace(
    TREES_ALONE,
    evidence=(evidence.SIMILARITY, evidence.IS_IT, evidence.HOLDS_IT),
    label="owlvit",
    networks=lambda config: sorted({config.region_encoder, config.open_detector}),
    gather=evidence.gather,
)
# A model can do without the close-ups, so it also reads files that were prepared with none.
WITH_CLOSE_UPS = replace(
    WITH_EVIDENCE,
    version=f"{grammar.VERSION}, {evidence.CLOSE_UP}",
    fit=close_up.fit,
    gather=close_up.gather,
    most_overlap=0.5,  # people in a crowd overlap by more than 0.3
    recategorize=close_up.corrected,
)


class PhraseTrace(Trace):
    """How a pass over a tree of phrases is shown."""

    @classmethod
    def phrases_of(cls, tree: Tree) -> list[str]:
        own_words = PhraseTree(*tree).own_words
        return [
            " ".join(tree.words[n] for n in own_words(node) if label in NOUN_HEADS + LINK_HEADS)
            for node, label in enumerate(tree.dependencies)
        ]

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


def finds(*question: Any) -> list[bool]:
    from nmtree.plus import inference  # a prepared file trains without its libraries

    return inference.finds(*question)


METHODS = {
    "nmtree_plus": Method(
        "nmtree_plus",
        "NMTree+",
        NMTreePlus,
        settings={"phrases": True},
        trace=PhraseTrace,
        joint=True,
        finds=finds,
    ),
    "siglip": Method("siglip", "SigLIP alone", LikenessAlone, settings={"phrases": True}),
}


def on_phrases(method: Method, config: ModelConfig) -> Method:
    """What a method is under the setting `phrases`: NMTree+ itself, or one of its baselines."""
    if method.preprocessing != Preprocessing():
        raise InputError(f"{method.name} has a parser or evidence, which phrases would replace.")
    has_evidence = config.appearance != "none"
    with_evidence = WITH_CLOSE_UPS if config.closer_look else WITH_EVIDENCE
    method = replace(method, preprocessing=with_evidence if has_evidence else TREES_ALONE)
    if method.name in METHODS:
        return method
    if config.exact_comp and method.name.startswith("nmtree"):
        from nmtree.stored import switched

        return switched(method, replace(config, appearance="none"))
    if has_evidence and method.name in ("chain", "cmn"):
        builder = partial(WithEvidence, method.builder)
        return replace(method, builder=builder, label=f"{method.label} with NMTree+'s evidence")
    return replace(method, label=f"{method.label} on NMTree+'s trees")
