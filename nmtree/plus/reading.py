"""How NMTree+ reads an expression and a photo: as noun phrases, with evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, box_iou, share_inside
from nmtree.language import vocabulary
from nmtree.language.tree import Tree
from nmtree.models.evidence import Evidence
from nmtree.plus import grammar
from nmtree.plus.evidence import gather
from nmtree.plus.queries import named_categories
from nmtree.plus.sources import SOURCES
from nmtree.reading import Fitted, Reading
from nmtree.runtime.store import Store

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders

PHRASES = "noun-phrase"
_COMMON_WORDS = 9000
_SAME_OBJECT = 0.85
# For a photo: OWL-ViT on it and its ten or so texts through both networks; and its cached boxes.
_GFLOP, _BYTES = 260, 600e3


def merged(found: Regions) -> Regions:
    """Without each box that repeats a surer, earlier one: under another name, or as part of it."""
    names, inside = np.array(found.categories), share_inside(found.boxes, found.boxes)
    # A person may well stand in front of a larger one.
    is_part = (np.maximum(inside, inside.T) > 0.9) & (names[:, None] == names) & (names != "person")
    repeats = (box_iou(found.boxes, found.boxes) > _SAME_OBJECT) | (
        is_part & (np.minimum(inside, inside.T) > 0.15)
    )
    kept = np.flatnonzero(~np.tril(repeats, -1).any(1))
    own_masks = tuple(found.masks[n] for n in kept) if found.masks else ()
    return Regions(found.boxes[kept], tuple(found.categories[n] for n in kept), masks=own_masks)


@dataclass(frozen=True)
class PhraseReading(Reading):
    """The trees alone."""

    @property
    def parser(self) -> str:
        return PHRASES

    def version(self) -> object:
        return super().version(), grammar.VERSION

    def parse(self, texts: Sequence[str], stores: type[Store]) -> list[Tree]:
        return [
            tree._replace(categories=[name or "" for name in named_categories(tree)])
            for tree in grammar.parse_phrases(texts, stores)
        ]

    def further_words(self) -> list[str]:
        """The commonest of spaCy's, which it lists by frequency. Frozen, they need no training."""
        known = vocabulary.spacy_vocabulary(vocabulary.spacy_vector_source())
        first = {row: key for key, row in reversed(known.vectors.key2row.items())}
        words = (known.strings[first[row]] for row in sorted(first))
        return list(islice((w for w in words if w.isalpha() and w.islower()), _COMMON_WORDS))

    def candidates(self, detected: Regions) -> Regions:
        """A model that counts needs each object once."""
        return merged(detected)

    def fit(self, training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
        """Also without evidence, since fine-tuning may switch that on."""
        fitted = (source.fit(training, config, encoders) for source in SOURCES)
        return {name: values for own in fitted for name, values in own.items()}


@dataclass(frozen=True)
class EvidenceReading(PhraseReading):
    evidence: tuple[str, ...] = tuple(source.name for source in SOURCES)
    evidence_label = "owlvit"

    def networks(self, config: DataConfig) -> list[str]:
        return sorted({source.network(config) for source in SOURCES} - {""})

    def cost(self, config: DataConfig, training: float, evaluated: float) -> tuple[float, float]:
        photos = evaluated + min(training, config.searched_photos or training)
        return photos * _GFLOP, photos * _BYTES

    def gather(
        self,
        scenes: Sequence[Scene],
        trees: Sequence[Tree],
        config: DataConfig,
        encoders: "Encoders",
        fitted: Fitted,
    ) -> dict[str, Evidence]:
        return gather(scenes, trees, config, encoders, fitted)
