"""The encoders and caches that suit NMTree+ and `ground`.

They read a very wide or tall picture in windows, since the networks shrink it to a square.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from nmtree.data.records import Regions, Scene, paired_iou
from nmtree.files import digest
from nmtree.plus.evidence import share_inside
from nmtree.store import Store
from nmtree.vision import detectors, one_pass
from nmtree.vision.encoders import Encoders
from nmtree.vision.hub import revision

_WHOLE_UP_TO = 3.0  # in length over breadth
_LENGTH, _OVERLAP = 2.0, 1 / 3  # of a window, in breadths; and of two, in windows
_MOST_WINDOWS = 8  # past that, they grow longer
_SAME_OBJECT, _FITS = 0.5, 0.9
# Of the latest photos, the latest last, so that other boxes on them need no further pass.
_GRIDS: dict[str, tuple] = {}


class OpenStore(Store):
    """For many small questions in a row. It keeps its index, so it misses a shard's deletion."""

    @classmethod
    @functools.cache
    def named(cls, kind: str, *settings: object) -> Store:  # type: ignore[override]
        return super().named(kind, *settings)


class MemoryStore(OpenStore):
    """The same without files, for single photos. It forgets all but the latest entries."""

    _KEEP = 512

    def __init__(self, _folder: Path) -> None:
        self._arrays: dict[str, np.ndarray] = {}

    def read(self, keys: Sequence[str]) -> list[np.ndarray]:
        return [self._arrays[key] for key in keys]

    def fill[T](
        self,
        items: Mapping[str, T],
        compute: Callable[[list[T]], Iterable[np.ndarray]],
        chunk: int = 16,
    ) -> None:
        for key in list(self._arrays)[: -self._KEEP]:
            if key not in items:
                del self._arrays[key]
        if todo := [key for key in items if key not in self._arrays]:
            self._arrays.update(zip(todo, compute([items[key] for key in todo]), strict=True))


def windows(width: int, height: int) -> np.ndarray:
    """Overlapping boxes (n, 4) that cover the picture. An ordinary photo has one."""
    length, breadth = max(width, height), min(width, height)
    if length <= _WHOLE_UP_TO * breadth:
        return np.array([[0, 0, width, height]])
    count = min(math.ceil((length / breadth / _LENGTH - _OVERLAP) / (1 - _OVERLAP)), _MOST_WINDOWS)
    size = math.ceil(length / (count * (1 - _OVERLAP) + _OVERLAP))
    starts = map(round, np.linspace(0, length - size, count))
    along = np.array([[start, 0, start + size, breadth] for start in starts])
    return along if width > height else along[:, [1, 0, 3, 2]]


def cut(image: Image.Image) -> list[tuple[np.ndarray, Image.Image]]:
    """Each window, with its pixels."""
    return [(window, image.crop(window)) for window in windows(*image.size)]


class InWindows(Encoders):
    """The encoders of NMTree+ and `ground`. An ordinary photo gets what `Encoders` gives it."""

    def key(self, scene: Scene, with_boxes: bool = True, *_: object) -> str:
        return super().key(scene, with_boxes, *windows(scene.width, scene.height)[1:].tolist())

    def _pool(self, name: str, tiles: int, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
        """Each box from the window that holds it, or else from the whole picture."""
        every = windows(*image.size)
        inside = share_inside(boxes, every)
        fits = inside.max(1)[:, None] >= _FITS
        homes = np.where(fits, every[inside.argmax(1)], [0, 0, *image.size])
        vectors: dict[int, np.ndarray] = {}
        for window in np.unique(homes, axis=0):
            own, picture = np.flatnonzero((homes == window).all(1)), image.crop(window)
            key = digest(revision(name), tiles, picture.size, picture.tobytes())
            _GRIDS[key] = _GRIDS.pop(key, ()) or one_pass.patch_grids(name, picture, tiles)
            if len(_GRIDS) > _MOST_WINDOWS + 1:
                del _GRIDS[next(iter(_GRIDS))]
            within = (boxes[own] - np.tile(window[:2], 2)) / (picture.size * 2)
            vectors.update(zip(own, one_pass.pool(name, _GRIDS[key], within), strict=True))
        return np.stack([vectors[region] for region in sorted(vectors)])

    def _detect(self, name: str, image: Image.Image, side: int, most_overlap: float) -> Regions:
        """Two detections are one object if they agree where their windows overlap."""
        boxes, names, scores = np.zeros((0, 4), np.float32), list[str](), list[float]()
        end = None  # of the window before
        for window, picture in cut(image):
            found = detectors.detect(name, picture, side, most_overlap)
            earlier, start = len(boxes), np.tile(window[:2], 2)
            for box, category, score in zip(
                found.boxes + start, found.categories, found.scores, strict=True
            ):
                overlap = paired_iou(box.clip(start, end), boxes[:earlier].clip(start, end))
                overlap *= [other == category for other in names[:earlier]]
                if (overlap >= _SAME_OBJECT).any():
                    twin = overlap.argmax()
                    boxes[twin, :2] = np.minimum(boxes[twin], box)[:2]
                    boxes[twin, 2:] = np.maximum(boxes[twin], box)[2:]
                    scores[twin] = max(scores[twin], score)
                else:
                    boxes = np.vstack([boxes, box], dtype=np.float32)
                    names.append(category)
                    scores.append(score)
            end = np.tile(window[2:], 2)
        return Regions(boxes, tuple(names), scores=tuple(scores))
