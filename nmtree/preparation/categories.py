"""Giving regions of unknown category a predicted one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene
from nmtree.vision.crop_categories import CategoryPredictor
from nmtree.vision.encoders import Encoders
from nmtree.vision.features import Table
from nmtree.vision.region_head import COMPONENTS, RegionHead

_PHOTOS_AT_ONCE = 256


def from_crops(
    scenes: Sequence[Scene], predictor: CategoryPredictor, model: str, encoders: Encoders
) -> list[Scene]:
    store, keys = encoders.crops(model, scenes)
    return [
        replace(s, regions=predictor.complete(s.regions, store.read([key])[0])) if key else s
        for s, key in zip(scenes, keys, strict=True)
    ]


class OnePass(NamedTuple):
    scenes: list[Scene]  # with the most probable category where it was unknown
    features: Table  # components and a 1 for a region of a photo; zeros for any other
    probabilities: Table  # over the head's names; the row is -1 where the category is known


def from_one_pass(
    scenes: Sequence[Scene],
    head: RegionHead,
    folds: Mapping[str, int],
    config: DataConfig,
    encoders: Encoders,
) -> OnePass:
    """Scenes that repeat a photo and its boxes share their rows."""
    store, keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    distinct = {key: scene for key, scene in zip(keys, scenes, strict=True) if key}
    total = 1 + sum(len(scene.regions) for scene in distinct.values())
    features = np.zeros((total, COMPONENTS + 1), np.float16)
    probabilities, rows_of, row = np.zeros((total, len(head.names)), np.float16), {}, 1
    for part in batched(distinct, _PHOTOS_AT_ONCE):
        for key, vectors in zip(part, store.read(part), strict=True):
            scene, rows = distinct[key], np.arange(row, row := row + len(vectors))
            described = head.describe(vectors, scene.relative_boxes, folds.get(scene.id, 0))
            (features[rows, :-1], probabilities[rows]), rows_of[key] = described, rows
    features[1:, -1] = 1

    completed, feature_rows, probability_rows = [], [], []
    for key, scene in zip(keys, scenes, strict=True):
        rows, given = rows_of.get(key, np.zeros(len(scene.regions), int)), scene.regions.categories
        is_predicted = np.array(
            [bool(key and head.names) and n not in head.names for n in given], bool
        )
        is_predicted[list(scene.regions.proposed)] = False
        if is_predicted.any():
            best = np.array(head.names, object)[probabilities[rows].argmax(1)]
            categories = tuple(np.where(is_predicted, best, np.array(given, object)))
            scene = replace(scene, regions=replace(scene.regions, categories=categories))
        completed.append(scene)
        feature_rows.append(rows)
        probability_rows.append(np.where(is_predicted, rows, -1))
    return OnePass(
        completed,
        Table(features, np.concatenate(feature_rows).astype(np.int32)),
        Table(probabilities, np.concatenate(probability_rows).astype(np.int32)),
    )
