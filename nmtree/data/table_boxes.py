"""Which object each box of a user's table means, and whether its columns say what they hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from nmtree.data.records import Regions, box_iou, check_region_count
from nmtree.errors import InputError

SAME_OBJECT = 0.7  # in IoU
_BY_HAND = 6  # pixels by which two people's boxes around a small object may differ


def place(box: np.ndarray, label: str, regions: Regions, listed: int) -> int | None:
    """The region that a row means, if it is there. The first `listed` are the JSON's."""
    overlap = box_iou(box[None], regions.boxes)[0]
    is_near = (np.abs(regions.boxes - box).max(1) <= _BY_HAND) & (overlap >= 0.4)
    for number in np.argsort(-overlap, kind="stable")[:5].tolist():
        agrees = not label or regions.categories[number] in ("", label)
        least = SAME_OBJECT if agrees or number < listed else 0.95
        if overlap[number] >= least or (agrees and is_near[number]):
            return number
    return None


def with_box(regions: Regions, box: np.ndarray, label: str, where: str) -> Regions:
    check_region_count(len(regions) + 1, where)
    return Regions(np.concatenate([regions.boxes, box[None]]), (*regions.categories, label))


def _other_readings(box: np.ndarray, size: tuple[int, int]) -> Iterator[tuple[str, np.ndarray]]:
    corner, sides = box[:2], box[2:] - box[:2]
    yield "in percent of the photo", box * np.tile(size, 2) / 100
    yield "in thousandths of the photo", box * np.tile(size, 2) / 1000
    yield "two corners, under the columns w and h", np.concatenate([corner, sides])
    yield "a corner and a size, under x2 and y2", np.concatenate([corner, corner + box[2:]])
    yield "a centre and a size", box - np.tile(sides, 2) / 2


def check_unlisted(box: np.ndarray, size: tuple[int, int], listed: Regions, where: str) -> None:
    """Refuse a box that is none of the JSON's, but would be one if it were read another way."""
    for form, other in _other_readings(box, size):
        if box_iou(other[None], listed.boxes).max(initial=0) >= 0.9:
            raise InputError(
                f"{where}: the box is none of the JSON's unless it is {form}. "
                "Give pixels, as x, y, w, h or as x1, y1, x2, y2."
            )


def check_columns(boxes: np.ndarray, sizes: np.ndarray, where: Sequence[str]) -> str | None:
    """The same without a JSON, from all rows together. What is only likely becomes a note."""
    sticks_out, sides = (boxes[:, 2:] > 1.1 * sizes).any(1), boxes[:, 2:] - boxes[:, :2]
    fit_as_corners = ((sides > boxes[:, :2]) & (sides <= sizes + 1)).all()
    if fit_as_corners and sticks_out.sum() >= max(2, len(boxes) / 5):
        raise InputError(
            f"{where[int(sticks_out.argmax())]}: this box and {sticks_out.sum() - 1} more reach "
            "far beyond their photos, but all would fit as corners. Name those x1, y1, x2, y2."
        )
    return on_percent(boxes, sizes) if len(boxes) > 2 else None


def on_percent(boxes: np.ndarray, sizes: np.ndarray) -> str | None:
    if boxes.max() <= 100.5 and sizes.max(1).min() >= 200:
        return "All boxes lie in their photos' first 100 pixels. If that is percent, give pixels."
    return None
