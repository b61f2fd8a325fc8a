"""The evidence: what frozen networks make of each phrase of an expression, in each region.

Letters: T texts, K regions, V views of a region, Q boxes of the open detector, D features.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene, box_iou, shared_area
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.models.ragged import offsets
from nmtree.plus import open_vocabulary
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.open_vocabulary import Vectors
from nmtree.plus.queries import PhraseTree
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

SIMILARITY, IS_IT, HOLDS_IT, CLOSE_UP = "similarity", "is_it", "holds_it", "close_up"
# For each source: its numbers for a text and a region, which are of order one, and its weight in a
# score until the phrases learn theirs. Stored weights follow this order.
SOURCES = {SIMILARITY: (6, 0.5), IS_IT: (1, 0.1), HOLDS_IT: (1, 0.1), CLOSE_UP: (2, 1.0)}
FOUND = "found"  # only `nmtree.ground` adds it: for a noun, how far it can mean each region
KINDS_OF_SMALL = ("looks", "relation", "puzzle")  # of coco_small's expressions
COSINE_UNIT = 30.0  # cosines differ by hundredths
# Some regions score high for any text. So we subtract part of a region's soft maximum over the
# phrases that are common in training; or, for a model that has none, of its mean over these.
_GENERIC = """left one, right one, middle one, one in front, one in back, person, white thing, part
of something, blurry thing, closest one, dark thing, object""".replace("\n", " ").split(", ")
_COMMON_PHRASES, _BASELINE_SHARE, _TEMPERATURE = 512, 0.7, 0.01
_OVERLAP_POWER = 6.0  # so that a detector's box counts for a region only if it nearly fits
_LEAST_LOGIT = -10.0  # of a region that no box fits


def share_inside(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(M, K): how much of each of the first boxes lies in each of the second."""
    first = first[:, None].astype(float)
    return shared_area(first, second) / np.maximum(shared_area(first, first), 1e-12)


def likeness(regions: np.ndarray, texts: Vectors, common: np.ndarray) -> np.ndarray:
    """(T, K, V), from SigLIP 2's vectors of regions (K, V, D) and of texts (T, D)."""
    regions = regions.astype(np.float32)
    odds = np.exp(regions @ common.T / _TEMPERATURE, dtype=float)
    baseline = _BASELINE_SHARE * _TEMPERATURE * np.log(odds.mean(2))
    return COSINE_UNIT * (np.moveaxis(regions @ np.vstack(texts).T, 2, 0) - baseline)


def detected(logits: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Log-odds (T, K), from OWL-ViT's (T, Q) and how far each box speaks for a region (K, Q)."""
    odds = np.exp(logits, dtype=float) @ (overlap**_OVERLAP_POWER).T
    return np.log(odds + np.exp(_LEAST_LOGIT))


def fit(training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
    """What the training expressions most often say of looks, after the generic texts."""
    texts = [expression.text for scene in training for expression in scene.expressions]
    counts = Counter(
        PhraseTree(*tree).queries[-1] for tree in parse_phrases(texts, encoders.stores)
    )
    del counts[""]
    common = [text for text, count in counts.most_common(_COMMON_PHRASES) if count > 1]
    vectors = encoders.texts(config.region_encoder, [*_GENERIC, *common], half=True)
    return {"common_phrases": vectors}


def common_phrases(config: DataConfig, encoders: "Encoders", fitted: Fitted) -> np.ndarray:
    if "common_phrases" in fitted:
        return fitted["common_phrases"]
    generic = encoders.texts(config.region_encoder, _GENERIC, half=True)
    return generic.mean(0, np.float32, keepdims=True)


def searched(scenes: Sequence[Scene], most: int) -> list[Scene]:
    """Without the photos of all but the first `most` images that are only learned from.

    Few weights read the evidence, so they need few photos, and it is the dearest step. Those of
    coco_small are all kept, and not counted.
    """
    learning = {
        scene.id: None
        for scene in scenes
        if scene.picture
        and all(e.split == "train" and e.kind not in KINDS_OF_SMALL for e in scene.expressions)
    }
    left_out = {*list(learning)[most:]} if most else ()
    return [replace(scene, picture=None) if scene.id in left_out else scene for scene in scenes]


def with_scenes(
    trees: Sequence[Tree], scenes: Sequence[Scene], config: DataConfig
) -> list[tuple[Scene, PhraseTree]]:
    """Each expression's."""
    owners = (s for s in searched(scenes, config.searched_photos) for _ in s.expressions)
    return [(scene, PhraseTree(*tree)) for scene, tree in zip(owners, trees, strict=True)]


def collected(rows: dict, keys: Sequence[Sequence], views: int = 1) -> Evidence:
    """`rows` are (K, views). An expression has a key for each node, and last for the whole."""
    starts = dict(zip(rows, offsets([*map(len, rows.values())]), strict=False))
    values = np.vstack([np.zeros((0, views)), *rows.values()], dtype=np.float16)
    of_nodes = np.array([starts.get(key, -1) for own in keys for key in own[:-1]])
    return Evidence(values, of_nodes, np.array([starts.get(own[-1], -1) for own in keys]))


def gather(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> dict[str, Evidence]:
    """Scenes that repeat a photo and its boxes share their rows."""
    keys, photos, texts = [], {}, dict[str, set[str]]()
    for scene, tree in with_scenes(trees, scenes, config):
        key = encoders.key(scene)
        keys.append([(key, text) for text in tree.queries])
        if key and any(tree.queries):
            photos[key] = scene
            texts.setdefault(key, set()).update(filter(None, tree.queries))
    every, seen = [text for own in texts.values() for text in own], [*photos.values()]
    store, _ = encoders.regions(config.region_encoder, config.tiles, seen)
    proposals = open_vocabulary.proposals(config.open_detector, seen, encoders)
    vectors = encoders.text_store(config.region_encoder, every, half=True).read_by_key(every)
    prompts = open_vocabulary.queries(config.open_detector, every, encoders)
    common = common_phrases(config, encoders, fitted)

    rows: dict[str, dict] = {SIMILARITY: {}, IS_IT: {}, HOLDS_IT: {}}
    for (key, scene), proposed in zip(photos.items(), proposals, strict=True):
        own, regions = sorted(texts[key]), scene.relative_boxes
        boxes, logits = open_vocabulary.scored(proposed, [prompts[text] for text in own])
        similar = likeness(store.read([key])[0], [vectors[text] for text in own], common)
        is_it = detected(logits, box_iou(regions, boxes))
        holds_it = detected(logits, share_inside(boxes, regions).T)
        for at, text in enumerate(own):
            rows[SIMILARITY][key, text] = similar[at]
            rows[IS_IT][key, text] = is_it[at, :, None]
            rows[HOLDS_IT][key, text] = holds_it[at, :, None]
    return {name: collected(own, keys, SOURCES[name][0]) for name, own in rows.items()}
