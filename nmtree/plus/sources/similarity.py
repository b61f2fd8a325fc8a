"""SigLIP 2's cosine between a text and each view of a region."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.queries import whole_query
from nmtree.plus.sources.source import PHOTOS_AT_ONCE, Search, Source
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders

# Some regions score high for any text. So we subtract part of a region's soft maximum over the
# phrases that are common in training; or, for a model that has none, of its mean over these.
_GENERIC = """left one, right one, middle one, one in front, one in back, person, white thing, part
of something, blurry thing, closest one, dark thing, object""".replace("\n", " ").split(", ")
_COMMON_PHRASES, _BASELINE_SHARE, _TEMPERATURE = 512, 0.7, 0.01
COSINE_UNIT = 30.0  # cosines differ by hundredths


def likeness(regions: np.ndarray, texts: np.ndarray, common: np.ndarray) -> np.ndarray:
    """(T, K, V), from the vectors of regions (K, V, D) and of texts (T, D)."""
    regions, texts, common = (each.astype(np.float32) for each in (regions, texts, common))
    odds = np.exp(regions @ common.T / _TEMPERATURE, dtype=float)
    baseline = _BASELINE_SHARE * _TEMPERATURE * np.log(odds.mean(2))
    return COSINE_UNIT * (np.moveaxis(regions @ texts.T, 2, 0) - baseline)


def common_phrases(config: DataConfig, encoders: "Encoders", fitted: Fitted) -> np.ndarray:
    if "common_phrases" in fitted:
        return fitted["common_phrases"]
    generic = encoders.texts(config.region_encoder, _GENERIC, half=True)
    return generic.mean(0, np.float32, keepdims=True)


class Similarity(Source):
    name = "similarity"
    views = 6  # see `vision.one_pass`
    first_trust = 0.5
    less_its_noun = True

    def network(self, config: DataConfig) -> str:
        return config.region_encoder

    def fit(self, training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
        """What the expressions most often say of looks, after the generic texts."""
        texts = [expression.text for scene in training for expression in scene.expressions]
        counts = Counter(filter(None, map(whole_query, parse_phrases(texts, encoders.stores))))
        common = [text for text, count in counts.most_common(_COMMON_PHRASES) if count > 1]
        vectors = encoders.texts(config.region_encoder, [*_GENERIC, *common], half=True)
        return {"common_phrases": vectors}

    def scores(
        self, searches: Sequence[Search], config: DataConfig, encoders: "Encoders", fitted: Fitted
    ) -> Iterator[np.ndarray]:
        name, common = config.region_encoder, common_phrases(config, encoders, fitted)
        regions, keys = encoders.regions(name, config.tiles, [each.scene for each in searches])
        texts = encoders.text_store(name, [text for _, own in searches for text in own], half=True)
        for part in batched(zip(keys, searches, strict=True), PHOTOS_AT_ONCE):
            vectors = texts.read_by_key([text for _, search in part for text in search.texts])
            for own, (_, search) in zip(regions.read([key for key, _ in part]), part, strict=True):
                yield likeness(own, np.concatenate([vectors[t] for t in search.texts]), common)
