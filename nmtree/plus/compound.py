"""Expressions that `ground` takes apart: a list of things, and a part of a thing."""

import re
from typing import NamedTuple

import numpy as np

from nmtree.data.nouns import caption, plural
from nmtree.data.records import Scene
from nmtree.language import normalise
from nmtree.plus import candidates
from nmtree.plus.encoders import MemoryStore
from nmtree.plus.evidence import share_inside
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.queries import PhraseTree
from nmtree.plus.words import COLOURS, DETERMINERS, OF_A_BODY, VAGUE, listed_kind

_EXCEPT = re.compile(
    r",? (?:except(?: for)?|excluding|other than|apart from|but(?: not)?) (?=the \w)"
)
_JOINT = re.compile(rf"(?:[,;.]? (and|or|&)|[,;.]) ?(?:(?:{'|'.join(sorted(DETERMINERS))}) )?$")

_ALWAYS = """face head hair eye ear nose mouth neck shoulder arm elbow hand wrist leg knee foot
tail paw hoof trunk mane wing beak wheel tire door window windshield headlight handlebar screen"""
_SOMETIMES = """beard horn tusk handle lid
hat cap helmet shirt jacket coat dress skirt shoe boot sock glove scarf collar"""
_SINGULAR = {
    form: name for name in f"{_ALWAYS} {_SOMETIMES}".split() for form in (plural(name), name)
}
_SINGULAR |= {"feet": "foot", "hooves": "hoof", "scarves": "scarf"}
_PART = rf"(?P<adjectives>(?:\w+ ){{0,2}}?)(?P<part>{'|'.join(_SINGULAR)})\b"
_OF = re.compile(rf"(?:.*?\bthe |an? )?{_PART} of (?P<owner>(?:the|an?|this|that|both|each) .+)")
_POSSESSIVE = re.compile(rf"(?P<owner>.+?)(?:'s|(?<=s)') {_PART}(?P<rest>.*)")
_ON_THE_HEAD = "face head hair eye ear nose mouth beard hat cap helmet"
_SIDES = {"left": min, "right": max}
_INSIDE = 0.7  # of a part's box
_WHOLE = 0.9  # a box that holds this much of its owner is the owner
# In the open detector's log-odds, and not fitted. The first is below nearly all visible faces and
# hands. What an owner may lack needs more, since a bare head scores about -4 as a hat.
_LEAST_LOGIT, _LEAST_IF_OPTIONAL = -5.0, -3.0
# Log-odds for each width of a person's box from its middle, and each height from its top. Chosen
# with the noses of coco_small's val photos.
_OFF_THE_MIDDLE, _BELOW_THE_TOP = 2.0, 3.0


def tree_of(text: str) -> PhraseTree:
    return PhraseTree(*parse_phrases([text], MemoryStore)[0])


def _names_a_thing(text: str) -> bool:
    tree = tree_of(text)
    return tree.root in tree.things


def _is_a_further_thing(tree: PhraseTree, node: int, conjunction: str | None) -> bool:
    """In "man, red shirt" and "blue shirt and jeans", the second noun only describes the first."""
    word, first = tree.words[node], tree.category
    if category := tree.named[node]:
        is_a_sentence = "HELPER" in map(listed_kind, tree.words[node:])
        is_worn = first == "person" and tree.words[node - 1] in COLOURS
        is_apart = not (category == first or is_a_sentence or is_worn)
    else:
        is_apart = node not in tree.parents and first != "person"
    return word not in VAGUE | COLOURS | OF_A_BODY and (is_apart or bool(conjunction))


def listed(text: str) -> list[list[str]]:
    """The things that an expression lists, each as its alternatives.

    So "or" binds more closely than "and". A comma stands for the conjunction that follows it.
    """
    plain, tree = normalise(text), tree_of(text)
    pieces, conjunctions, start = [], [], 0
    for node in tree.children(tree.root, "appos") if _names_a_thing(text) else ():
        first = next(n for n in range(node + 1) if node in (n, *tree.ancestors(n)))
        joint = _JOINT.search(plain, 0, tree.starts[first])
        if joint and joint.start() > start and _is_a_further_thing(tree, node, joint[1]):
            pieces.append(plain[start : joint.start()].rstrip())
            conjunctions.append(joint[1])
            start = tree.starts[first]
    if not pieces:
        return [[text]]
    things = [[pieces[0] if tree.has_article else f"the {pieces[0]}"]]
    for at, piece in enumerate([*pieces[1:], plain[start:]]):
        if next(filter(None, conjunctions[at:]), "and") != "or":
            things.append([])
        things[-1].append(f"the {piece}")
    return things


def excepted(text: str) -> tuple[str, str] | None:
    """A plural, and what is excepted from it by name: not "except the left one"."""
    plain, tree = normalise(text), tree_of(text)
    if tree.is_several and (exception := _EXCEPT.search(plain, tree.starts[tree.root])):
        whole, rest = plain[: exception.start()], plain[exception.end() :]
        if _names_a_thing(rest) and listed(whole) == [[whole]]:
            return whole, rest
    return None


class Part(NamedTuple):
    name: str  # in the singular, with its adjectives
    owner: str  # an expression
    side: str  # "left", "right" or ""
    is_plural: bool


def _is_a_description(word: str) -> bool:
    """In "the man on the left's head" and "the man in red's head", the head is the man's."""
    return word in OF_A_BODY | COLOURS or listed_kind(word) == "PLACE"


def part_of(text: str) -> Part | None:
    """What the expression asks for, if that is a part of something."""
    plain, tree = normalise(text), tree_of(text)
    start = tree.starts[tree.root]
    if (match := _OF.fullmatch(plain)) and start >= match.start("adjectives"):
        owner = match["owner"]
    elif (match := _POSSESSIVE.fullmatch(plain)) and (
        start == match.start("part") or _is_a_description(match["owner"].split()[-1])
    ):
        owner = match["owner"] + match["rest"]
    else:
        return None
    tree = tree_of(owner)
    if not _names_a_thing(owner) or _is_a_description(tree.words[tree.root]):
        return None  # "the left hand of the picture"
    adjectives, name = match["adjectives"].split(), _SINGULAR[match["part"]]
    side = next((word for word in adjectives if word in _SIDES), "")
    described = " ".join([*(word for word in adjectives if word != side), name])
    return Part(described, owner, side, name != match["part"])


def boxes_of(part: Part, region: int, scene: Scene, search: candidates.Search) -> np.ndarray:
    """(n, 4), best first: each such part inside the region, or that on the side asked for."""
    owner = scene.regions.boxes[[region]]
    boxes, logits = search(scene, caption(part.name))
    passes = logits >= (_LEAST_LOGIT if part.name in _ALWAYS.split() else _LEAST_IF_OPTIONAL)
    passes &= share_inside(boxes, owner)[:, 0] >= _INSIDE
    passes &= share_inside(owner, boxes)[0] < _WHOLE
    if not passes.any():
        return boxes[:0]
    is_on_the_head = part.name.split()[-1] in _ON_THE_HEAD.split()
    if is_on_the_head and scene.regions.categories[region] == "person":
        # A person's box often holds a neighbour's head too, but seldom at its top and middle.
        left, top, right, bottom = owner[0]
        across = np.abs(boxes[:, 0] + boxes[:, 2] - left - right) / (2 * max(right - left, 1))
        down = (boxes[:, 1] - top).clip(0) / max(bottom - top, 1)
        logits = logits - _OFF_THE_MIDDLE * across - _BELOW_THE_TOP * down
    found = candidates.confident(boxes[passes], logits[passes], -np.inf)
    if part.side:
        return _SIDES[part.side](found[:2], key=lambda box: box[0] + box[2])[None]
    return found
