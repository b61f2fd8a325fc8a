"""The evidence: what frozen networks make of each phrase of an expression, in each region.

Letters: T texts, K regions, V views of a region, Q boxes of the open detector, D features.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.names import KINDS_OF_SMALL
from nmtree.data.records import Expression, Scene, box_iou, share_inside
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.plus import open_vocabulary
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.queries import queries, whole_query
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

SIMILARITY, IS_IT, HOLDS_IT, CLOSE_UP = "similarity", "is_it", "holds_it", "close_up"
COSINE_UNIT = 30.0  # cosines differ by hundredths
# Some regions score high for any text. So we subtract part of a region's soft maximum over the
# phrases that are common in training; or, for a model that has none, of its mean over these.
_GENERIC = """left one, right one, middle one, one in front, one in back, person, white thing, part
of something, blurry thing, closest one, dark thing, object""".replace("\n", " ").split(", ")
_COMMON_PHRASES, _BASELINE_SHARE, _TEMPERATURE = 512, 0.7, 0.01
_OVERLAP_POWER = 6.0  # so that a detector's box counts for a region only if it nearly fits
_LEAST_LOGIT = -10.0  # of a region that no box fits
_PHOTOS_AT_ONCE = 128  # whose cached arrays are held in memory


def likeness(regions: np.ndarray, texts: np.ndarray, common: np.ndarray) -> np.ndarray:
    """(T, K, V), from SigLIP 2's vectors of regions (K, V, D) and of texts (T, D)."""
    regions, texts, common = (each.astype(np.float32) for each in (regions, texts, common))
    odds = np.exp(regions @ common.T / _TEMPERATURE, dtype=float)
    baseline = _BASELINE_SHARE * _TEMPERATURE * np.log(odds.mean(2))
    return COSINE_UNIT * (np.moveaxis(regions @ texts.T, 2, 0) - baseline)


def detected(logits: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Log-odds (T, K), from OWL-ViT's (T, Q) and how far each box speaks for a region (K, Q)."""
    odds = np.exp(logits, dtype=float) @ (overlap**_OVERLAP_POWER).T
    return np.log(odds + np.exp(_LEAST_LOGIT))


class Search(NamedTuple):
    """One photo's regions and the texts to look for in them, as the networks encoded both."""

    boxes: np.ndarray  # (K, 4), in fractions of the photo
    views: np.ndarray  # (K, V, D)
    texts: np.ndarray  # (T, D)
    common: np.ndarray  # the vectors of the common phrases
    proposals: np.ndarray  # (Q, 4)
    logits: np.ndarray  # (T, Q)


class Source(NamedTuple):
    """A source of evidence. Its numbers are of order one."""

    name: str
    scores: Callable[[Search], np.ndarray] | None  # to (T, K, views); None for `close_up.py`'s
    views: int = 1  # numbers for a text and a region; the model learns their mean
    first_trust: float = 0.1  # its weight in a score, until the phrases learn theirs
    less_its_noun: bool = False  # a link keeps what it adds: "red cup" less "cup"


# Stored weights follow this order. They give no trust to a source that came after them.
SOURCES = (
    Source(SIMILARITY, lambda s: likeness(s.views, s.texts, s.common), 6, 0.5, True),
    Source(IS_IT, lambda s: detected(s.logits, box_iou(s.boxes, s.proposals))),
    Source(HOLDS_IT, lambda s: detected(s.logits, share_inside(s.proposals, s.boxes).T)),
    Source(CLOSE_UP, None, 2, 1.0, True),
)


def fit(training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
    """What the training expressions most often say of looks, after the generic texts."""
    texts = [expression.text for scene in training for expression in scene.expressions]
    counts = Counter(filter(None, map(whole_query, parse_phrases(texts, encoders.stores))))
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

    def is_spared(expression: Expression) -> bool:
        return expression.split != "train" or expression.kind in KINDS_OF_SMALL

    learning = (s for s in scenes if s.picture and not any(map(is_spared, s.expressions)))
    left_out = set(list(dict.fromkeys(scene.id for scene in learning))[most:]) if most else set()
    return [replace(scene, picture=None) if scene.id in left_out else scene for scene in scenes]


def _searches(
    scenes: list[Scene],
    texts: list[list[str]],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> Iterator[Search]:
    every = [text for own in texts for text in own]
    regions, region_keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    proposals, photo_keys = open_vocabulary.proposals(config.open_detector, scenes, encoders)
    of_siglip = encoders.text_store(config.region_encoder, every, half=True)
    of_detector = open_vocabulary.queries(config.open_detector, every, encoders)
    common = common_phrases(config, encoders, fitted)
    for part in batched(range(len(scenes)), _PHOTOS_AT_ONCE):
        said = [text for n in part for text in texts[n]]
        vectors = of_siglip.read_by_key(said)
        prompts = of_detector.read_by_key(said)
        views = regions.read([region_keys[n] for n in part])
        rows = proposals.read([photo_keys[n] for n in part])
        for n, own_views, own_rows in zip(part, views, rows, strict=True):
            own = np.concatenate([vectors[text] for text in texts[n]])
            found = open_vocabulary.scored(own_rows, np.concatenate([prompts[t] for t in texts[n]]))
            yield Search(scenes[n].relative_boxes, own_views, own, common, *found)


def gather(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> dict[str, Evidence]:
    """Scenes that repeat a photo and its boxes share their rows."""
    photos, texts = dict[str, Scene](), defaultdict[str, set[str]](set)
    asked = []  # for each expression: its photo's key, with the whole's text and then the nodes'
    remaining = iter(trees)
    for scene in searched(scenes, config.searched_photos):
        key = encoders.key(scene)
        for _, tree in zip(scene.expressions, remaining, strict=False):
            own = [whole_query(tree), *queries(tree)] if key else [""] * (1 + len(tree.words))
            asked.append((key, own))
            if any(own):
                photos[key] = scene
                texts[key].update(filter(None, own))

    starts, row = {}, 0
    for key, scene in photos.items():
        for text in sorted(texts[key]):
            starts[key, text] = row
            row += len(scene.regions)
    places = [[starts.get((key, text), -1) for text in own] for key, own in asked]
    of_nodes = np.array([place for own in places for place in own[1:]])
    of_expressions = np.array([own[0] for own in places])

    values = {each: [np.zeros((0, each.views), np.float16)] for each in SOURCES if each.scores}
    in_order = [sorted(texts[key]) for key in photos]
    for search in _searches([*photos.values()], in_order, config, encoders, fitted):
        for source, rows in values.items():
            assert source.scores
            rows.append(source.scores(search).reshape(-1, source.views).astype(np.float16))
    return {
        source.name: Evidence(np.concatenate(rows), of_nodes, of_expressions)
        for source, rows in values.items()
    }
