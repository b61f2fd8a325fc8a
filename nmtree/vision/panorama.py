"""Reading a very wide or tall picture in windows, since the networks shrink it to a square."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from nmtree.data.records import Regions, paired_iou, share_inside

_WHOLE_UP_TO = 3.0  # in length over breadth
_LENGTH, _OVERLAP = 2.0, 1 / 3  # of a window, in breadths; and of two, in windows
MOST_WINDOWS = 8  # past that, they grow longer
_SAME_OBJECT, _FITS = 0.5, 0.9


def windows(width: int, height: int) -> np.ndarray:
    """Overlapping boxes (n, 4) that cover the picture. An ordinary photo has one."""
    length, breadth = max(width, height), min(width, height)
    if length <= _WHOLE_UP_TO * breadth:
        return np.array([[0, 0, width, height]])
    count = min(math.ceil((length / breadth / _LENGTH - _OVERLAP) / (1 - _OVERLAP)), MOST_WINDOWS)
    size = math.ceil(length / (count * (1 - _OVERLAP) + _OVERLAP))
    starts = map(round, np.linspace(0, length - size, count))
    along = np.array([[start, 0, start + size, breadth] for start in starts])
    return along if width > height else along[:, [1, 0, 3, 2]]


def cut(image: Image.Image) -> list[tuple[np.ndarray, Image.Image]]:
    """Each window, with its pixels."""
    return [(window, image.crop(window)) for window in windows(*image.size)]


def homes(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """(K, 4): the window that holds each box, or else the whole picture."""
    own = windows(width, height)
    inside = share_inside(boxes, own)
    return np.where(inside.max(1)[:, None] >= _FITS, own[inside.argmax(1)], [0, 0, width, height])


def joined(image: Image.Image, detect: Callable[[Image.Image], Regions]) -> tuple[list, ...]:
    """The boxes, names and scores that are detected in all windows.

    Two are one object if they agree where their windows overlap.
    """
    boxes, names, scores = np.zeros((0, 4), np.float32), list[str](), list[float]()
    end = None  # of the window before
    for window, picture in cut(image):
        found, earlier, start = detect(picture), len(boxes), np.tile(window[:2], 2)
        for box, name, score in zip(
            found.boxes + start, found.categories, found.scores, strict=True
        ):
            overlap = paired_iou(box.clip(start, end), boxes[:earlier].clip(start, end))
            overlap *= [other == name for other in names[:earlier]]
            if (overlap >= _SAME_OBJECT).any():
                twin = overlap.argmax()
                boxes[twin, :2] = np.minimum(boxes[twin], box)[:2]
                boxes[twin, 2:] = np.maximum(boxes[twin], box)[2:]
                scores[twin] = max(scores[twin], score)
            else:
                boxes = np.vstack([boxes, box], dtype=np.float32)
                names.append(name)
                scores.append(score)
        end = np.tile(window[2:], 2)
    return boxes.tolist(), names, scores
