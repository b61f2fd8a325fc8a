"""Every rule by which `ground` may answer otherwise than its model does.

1. A list of things is one question for each, and so is "all except" (`listed`).
2. A noun finds boxes of its own, and after an article the answer is of its category (`for_nouns`).
3. Nothing is found if a claim of the expression is false, or its ordinal is past the last thing.
4. A plural means each region that is likely to be a member (both in `decide`).
5. Without given boxes, a part is looked for inside its owner (`parts.py`).
6. Where "the man" is none on a closer look, the model chooses among those who are (`rather`).
7. The detector's doubtful boxes may be the answer, and weigh less (`believed`, `weights`).
"""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, box_iou, share_inside
from nmtree.language import Tree, normalise
from nmtree.plus import open_vocabulary
from nmtree.plus.confidence import Calibration
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.nouns import EVERYONE, is_plural
from nmtree.plus.phrases import ordinal
from nmtree.plus.queries import has_article, named_categories, says_where, things_to_find
from nmtree.plus.reading import sure
from nmtree.plus.signs import Claim, Member, Role, Signs, Values, log_odds
from nmtree.plus.stores import MemoryStore
from nmtree.plus.words import ALL, COLOURS, DETERMINERS, OF_A_BODY, VAGUE, Kind, listed_kind
from nmtree.vision.encoders import Encoders

# In the open detector's log-odds. A box must be this sure, and nearly as sure as the noun's best.
_LEAST_LOGIT, _WITHIN_OF_BEST = -3.5, 1.2
_DOUBT = 4  # the power of a detector's score, chosen on coco_small's val and V-COCO's actions
_MOST_BOXES, _SAME_OBJECT, _DUPLICATE = 10, 0.6, 0.3


_IF_IN_DOUBT = 0.5  # not fitted: for a word that nothing has read, or a man who looks like none
_NOBODY = 0.1  # not fitted: a person who is less likely than this to be "the child" is none
_EXCEPT = re.compile(
    r",? (?:except(?: for)?|excluding|other than|apart from|but(?: not)?) (?=the \w)"
)
_JOINT = re.compile(rf"(?:[,;.]? (and|or|&)|[,;.]) ?(?:(?:{'|'.join(sorted(DETERMINERS))}) )?$")


def _is_a_further_thing(tree: Tree, node: int, word: str | None) -> bool:
    """In "man, red shirt" and "blue shirt and jeans", the second noun only describes the first."""
    root, categories = tree.parents.index(-1), named_categories(tree)
    if tree.words[node] in VAGUE | COLOURS or root not in things_to_find(tree):
        return False
    if categories[node]:
        is_a_sentence = any(listed_kind(later) is Kind.HELPER for later in tree.words[node:])
        is_worn = categories[root] == "person" and tree.words[node - 1] in COLOURS
        return bool(word) or not (categories[node] == categories[root] or is_a_sentence or is_worn)
    is_bare = node not in tree.parents and categories[root] != "person"
    return tree.words[node] not in OF_A_BODY and (bool(word) or is_bare)


def _excepting(plain: str, tree: Tree) -> list[str]:
    """A plural, and then each thing that is excepted from it by name."""
    root = tree.parents.index(-1)
    is_several = is_plural(tree.words[root], tree.tags[root]) or tree.words[0] in ALL
    exception = _EXCEPT.search(plain, tree.starts[root])
    if not (is_several and exception) or "of" in tree.words[:root]:  # "the largest of the cups"
        return []
    whole, rest = plain[: exception.start()], plain[exception.end() :]
    of_whole, of_rest = parse_phrases([whole, rest], MemoryStore)
    if of_rest.parents.index(-1) not in things_to_find(of_rest):  # "except the left one"
        return []
    if len(listed(whole, of_whole)[0]) > 1:
        return []
    return [whole, *listed(rest, of_rest)[0]]


def listed(text: str, tree: Tree) -> tuple[list[str], str]:
    """The things that an expression lists, each as an expression, and "and", "or" or "except"."""
    plain, root = normalise(text), tree.parents.index(-1)
    if excepting := _excepting(plain, tree):
        return excepting, "except"
    pieces, start, word = [], 0, "and"
    for node, label in enumerate(tree.dependencies):
        if label == "appos" and tree.parents[node] == root:
            first = next(n for n in range(node + 1) if node in (n, *tree.ancestors(n)))
            joint = _JOINT.search(plain, 0, tree.starts[first])
            if joint and joint.start() > start and _is_a_further_thing(tree, node, joint[1]):
                pieces.append(plain[start : joint.start()].rstrip())
                start, word = tree.starts[first], "or" if joint[1] == "or" else "and"
    if not pieces:
        return [text], word
    first_piece, *others = [*pieces, plain[start:]]
    first_piece = first_piece if has_article(tree) else f"the {first_piece}"
    return [first_piece, *(f"the {piece}" for piece in others)], word


def _counts(tree: Tree) -> bool:
    """Whether one box too many would change the answer: "the third cup", or "the cups"."""
    root = tree.parents.index(-1)
    is_several = is_plural(tree.words[root], tree.tags[root]) or tree.words[0] in (*ALL, *EVERYONE)
    return is_several or any(map(ordinal, tree.words))


def believed(detected: Regions, tree: Tree | None) -> Regions:
    """The detector's sure boxes, and the doubtful ones that this expression has a use for.

    Those are the answer's rivals; and as mere proposals, those of a noun that has no sure box.
    """
    if not detected.scores or detected.proposed:
        return detected
    names, kept = detected.categories, sure(detected)
    if tree is None:
        return detected.only(kept)
    named = named_categories(tree)
    lacking = set(named) - {names[n] for n in kept}
    if not _counts(tree) and _of_the_root(tree, detected.only(kept)):
        kind = named[tree.parents.index(-1)]
        kept = sorted({*kept, *(n for n, name in enumerate(names) if name == kind)})
    glimpsed = [n for n, name in enumerate(names) if name in lacking]
    found = detected.only([*kept, *glimpsed])
    return replace(found, proposed=tuple(range(len(kept), len(found))))


def weights(regions: Regions, tree: Tree) -> np.ndarray:
    """(K,): how far each region counts as a thing. For a rank or a place, a sure one is whole."""
    found = np.ones(len(regions))
    found[: len(regions.scores)] = np.array(regions.scores) ** _DOUBT
    if _counts(tree) or says_where(tree):
        found[sure(regions)] = 1
    return found


class Candidates(NamedTuple):
    regions: Regions  # the known ones first
    of_nouns: dict[int, list[int]]  # by node: the only regions that a noun can mean, where known


def proposed(
    scene: Scene, texts: list[str], config: DataConfig, encoders: Encoders
) -> tuple[np.ndarray, np.ndarray]:
    """The open detector's boxes (Q, 4), and the log-odds (T, Q) that each is what a text names."""
    store, keys = open_vocabulary.proposals(config.open_detector, [scene], encoders)
    proposals = open_vocabulary.Proposals.of(store.read(keys)[0])
    queries = open_vocabulary.queries(config.open_detector, texts, encoders).read(texts)
    in_pixels = proposals.boxes * np.array([scene.width, scene.height] * 2, np.float32)
    return in_pixels, proposals.logits(np.concatenate(queries))


def confident(boxes: np.ndarray, logits: np.ndarray, least: float) -> np.ndarray:
    """The boxes (n, 4) that pass, best first, each a different object."""
    from torchvision.ops import nms  # slow to load

    passing = np.flatnonzero(logits >= max(least, logits.max() - _WITHIN_OF_BEST))
    order = nms(torch.from_numpy(boxes[passing]), torch.from_numpy(logits[passing]), _DUPLICATE)
    found = boxes[passing[order.numpy()]]
    inside = share_inside(found, found)
    is_nested = np.tril(np.maximum(inside, inside.T) > 0.8, -1).any(1)
    return found[~is_nested][:_MOST_BOXES]


def _of_the_root(tree: Tree, regions: Regions) -> dict[int, list[int]]:
    """ "The red tie" is a tie. Without the article, RefCOCO's players mean its wearer."""
    root = tree.parents.index(-1)
    own = [n for n, name in enumerate(regions.categories) if name == named_categories(tree)[root]]
    is_meant = has_article(tree) or named_categories(tree)[root] == "person"
    is_sure = bool(set(own) - set(regions.proposed))
    return {root: own} if is_sure and is_meant and "" not in regions.categories else {}


def for_nouns(
    scene: Scene, tree: Tree, config: DataConfig, encoders: Encoders, given: bool
) -> Candidates:
    """With `given` boxes, what is added can only be a context, so the root adds nothing."""
    wanted, named = things_to_find(tree), named_categories(tree)
    regions = scene.regions
    # The detector's own categories are looked for only where it found none of them.
    known = {name for n, name in enumerate(regions.categories) if n not in regions.proposed}
    wanted = {n: text for n, text in wanted.items() if not named[n] or named[n] not in known}
    if given and "" in regions.categories:  # a box without a label may be of any category
        wanted = {node: text for node, text in wanted.items() if not named[node]}
    of_nouns = _of_the_root(tree, regions)
    if not wanted:
        return Candidates(regions, of_nouns)
    in_pixels, logits = proposed(scene, list(wanted.values()), config, encoders)
    boxes, names, added = regions.boxes, list(regions.categories), list(regions.proposed)
    for (node, text), own in zip(wanted.items(), logits, strict=True):
        # The answer is never another thing's box, so its noun takes the best that it finds.
        least = -np.inf if tree.parents[node] < 0 and not (given or named[node]) else _LEAST_LOGIT
        for box in confident(in_pixels, own, least):
            overlap = box_iou(box[None], boxes)[0]
            if overlap.max(initial=0) >= _SAME_OBJECT:
                region = int(overlap.argmax())
            elif given and tree.parents[node] < 0:
                continue
            else:
                region, boxes = len(boxes), np.concatenate([boxes, box[None]])
                names.append(named[node] or text)
                added.append(region)
            if not named[node]:
                of_nouns.setdefault(node, []).append(region)
    found = replace(regions, boxes=boxes, categories=tuple(names), proposed=tuple(added))
    return Candidates(found, of_nouns)


class Verdict(NamedTuple):
    indices: tuple[int, ...]  # every region meant; none if nothing fits
    confidence: float
    confidences: tuple[float, ...] = ()
    reason: str | None = None  # why nothing fits, or too few do, or the answer is in doubt
    refuted: tuple[int, ...] = ()  # the nouns whose things are not there


def _is_refuted(claim: Claim, calibration: Calibration) -> bool:
    model = calibration[claim.check]
    return claim.is_contradicted or model(claim.values) < model.threshold


def support(signs: Signs, calibration: Calibration) -> Values:
    """The log-odds of the weakest claim of each kind."""
    found: dict[Role, float] = {role: 1.0 for role in Role if role is not Role.DENIED}
    for claim in (claim for claim in signs.claims if claim.role in found):
        found[claim.role] = min(found[claim.role], calibration[claim.check](claim.values))
    return {role.value: log_odds(value) for role, value in found.items()}


def member_model(signs: Signs) -> str:
    return "counted" if signs.count else "member"


def _members(signs: Signs, calibration: Calibration) -> dict[int, tuple[float, bool]]:
    """For each region, the probability that it is meant, and whether it is taken."""

    def weighed(member: Member) -> tuple[float, bool]:
        model = calibration[member_model(signs)]
        belongs, kin = model(member.values), calibration["kin"]
        is_kin = 1.0 if member.kin is None else kin(member.kin)
        makes_up_the_count = bool(signs.count) and member.values["kind"] > 0
        is_taken = belongs >= model.threshold or makes_up_the_count or member is signs.members[0]
        return belongs * is_kin, is_taken and is_kin >= kin.threshold

    return {member.region: weighed(member) for member in signs.members}


def rather(signs: Signs, calibration: Calibration) -> list[int]:
    """Those who are "the man" on their crops, if the model's choice is clearly none."""
    kin = calibration["kin"]
    if not signs.kin or kin(signs.kin[signs.index]) >= _NOBODY:
        return []
    return [region for region, values in signs.kin.items() if kin(values) >= kin.threshold]


def _why_not_found(signs: Signs, calibration: Calibration) -> str | None:
    if signs.answer["unknown"] == 1 and not any(map(str.isalnum, "".join(signs.unknown))):
        return "the expression has no words"
    for claim in signs.claims:
        if claim.role.is_needed and _is_refuted(claim, calibration):
            return claim.denial
    if signs.kin and max(map(calibration["kin"], signs.kin.values())) < _NOBODY:
        return f"this photo seems to have no {signs.head}"
    if signs.rank >= signs.rivals:
        return f"it counts to {signs.rank + 1}, but there seem to be only {signs.rivals} to count"
    if signs.members and not any(is_taken for _, is_taken in _members(signs, calibration).values()):
        return f"this photo seems to have no {signs.head}"
    return None


def outcome(signs: Signs, calibration: Calibration) -> tuple[str, Values]:
    """The kind of answer, which names the model of its confidence, and the signs for that."""
    values = signs.answer | support(signs, calibration)
    if _why_not_found(signs, calibration):
        weakest = min(values[role] for role in Role if role.is_needed)
        own = {name: values[name] for name in ("words", "given", "unknown", "unknown_head")}
        return "nothing", own | {"weakest": min(weakest, 0), "too_few": signs.rank >= signs.rivals}
    if not signs.members:
        seen = "one_given" if values["given"] else "one_detected"
        return seen if signs.can_see else "one_unseen", values
    members = _members(signs, calibration).values()
    exact = math.prod(own if is_taken else 1 - own for own, is_taken in members)
    own = {name: values[name] for name in ("head", "given", "unknown", "unknown_head", "words")}
    is_short = sum(is_taken for _, is_taken in members) < (signs.count or 0)
    return "several", own | {"exact": log_odds(exact), "is_short": is_short}


def decide(signs: Signs, calibration: Calibration) -> Verdict:
    kind, values = outcome(signs, calibration)
    confidence = calibration[kind](values) * (_IF_IN_DOUBT if signs.has_unread else 1)
    refuted = tuple(claim.node for claim in signs.claims if _is_refuted(claim, calibration))
    if kind == "nothing":
        return Verdict(
            (), confidence, (), f"Not found: {_why_not_found(signs, calibration)}.", refuted
        )
    if kind != "several":
        kin, doubt = calibration["kin"], None
        if signs.kin and kin(signs.kin[signs.index]) < kin.threshold:
            confidence *= _IF_IN_DOUBT
            doubt = f"The person found may be no {signs.head}."
        return Verdict((signs.index,), confidence, (confidence,), doubt, refuted)
    taken = {n: own for n, (own, is_taken) in _members(signs, calibration).items() if is_taken}
    short = f"Only {len(taken)} of {signs.count} were found." if values["is_short"] else None
    each = tuple(max(own, confidence) for own in taken.values())  # the set is right only if each is
    return Verdict(tuple(taken), confidence, each, short, refuted)
