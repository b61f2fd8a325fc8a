"""OWL-ViT's log-odds that a region is a text's thing, and that it holds one."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene, box_iou, share_inside
from nmtree.plus import open_vocabulary
from nmtree.plus.sources.source import PHOTOS_AT_ONCE, Search, Source
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders

_OVERLAP_POWER = 6.0  # so that a detector's box counts for a region only if it nearly fits
_LEAST_LOGIT = -10.0  # of a region that no box fits


class IsIt(Source):
    name = "is_it"

    def network(self, config: DataConfig) -> str:
        return config.open_detector

    def overlap(self, regions: np.ndarray, detected: np.ndarray) -> np.ndarray:
        """(K, Q): how far each of the detector's boxes speaks for each region."""
        return box_iou(regions, detected)

    def log_odds(
        self, scene: Scene, found: open_vocabulary.Proposals, texts: np.ndarray
    ) -> np.ndarray:
        """(T, K), from the texts' vectors."""
        overlap = self.overlap(scene.relative_boxes, found.boxes)
        odds = np.exp(found.logits(texts), dtype=float) @ (overlap**_OVERLAP_POWER).T
        return np.log(odds + np.exp(_LEAST_LOGIT))

    def scores(
        self, searches: Sequence[Search], config: DataConfig, encoders: "Encoders", fitted: Fitted
    ) -> Iterator[np.ndarray]:
        name = config.open_detector
        boxes, keys = open_vocabulary.proposals(name, [each.scene for each in searches], encoders)
        texts = open_vocabulary.queries(name, [t for _, own in searches for t in own], encoders)
        for part in batched(zip(keys, searches, strict=True), PHOTOS_AT_ONCE):
            vectors = texts.read_by_key([text for _, search in part for text in search.texts])
            for rows, (_, search) in zip(boxes.read([key for key, _ in part]), part, strict=True):
                found = open_vocabulary.Proposals.of(rows)
                own = np.concatenate([vectors[text] for text in search.texts])
                yield self.log_odds(search.scene, found, own)[:, :, None]


class HoldsIt(IsIt):
    name = "holds_it"

    def overlap(self, regions: np.ndarray, detected: np.ndarray) -> np.ndarray:
        return share_inside(detected, regions).T
