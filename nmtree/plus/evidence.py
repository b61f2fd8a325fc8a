"""Putting each phrase of each expression to the sources of evidence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene
from nmtree.language.tree import Tree
from nmtree.models.evidence import Evidence
from nmtree.plus.queries import queries, whole_query
from nmtree.plus.sources import SOURCES
from nmtree.plus.sources.source import Search
from nmtree.reading import Fitted

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders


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
    encoders: "Encoders",
    fitted: Fitted,
) -> dict[str, Evidence]:
    """Scenes that repeat a photo and its boxes share their rows."""
    searches: dict[str, Search] = {}
    asked: list[tuple[str, list[str]]] = []  # for each expression: the whole's text, then nodes'
    remaining = iter(trees)
    for scene in _searched(scenes, config.searched_photos):
        key = encoders.key(scene)
        for tree in islice(remaining, len(scene.expressions)):
            texts = [whole_query(tree), *queries(tree)] if key else [""] * (1 + len(tree.words))
            asked.append((key, texts))
            if any(texts):
                searches.setdefault(key, Search(scene, [])).texts.extend(filter(None, texts))

    starts: dict[tuple[str, str], int] = {}
    row = 0
    for key, search in searches.items():
        search.texts[:] = sorted(set(search.texts))
        for text in search.texts:
            starts[key, text], row = row, row + len(search.scene.regions)
    places = [[starts.get((key, text), -1) for text in texts] for key, texts in asked]
    of_nodes = np.array([place for own in places for place in own[1:]])
    of_expressions = np.array([own[0] for own in places])

    gathered = {}
    for source in SOURCES:
        values = [np.zeros((0, source.views), np.float16)]
        for scores in source.scores([*searches.values()], config, encoders, fitted):
            values.append(scores.reshape(-1, source.views).astype(np.float16))
        gathered[source.name] = Evidence(np.concatenate(values), of_nodes, of_expressions)
    return gathered
