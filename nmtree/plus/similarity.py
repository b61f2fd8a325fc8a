"""The evidence behind the appearance switch: how much each crop looks like the words."""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from nmtree.data.records import Scene
from nmtree.language.parse import normalise
from nmtree.language.tree import Tree, noun_phrases
from nmtree.vision.encoders import Encoders

# Some regions score high for any text. We subtract part of their soft maximum similarity to a few
# generic phrases. The phrases, the share and the temperature were chosen on held-out photos.
_GENERIC = (
    *("left one", "right one", "middle one", "the one in front", "the one in the back"),
    *("part of something", "blurry thing", "closest one"),
)
_SHARE, _TEMPERATURE = 0.6, 0.02


def similarities(
    scenes: Sequence[Scene], trees: Sequence[Tree], model: str, encoders: Encoders
) -> tuple[np.ndarray, np.ndarray]:
    """Each crop's cosine with each whole expression, and with each node's noun phrase."""
    store, keys = encoders.crops(model, scenes)
    remaining = iter(trees)
    queries = [
        [[normalise(e.text), *noun_phrases(next(remaining))] for e in scene.expressions]
        for scene in scenes
    ]
    texts = sorted({text for scene in queries for parts in scene for text in parts} - {""})
    vectors = dict(zip(texts, encoders.texts(model, texts), strict=True))
    vectors[""] = np.zeros_like(vectors[texts[0]])
    generic = encoders.texts(model, _GENERIC).astype(np.float32)
    whole, phrase = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
    for part in batched(((k, s) for k, s in zip(keys, queries, strict=True) if k), 256):
        for crops, (_, scene) in zip(store.read([key for key, _ in part]), part, strict=True):
            mean = np.exp(generic @ crops.T / _TEMPERATURE, dtype=float).mean(0)
            baseline = (_TEMPERATURE * np.log(mean)).astype(np.float32)
            for parts in scene:
                cosines = np.array([vectors[text] for text in parts], np.float32) @ crops.T
                whole.append(cosines[0] - _SHARE * baseline)
                phrase.append(cosines[1:].ravel())
    return np.concatenate(whole), np.concatenate(phrase)
