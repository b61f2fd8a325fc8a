"""Questions for `ground`, made from a photo's annotations, captions and expressions."""

import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from nmtree.data import nouns
from nmtree.data.records import Scene
from nmtree.data.relations.geometry import Box, holds, ranked
from nmtree.language import pipeline
from nmtree.plus.nouns import CATEGORY_OF
from nmtree.plus.words import COLOURS, NEVER_PURPLE, OF_A_BODY, VAGUE, listed_kind

# For each colour, one that nobody would take it for.
_OTHER_COLOUR = {
    "red": "green", "orange": "blue", "yellow": "purple", "green": "pink", "blue": "orange",
    "pink": "green", "black": "yellow", "white": "purple", "brown": "blue", "purple": "yellow",
}  # fmt: skip
PLURALS = ("all of a kind", "both", "two at a side", "all in a relation", "fewer than asked")
_VISIBLE = 0.002  # of the picture


class Probe(NamedTuple):
    kind: str
    text: str
    regions: tuple[int, ...] | None  # those meant; none for an absent thing; None if unknown

    @property
    def present(self) -> bool:
        return self.regions != ()


def _members(scene: Scene) -> dict[str, list[int]]:
    """By category, for those that have no crowd and no object too small to see."""
    found: dict[str, list[int]] = {}
    for number, name in enumerate(scene.regions.categories):
        found.setdefault(name, []).append(number)
    least = _VISIBLE * scene.width * scene.height
    return {
        name: own
        for name, own in found.items()
        if all(n not in scene.regions.crowds and Box(scene, n).area >= least for n in own)
    }


def _coloured(said: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each colour that people gave to a thing of some category, with their word for the thing."""
    for text in said:
        for colour, noun in re.findall(r"\b(\w+) (?=(\w+))", text.lower()):
            if colour in _OTHER_COLOUR and CATEGORY_OF.get(noun, "person") != "person":
                yield colour, noun


def _wrong_colour(scene: Scene, said: Sequence[str]) -> Iterator[Probe]:
    """One that a kind of thing never has, or another than a person gave to the only one here."""
    if natural := sorted(NEVER_PURPLE.intersection(scene.regions.categories)):
        colour = Random(f"colour/{scene.id}").choice(["purple", "blue"])
        yield Probe("absent attribute", f"the {colour} {natural[0]}", ())
        return
    for colour, noun in _coloured(said):
        is_alone = scene.regions.categories.count(CATEGORY_OF.get(noun, "")) == 1
        if is_alone and not any(_OTHER_COLOUR[colour] in text.lower() for text in said):
            yield Probe("absent attribute", f"the {_OTHER_COLOUR[colour]} {noun}", ())
            return


def of_another_photo(scene: Scene, others: Sequence[Scene]) -> Iterator[Probe]:
    """A person's expression that begins by naming a category which this photo lacks."""
    texts = [
        each.text
        for other in others
        for each in other.expressions
        if (name := other.regions.categories[each.target]) not in scene.regions.categories
        and name in map(CATEGORY_OF.get, each.text.split()[:3])
    ]
    for text in Random(f"another/{scene.id}").sample(texts, min(1, len(texts))):
        yield Probe("absent, in a person's words", text, ())


def for_presence(
    scene: Scene, categories: Sequence[str], captions: Sequence[str] = ()
) -> Iterator[Probe]:
    """Absent categories are drawn from `categories`, which may repeat the common ones."""
    rng, members = Random(f"presence/{scene.id}"), _members(scene)
    if scene.expressions:
        expression = rng.choice(scene.expressions)
        yield Probe("present, in a person's words", expression.text, (expression.target,))
    yield from _wrong_colour(scene, [*(each.text for each in scene.expressions), *captions])
    for colour, noun in sorted(set(_coloured(captions)))[:1]:
        if len(own := members.get(CATEGORY_OF[noun], [])) == 1:
            yield Probe("present attribute", f"the {colour} {noun}", tuple(own))
    if lacking := [name for name in categories if name not in scene.regions.categories]:
        yield Probe("absent category", f"the {rng.choice(lacking)}", ())
    if members:
        name = rng.choice(sorted(members))
        yield Probe("present category", f"the {name}", tuple(members[name]))
        if lacking:
            yield Probe("absent anchor", f"the {name} next to the {rng.choice(lacking)}", ())


def named_in(captions: Sequence[str]) -> list[str]:
    """The singular nouns outside COCO that two of a photo's captions use for a thing or a place."""
    found: list[str] = []
    for doc in pipeline().pipe((text.lower() for text in captions), disable=["parser"]):
        found += {
            token.text
            for token in doc
            if token.tag_ == "NN"
            and not any(t.tag_.startswith("NN") or t.text == "of" for t in doc[token.i + 1 :][:1])
        }
    known = {*(word for name in CATEGORY_OF for word in name.split()), *VAGUE, *COLOURS, *OF_A_BODY}
    return sorted(
        {w for w in found if found.count(w) > 1 and w not in known and not listed_kind(w)}
    )


def for_other_nouns(
    scene: Scene, captions: Sequence[str], others: Sequence[str]
) -> Iterator[Probe]:
    """Absent ones are drawn from `others`, among those that no caption has."""
    rng, named = Random(f"nouns/{scene.id}"), named_in(captions)
    lacking = [noun for noun in others if noun not in " ".join(captions).lower()]
    subject = rng.choice(sorted(set(scene.regions.categories)) or ["thing"])
    for state, pool, regions in (("present", named, None), ("absent", lacking, ())):
        for noun in rng.sample(pool, min(2, len(pool))):
            yield Probe(f"{state} other noun", rng.choice(["the ", "the ", ""]) + noun, regions)
        for noun in rng.sample(pool, min(1, len(pool))):
            yield Probe(f"{state} other anchor", f"the {subject} next to the {noun}", regions)


def past_the_last(scene: Scene) -> Iterator[Probe]:
    """An ordinal and a number that ask for more things than there are."""
    from num2words import num2words

    rng, members = Random(f"past/{scene.id}"), _members(scene)
    if few := sorted(name for name, own in members.items() if len(own) < 6):
        name = rng.choice(few)
        many = len(members[name]) + rng.randint(2, 6)
        yield Probe("absent rank", f"the {num2words(many, to='ordinal')} {name} from the left", ())
        if len(members[name]) > 1 and nouns.plural(name) != name:
            text = f"the {num2words(many)} {nouns.plural(name)}"
            yield Probe("fewer than asked", text, tuple(members[name]))


def _at_a_side(name: str, own: list[int], scene: Scene, rng: Random) -> Iterator[Probe]:
    side, boxes = rng.choice(["left", "right"]), [Box(scene, n) for n in own]
    pair = [ranked(side, rank, boxes) for rank in (0, 1)]
    if len(own) > 2 and None not in pair:
        regions = tuple(box.region for box in pair if box)
        yield Probe("two at a side", f"the two {nouns.plural(name)} on the {side}", regions)


def _in_a_relation(name: str, members: dict[str, list[int]], scene: Scene) -> Iterator[Probe]:
    for other, (anchor, *rivals) in members.items():
        for side in () if rivals else ("left", "right"):
            fits = {n: holds(side, Box(scene, n), [Box(scene, anchor)]) for n in members[name]}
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
