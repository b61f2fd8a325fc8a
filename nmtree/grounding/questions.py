"""Questions, made from a photo's annotations, whose answer is nothing or several objects."""

import math
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from nmtree.data import nouns
from nmtree.data.records import Scene
from nmtree.data.relations.geometry import Box, holds, ranked
from nmtree.plus.nouns import CATEGORY_OF

# For each colour, one that nobody would take it for.
_OTHER_COLOUR = {"red": "green", "orange": "blue", "yellow": "purple", "green": "pink"}
_OTHER_COLOUR |= {"blue": "orange", "pink": "green", "black": "yellow", "white": "purple"}
_OTHER_COLOUR |= {"brown": "blue", "purple": "yellow"}
_NEVER_PURPLE = {"cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"}
_NEVER_PURPLE |= {"banana", "orange", "broccoli", "carrot", "pizza", "hot dog", "sandwich"}
_VISIBLE = 0.002  # of the picture


class Probe(NamedTuple):
    kind: str
    text: str
    regions: tuple[int, ...]  # those meant; none for a thing that is absent


def _members(scene: Scene) -> dict[str, list[int]]:
    """By category, for those that have no crowd and no object too small to see."""
    found: dict[str, list[int]] = {}
    for number, name in enumerate(scene.regions.categories):
        found.setdefault(name, []).append(number)
    least, boxes = _VISIBLE * scene.width * scene.height, scene.regions.boxes
    return {
        name: own
        for name, own in found.items()
        if all(n not in scene.regions.crowds and Box(*boxes[n]).area >= least for n in own)
    }


def _wrong_colour(scene: Scene) -> Iterator[Probe]:
    """One that a kind of thing never has, or another than a person gave to the only one here."""
    if natural := sorted(_NEVER_PURPLE.intersection(scene.regions.categories)):
        colour = Random(f"colour/{scene.id}").choice(["purple", "blue"])
        yield Probe("absent attribute", f"the {colour} {natural[0]}", ())
        return
    for expression in scene.expressions:
        name = scene.regions.categories[expression.target]
        words = re.fullmatch(r"(?:the |an? )?(\w+) (\w+)\b.*", expression.text)
        if words and words[1] in _OTHER_COLOUR and CATEGORY_OF.get(words[2]) == name:
            if scene.regions.categories.count(name) == 1:
                yield Probe("absent attribute", f"the {_OTHER_COLOUR[words[1]]} {words[2]}", ())
            return


def for_presence(scene: Scene, categories: Sequence[str]) -> Iterator[Probe]:
    """Absent categories are drawn from `categories`, which may repeat the common ones."""
    rng, members = Random(f"presence/{scene.id}"), _members(scene)
    expression = rng.choice(scene.expressions)
    yield Probe("present, in a person's words", expression.text, (expression.target,))
    yield from _wrong_colour(scene)
    if lacking := [name for name in categories if name not in scene.regions.categories]:
        yield Probe("absent category", f"the {rng.choice(lacking)}", ())
    if members:
        name = rng.choice(sorted(members))
        yield Probe("present category", f"the {name}", tuple(members[name]))
        if lacking:
            yield Probe("absent anchor", f"the {name} next to the {rng.choice(lacking)}", ())


def _at_a_side(name: str, own: list[int], scene: Scene, rng: Random) -> Iterator[Probe]:
    side, boxes = rng.choice(["left", "right"]), [Box(*scene.regions.boxes[n]) for n in own]
    pair = [ranked(side, rank, boxes, math.hypot(scene.width, scene.height)) for rank in (0, 1)]
    if len(own) > 2 and None not in pair:
        regions = tuple(own[place] for place in pair if place is not None)
        yield Probe("two at a side", f"the two {nouns.plural(name)} on the {side}", regions)


def _in_a_relation(name: str, members: dict[str, list[int]], scene: Scene) -> Iterator[Probe]:
    boxes, diagonal = (
        [Box(*box) for box in scene.regions.boxes],
        math.hypot(scene.width, scene.height),
    )
    for other, (anchor, *rivals) in members.items():
        for side in () if rivals else ("left", "right"):
            fits = {n: holds(side, boxes[n], [boxes[anchor]], diagonal) for n in members[name]}
            regions = tuple(number for number, verdict in fits.items() if verdict)
            if None not in fits.values() and 1 < len(regions) < len(fits):
                text = f"the {nouns.plural(name)} to the {side} of the {other}"
                yield Probe("all in a relation", text, regions)
                return


def for_plurals(scene: Scene) -> Iterator[Probe]:
    rng, members = Random(f"plurals/{scene.id}"), _members(scene)
    several = [name for name, own in members.items() if 1 < len(own) <= 8]
    if several := sorted(name for name in several if nouns.plural(name) != name):
        name = rng.choice(several)
        own, plural = members[name], nouns.plural(name)
        yield Probe("all of a kind", rng.choice(["the ", "all the "]) + plural, tuple(own))
        if len(own) == 2:
            yield Probe("both", f"both {plural}", tuple(own))
        yield from _at_a_side(name, own, scene, rng)
        yield from _in_a_relation(name, members, scene)
