"""The evidence behind release 1.0's appearance switch: how much each crop looks like the words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene
from nmtree.language.parse import normalise
from nmtree.language.tree import Tree
from nmtree.legacy import crops
from nmtree.models.batch import Examples
from nmtree.models.evidence import Evidence
from nmtree.models.ragged import offsets
from nmtree.reading import Fitted, Reading

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders

CROPS = "crops"
_MODIFIERS = {"amod", "compound", "nmod", "nummod", "advmod", "npadvmod"}

# Some regions score high for any text. We subtract part of their soft maximum similarity to a few
# generic phrases. The phrases, the share and the temperature were chosen on held-out photos.
_GENERIC = (
    *("left one", "right one", "middle one", "the one in front", "the one in the back"),
    *("part of something", "blurry thing", "closest one"),
)
_SHARE, _TEMPERATURE = 0.6, 0.02
_POOR_PERCENTILE = 5


def noun_phrases(tree: Tree) -> list[str]:
    """For each noun, itself and the modifiers before it ("red car"); "" for every other node."""
    owner = list(range(len(tree.words)))
    for node in reversed(owner):
        if tree.dependencies[node] in _MODIFIERS and tree.parents[node] > node:
            owner[node] = owner[tree.parents[node]]
    return [
        " ".join(word for word, its in zip(tree.words, owner, strict=True) if its == node)
        if tree.is_noun(node)
        else ""
        for node in range(len(owner))
    ]


def _similarities(
    scenes: Sequence[Scene], trees: Sequence[Tree], model: str, encoders: "Encoders"
) -> tuple[np.ndarray, np.ndarray]:
    """Each crop's cosine with each whole expression, and with each node's noun phrase."""
    store, keys = crops.vectors(model, scenes, encoders)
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
        for regions, (_, scene) in zip(store.read([key for key, _ in part]), part, strict=True):
            mean = np.exp(generic @ regions.T / _TEMPERATURE, dtype=float).mean(0)
            baseline = (_TEMPERATURE * np.log(mean)).astype(np.float32)
            for parts in scene:
                cosines = np.array([vectors[text] for text in parts], np.float32) @ regions.T
                whole.append(cosines[0] - _SHARE * baseline)
                phrase.append(cosines[1:].ravel())
    return np.concatenate(whole), np.concatenate(phrase)


def as_evidence(
    whole: np.ndarray, phrase: np.ndarray, regions: np.ndarray, nodes: np.ndarray
) -> Evidence:
    """From the cosines end to end, and how many regions and nodes each expression has."""
    return Evidence(
        values=np.concatenate([whole, phrase])[:, None],
        of_nodes=len(whole) + offsets(regions.repeat(nodes))[:-1],
        of_expressions=offsets(regions)[:-1],
    )


@dataclass(frozen=True)
class WithCrops(Reading):
    evidence: tuple[str, ...] = (CROPS,)
    evidence_label = "siglip"

    def networks(self, config: DataConfig) -> list[str]:
        return [config.image_text]

    def gather(
        self,
        scenes: Sequence[Scene],
        trees: Sequence[Tree],
        config: DataConfig,
        encoders: "Encoders",
        fitted: Fitted,
    ) -> dict[str, Evidence]:
        cosines = _similarities(scenes, trees, config.image_text, encoders)
        regions = np.array([len(scene.regions) for scene in scenes for _ in scene.expressions])
        nodes = np.array([len(tree.words) for tree in trees])
        return {CROPS: as_evidence(*cosines, regions, nodes)}

    def poor_match(self, data: Examples, rows: np.ndarray) -> float:
        cosines, rows = data.evidence[CROPS], rows[data.target[rows] >= 0]
        of_targets = cosines.values[cosines.of_expressions[rows] + data.target[rows]]
        return float(np.percentile(of_targets, _POOR_PERCENTILE))
