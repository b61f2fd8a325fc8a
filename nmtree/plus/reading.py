"""How NMTree+ reads an expression and a photo: as noun phrases, with evidence for each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nmtree import language
from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, Thresholds, box_iou, share_inside
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.plus import grammar, recognition
from nmtree.plus.evidence import close_ups, gather, searched
from nmtree.plus.queries import named_categories
from nmtree.plus.sources import SOURCES
from nmtree.plus.sources.close_up import CloseUp
from nmtree.plus.sources.source import Source
from nmtree.prepared import Prepared
from nmtree.preprocessing import Fitted, Preprocessing
from nmtree.store import Store

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders

PHRASES = "noun-phrase"
_COMMON_WORDS = 9000
_SAME_OBJECT = 0.85
_FIRST_LOOK = tuple(source for source in SOURCES if isinstance(source, Source))


def merged(found: Regions) -> Regions:
    """Without each box that repeats a surer, earlier one: under another name, or as part of it."""
    names, inside = np.array(found.categories), share_inside(found.boxes, found.boxes)
    # A person may well stand in front of a larger one.
    is_part = (np.maximum(inside, inside.T) > 0.9) & (names[:, None] == names) & (names != "person")
    repeats = (box_iou(found.boxes, found.boxes) > _SAME_OBJECT) | (
        is_part & (np.minimum(inside, inside.T) > 0.15)
    )
    return found.only(np.flatnonzero(~np.tril(repeats, -1).any(1)))


def sure(found: Regions) -> list[int]:
    """The boxes that the detector is sure of, or else its best; all, if they have no scores."""
    scores = found.scores or [1] * len(found)
    return [n for n, score in enumerate(scores) if score >= Thresholds().score or n == 0]


def _parse(texts: Sequence[str], stores: type[Store]) -> list[Tree]:
    return [
        tree._replace(categories=[name or "" for name in named_categories(tree)])
        for tree in grammar.parse_phrases(texts, stores)
    ]


def _common_words() -> list[str]:
    """The commonest of spaCy's, which it lists by frequency. Frozen, they need no training."""
    known = language.spacy_vocabulary(language.spacy_vector_source())
    first = {row: key for key, row in reversed(known.vectors.key2row.items())}
    words = (known.strings[first[row]] for row in sorted(first))
    return list(islice((w for w in words if w.isalpha() and w.islower()), _COMMON_WORDS))


def _fit(training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
    """Also without evidence, since fine-tuning may switch that on."""
    fitted = (source.fit(training, config, encoders) for source in _FIRST_LOOK)
    return {name: values for own in fitted for name, values in own.items()}


def _sure_regions(detected: Regions) -> Regions:
    found = merged(detected)
    return found.only(sure(found))


def _recategorize(
    scenes: Sequence[Scene],
    probabilities: Sequence[np.ndarray],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> list[np.ndarray]:
    found = list(probabilities)
    if recognition.QUERIES in fitted:
        seen = [n for n, s in enumerate(searched(scenes, config.searched_photos)) if s.picture]
        own = [scenes[n] for n in seen], [found[n] for n in seen]
        for n, new in zip(seen, recognition.corrected(*own, config, encoders, fitted), strict=True):
            found[n] = new
    return found


def _gather_with_close_ups(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> dict[str, Evidence]:
    first = gather(scenes, trees, config, encoders, fitted)
    return first | {CloseUp.name: close_ups(scenes, trees, first, config, encoders, fitted)}


def _add_contexts(prepared: Prepared, annotated: Sequence[Scene]) -> None:
    """In people's expressions, the annotations settle a context noun that names a category of which
    the image has just one, unless that is the referent's."""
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
    further_words=_common_words,
    add_contexts=_add_contexts,
    fit=_fit,
    candidates=merged,  # a model that counts needs each object once
)
WITH_EVIDENCE = replace(
    TREES_ALONE,
    evidence=tuple(source.name for source in _FIRST_LOOK),
    label="owlvit",
    networks=lambda config: sorted({source.network(config) for source in _FIRST_LOOK} - {""}),
    gather=gather,
)
# A model can do without the close-ups, so it also reads files that were prepared with none.
WITH_CLOSE_UPS = replace(
    WITH_EVIDENCE,
    version=f"{grammar.VERSION}, {CloseUp.name}",
    fit=lambda *given: {**_fit(*given), **recognition.fit(*given)},
    gather=_gather_with_close_ups,
    thresholds=Thresholds(score=0.2, overlap=0.5),  # people in a crowd overlap by more than 0.3
    candidates=_sure_regions,
    recategorize=_recategorize,
)
