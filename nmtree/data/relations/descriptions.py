"""Drawing a description that fits exactly one object of an image, and needs all its parts."""

from collections import defaultdict
from random import Random
from typing import NamedTuple

from nmtree.data.nouns import WORDS
from nmtree.data.records import Scene
from nmtree.data.relations.geometry import SIDES, Box, holds, ranked

# What is drawn from. A name stands twice to be drawn twice as often.
_SIDES = *SIDES, "left", "right"
_SIZES = "largest", "smallest"
_SELECTIONS = "extreme", "size", "ordinal"
_RELATIONS = {"side": _SIDES, "negation": (*SIDES, "next", "next", "next", "on")}
_HOPS = ["side"] * 4 + ["closest"] * 3 + ["farthest"] * 2 + ["next", "negation", "on"]
# Of the picture, for an object that a description names. RefCOCO names only large ones, which would
# teach a model that a small one is never meant.
_SMALLEST_SHARE = 0.0004
_DISTANCES = ("closest", "farthest")
_TRIES = 25


class Selection(NamedTuple):
    """The object of some rank, from 0, in an order; or the "middle" one of three or five."""

    order: str
    among: int  # how many objects there are
    rank: int = 0
    negated: bool = False  # the other one of two

    def of(self, boxes: list[Box]) -> Box | None:
        if self.order == "middle":
            return ranked("left", len(boxes) // 2, boxes)
        return ranked(self.order, self.rank + self.negated, boxes)


class Relation(NamedTuple):
    name: str  # a side, closest, farthest, next, between, with or on
    anchors: tuple["Description", ...]
    negated: bool = False
    rank: int = 0  # of closest and farthest
    directly: bool = False  # of several on a side, the nearest


class Description(NamedTuple):
    box: Box
    relation: Relation | None = None
    selection: Selection | None = None  # among those that the relation leaves
    indefinite: bool = False  # "a dog": any of the category will do, and `box` is one that does


def _mentioned(relation: Relation | None) -> list[Box]:
    anchors = relation.anchors if relation else ()
    return [box for anchor in anchors for box in (anchor.box, *_mentioned(anchor.relation))]


def _may_be_subject(name: str, relation: Relation) -> bool:
    anchor = relation.anchors[0].box.category
    if relation.name == "with":
        return name == "person" and anchor in WORDS["carried"]
    if relation.name == "on" and anchor == "person":
        return name in WORDS["carried"]
    if relation.name == "on":
        return name not in WORDS["supports"] and anchor in WORDS["supports"]
    return name != anchor or not relation.anchors[0].indefinite


class Describer:
    """Each method returns None if its random choices do not single out an object."""

    def __init__(self, scene: Scene, rng: Random) -> None:
        self.rng = rng
        self.least_area = _SMALLEST_SHARE * scene.width * scene.height
        self.members: dict[str, list[Box]] = defaultdict(list)
        for region, category in enumerate(scene.regions.categories):
            self.members[category].append(Box(scene, region))
        self.members.pop("", None)
        for region in scene.regions.crowds:  # nobody can count these
            self.members.pop(scene.regions.categories[region], None)
        self.several = [name for name, own in self.members.items() if 1 < len(own) <= 10]
        self.single = [own[0] for own in self.members.values() if len(own) == 1]

    def _named(
        self, box: Box | None, relation: Relation | None = None, selection: Selection | None = None
    ) -> Description | None:
        if box and box.area >= self.least_area:
            return Description(box, relation, selection)
        return None

    def _in_relation(self, name: str, relation: Relation, margin: bool = True) -> list[Box]:
        """The members of a category in that relation; none if any of them is unclear."""
        anchors = [anchor.box for anchor in relation.anchors]
        anchor = anchors[0]
        own = [box for box in self.members[name] if box not in anchors]
        if relation.name in _DISTANCES:
            found = ranked(relation.name, relation.rank, own, anchor, margin)
            return [found] if found else []
        choices = [anchors]
        if relation.anchors[0].indefinite:
            choices = [[box] for box in self.members[anchor.category]]
        kept = []
        for box in own:
            verdicts = [holds(relation.name, box, each, margin) for each in choices]
            if not any(verdicts) and None in verdicts:
                return []
            if any(verdicts) != relation.negated:
                kept.append(box)
        if relation.directly and kept:  # it comes first from the anchor, and is the closest too
            found = ranked(relation.name, len(kept) - 1, kept, margin=margin)
            agrees = not margin or found is ranked("closest", 0, kept, anchor, margin=False)
            return [found] if found and agrees else []
        return kept

    def _selection(self, kind: str, count: int) -> Selection | None:
        rng, side = self.rng, self.rng.choice(_SIDES)
        if kind == "extreme":
            return Selection("middle" if count in (3, 5) and rng.random() < 0.25 else side, count)
        if kind == "size":
            return Selection(rng.choice(_SIZES), count)
        if kind == "negation":
            orders = side, side, *_SIZES
            return Selection(rng.choice(orders), 2, negated=True) if count == 2 else None
        order = rng.choice(_SIZES) if rng.random() < 0.15 else side
        return Selection(order, count, rng.randrange(1, min(count, 5))) if count > 2 else None

    def _selected(self, kind: str) -> Description | None:
        """By an extreme, a size, an ordinal, or the negation of one."""
        own = self.members[self.rng.choice(self.several)]
        selection = self._selection(kind, len(own))
        return selection and self._named(selection.of(own), selection=selection)

    def anchor(self, described: bool = False) -> Description | None:
        """One that is selected among several, or else the only one of its category."""
        if described:
            return self._selected(self.rng.choice(("extreme", *_SELECTIONS)))
        return self._named(self.rng.choice(self.single)) if self.single else None

    def _related(self, relation: Relation, then_select: bool = False) -> Description | None:
        """By its relation; with `then_select`, by its rank among several in that relation."""
        names = [name for name in self.several if _may_be_subject(name, relation)]
        if not names:
            return None
        name, used = self.rng.choice(names), _mentioned(relation)
        kept, selection = self._in_relation(name, relation), None
        anchors = [anchor.box for anchor in relation.anchors]
        is_needless = {*self.members[name]} <= {*kept, *anchors}
        if len({*used}) < len(used) or not kept or is_needless or (len(kept) > 1) != then_select:
            return None
        box: Box | None = kept[0]
        if then_select:
            selection = self._selection(self.rng.choice(_SELECTIONS), len(kept))
            if not selection or (box := selection.of(kept)) is selection.of(self.members[name]):
                return None
        for anchor in relation.anchors:  # the answer must change with any rival in its place
            for rival in [] if anchor.indefinite else self.members[anchor.box.category]:
                swapped = [Description(rival) if a is anchor else a for a in relation.anchors]
                other = relation._replace(anchors=tuple(swapped))
                if rival not in anchors and self._in_relation(name, other, margin=False) == [box]:
                    return None
        return None if box in used else self._named(box, relation, selection)

    def _relation(self, kind: str, anchor: Description) -> Relation:
        name = self.rng.choice(_RELATIONS[kind]) if kind in _RELATIONS else kind
        is_second = kind in _DISTANCES and self.rng.random() < 0.12
        return Relation(name, (anchor,), kind == "negation", is_second)

    def _any_of_a_kind(self, name: str, negated: bool) -> Description | None:
        """As in "next to a dog", or "without an umbrella". The nearest one is the context."""
        own = self.rng.choice([*self.members.values()])

        def relation(box: Box) -> Relation:
            return Relation(name, (Description(box, indefinite=True),), negated)

        if found := self._related(relation(own[0])):
            nearest = min(own, key=lambda box: (-box.share_inside(found.box), box.gap(found.box)))
            return Description(found.box, relation(nearest))
        return None

    def _hop(self, anchor: Description) -> Description | None:
        """One more relation, of any kind, on top of a description."""
        tries = (self._related(self._relation(self.rng.choice(_HOPS), anchor)) for _ in range(6))
        return next(filter(None, tries), None)

    def _between(self) -> Description | None:
        pairs = [own for own in self.members.values() if len(own) == 2]
        if pairs and self.rng.random() < 0.25:  # "between the two chairs"
            first, second = map(self._named, self.rng.choice(pairs))
        else:
            first, second = (self.anchor(self.rng.random() < 0.3) for _ in range(2))
        return first and second and self._related(Relation("between", (first, second)))

    def _adjacent(self) -> Description | None:
        """As in "directly left of the dog", where several are on its left."""
        side, anchor = self.rng.choice(_SIDES), self.anchor(self.rng.random() < 0.6)
        if anchor and (found := self._related(Relation(side, (anchor,), directly=True))):
            on_that_side = self._in_relation(found.box.category, Relation(side, (anchor,)))
            return found if len(on_that_side) > 1 else None
        return None

    def _try(self, kind: str) -> Description | None:
        chance, negated = self.rng.random(), kind == "negation"
        if kind in _SELECTIONS or (negated and chance < 0.1):
            return self._selected(kind)
        if kind == "between":
            return self._between()
        if kind == "adjacent":
            return self._adjacent()
        if kind == "with" or (negated and chance < 0.35):
            return self._any_of_a_kind("with", negated)
        if (kind == "next" or negated) and chance < 0.5:
            return self._any_of_a_kind("next", negated)
        if kind in ("described_anchor", "two_hops", "deep"):
            found = self.anchor(kind == "described_anchor" or chance < 0.5)
            hops = {"described_anchor": 1, "two_hops": 2}.get(kind) or self.rng.choice([3, 3, 4])
            for _ in range(hops):
                found = found and self._hop(found)
            return found
        anchor, among = self.anchor(), kind == "among"
        if anchor and among:
            kind = self.rng.choice(["side", "next", "negation"])
        return anchor and self._related(self._relation(kind, anchor), then_select=among)

    def describe(self, kind: str) -> Description | None:
        """A description of that kind, if one is found in some tries."""
        tries = (self._try(kind) for _ in range(_TRIES) if self.several)
        return next(filter(None, tries), None)
