"""Drawing a description that fits exactly one object of an image, and needs all its parts."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from random import Random

from nmtree.data.records import Scene
from nmtree.data.relations.geometry import SIDES, Box, first_on_side, holds, ranked

_CARRIED = {"umbrella", "tie", "backpack", "handbag", "cell phone", "remote", "tennis racket"}
_CARRIED |= {"frisbee", "baseball bat", "baseball glove", "wine glass", "cup", "bottle", "book"}
_SUPPORTS = {"dining table", "couch", "bed", "bench", "chair"}
# Of the picture, for an object that a description names. RefCOCO names only large ones, which would
# teach a model that a small one is never meant.
_SMALLEST_SHARE = 0.0004
_TRIES = 25


@dataclass(frozen=True)
class Selection:
    """The object of some rank, from 0, in an order; or the "middle" one of three or five."""

    order: str
    among: int  # how many objects there are
    rank: int = 0
    negated: bool = False  # the other one of two


@dataclass(frozen=True)
class Relation:
    name: str  # a side, closest, farthest, next, between, with or on
    anchors: tuple["Description", ...]
    negated: bool = False
    rank: int = 0  # of closest and farthest
    directly: bool = False  # of several on a side, the nearest


@dataclass(frozen=True)
class Description:
    region: int
    category: str
    relation: Relation | None = None
    selection: Selection | None = None  # among those that the relation leaves
    indefinite: bool = False  # "a dog": any of the category will do, and `region` is one that does

    @property
    def regions(self) -> list[int]:
        anchors = self.relation.anchors if self.relation else ()
        return [self.region, *(region for anchor in anchors for region in anchor.regions)]


class Describer:
    """Each method returns None if its random choices do not single out an object."""

    def __init__(self, scene: Scene, rng: Random) -> None:
        regions, self.rng = scene.regions, rng
        self.boxes = [Box(*box) for box in regions.boxes.tolist()]
        self.diagonal = math.hypot(scene.width, scene.height)
        self._least_area = _SMALLEST_SHARE * scene.width * scene.height
        crowded = {regions.categories[n] for n in regions.crowds}  # nobody can count these
        self.members: dict[str, list[int]] = defaultdict(list)
        for number, category in enumerate(regions.categories):
            if category and category not in crowded:
                self.members[category].append(number)
        self.several = [name for name, own in self.members.items() if 1 < len(own) <= 10]
        self.single = [name for name, own in self.members.items() if len(own) == 1]

    def _related(self, name: str, relation: Relation, margin: bool = True) -> list[int] | None:
        """The members of a category in that relation; None if any of them is unclear."""
        regions = [anchor.region for anchor in relation.anchors]
        own = [number for number in self.members[name] if number not in regions]
        anchors = [self.boxes[region] for region in regions]
        if relation.name in ("closest", "farthest"):
            boxes = [self.boxes[number] for number in own]
            found = ranked(relation.name, relation.rank, boxes, self.diagonal, anchors[0], margin)
            return None if found is None else [own[found]]
        choices = [anchors]
        if relation.anchors[0].indefinite:
            choices = [[self.boxes[n]] for n in self.members[relation.anchors[0].category]]
        kept = []
        for number in own:
            box = self.boxes[number]
            verdicts = [holds(relation.name, box, each, self.diagonal, margin) for each in choices]
            if not any(verdicts) and None in verdicts:
                return None
            if any(verdicts) != relation.negated:
                kept.append(number)
        if relation.directly and kept:
            boxes = [self.boxes[number] for number in kept]
            found = first_on_side(relation.name, boxes, anchors[0], self.diagonal, margin)
            return None if found is None else [kept[found]]
        return kept

    def _selected(self, own: list[int], selection: Selection) -> int | None:
        order, rank = selection.order, selection.rank
        if order == "middle":
            order, rank = "left", len(own) // 2
        found = ranked(order, rank, [self.boxes[number] for number in own], self.diagonal)
        return None if found is None else own[1 - found if selection.negated else found]

    def _named(self, region: int | None, category: str) -> Description | None:
        visible = region is not None and self.boxes[region].area >= self._least_area
        return Description(region, category) if region is not None and visible else None

    def _selection(self, kind: str, count: int) -> Selection | None:
        choice, sizes = self.rng.choice, ["largest", "smallest"]
        side = choice([*SIDES, "left", "right"])
        if kind == "extreme":
            is_middle = count in (3, 5) and self.rng.random() < 0.25
            return Selection("middle" if is_middle else side, count)
        if kind == "size":
            return Selection(choice(sizes), count)
        if kind == "negation":
            return Selection(choice([side, side, *sizes]), 2, negated=True) if count == 2 else None
        order = choice(sizes) if self.rng.random() < 0.15 else side
        return Selection(order, count, self.rng.randrange(1, min(count, 5))) if count > 2 else None

    def selected(self, kind: str) -> Description | None:
        """By an extreme, a size, an ordinal, or the negation of one."""
        name = self.rng.choice(self.several)
        if selection := self._selection(kind, len(self.members[name])):
            found = self._named(self._selected(self.members[name], selection), name)
            return found and replace(found, selection=selection)
        return None

    def alone(self) -> Description | None:
        """The only one of its category."""
        name = self.rng.choice(self.single) if self.single else None
        return self._named(self.members[name][0], name) if name else None

    def _needs_its_anchors(self, name: str, relation: Relation, answer: int) -> bool:
        """Whether the answer changes with every rival in an anchor's place."""
        regions = [anchor.region for anchor in relation.anchors]
        for place, anchor in enumerate(relation.anchors):
            rivals = [] if anchor.indefinite else self.members[anchor.category]
            for rival in set(rivals) - set(regions):
                anchors = list(relation.anchors)
                anchors[place] = replace(anchor, region=rival)
                swapped = replace(relation, anchors=tuple(anchors))
                if self._related(name, swapped, margin=False) == [answer]:
                    return False
        return True

    def _subject(self, relation: Relation) -> str | None:
        anchor, names = relation.anchors[0].category, self.several
        if relation.name == "with":
            names = [name for name in names if name == "person" and anchor in _CARRIED]
        elif relation.name == "on" and anchor == "person":
            names = [name for name in names if name in _CARRIED]
        elif relation.name == "on":
            names = [name for name in names if name not in _SUPPORTS and anchor in _SUPPORTS]
        if relation.anchors[0].indefinite:
            names = [name for name in names if name != anchor]
        return self.rng.choice(names) if names else None

    def related(self, relation: Relation, then_select: bool = False) -> Description | None:
        """By its relation; with `then_select`, by its rank among several in that relation."""
        name, used = self._subject(relation), [r for a in relation.anchors for r in a.regions]
        if name is None or len(set(used)) < len(used):
            return None
        kept, selection = self._related(name, relation), None
        rivals = set(self.members[name]) - {anchor.region for anchor in relation.anchors}
        if not kept or len(kept) == len(rivals) or (len(kept) > 1) != then_select:
            return None
        region: int | None = kept[0]
        if then_select:
            selection = self._selection(self.rng.choice(["extreme", "size", "ordinal"]), len(kept))
            region = self._selected(kept, selection) if selection else None
            if not selection or region == self._selected(self.members[name], selection):
                return None
        found = self._named(region, name)
        if (
            not found
            or found.region in used
            or not self._needs_its_anchors(name, relation, found.region)
        ):
            return None
        return replace(found, relation=relation, selection=selection)

    def _relation(self, kind: str, anchor: Description) -> Relation:
        if kind == "side":
            return Relation(self.rng.choice([*SIDES, "left", "right"]), (anchor,))
        if kind == "negation":
            name = self.rng.choice([*SIDES, "next", "next", "next", "on"])
            return Relation(name, (anchor,), negated=True)
        is_second = kind in ("closest", "farthest") and self.rng.random() < 0.12
        return Relation(kind, (anchor,), rank=int(is_second))

    def any_of_a_kind(self, name: str, negated: bool) -> Description | None:
        """ "Next to a dog", or "without an umbrella"."""
        category = self.rng.choice(list(self.members))
        anchor = Description(self.members[category][0], category, indefinite=True)
        found = self.related(Relation(name, (anchor,), negated))
        if found is None or found.relation is None:
            return None
        box = self.boxes[found.region]
        nearest = min(
            self.members[category],
            key=lambda n: (-self.boxes[n].share_inside(box), box.gap(self.boxes[n])),
        )
        anchors = (replace(anchor, region=nearest),)
        return replace(found, relation=replace(found.relation, anchors=anchors))

    def anchor(self, described: bool) -> Description | None:
        if not described:
            return self.alone()
        return self.selected(self.rng.choice(["extreme", "extreme", "size", "ordinal"]))

    def hop(self, anchor: Description | None) -> Description | None:
        """One more relation, of any kind, on top of a description."""
        kinds = ["side"] * 4 + ["closest"] * 3 + ["farthest"] * 2 + ["next", "negation", "on"]
        for _ in range(6 if anchor else 0):
            assert anchor is not None
            if found := self.related(self._relation(self.rng.choice(kinds), anchor)):
                return found
        return None

    def between(self) -> Description | None:
        pairs = [name for name in self.several if len(self.members[name]) == 2]
        if pairs and self.rng.random() < 0.25:  # "between the two chairs"
            name = self.rng.choice(pairs)
            first, second = (self._named(region, name) for region in self.members[name])
        else:
            first, second = (self.anchor(self.rng.random() < 0.3) for _ in range(2))
        return self.related(Relation("between", (first, second))) if first and second else None

    def adjacent(self) -> Description | None:
        """ "Directly left of the dog", where several are on its left."""
        side = self.rng.choice([*SIDES, "left", "right"])
        anchor = self.anchor(described=self.rng.random() < 0.6)
        found = self.related(Relation(side, (anchor,), directly=True)) if anchor else None
        if found is None or anchor is None:
            return None
        on_that_side = self._related(found.category, Relation(side, (anchor,))) or []
        return found if len(on_that_side) > 1 else None

    def _try(self, kind: str) -> Description | None:
        chance = self.rng.random()
        if kind in ("extreme", "size", "ordinal") or (kind == "negation" and chance < 0.1):
            return self.selected(kind)
        if kind == "between":
            return self.between()
        if kind == "adjacent":
            return self.adjacent()
        if kind == "with" or (kind in ("next", "negation") and chance < 0.5):
            name = "with" if kind == "with" or (kind == "negation" and chance < 0.35) else "next"
            return self.any_of_a_kind(name, negated=kind == "negation")
        if kind in ("described_anchor", "two_hops", "deep"):
            found = self.anchor(described=kind == "described_anchor" or chance < 0.5)
            hops = {"described_anchor": 1, "two_hops": 2}.get(kind) or self.rng.choice([3, 3, 4])
            for _ in range(hops):
                found = self.hop(found)
            return found
        if (anchor := self.alone()) is None:
            return None
        if kind == "among":
            return self.related(
                self._relation(self.rng.choice(["side", "next", "negation"]), anchor), True
            )
        return self.related(self._relation(kind, anchor))

    def describe(self, kind: str) -> Description | None:
        """A description of that kind, if one is found in some tries."""
        if kind == "category":
            return self.alone()
        tries = (self._try(kind) for _ in range(_TRIES if self.several else 0))
        return next(filter(None, tries), None)
