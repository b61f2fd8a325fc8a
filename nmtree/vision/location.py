"""Location features: 5 numbers about a box, and 25 about its five nearest of the same category."""

import numpy as np

from nmtree.data.records import Regions

_NEIGHBOURS = 5


def location_features(regions: Regions, width: int, height: int) -> np.ndarray:
    """(K, 30). Corners lie in [-1, 1]; offsets and area ratios are log-compressed."""
    boxes, categories = regions.boxes, np.array(regions.categories)
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    areas = sides.prod(1)
    features = np.zeros((len(boxes), 1 + _NEIGHBOURS, 5), np.float32)
    features[:, 0, :4] = 2 * boxes / [width, height, width, height] - 1
    features[:, 0, 4] = areas / (width * height)

    centres = boxes[:, :2] + boxes[:, 2:]
    distance = np.square(centres[:, None] - centres).sum(2)
    distance[categories[:, None] != categories] = np.inf
    np.fill_diagonal(distance, np.inf)
    by_place = np.lexsort(boxes.T)  # so that ties do not depend on the order of the regions
    nearest = by_place[np.argsort(distance[:, by_place], axis=1, kind="stable")[:, :_NEIGHBOURS]]
    offsets = (boxes[nearest] - boxes[:, None]) / np.tile(sides, 2)[:, None]
    relative = np.dstack([offsets, areas[nearest] / areas[:, None]])
    exists = np.isfinite(np.take_along_axis(distance, nearest, 1))[:, :, None]
    features[:, 1 : 1 + nearest.shape[1]] = np.sign(relative) * np.log1p(abs(relative)) * exists
    return features.reshape(len(boxes), 30)
