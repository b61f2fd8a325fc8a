"""How well each region of a photo fits each phrase, by two frozen models."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene, box_iou, share_inside
from nmtree.language.tree import Tree
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.phrases import CHANNELS
from nmtree.plus.queries import queries, whole_query
from nmtree.vision.encoders import Encoders
from nmtree.vision.open_vocabulary import Proposals

# Some regions score high for any text. So we subtract part of a region's soft maximum over the
# phrases that are common in training; or, for a model that has none, of its mean over these.
_GENERIC = """left one, right one, middle one, one in front, one in back, person, white thing, part
of something, blurry thing, closest one, dark thing, object""".replace("\n", " ").split(", ")
_COMMON_PHRASES, _BASELINE_SHARE, _TEMPERATURE = 512, 0.7, 0.01
_COSINE_UNIT = 30.0  # cosines differ by hundredths, and the model's inputs should be of order one
_OVERLAP_POWER = 6.0  # a detector's box counts for a region by this power of their overlap
_LEAST_LOGIT = -10.0
_PHOTOS_AT_ONCE = 128


class Gathered(NamedTuple):
    values: np.ndarray  # (rows, CHANNELS): for one text after another, its image's regions
    of_nodes: np.ndarray  # where the rows of each node's phrase start; -1 if it has none
    of_wholes: np.ndarray  # and those of each whole expression


def _detected(proposals: Proposals, boxes: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """(T, K, 2): the detector's log-odds that a region is a text's thing, and that it holds it."""
    iou, inside = box_iou(boxes, proposals.boxes), share_inside(proposals.boxes, boxes).T
    odds = np.exp(proposals.logits(texts), dtype=float)
    sums = [odds @ (overlap**_OVERLAP_POWER).T for overlap in (iou, inside)]
    return np.log(np.stack(sums, axis=2) + np.exp(_LEAST_LOGIT))


def common_phrases(scenes: Sequence[Scene], config: DataConfig, encoders: Encoders) -> np.ndarray:
    """(T, D): what the scenes' expressions most often say of looks, after the generic texts."""
    texts = [expression.text for scene in scenes for expression in scene.expressions]
    counts = Counter(filter(None, map(whole_query, parse_phrases(texts, encoders.stores))))
    common = [text for text, count in counts.most_common(_COMMON_PHRASES) if count > 1]
    return encoders.texts(config.region_encoder, [*_GENERIC, *common], half=True)


class _TextVectors:
    """Some texts in the spaces of both models."""

    def __init__(
        self, texts: list[str], common: np.ndarray | None, config: DataConfig, encoders: Encoders
    ) -> None:
        self._rows = {text: row for row, text in enumerate(texts)}
        self._own = encoders.texts(config.region_encoder, texts, half=True).astype(np.float32)
        self._queries = encoders.queries(config.open_detector, texts)
        if common is None:
            generic = encoders.texts(config.region_encoder, _GENERIC, half=True)
            common = generic.mean(0, np.float32, keepdims=True)
        self._common = common.astype(np.float32)

    def evidence(
        self, texts: list[str], scene: Scene, vectors: np.ndarray, proposals: np.ndarray
    ) -> np.ndarray:
        """(T, K, CHANNELS), from the regions' vectors (K, V, D) and the detector's rows."""
        rows, vectors = [self._rows[text] for text in texts], vectors.astype(np.float32)
        odds = np.exp(vectors @ self._common.T / _TEMPERATURE, dtype=float)
        baseline = _BASELINE_SHARE * _TEMPERATURE * np.log(odds.mean(2))
        cosines = np.moveaxis(vectors @ self._own[rows].T, 2, 0) - baseline
        detected = _detected(Proposals.of(proposals), scene.relative_boxes, self._queries[rows])
        return np.concatenate([_COSINE_UNIT * cosines, detected], axis=2).astype(np.float16)


def _searched(scenes: Sequence[Scene], most: int) -> list[Scene]:
    """Without the photos of all but the first `most` images that are only learned from.

    Few weights read the evidence, so they need few photos, and it is the dearest step.
    """
    learning = (s for s in scenes if s.picture and all(e.split == "train" for e in s.expressions))
    left_out = set(list(dict.fromkeys(scene.id for scene in learning))[most:]) if most else set()
    return [replace(scene, picture=None) if scene.id in left_out else scene for scene in scenes]


def gather(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    config: DataConfig,
    encoders: Encoders,
    common: np.ndarray | None = None,
) -> Gathered:
    """`common` is what `common_phrases` gave for the model's training photos."""
    scenes = _searched(scenes, config.searched_photos)
    regions, region_keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    proposals, proposal_keys = encoders.proposals(config.open_detector, scenes)
    keys = [key for key, scene in zip(region_keys, scenes, strict=True) for _ in scene.expressions]
    asked = [
        [whole_query(tree), *queries(tree)] if key else [""] * (1 + len(tree.words))
        for key, tree in zip(keys, trees, strict=True)
    ]
    by_photo: dict[str, set[str]] = defaultdict(set)
    for key, texts in zip(keys, asked, strict=True):
        if any(texts):
            by_photo[key].update(filter(None, texts))
    photos = dict(zip(region_keys, zip(scenes, proposal_keys, strict=True), strict=True))
    if everything := list(set().union(*by_photo.values())):
        encoders.embed_ahead(config.region_encoder, config.open_detector, everything)

    values, row = [np.zeros((0, CHANNELS), np.float16)], 0
    starts: dict[tuple[str, str], int] = {}
    for part in batched(by_photo, _PHOTOS_AT_ONCE):
        boxes = proposals.read([photos[key][1] for key in part])
        texts = sorted(set().union(*map(by_photo.__getitem__, part)))
        embedded = _TextVectors(texts, common, config, encoders)
        for key, vectors, found in zip(part, regions.read(part), boxes, strict=True):
            texts = sorted(by_photo[key])
            own = embedded.evidence(texts, photos[key][0], vectors, found)
            starts |= {(key, text): row + n * len(vectors) for n, text in enumerate(texts)}
            values.append(own.reshape(-1, CHANNELS))
            row += len(values[-1])
    places = [
        [starts.get((key, t), -1) for t in texts] for key, texts in zip(keys, asked, strict=True)
    ]
    return Gathered(
        values=np.concatenate(values),
        of_nodes=np.array([place for own in places for place in own[1:]]),
        of_wholes=np.array([own[0] for own in places]),
    )
