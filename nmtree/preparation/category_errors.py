"""Giving training images without a photo the errors that predicted categories have on photos.

Where few images have a photo, a model otherwise learns that categories and the neighbours which
follow from them are sure, and is lost when they are not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nmtree.preparation.head import OnePass

_NEAR_IN_SIZE = 8  # a region borrows from one that is at most this many places away, by size
_TRUE_ONE_IN = 3  # images keep their true categories, as on photos


def with_borrowed_errors(described: OnePass, names: Sequence[str]) -> OnePass:
    """Each region takes the prediction for a photo's region of its category and about its size."""
    scenes, features, (table, rows) = described
    counts = [len(scene.regions) for scene in scenes]
    category = np.array([name for scene in scenes for name in scene.regions.categories], object)
    boxes = np.concatenate([scene.relative_boxes for scene in scenes])
    area = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    trains = np.repeat([all(e.split == "train" for e in s.expressions) for s in scenes], counts)
    lends = trains & (features.rows > 0) & (rows < 0)  # it has a prediction, and its true category
    borrows = (
        trains & (features.rows == 0) & np.repeat(np.arange(len(scenes)) % _TRUE_ONE_IN > 0, counts)
    )

    rng, rows = np.random.default_rng(0), rows.copy()
    for name in sorted(set(category[lends])):
        lenders, own = (np.flatnonzero(each & (category == name)) for each in (lends, borrows))
        lenders = lenders[area[lenders].argsort(kind="stable")]
        place = area[lenders].searchsorted(area[own])
        place += rng.integers(-_NEAR_IN_SIZE, _NEAR_IN_SIZE, len(own))
        rows[own] = features.rows[lenders[place.clip(0, len(lenders) - 1)]]
    borrowed = borrows & (rows >= 0)
    category[borrowed] = np.array(names, object)[table.argmax(1)[rows[borrowed]]]
    scenes = [
        replace(scene, regions=replace(scene.regions, categories=tuple(own)))
        for scene, own in zip(scenes, np.split(category, np.cumsum(counts)[:-1]), strict=True)
    ]
    return OnePass(scenes, features, described.probabilities._replace(rows=rows))
