"""How NMTree+ reads an expression and a photo: as noun phrases, with evidence for each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nmtree import language
from nmtree.data.records import Regions, Scene, Thresholds, box_iou, share_inside
from nmtree.language import Tree
from nmtree.plus import close_up, evidence, grammar, recognition
from nmtree.plus.queries import named_categories
from nmtree.prepared import Prepared
from nmtree.preprocessing import Preprocessing
from nmtree.store import Store

if TYPE_CHECKING:
    pass

PHRASES = "noun-phrase"
_COMMON_WORDS = 9000
_SAME_OBJECT = 0.85


def only(found: Regions, kept: Iterable[int]) -> Regions:
    """Those of a detector's regions."""
    own = list(kept)
    names, ids, masks, scores = (
        tuple(each[n] for n in own) if each else ()
        for each in (found.categories, found.ids, found.masks, found.scores)
    )
    return Regions(found.boxes[own], names, ids, masks, scores=scores)  # type: ignore[arg-type]


def merged(found: Regions) -> Regions:
    """Without each box that repeats a surer, earlier one: under another name, or as part of it."""
    names, inside = np.array(found.categories), share_inside(found.boxes, found.boxes)
    # A person may well stand in front of a larger one.
    is_part = (np.maximum(inside, inside.T) > 0.9) & (names[:, None] == names) & (names != "person")
    repeats = (box_iou(found.boxes, found.boxes) > _SAME_OBJECT) | (
        is_part & (np.minimum(inside, inside.T) > 0.15)
    )
    return only(found, np.flatnonzero(~np.tril(repeats, -1).any(1)))


def sure(found: Regions) -> list[int]:
    """The boxes that the detector is sure of, or else its best; all, if they have no scores."""
    scores = found.scores or [1] * len(found)
    return [n for n, score in enumerate(scores) if score >= Thresholds().score or n == 0]


def _parse(texts: Sequence[str], stores: type[Store]) -> list[Tree]:
    trees = []
    for tree in grammar.parse_phrases(texts, stores):
        named = named_categories(tree)
        trees.append(tree._replace(categories=[named.get(n, "") for n in range(len(tree.words))]))
    return trees


def _common_words() -> list[str]:
    """The commonest of spaCy's, which it lists by frequency. Frozen, they need no training."""
    known = language.spacy_vocabulary(language.spacy_vector_source())
    first = {row: key for key, row in reversed(known.vectors.key2row.items())}
    words = (known.strings[first[row]] for row in sorted(first))
    return list(islice((w for w in words if w.isalpha() and w.islower()), _COMMON_WORDS))


def _sure_regions(detected: Regions) -> Regions:
    found = merged(detected)
    return only(found, sure(found))


def _in_windows() -> object:
    from nmtree.plus.panorama import InWindows  # a prepared file trains without its libraries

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
    evidence=tuple(source.name for source in evidence.SOURCES if source.scores),
    label="owlvit",
    networks=lambda config: sorted({config.region_encoder, config.open_detector}),
    gather=evidence.gather,
)
# A model can do without the close-ups, so it also reads files that were prepared with none.
WITH_CLOSE_UPS = replace(
    WITH_EVIDENCE,
    version=f"{grammar.VERSION}, {evidence.CLOSE_UP}",
    fit=lambda *given: {**evidence.fit(*given), **recognition.fit(*given)},
    gather=close_up.gather,
    thresholds=Thresholds(score=0.2, overlap=0.5),  # people in a crowd overlap by more than 0.3
    candidates=_sure_regions,
    recategorize=recognition.corrected,
)
