"""What the relations of `coco_relations` mean, on boxes in pixels.

A test gives True or False only by a clear margin, and None in between. With `margin=False` it
always decides, as a reader who had to would.
"""

import math

from nmtree.data.records import Scene

# The axis of each side, and the sign that makes things on that side come first.
SIDES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}
_APART = 0.04  # of the picture's diagonal, between neighbours in an order
_LARGER = 1.35  # in area, between neighbours in size


class Box:
    """One region of a scene."""

    def __init__(self, scene: Scene, region: int) -> None:
        self.region = region
        self.category = scene.regions.categories[region]
        self.corners = x1, y1, x2, y2 = scene.regions.boxes[region].tolist()
        self.centre = (x1 + x2) / 2, (y1 + y2) / 2
        self.sides = max(x2 - x1, 1), max(y2 - y1, 1)
        self.area = math.prod(self.sides)
        self.diagonal = math.hypot(scene.width, scene.height)

    def _overlaps(self, other: "Box") -> list[float]:
        """Across and down; negative where the boxes are apart."""
        own, theirs = self.corners, other.corners
        return [min(own[n + 2], theirs[n + 2]) - max(own[n], theirs[n]) for n in (0, 1)]

    def gap(self, other: "Box") -> float:
        return math.hypot(*(min(0, length) for length in self._overlaps(other)))

    def share_inside(self, other: "Box") -> float:
        return math.prod(max(0, length) for length in self._overlaps(other)) / self.area


def _keys(order: str, box: Box, anchor: Box | None) -> tuple[float, float]:
    """A box's place in an order, in units of the margin, and a second measure that must agree."""
    if order in SIDES:
        axis, sign = SIDES[order]
        edge = box.corners[axis if sign > 0 else axis + 2]
        return sign * box.centre[axis] / (_APART * box.diagonal), sign * edge
    sign = 1 if order in ("smallest", "closest") else -1
    if not anchor:
        return sign * math.log(box.area, _LARGER), 0
    distance = math.dist(box.centre, anchor.centre) / box.diagonal
    return sign * math.log(distance + 0.15, 1.2), sign * box.gap(anchor)


def ranked(
    order: str, rank: int, boxes: list[Box], anchor: Box | None = None, margin: bool = True
) -> Box | None:
    """The box of that rank, from 0: by a side, a size, or the distance from `anchor`."""
    if rank >= len(boxes):
        return None
    keys = {box: _keys(order, box, anchor) for box in boxes}
    found = sorted(keys, key=keys.__getitem__)[rank]
    own, own_second = keys.pop(found)
    for key, second in keys.values():
        if margin and (abs(key - own) < 1 or (key - own) * (second - own_second) < 0):
            return None
    return found


def holds(relation: str, box: Box, anchors: list[Box], margin: bool = True) -> bool | None:
    """Whether `box` is on a side of, "next" to, "between", "with" or "on" the anchors."""
    anchor = anchors[0]
    if relation in SIDES:  # in units of the distance at which the two boxes just touch
        axis, sign = SIDES[relation]
        offset = sign * (anchor.centre[axis] - box.centre[axis])
        may_hold, is_clear = offset > 0, 2 * offset / (box.sides[axis] + anchor.sides[axis]) >= 0.75
    elif relation == "between":  # on a plane where the first anchor is at 0 and the second at 1
        own, first, second = (complex(*each.centre) for each in (box, *anchors))
        line = second - first
        place = (own - first) * line.conjugate() / max(line.real**2 + line.imag**2, 1)
        along, aside = place.real, abs(place.imag)
        may_hold, is_clear = 0 < along < 1 and aside < 0.75, 0.2 <= along <= 0.8 and aside <= 0.25
    elif relation == "next":
        gap = box.gap(anchor) / box.diagonal
        is_within = max(box.share_inside(anchor), anchor.share_inside(box)) > 0.6
        may_hold, is_clear = gap < 0.13, gap <= 0.03 and not is_within
    else:
        share = anchor.share_inside(box) if relation == "with" else box.share_inside(anchor)
        may_hold, is_clear = share > 0.02, share >= 0.7
    return None if may_hold and margin and not is_clear else may_hold
