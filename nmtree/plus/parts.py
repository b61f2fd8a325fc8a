"""A part, as in "the boy's face", is looked for inside its owner."""

import re
from typing import NamedTuple

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.nouns import caption, plural
from nmtree.data.records import Scene, share_inside
from nmtree.language import Tree, normalise
from nmtree.plus import rules
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.queries import things_to_find
from nmtree.plus.stores import MemoryStore
from nmtree.plus.words import COLOURS, OF_A_BODY, Kind, listed_kind
from nmtree.vision.encoders import Encoders

_ALWAYS = """face head hair eye ear nose mouth neck shoulder arm elbow hand wrist leg knee foot
tail paw hoof trunk mane wing beak wheel tire door window windshield headlight handlebar screen"""
_SOMETIMES = """beard horn tusk handle lid
hat cap helmet shirt jacket coat dress skirt shoe boot sock glove scarf collar"""
_NAMES = (*_ALWAYS.split(), *_SOMETIMES.split())
_SINGULAR = {form: name for name in _NAMES for form in (plural(name), name)}
_SINGULAR |= {"feet": "foot", "hooves": "hoof", "scarves": "scarf"}
_PART = rf"(?P<adjectives>(?:\w+ ){{0,2}}?)(?P<part>{'|'.join(_SINGULAR)})\b"
_OF = re.compile(rf"(?:.*?\bthe |an? )?{_PART} of (?P<owner>(?:the|an?|this|that|both|each) .+)")
_POSSESSIVE = re.compile(rf"(?P<owner>.+?)(?:'s|(?<=s)') {_PART}(?P<rest>.*)")
_SIDES = {"left": min, "right": max}
_INSIDE = 0.7  # of a part's box
_WHOLE = 0.9  # a box that holds this much of its owner is the owner
# In the open detector's log-odds, and not fitted. The first is below nearly all visible faces and
# hands. What an owner may lack needs more, since a bare head scores about -4 as a hat.
_LEAST_LOGIT, _LEAST_IF_OPTIONAL = -5.0, -3.0
_ON_THE_HEAD = {"face", "head", "hair", "eye", "ear", "nose", "mouth", "beard"}
_ON_THE_HEAD |= {"hat", "cap", "helmet"}
# Log-odds for each width of a person's box from its middle, and each height from its top. Chosen
# with the noses of coco_small's val photos.
_OFF_THE_MIDDLE, _BELOW_THE_TOP = 2.0, 3.0
#: Not fitted. With the owner right, about this share of the visible parts are.
IS_RIGHT = 0.85


class Part(NamedTuple):
    name: str  # in the singular, with its adjectives
    owner: str  # an expression
    side: str  # "left", "right" or ""
    is_plural: bool


def _is_a_description(word: str) -> bool:
    """In "the man on the left's head" and "the man in red's head", the head is the man's."""
    return word in OF_A_BODY | COLOURS or listed_kind(word) is Kind.PLACE


def part_of(text: str, tree: Tree) -> Part | None:
    """What the expression asks for, if that is a part of something."""
    plain, root = normalise(text), tree.parents.index(-1)
    if (match := _OF.fullmatch(plain)) and tree.starts[root] >= match.start("adjectives"):
        owner = match["owner"]
    elif (match := _POSSESSIVE.fullmatch(plain)) and (
        tree.starts[root] == match.start("part") or _is_a_description(match["owner"].split()[-1])
    ):
        owner = match["owner"] + match["rest"]
    else:
        return None
    (of_owner,) = parse_phrases([owner], MemoryStore)
    noun = of_owner.parents.index(-1)
    if noun not in things_to_find(of_owner) or _is_a_description(of_owner.words[noun]):
        return None  # "the left hand of the picture"
    adjectives, name = match["adjectives"].split(), _SINGULAR[match["part"]]
    side = next((word for word in adjectives if word in _SIDES), "")
    described = " ".join([*(word for word in adjectives if word != side), name])
    return Part(described, owner, side, name != match["part"])


def _misplacement(boxes: np.ndarray, person: np.ndarray) -> np.ndarray:
    """(Q,). A person's box often holds a neighbour's head too, but seldom at its top and middle."""
    width, height = np.maximum(person[2:] - person[:2], 1)
    across = np.abs(boxes[:, 0] + boxes[:, 2] - person[0] - person[2]) / (2 * width)
    return _OFF_THE_MIDDLE * across + _BELOW_THE_TOP * (boxes[:, 1] - person[1]).clip(0) / height


def boxes_of(
    part: Part, region: int, scene: Scene, config: DataConfig, encoders: Encoders
) -> np.ndarray:
    """(n, 4), best first: each such part inside the region, or that on the side asked for."""
    owner = scene.regions.boxes[region]
    boxes, (logits,) = rules.proposed(scene, [caption(part.name)], config, encoders)
    is_inside = share_inside(boxes, owner[None])[:, 0] >= _INSIDE
    is_inside &= share_inside(owner[None], boxes)[0] < _WHOLE
    least = _LEAST_LOGIT if part.name in _ALWAYS.split() else _LEAST_IF_OPTIONAL
    passes = is_inside & (logits >= least)
    if not passes.any():
        return boxes[:0]
    if scene.regions.categories[region] == "person" and part.name.split()[-1] in _ON_THE_HEAD:
        logits = (logits - _misplacement(boxes, owner)).astype(np.float32)
    found = rules.confident(boxes[passes], logits[passes], -np.inf)
    if part.side:
        return _SIDES[part.side](found[:2], key=lambda box: box[0] + box[2])[None]
    return found
