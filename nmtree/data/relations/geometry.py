"""What the relations of `coco_relations` mean, on boxes in pixels.

A test gives True or False only by a clear margin, and None in between. With `margin=False` it
always decides, as a reader who had to would.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def centre(self) -> tuple[float, float]:
        return (self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2

    @property
    def sides(self) -> tuple[float, float]:
        return max(self.x2 - self.x1, 1), max(self.y2 - self.y1, 1)

    @property
    def area(self) -> float:
        return self.sides[0] * self.sides[1]

    def gap(self, other: "Box") -> float:
        across = max(0, self.x1 - other.x2, other.x1 - self.x2)
        return math.hypot(across, max(0, self.y1 - other.y2, other.y1 - self.y2))

    def share_inside(self, other: "Box") -> float:
        across = max(0, min(self.x2, other.x2) - max(self.x1, other.x1))
        return across * max(0, min(self.y2, other.y2) - max(self.y1, other.y1)) / self.area


# The axis of each side, and the sign that makes things on that side come first.
SIDES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}
_APART = 0.04  # of the picture's diagonal, between neighbours in an order
_LARGER = math.log(1.35)  # in area, between neighbours in size


def _keys(order: str, box: Box, anchor: Box | None, diagonal: float) -> tuple[float, float]:
    """A box's place in an order, in units of the margin, and a second measure that must agree."""
    if order in SIDES:
        axis, sign = SIDES[order]
        edge = box[axis] if sign > 0 else box[axis + 2]
        return sign * box.centre[axis] / (_APART * diagonal), sign * edge
    if order in ("largest", "smallest"):
        sign = -1 if order == "largest" else 1
        return sign * math.log(box.area) / _LARGER, 0
    assert anchor is not None
    sign = 1 if order == "closest" else -1
    distance = math.dist(box.centre, anchor.centre) / diagonal
    return sign * math.log(distance + 0.15) / math.log(1.2), sign * box.gap(anchor)


def ranked(
    order: str,
    rank: int,
    boxes: Sequence[Box],
    diagonal: float,
    anchor: Box | None = None,
    margin: bool = True,
) -> int | None:
    """Which of `boxes` has that rank, from 0, in an order: a side, a size, closest or farthest."""
    if rank >= len(boxes):
        return None
    keys = [_keys(order, box, anchor, diagonal) for box in boxes]
    found = sorted(range(len(boxes)), key=keys.__getitem__)[rank]
    own, own_second = keys[found]
    for number, (key, second) in enumerate(keys):
        is_unclear = abs(key - own) < 1 or (key - own) * (second - own_second) < 0
        if margin and number != found and is_unclear:
            return None
    return found


def first_on_side(
    side: str, boxes: Sequence[Box], anchor: Box, diagonal: float, margin: bool = True
) -> int | None:
    """Which of `boxes`, all on that side of the anchor, comes first from it and is the closest."""
    first = ranked(side, len(boxes) - 1, boxes, diagonal, margin=margin)
    closest = ranked("closest", 0, boxes, diagonal, anchor, margin=False)
    return first if first == closest or not margin else None


def _decided(value: float, false_until: float, true_from: float, margin: bool) -> bool | None:
    if not margin:
        return value > false_until
    return True if value >= true_from else False if value <= false_until else None


def _between(box: Box, first: Box, second: Box, margin: bool) -> bool | None:
    (x, y), (x1, y1), (x2, y2) = box.centre, first.centre, second.centre
    squared_length = max((x2 - x1) ** 2 + (y2 - y1) ** 2, 1)
    along = ((x - x1) * (x2 - x1) + (y - y1) * (y2 - y1)) / squared_length
    aside = abs((x - x1) * (y2 - y1) - (y - y1) * (x2 - x1)) / squared_length
    if along <= 0 or along >= 1 or aside >= 0.75:
        return False
    return True if not margin or (0.2 <= along <= 0.8 and aside <= 0.25) else None


def holds(
    relation: str, box: Box, anchors: Sequence[Box], diagonal: float, margin: bool = True
) -> bool | None:
    """Whether `box` is on a side of, "next" to, "between", "with" or "on" the anchors."""
    anchor = anchors[0]
    if relation in SIDES:  # in units of the distance at which the two boxes just touch
        axis, sign = SIDES[relation]
        offset = sign * (anchor.centre[axis] - box.centre[axis])
        return _decided(2 * offset / (box.sides[axis] + anchor.sides[axis]), 0, 0.75, margin)
    if relation == "between":
        return _between(box, anchor, anchors[1], margin)
    if relation == "next":
        if margin and max(box.share_inside(anchor), anchor.share_inside(box)) > 0.6:
            return None
        return _decided(-box.gap(anchor) / diagonal, -0.13, -0.03, margin)
    inner, outer = (anchor, box) if relation == "with" else (box, anchor)
    return _decided(inner.share_inside(outer), 0.02, 0.7, margin)
