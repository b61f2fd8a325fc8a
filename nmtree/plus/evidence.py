"""Putting each phrase of each expression to the sources of evidence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.names import KINDS_OF_SMALL
from nmtree.data.records import Expression, Scene
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.plus.queries import queries, whole_query
from nmtree.plus.sources import SOURCES
from nmtree.plus.sources.close_up import Asked, CloseUp, at_first_look
from nmtree.plus.sources.source import Search, Source
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:
    from nmtree.vision.encoders import Encoders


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
    for scene in searched(scenes, config.searched_photos):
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
    for source in (each for each in SOURCES if isinstance(each, Source)):
        values = [np.zeros((0, source.views), np.float16)]
        for scores in source.scores([*searches.values()], config, encoders, fitted):
            values.append(scores.reshape(-1, source.views).astype(np.float16))
        gathered[source.name] = Evidence(np.concatenate(values), of_nodes, of_expressions)
    return gathered


def close_ups(
    scenes: Sequence[Scene],
    trees: Sequence[Tree],
    first: dict[str, Evidence],
    config: DataConfig,
    encoders: "Encoders",
    fitted: Fitted,
) -> Evidence:
    """Of the rivals that the `first` evidence gives each noun."""
    owners = (
        scene for scene in searched(scenes, config.searched_photos) for _ in scene.expressions
    )
    asked, start = [], 0
    for scene, tree in zip(owners, trees, strict=True):
        can_look = scene.picture and len(scene.regions)
        asked.append(
            Asked(scene, tree, at_first_look(scene, tree, first, start) if can_look else {})
        )
        start += len(tree.words)
    return CloseUp().of_rivals(asked, config, encoders, fitted)
