"""How NMTree+ reads an expression and a photo: as noun phrases, with evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, Thresholds, box_iou, share_inside
from nmtree.language import vocabulary
from nmtree.language.tree import Tree
from nmtree.models.evidence import Evidence
from nmtree.plus import grammar, recognition
from nmtree.plus.evidence import close_ups, gather, searched
from nmtree.plus.queries import named_categories
from nmtree.plus.sources import SOURCES
from nmtree.plus.sources.close_up import CloseUp
from nmtree.plus.sources.source import Source
from nmtree.reading import Fitted, Reading
from nmtree.runtime.store import Store

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders

PHRASES = "noun-phrase"
_COMMON_WORDS = 9000
_SAME_OBJECT = 0.85
_FIRST_LOOK = tuple(source for source in SOURCES if isinstance(source, Source))
# For a photo: OWL-ViT on it and its ten or so texts through both networks; and its cached boxes.
_GFLOP, _BYTES = 260, 600e3
_GFLOP_OF_CROPS = 200  # for six or so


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
        fitted = (source.fit(training, config, encoders) for source in _FIRST_LOOK)
        return {name: values for own in fitted for name, values in own.items()}


@dataclass(frozen=True)
class EvidenceReading(PhraseReading):
    evidence: tuple[str, ...] = tuple(source.name for source in _FIRST_LOOK)
    evidence_label = "owlvit"

    def networks(self, config: DataConfig) -> list[str]:
        return sorted({source.network(config) for source in _FIRST_LOOK} - {""})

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


@dataclass(frozen=True)
class CloserReading(EvidenceReading):
    """With crops: of each noun's rivals, and of the boxes whose category is in doubt.

    A model can do without the close-ups, so it also reads files that were prepared with none.
    """

    gathers_close_ups: bool = True  # `nmtree.ground` takes its own, of the tree's rivals
    thresholds = Thresholds(score=0.2, overlap=0.5)  # people in a crowd overlap by more than 0.3

    def version(self) -> object:
        return super().version(), CloseUp.name, self.thresholds

    def candidates(self, detected: Regions) -> Regions:
        """`nmtree.ground` has a use for the doubtful ones too."""
        found = merged(detected)
        return found.only(sure(found))

    def cost(self, config: DataConfig, training: float, evaluated: float) -> tuple[float, float]:
        gflop, stored = super().cost(config, training, evaluated)
        return gflop * (1 + _GFLOP_OF_CROPS / _GFLOP), stored

    def fit(self, training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
        return {
            **super().fit(training, config, encoders),
            **recognition.fit(training, config, encoders),
        }

    def second_opinion(
        self,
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
            for n, new in zip(
                seen, recognition.corrected(*own, config, encoders, fitted), strict=True
            ):
                found[n] = new
        return found

    def gather(
        self,
        scenes: Sequence[Scene],
        trees: Sequence[Tree],
        config: DataConfig,
        encoders: "Encoders",
        fitted: Fitted,
    ) -> dict[str, Evidence]:
        first = super().gather(scenes, trees, config, encoders, fitted)
        if not self.gathers_close_ups:
            return first
        return first | {CloseUp.name: close_ups(scenes, trees, first, config, encoders, fitted)}
