"""A second opinion on the category of a box that has no label.

In one pass over a photo, an umbrella shares its patches with the person under it. OWL-ViT's boxes
tell the two apart, and a box that is still in doubt is read from its own crop.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.nouns import caption
from nmtree.data.records import Scene, box_iou
from nmtree.plus import close_up, open_vocabulary
from nmtree.plus.evidence import COSINE_UNIT, detected, searched
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

QUERIES = "category_queries"  # the open detector's vector of each name, as a checkpoint keeps it
# By logistic regression on 270 training photos, each with a region head that had not seen it.
_OF_THE_HEAD, _OF_THE_DETECTOR, _OF_THE_CROP = 0.52, 1.87, 1.25
_IN_DOUBT, _MOST_CROPS = 0.55, 4  # the best category's probability; and for one photo
_LEAST = 1e-6


def fit(training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
    """In the order of the region head's names."""
    names = sorted({name for scene in training for name in scene.regions.categories} - {""})
    texts = [caption(name) for name in names]
    vectors = open_vocabulary.queries(config.open_detector, texts, encoders).read(texts)
    return {QUERIES: np.concatenate(vectors)} if names else {}


def corrected(
    scenes: Sequence[Scene],
    probabilities: Sequence[np.ndarray],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> list[np.ndarray]:
    """For each scene, (K, names), from the region head's."""
    from scipy.special import softmax

    found = list(probabilities)
    if QUERIES not in fitted:
        return found
    seen = {n: s for n, s in enumerate(searched(scenes, config.searched_photos)) if s.picture}
    store, keys = open_vocabulary.proposals(config.open_detector, [*seen.values()], encoders)
    doubtful = []
    for key, (number, scene) in zip(keys, seen.items(), strict=True):
        boxes, logits = open_vocabulary.scored(store.read([key])[0], fitted[QUERIES])
        is_it = detected(logits, box_iou(scene.relative_boxes, boxes)).T
        of_head = np.log(found[number].astype(float) + _LEAST)
        found[number] = softmax(_OF_THE_HEAD * of_head + _OF_THE_DETECTOR * is_it, axis=1)
        sure = found[number].max(1)
        unlabelled = (n for n in sure.argsort() if not scene.regions.categories[n])
        doubtful += [(number, n) for n in unlabelled if sure[n] < _IN_DOUBT][:_MOST_CROPS]

    crops = close_up.crops(config.region_encoder, [(seen[s], n) for s, n in doubtful], encoders)
    names = fitted["name_vectors"].astype(np.float32)
    average = fitted["mean"].astype(np.float32).reshape(2, -1).mean(0)
    for (number, region), views in zip(doubtful, crops, strict=True):
        of_crop = _OF_THE_CROP * COSINE_UNIT * names @ (views[close_up.EVEN] - average)
        found[number][region] = softmax(np.log(found[number][region]) + of_crop)
    return found
