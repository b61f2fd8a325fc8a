"""Putting a description into words, in one of many ways.

Each table has the phrasings of training, and after "||" those that only `test_wording` has.
"""

from random import Random

from nmtree.data import nouns
from nmtree.data.relations.descriptions import Description, Relation, Selection

# {n} is the noun, {p} its plural, {k} their number, {s} the side, and {o} the ordinal.
_SIDEWAYS = """{n} on the {s} | {s} {n} | {s}most {n} | far {s} {n} | {n} on the far {s}
| {n} to the {s} | {n} {is} on the {s} | {n} furthest to the {s} | {n} farthest {s}
| {n} on the {s} side | {n} at the {s} | {n} on the {s} side of the picture | {s} most {n}
| {n} all the way to the {s} | {n} {is} most to the {s} | {n} closest to the {s} edge
| first {n} from the {s} | {n} {is} farthest to the {s} | {s}-hand {n}
| last {n} on the {s} | {s}most of the {p} | {s}most of the {k} {p}
|| {n} on the {s}-hand side | {n} over on the far {s} | {n} at the extreme {s} of the photo
| {n} {is} furthest {s} | {n} nearest the {s} side of the image"""
_UPRIGHT = """{n} at the {s} | {s} {n} | {s}most {n} | {h} {n} | {n} on the {s} | {n} {is} {h}
| {n} closest to the {s} | {n} at the {s} of the picture | {c} {n} | first {n} from the {s}
| {n} {is} at the {s}
|| {n} at the very {s} | {n} nearest the {s} edge | {n} {is} {h} in the frame
| {n} toward the {s} of the photo"""
_SELECTIONS = {
    "left": _SIDEWAYS,
    "right": _SIDEWAYS,
    "top": _UPRIGHT,
    "bottom": _UPRIGHT,
    "middle": """{n} in the middle | middle {n} | center {n} | {n} in the center
    | {n} {is} in the middle
    || central {n} | {n} right in the centre""",
    "largest": """largest {n} | biggest {n} | bigger {n} | larger {n} | {n} {is} the largest
    | {n} {is} biggest | largest of the {p} | biggest of the {k} {p}
    || very biggest {n} | {n} that looks largest""",
    "smallest": """smallest {n} | smaller {n} | tiniest {n} | {n} {is} the smallest
    | smallest of the {p} | smallest of the {k} {p}
    || littlest {n} | {n} that looks smallest""",
}
_ORDINALS = """{o} {n} from the {s} | {n} {o} from the {s} | {n} {is} {o} from the {s}
| {o} {n} on the {s} | {o} from the {s} {n} | {o} {s}most {n} | {o} {n} counting from the {s}
| {o} of the {p} from the {s} | {o} {n} from the {s} side
|| {o} {n} starting from the {s} | {o} {n} in from the {s} side
| {n} that comes {o} from the {s} edge"""
_SIZE_ORDINALS = "{o} {s} {n} | {n} {is} the {o} {s} || {n} that looks {o} {s}"
_NOT_AT_SIDE = """{n} not on the {s} | {n} {is} not on the {s} | {n} {is} not the {s}most
| {n} that isn't at the {s}
|| {n} {is} not over on the {s} side"""
_NOT_OF_SIZE = "{n} {is} not the {s} | {n} that isn't the {s} || {n} that does not look {s}"
_BESIDE = """{s} of | to the {s} of | on the {s} of | on the {s} side of | at the {s} of
| just {s} of | to the {s} side of | somewhere to the {s} of | {s} from
|| off to the {s} of | on the {s}-hand side of | further {s} than"""
_RELATIONS = {
    "left": _BESIDE,
    "right": _BESIDE,
    "top": "above | over | higher than | just above | directly above || up above | higher up than",
    "bottom": """below | under | beneath | underneath | lower than | just below
    || down below | lower down than""",
    "closest": """closest to | nearest to | nearest | closer to | the closest to
    || the very nearest to | nearer to""",
    "farthest": """farthest from | furthest from | farthest away from | most distant from
    | further from | the farthest from
    || furthest away from | the very farthest off from""",
    "next": """next to | beside | near | by | close to | right next to | adjacent to
    || alongside | right beside""",
    "between": "between | in between | in the middle of || somewhere between | midway between",
    "with": "with | holding | carrying | who has | having || that holds | who carries",
    "on": "on | on top of | lying on | resting on || atop | set on",
    "held": "held by | carried by | of | belonging to || being held by | that belongs to",
    "without": """without | with no | not holding | not carrying | who does not have
    || who has no | carrying no""",
}
_DIRECTLY_BESIDE = """directly {s} of | directly to the {s} of | just {s} of | just to the {s} of
| immediately {s} of | immediately to the {s} of
|| straight to the {s} of | just off to the {s} of"""
_DIRECTLY = {
    "left": _DIRECTLY_BESIDE,
    "right": _DIRECTLY_BESIDE,
    "top": "directly above | just above | right above | immediately above || straight above",
    "bottom": """directly below | just below | right below | directly under | just under
    || immediately beneath""",
}
_VERBS = ("", "", "", "", "", "{is} ", "{is} ", "located ", "sitting ", "standing ", "positioned ")
_ORDINAL_WORDS = (
    ("first", "1st"),
    ("second", "2nd"),
    ("third", "3rd"),
    ("fourth", "4th"),
    ("fifth", "5th"),
)
_COUNT_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_HEIGHTS = {"top": ("highest", "upper"), "bottom": ("lowest", "lower")}
_MARK = "\0"  # stands before the last word of each noun, to find it again


def phrasings(table: str, unseen: bool) -> list[str]:
    return [" ".join(each.split()) for each in table.split("||")[unseen].split("|")]


class _Speaker:
    def __init__(self, rng: Random, unseen: bool) -> None:
        self.rng, self.unseen = rng, unseen

    def _one_of(self, table: str) -> str:
        return self.rng.choice(phrasings(table, self.unseen))

    def _ordinal(self, rank: int) -> str:
        return _ORDINAL_WORDS[rank][self.rng.random() < 0.2]

    def _noun(self, category: str, plural: bool = False) -> str:
        name = self.rng.choice((category, *nouns.synonyms(category)))
        *first, last = (nouns.plural(name) if plural else name).split()
        return " ".join([*first, _MARK + last])

    def _selection(self, selection: Selection) -> str:
        order = selection.order
        of_size = order in ("largest", "smallest")
        if selection.negated:
            table = _NOT_OF_SIZE if of_size else _NOT_AT_SIDE
        elif selection.rank:
            table = _SIZE_ORDINALS if of_size else _ORDINALS
        else:
            table = _SELECTIONS[order]
        highest, upper = _HEIGHTS.get(order, ("", ""))
        words = {"s": order, "o": self._ordinal(selection.rank), "h": highest, "c": upper}
        words["k"] = _COUNT_WORDS[selection.among - 2]
        return self._one_of(table).format(n="{n}", p="{p}", **{"is": "{is}"}, **words)

    def _link(self, relation: Relation) -> str:
        name = relation.name
        if name == "with":
            return self._one_of(_RELATIONS["without" if relation.negated else "with"])
        if name == "on" and relation.anchors[0].category == "person":
            name = "held"
        link = self._one_of((_DIRECTLY if relation.directly else _RELATIONS)[name]).format(s=name)
        if relation.rank:
            link = f"{self._ordinal(relation.rank)} {link.removeprefix('the ')}"
        if relation.negated:
            return self.rng.choice(["not ", "{is} not ", "that isn't "]) + link
        if link.startswith("the "):
            return "{is} " + link
        return link if name in ("held", "on") else self.rng.choice(_VERBS) + link

    def _objects(self, relation: Relation) -> str:
        anchors = relation.anchors
        is_pair = len({(each.category, each.selection) for each in anchors}) < len(anchors)
        if is_pair:
            return self.rng.choice(["the two ", "the "]) + self._noun(anchors[0].category, True)
        return " and ".join(map(self.say, anchors))

    def say(self, thing: Description) -> str:
        text = self._selection(thing.selection) if thing.selection else "{n}"
        if thing.relation:
            link, objects = self._link(thing.relation), self._objects(thing.relation)
            if link in ("closest to", "nearest to", "farthest from") and self.rng.random() < 0.5:
                superlative, link = link.split()  # "the closest cup to"
                text = f"{superlative} {text}"
            text = f"{text} {link} {objects}"
        pronoun = "who" if thing.category == "person" else "which"
        noun = self._noun(thing.category, plural="{p}" in text)
        verb = self.rng.choice(["that is", f"{pronoun} is"])
        text = text.format(n=noun, p=noun, **{"is": verb})
        if thing.indefinite:
            return f"an {text}" if text.lstrip(_MARK)[0] in "aeiou" else f"a {text}"
        return f"the {text}"


def _in_spoken_order(thing: Description) -> list[Description]:
    """A pair, as in "between the two chairs", has one noun, which stands for the first."""
    anchors = thing.relation.anchors if thing.relation else ()
    distinct = {(each.category, each.selection): each for each in reversed(anchors)}
    return [thing, *(each for a in reversed(distinct.values()) for each in _in_spoken_order(a))]


def worded(thing: Description, rng: Random, unseen: bool) -> tuple[str, list[int], list[int]]:
    """The text, the regions of its context nouns, and where in the text each of those starts."""
    words = (
        _Speaker(rng, unseen).say(thing).replace("no a ", "no ").replace("no an ", "no ").split()
    )
    if rng.random() < 0.3:  # as players of a game type
        words = [word for word in words if word not in ("the", "a", "an")]
    pieces = " ".join(words).split(_MARK)
    starts = [len("".join(pieces[:count])) for count in range(2, len(pieces))]
    return "".join(pieces), [each.region for each in _in_spoken_order(thing)[1:]], starts
