"""SigLIP 2 on a square around one region, which then fills its 224 pixels.

The square is not stretched, and the region's vectors are pooled from the patches that its box
covers. That tells rivals apart better than the vector of a tight crop does.
"""

from collections.abc import Sequence
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from nmtree.data.records import Scene
from nmtree.files import digest
from nmtree.vision.hub import revision

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

# The region with the pooling head's own attention, the region evenly, and the whole square.
ATTENDED, EVEN, SQUARE = range(3)
_SIDE = 1.1  # of the square, in the box's longer sides
_BATCH = 4

type Crop = tuple[Scene, int]  # a photo, and one of its regions


def _square(scene: Scene, region: int) -> np.ndarray:
    """As far as it lies in the photo."""
    start, end = scene.regions.boxes[region].reshape(2, 2)
    half = max(_SIDE * (end - start).max() / 2, 1)
    corners = np.concatenate([(start + end) / 2 - half, (start + end) / 2 + half])
    return corners.round().clip(0, [scene.width, scene.height] * 2)


def _encode(name: str, crops: Sequence[Crop]) -> list[np.ndarray]:
    from nmtree.data.photos import pixels
    from nmtree.vision import one_pass

    found = []
    for part in batched(crops, _BATCH):
        pictures = [pixels(scene).crop(tuple(_square(scene, region))) for scene, region in part]
        for (scene, region), grid in zip(part, one_pass.quick_grids(name, pictures), strict=True):
            start, end = _square(scene, region).reshape(2, 2)
            box = (scene.regions.boxes[region].reshape(2, 2) - start) / np.maximum(end - start, 1)
            own, whole = one_pass.pool(name, (grid, grid), np.array([box.ravel(), [0, 0, 1, 1]]))
            found.append(np.stack([own[0], own[1], whole[0]]))
    return found


def vectors(name: str, crops: Sequence[Crop], encoders: "Encoders") -> list[np.ndarray]:
    """(3, D) for each crop. A new one costs about as much as the first look at a photo."""
    keys = [
        digest(encoders.key(scene, with_boxes=False), scene.regions.boxes[region].round().tolist())
        for scene, region in crops
    ]
    store = encoders.stores.named("close_ups", 2, revision(name))
    store.fill(dict(zip(keys, crops, strict=True)), lambda part: _encode(name, part), chunk=64)
    return store.read(keys)
