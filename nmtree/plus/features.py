"""`ground`'s third step: the numbers that say whether the thing is there, and which regions it is.

A softmax only compares the candidates. So beside it stand the *claims* that an expression makes,
that this thing is here and has that colour, each with what the frozen networks say to it.
`decision.py` weighs them all.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, logsumexp

from nmtree.data.nouns import caption, plural, synonyms
from nmtree.data.records import box_iou
from nmtree.plus import open_vocabulary
from nmtree.plus.evidence import HOLDS_IT, IS_IT, SIMILARITY
from nmtree.plus.nouns import EVERYONE
from nmtree.plus.phrases import FOUND, NOUN_HEADS, ordinal
from nmtree.plus.queries import (
    children,
    count_of,
    has_article,
    is_negated,
    is_several,
    is_spatial,
    named_categories,
    root_of,
    says_where,
    things_to_find,
)
from nmtree.plus.question import Question
from nmtree.plus.unread import is_english
from nmtree.plus.words import ALL, COLOURS

type Values = dict[str, float]

_SURE = 1e-3  # no probability is nearer than this to 0 or 1
_PROPOSED = 0.75  # stands in for the probability of its kind, for a box that a noun found
_LEAST_MEMBER = 0.02  # below it, the model has all but ruled a region out
_MOST_CROPS = 12  # for a plural
_PALETTE = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white")
# For some words for people: the types that they cover. Those of one person cover any age.
_PEOPLE = ("man", "woman", "boy", "girl")
_NAMES = {"man guy dude gentleman": "man", "woman lady": "woman", "boy": "boy", "girl": "girl"}
_NAMES["child kid toddler baby"] = "boy girl"
_ANY_AGE = {"man": "man boy", "boy": "man boy", "woman": "woman girl", "girl": "woman girl"}
PERSON_TYPES = {
    form: covered.split()
    for names, types in _NAMES.items()
    for name in names.split()
    for form, covered in ((name, _ANY_AGE.get(types, types)), (plural(name), types))
}


class Claim(NamedTuple):
    model: str  # that gives its probability
    node: int
    denial: str  # what to say if it is false
    values: Values


class Features(NamedTuple):
    index: int  # the model's own choice
    model: str  # that says how likely that choice is right, if the thing is there
    values: Values
    unknown: list[str]  # words
    claims: list[Claim]
    members: dict[int, Values]  # the regions that a plural may mean, best first
    person_types: dict[int, Values]  # of those, for "the men": that each is no woman or child
    count: int  # that a plural asks for, or 0


def log_odds(probability: float) -> float:
    return float(logit(np.clip(probability, _SURE, 1 - _SURE)))


def _is_known(question: Question, node: int) -> bool:
    """Words that are too new for the dictionary, as "hoodie" is, are known to the networks."""
    word, detector = question.tree.words[node], question.checkpoint.data_config.open_detector
    is_learned = question.trace.nodes[node].known and word.isalpha() and question.can_see
    return is_english(word) or (is_learned and open_vocabulary.has_token(detector, word))


def _lead(question: Question, views: np.ndarray, types: list[str]) -> float:
    girl = "little girl" if types == ["boy", "girl"] else "girl"  # a young woman is no child
    cosines = question.cosines(views, [caption(name) for name in (*_PEOPLE[:3], girl)])
    is_covered = np.isin(_PEOPLE, types)
    return cosines[is_covered].max() - cosines[~is_covered].max()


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
    tree, category = question.tree, named_categories(question.tree)[noun]
    links = [n for n in tree.ancestors(noun) if tree.dependencies[n] not in NOUN_HEADS]
    is_owned = any(tree.words[n] in ("of", "'s") for n in children(tree, noun, "prep"))
    if tree.dependencies[noun] != "pobj" or (is_owned and not category):
        return noun == root_of(tree)
    is_placed = all(is_spatial(tree, link) for link in links)
    is_related = bool(category) and all(question.trace.nodes[n].module == "Comp" for n in links)
    return (is_placed or is_related) and not any(is_negated(tree, link) for link in links)


def _noun(question: Question, node: int, text: str) -> Claim:
    """That the best of the regions that a noun can mean is what it names."""
    tree, regions = question.tree, question.scene.regions
    category, is_head = named_categories(tree)[node], node == root_of(tree)
    is_it, similar = question.evidence(IS_IT, node), question.evidence(SIMILARITY, node)
    predicted = np.log(question.predicted(category) + _SURE)
    own = question.evidence(FOUND, node) > 0
    fit = np.where(own | ~own.any(), is_it + similar + predicted, -np.inf)
    best = fit[: question.choices if is_head else None].argmax()
    scored = zip(regions.scores, regions.categories, strict=False)
    values = {
        "is_it": is_it[best],
        "holds_it": question.evidence(HOLDS_IT, node).max(),
        "likeness": similar[best],
        "likeness_anywhere": similar.max(),
        "caption_likeness": question.likeness(question.views[best], caption(text)),
        "photo_likeness": question.likeness(question.whole_photo, caption(text)),
        "photo_word": question.likeness(question.whole_photo, text),
        "whole": question.evidence(SIMILARITY)[question.trace.index],
        "is_category": bool(category),
        "predicted": predicted[best] if category else 0,
        "detector": max((score for score, name in scored if name == category), default=0),
        "given": question.given > 0,
        "all_labelled": bool(category and question.given)
        and all(question.labels[: question.given]),
        "words": np.log(len(tree.words)),
        "article": has_article(tree),
    }
    return Claim(
        "head" if is_head else "context", node, f"this photo seems to have no {text}", values
    )


def _colour(question: Question, link: int) -> Claim:
    """That the answer has this colour, and not rather another."""
    colour, root, region = question.tree.words[link], root_of(question.tree), question.trace.index
    texts = [colour, *(other for other in _PALETTE if other != colour)]
    cosines = question.cosines(question.views[region], texts)
    if cosines.argmax() and not question.is_large[region]:  # its patches show its surroundings
        cosines = question.cosines(question.crop(region), texts)
    values = {"lead": cosines[0] - cosines[1:].max(), "above_average": cosines[0] - cosines.mean()}
    values["words"] = np.log(len(question.tree.words))
    for source in (SIMILARITY, IS_IT):  # what "red car" adds to "car"
        values[source] = (question.evidence(source, link) - question.evidence(source, root))[region]
    denial = f"no {question.tree.words[root]} here looks {question.trace.nodes[link].phrase}"
    return Claim("colour", link, denial, values)


def _rank(question: Question) -> int:
    """That of "the third cup" or "the cup third from the left", not of "in the third row"."""
    tree, nodes, root, found = question.tree, question.trace.nodes, root_of(question.tree), 0
    for node, word in enumerate(tree.words):
        if node + 1 < root and tree.is_noun(node + 1) and tree.dependencies[node + 1] == "amod":
            continue  # "the second floor window" counts floors
        phrase = nodes[node].phrase or nodes[tree.parents[node]].phrase or ""
        is_own = root in (node, tree.parents[node]) or "from" in phrase.split()
        nouns = [n for n in tree.ancestors(node) if tree.dependencies[n] in NOUN_HEADS]
        found = max(found, ordinal(word) if is_own and len(nouns) < 2 else 0)
    return found


def _claims(question: Question, unknown: list[str]) -> list[Claim]:
    """A given or detected label is taken on trust. An unknown word claims nothing."""
    tree, root, found = question.tree, root_of(question.tree), []
    named, head, labels = named_categories(tree), tree.words[root], set(question.labels) - {""}
    for node, text in things_to_find(tree).items():
        is_open = named[node] not in labels and tree.words[node] not in unknown
        if is_open and _is_needed(question, node):
            found.append(_noun(question, node, text))
    for link in children(tree, root, "amod"):
        if tree.words[link] in COLOURS and not is_negated(tree, link):
            found.append(_colour(question, link))
    names = question.scene.regions.categories[: question.choices]
    if head in PERSON_TYPES and "person" in names:
        people = (region for region, name in enumerate(names) if name == "person")
        leads = {n: _lead(question, question.views[n], PERSON_TYPES[head]) for n in people}
        if leads[best := max(leads, key=leads.__getitem__)] < 0:
            values = person_type(question, best, PERSON_TYPES[head])
            found.append(Claim("person", root, f"this photo seems to have no {head}", values))
    return found


def _kinds(question: Question) -> np.ndarray:
    """(K,): the probability that each region is of the head noun's kind."""
    root, regions, prepared = root_of(question.tree), question.scene.regions, question.prepared
    if not (category := named_categories(question.tree)[root]):
        own = question.evidence(FOUND, root)
        return _PROPOSED * (own if own.any() else 1 - own)
    found = np.equal(regions.categories, category).astype(float)
    found[list(regions.proposed)] *= _PROPOSED
    if category in prepared.predicted_categories:
        rows, column = prepared.probability_row, prepared.predicted_categories.index(category)
        found[rows >= 0] = prepared.probability_table[rows[rows >= 0], column]
    return found


def _members(question: Question, shares: np.ndarray, count: int) -> dict[int, Values]:
    tree, root = question.tree, root_of(question.tree)
    category, kinds, has_place = named_categories(tree)[root], _kinds(question), says_where(tree)
    said, names = " ".join(word for word in tree.words if word not in ALL), synonyms(category)
    is_whole = said in (*names, *map(plural, names), *EVERYONE, *PERSON_TYPES)  # none is ruled out
    scores = np.log(np.array(question.trace.scores[: question.choices]) + 1e-300)
    behind = (scores - scores.max()).clip(-12)
    order = np.argsort(-scores, kind="stable")
    # A number with a place takes the first so many, however far from that place the last is.
    possible = kinds if is_whole or (count and has_place) else shares
    order = order[(possible[order] > _LEAST_MEMBER) | (order == order[0])]
    return {
        region: {
            "kind": log_odds(kinds[region]),
            "is_it": question.evidence(IS_IT, root)[region],
            "is_best": region == order[0],
            "is_whole": is_whole,
            "is_category": bool(category),
            "detected": not question.given,
            "detected_kind": 0 if question.given else log_odds(kinds[region]),
            "member": 0 if is_whole else log_odds(shares[region]),
            "behind": 0 if is_whole else behind[region],
            "behind_in_place": has_place * behind[region],
        }
        for region in order[: count or None].tolist()
    }


def _of_the_choice(question: Question, unknown: list[str]) -> Values:
    """A softmax near 1 may only mean that the detector missed the rivals."""
    tree, index, regions = question.tree, question.trace.index, question.scene.regions
    overlaps = box_iou(regions.boxes[[index]], regions.boxes)[0]
    is_rival = np.equal(regions.categories, regions.categories[index])
    is_rival[index] = False
    share = log_odds(np.array(question.trace.scores)[overlaps >= 0.5].sum())
    whole = question.evidence(SIMILARITY)[: question.choices]
    is_it = question.evidence(IS_IT, root_of(tree))
    return {
        "share": share,
        "share_squared": share**2,
        "words": np.log(len(tree.words)),
        "area": np.log(question.areas[index] + 1e-4),
        "rivals": np.log1p(is_rival.sum()),
        "alone": not is_rival.any(),
        "crowded": overlaps[is_rival].max(initial=0),
        "given": question.given > 0,
        "unknown": len(unknown) / len(tree.words),
        "contexts": min(tree.dependencies.count("pobj"), 4),
        "is_it": is_it[index],
        "is_it_behind": is_it[index] - is_it.max(),
        "likeness_share": whole[index] - logsumexp(whole),
        "proposed": index in regions.proposed,
        "ordinal": any(map(ordinal, tree.words)),
    }


def features_of(question: Question) -> Features:
    tree, root = question.tree, root_of(question.tree)
    unknown = [word for node, word in enumerate(tree.words) if not _is_known(question, node)]
    claims, members, types, count = [], {}, {}, 0
    if shares := question.trace.nodes[root].members:  # a model that does not count means one region
        claims = _claims(question, unknown) if question.can_see else []
        rivals = sum(share > _LEAST_MEMBER for share in shares[: question.choices])
        if (rank := _rank(question)) >= max(rivals, 1):
            denial = f"it counts to {rank + 1}, but there seem to be only {rivals} to count"
            claims.append(Claim("rank", root, denial, {}))
        if is_several(tree):
            count = count_of(tree)
            members = _members(question, np.array(shares), count)
        if question.can_see and (covered := PERSON_TYPES.get(tree.words[root])):
            types = {n: person_type(question, n, covered) for n in list(members)[:_MOST_CROPS]}
    model = "box" if question.can_see else "box_without_evidence"
    values = _of_the_choice(question, unknown)
    return Features(question.trace.index, model, values, unknown, claims, members, types, count)
