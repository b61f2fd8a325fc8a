"""`ground`'s third step: one decision among "not there", "this box" and "this set".

A softmax only compares the candidates. So beside it stand the *claims* that an expression makes,
that this thing is here and has that colour, each with features from the frozen networks. Small
logistic models turn features into probabilities, and `notebooks/calibrate.ipynb` fits them.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from nmtree.data.nouns import caption, plural, synonyms
from nmtree.data.records import RIGHT_IOU, box_iou
from nmtree.errors import check_format
from nmtree.files import read_json
from nmtree.plus import open_vocabulary
from nmtree.plus.candidates import LEAST_LOGIT
from nmtree.plus.evidence import COSINE_UNIT, FOUND, IS_IT, SIMILARITY
from nmtree.plus.grammar import LINK_HEADS, NOUN_HEADS
from nmtree.plus.nouns import EVERYONE, ordinal
from nmtree.plus.queries import PhraseTree
from nmtree.plus.question import Question
from nmtree.plus.tagging import is_english
from nmtree.plus.words import ALL, COLOURS, OF_A_BODY

type Values = dict[str, float]

_SURE = 1e-3  # no probability is nearer than this to 0 or 1
_PROPOSED = 0.75  # stands in for the probability of its kind, for a box that a noun found
_LEAST_MEMBER = 0.02  # below it, the model has all but ruled a region out
_DETAILED = 7  # phrases. More do not make a claim likelier.
_MOST_CROPS = 12  # for a plural
# For some words for people: the types that they cover. Those of one person cover any age.
_PEOPLE = ("man", "woman", "boy", "girl")
_NAMES = {
    "man guy dude gentleman": ("man boy", "man"),
    "woman lady": ("woman girl", "woman"),
    "boy": ("man boy", "boy"),
    "girl": ("woman girl", "girl"),
    "child kid toddler baby": ("boy girl", "boy girl"),
}
PERSON_TYPES = {
    form: covered.split()
    for names, types in _NAMES.items()
    for name in names.split()
    for form, covered in zip((name, plural(name)), types, strict=True)
}
FORMAT = 2
SHIPPED = Path(__file__).parents[1] / "weights" / "confidence.json"

type Calibration = dict[str, Values]  # by model: the weight of each feature, and its "bias"


class Claim(NamedTuple):
    model: str  # that gives its probability
    node: int
    denial: str  # what to say if it is false
    values: Values


@dataclass
class Features:
    index: int  # the model's own choice
    model: str  # that says how likely that choice is right, if the thing is there
    values: Values
    unknown: list[str]  # words
    claims: list[Claim]
    members: dict[int, Values]  # the regions that a plural may mean, best first
    person_types: dict[int, Values]  # for "the man" or "the men": that a region is no woman
    count: int  # that a plural asks for, or 0


def log_odds(probability: float) -> float:
    return float(logit(np.clip(probability, _SURE, 1 - _SURE)))


def _is_known(question: Question, node: int) -> bool:
    """Words that are too new for the dictionary, as "hoodie" is, are known to the networks."""
    word, detector = question.tree.words[node], question.config.open_detector
    is_learned = question.trace.nodes[node].known and word.isalpha() and question.can_see
    return is_english(word) or (is_learned and open_vocabulary.has_token(detector, word))


def _lead(question: Question, views: np.ndarray, types: list[str]) -> float:
    """By how much these views (V, D) look more like one of the types than like any other."""
    # A young woman may be called a girl, but is no child.
    girl = "little girl" if types in (["boy", "girl"], ["woman"]) else "girl"
    texts = question.texts([caption(name) for name in (*_PEOPLE[:3], girl)])
    cosines = COSINE_UNIT * texts @ views.mean(0, float)
    is_covered = np.isin(_PEOPLE, types)
    return float(cosines[is_covered].max() - cosines[~is_covered].max())


def person_type(question: Question, region: int, types: list[str]) -> Values:
    """That a person is of one of these types, and not rather of another."""
    return {
        "lead": _lead(question, question.views[region], types),
        "close_lead": _lead(question, question.crop(region), types),
    }


def _is_needed(question: Question, noun: int) -> bool:
    """Whether it is the head noun, or a thing that the answer stands in a relation to.

    What the answer has, is, or is on is often too small or too wide for a detector.
    """
    tree, category = question.tree, question.tree.named[noun]
    links = tree.links_above(noun)
    is_owned = any(tree.words[n] in ("of", "'s") for n in tree.children(noun, "prep"))
    if tree.dependencies[noun] != "pobj" or (is_owned and not category):
        return noun == tree.root
    is_related = bool(category) and all(question.trace.nodes[n].module == "Comp" for n in links)
    return (tree.is_landmark(noun) or is_related) and not any(map(tree.is_negated, links))


def _length(tree: PhraseTree) -> float:
    """In phrases. Whoever describes a thing in some detail has mostly seen it."""
    phrases = sum(label in NOUN_HEADS + LINK_HEADS for label in tree.dependencies)
    return np.log(min(phrases, _DETAILED))


def _noun(question: Question, node: int, text: str) -> Claim:
    """That the photo has what a noun names; for the head noun, among the choices."""
    tree, category = question.tree, question.tree.named[node]
    denial = f"this photo seems to have no {text}"
    if node == tree.root and category and tree.has_article and question.is_labelled:
        # The caller's labels settle it, but "the bike" may be a motorbike, and "the bear" a teddy.
        names = " ".join(name for label in question.labels for name in synonyms(label))
        if tree.words[node] not in names:
            return Claim("label", node, denial, {})
    among = slice(question.choices if node == tree.root else None)
    probabilities = question.head.describe(question.views, question.scene.relative_boxes)[1]
    predicted = probabilities[among] @ np.isin(question.head.names, category)  # by looks alone
    values = {
        "is_it": question.evidence(IS_IT, node)[among].max(),
        "likeness": question.evidence(SIMILARITY, node)[among].max(),
        "photo_likeness": question.photo_likeness(caption(text)),
        "whole": question.evidence(SIMILARITY)[question.trace.index],
        "is_category": bool(category),
        "predicted": log_odds(predicted.max()) if category else 0,
        "phrases": _length(tree),
        "given": question.given > 0 and node == tree.root,
        "is_no_landmark": node != tree.root and not tree.is_landmark(node),
    }
    return Claim("head" if node == tree.root else "context", node, denial, values)


def _colour(question: Question, link: int) -> Claim:
    """That the answer has this colour, by what "red car" adds to "car"."""
    tree, values = question.tree, {"phrases": _length(question.tree)}
    for source in (SIMILARITY, IS_IT):
        added = question.evidence(source, link) - question.evidence(source, tree.root)
        values[source] = added[question.trace.index]
    denial = f"no {tree.words[tree.root]} here looks {question.trace.nodes[link].phrase}"
    return Claim("colour", link, denial, values)


def _rank(tree: PhraseTree) -> int:
    """That of "the third cup" or "the cup third from the left", not of "in the third row"."""
    root = tree.root
    nodes = tree.own_words(root)
    for link in tree.children(root, "prep", "amod"):
        own = tree.own_words(link)
        nodes += own if "from" in (tree.words[n] for n in own) else [link]
    # "The second floor window" counts floors.
    nouns = [n for n in tree.children(root, "amod") if tree.is_noun(n)]
    return max(ordinal(tree.words[n]) for n in nodes if n + 1 not in nouns or n == root)


def _claims(question: Question, unknown: list[str]) -> Iterator[Claim]:
    """A given or detected label is taken on trust. An unknown word claims nothing."""
    tree, head = question.tree, question.tree.words[question.tree.root]
    for node, text in tree.things.items():
        is_trusted = tree.named[node] and tree.named[node] in question.labels
        if not is_trusted and tree.words[node] not in unknown and _is_needed(question, node):
            yield _noun(question, node, text)
    for link in tree.children(tree.root, "amod"):
        if tree.words[link] in COLOURS and not tree.is_negated(link):
            yield _colour(question, link)
    names = question.scene.regions.categories[: question.choices]
    people = np.flatnonzero(np.isin(names, "person"))
    if (types := PERSON_TYPES.get(head)) and len(people):
        leads = [_lead(question, views, types) for views in question.views[people]]
        if max(leads) < 0:
            values = person_type(question, people[np.argmax(leads)], types)
            yield Claim("person", tree.root, f"this photo seems to have no {head}", values)


def _kinds(question: Question) -> np.ndarray:
    """(K,): the probability that each region is of the head noun's kind."""
    category, regions, prepared = question.tree.category, question.scene.regions, question.prepared
    if not category:
        own = question.evidence(FOUND, question.tree.root)
        return own if own.any() else own + _PROPOSED
    found = np.isin(regions.categories, category).astype(float)
    found[list(regions.proposed)] *= _PROPOSED
    if category in prepared.predicted_categories:
        rows, column = prepared.probability_row, prepared.predicted_categories.index(category)
        found[rows >= 0] = prepared.probability_table[rows[rows >= 0], column]
    return found


def _means_a_set(question: Question) -> bool:
    """A plural may point at the one person who has those things: "the bare legs", "brown boots"."""
    tree, best = question.tree, question.trace.index
    is_a_person = question.scene.regions.categories[best] == "person" != tree.category
    is_one_of_them = tree.has_article or question.evidence(IS_IT, tree.root)[best] > LEAST_LOGIT
    is_a_wearer = is_a_person and (tree.words[tree.root] in OF_A_BODY or not is_one_of_them)
    is_a_possessive = OF_A_BODY & {*tree.words[tree.root + 1 :][:1]}  # "the girls head"
    return tree.is_several and not (is_a_wearer or is_a_possessive)


def _members(question: Question, shares: np.ndarray) -> dict[int, Values]:
    tree, kinds = question.tree, _kinds(question)
    said, names = " ".join(word for word in tree.words if word not in ALL), synonyms(tree.category)
    is_whole = said in (*names, *map(plural, names), *EVERYONE, *PERSON_TYPES)  # none is ruled out
    scores = np.array(question.trace.scores[: question.choices])
    behind = np.log((scores / scores.max()).clip(1e-5))
    best, *others = np.argsort(-scores, stable=True).tolist()
    # A number with a place takes the first so many, however far from that place the last is.
    possible = kinds if is_whole or (tree.number and tree.says_where) else shares
    order = [best, *(region for region in others if possible[region] > _LEAST_MEMBER)]
    return {
        region: {
            "kind": log_odds(kinds[region]),
            "is_whole": is_whole,
            "detected": not question.given,
            "behind": 0 if is_whole else behind[region],
            "behind_in_place": tree.says_where * behind[region],
        }
        for region in order[: tree.number or None]
    }


def _of_the_choice(question: Question) -> Values:
    """A softmax near 1 may only mean that the detector missed the rivals."""
    index, regions = question.trace.index, question.scene.regions
    is_the_same = box_iou(regions.boxes[[index]], regions.boxes)[0] >= RIGHT_IOU
    share = log_odds(is_the_same @ question.trace.scores)
    return {
        "share": share,
        "share_squared": share**2,
        "words": np.log(len(question.tree.words)),
        "area": np.log(question.areas[index] + 1e-4),
        "given": question.given > 0,
        "is_it": question.evidence(IS_IT, question.tree.root)[index],
        "proposed": index in regions.proposed,
    }


def features_of(question: Question) -> Features:
    tree, trace = question.tree, question.trace
    unknown = [word for node, word in enumerate(tree.words) if not _is_known(question, node)]
    claims, members, types = list[Claim](), {}, {}
    if shares := trace.nodes[tree.root].members:  # a model that does not count means one region
        claims += _claims(question, unknown) if question.can_see else []
        counted = np.multiply(shares, _kinds(question) if tree.has_article else 1)
        rivals = (counted[: question.choices] > _LEAST_MEMBER).sum()
        if (rank := _rank(tree)) >= max(rivals, 1):
            denial = f"it counts to {rank + 1}, but there seem to be only {rivals} to count"
            claims.append(Claim("rank", tree.root, denial, {}))
        if _means_a_set(question):
            members = _members(question, np.array(shares))
        if question.can_see and (covered := PERSON_TYPES.get(tree.words[tree.root])):
            is_in_doubt = _lead(question, question.views[trace.index], covered) < 0
            for region in list(members)[:_MOST_CROPS] or [trace.index] * is_in_doubt:
                types[region] = person_type(question, region, covered)
    model = "box" if question.can_see else "box_without_evidence"
    values = _of_the_choice(question)
    return Features(trace.index, model, values, unknown, claims, members, types, tree.number)


@functools.cache
def shipped() -> Calibration:
    content = read_json(SHIPPED)
    check_format(content.get("format"), FORMAT, SHIPPED)
    return content["models"]


def probability(weights: Values, values: Values) -> float:
    terms = (weights.get(name, 0) * value for name, value in values.items())
    return float(expit(weights["bias"] + sum(terms)))


def likeliest_set(features: Features, models: Calibration) -> tuple[dict[int, float], Values]:
    """The regions that a plural means, which may be one; and the features of that whole set."""
    members, taken = {}, []
    for region, values in features.members.items():
        is_of_type = 1.0
        if region in features.person_types:
            is_of_type = probability(models["person_type"], features.person_types[region])
        belongs = probability(models["counted" if features.count else "member"], values)
        members[region] = is_of_type * belongs
        makes_up_the_count = features.count and values["kind"] > 0 and is_of_type > 0.5
        if members[region] > 0.5 or makes_up_the_count:
            taken.append(region)
    taken = taken or [max(members, key=members.__getitem__)]
    exact = math.prod(own if region in taken else 1 - own for region, own in members.items())
    values = {"exact": log_odds(exact), "is_short": len(taken) < features.count}
    return {n: members[n] for n in taken}, values | {"given": features.values["given"]}


def decide(features: Features, models: Calibration) -> tuple[dict[int, float], float, Claim | None]:
    """The thing is there if all claims hold, and is "not there" if that is the likelier.

    Returns each region meant with its probability, the probability that just this answer is right,
    and for "not there" the least likely claim.
    """
    holds = [probability(models[claim.model], claim.values) for claim in features.claims]
    there = math.prod(holds)
    if there < 0.5:
        return {}, 1 - there, features.claims[holds.index(min(holds))]
    if not features.members:
        right = there * probability(models[features.model], features.values)
        for values in features.person_types.values():
            right *= probability(models["person"], values)
        return {features.index: right}, right, None
    members, values = likeliest_set(features, models)
    right = there * probability(models["set"], values)
    return {region: max(there * own, right) for region, own in members.items()}, right, None
