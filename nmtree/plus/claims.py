"""What an expression claims: that its things are here, and that the answer has its colour."""

import numpy as np

from nmtree.data.nouns import caption
from nmtree.plus.phrases import FOUND, NOUN_HEADS
from nmtree.plus.queries import (
    has_article,
    is_negated,
    is_spatial,
    named_categories,
    things_to_find,
)
from nmtree.plus.signs import SURE, Attempt, Claim, Role, Values
from nmtree.plus.sources.detection import HoldsIt, IsIt
from nmtree.plus.sources.similarity import Similarity
from nmtree.plus.words import COLOURS

_PALETTE = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white")


def _role(attempt: Attempt, node: int) -> Role:
    tree = attempt.tree
    links = [n for n in tree.ancestors(node) if tree.dependencies[n] not in NOUN_HEADS]
    if any(is_negated(tree, link) for link in links):
        return Role.DENIED
    below = (tree.words[n] for n, parent in enumerate(tree.parents) if parent == node)
    is_owned = not {"of", "'s"}.isdisjoint(below)
    is_a_part = is_owned and not named_categories(tree)[node]  # "the shoulder of the skier"
    is_object = tree.dependencies[node] == "pobj" and not is_a_part
    is_placed = all(is_spatial(tree, link) for link in links)
    is_related = all(attempt.trace.nodes[link].module == "Comp" for link in links)
    if is_object and (is_placed or (is_related and named_categories(tree)[node])):
        return Role.CONTEXT
    return Role.HEAD if node == attempt.root else Role.DETAIL


def _thing(attempt: Attempt, node: int, text: str) -> Claim:
    """That the best of the regions that a noun can mean is what it names."""
    looks, category = attempt.looks, named_categories(attempt.tree)[node] or ""
    is_head, own = node == attempt.root, looks.evidence(FOUND, node) > 0
    allowed = np.flatnonzero(own if own.any() else ~own)
    if is_head and (allowed < attempt.choices).any():
        allowed = allowed[allowed < attempt.choices]
    is_it, similar = (looks.evidence(source.name, node) for source in (IsIt, Similarity))
    predicted = np.log(looks.predicted(category) + SURE)
    best = allowed[(is_it + similar + predicted)[allowed].argmax()]
    values = {
        "is_it": is_it[best],
        "holds_it": looks.evidence(HoldsIt.name, node)[allowed].max(),
        "likeness": similar[best],
        "lead": looks.lead(looks.views[best], text, category),
        "photo_likeness": looks.likeness(looks.photo, text),
        "photo_lead": looks.lead(looks.photo, text, category),
        "caption_likeness": looks.likeness(looks.views[best], caption(text)),
        "photo_caption_likeness": looks.likeness(looks.photo, caption(text)),
        "commonness": looks.commonness(text),
        "likeness_anywhere": similar.max(),
        "given": attempt.given,
    }
    if category:
        regions = looks.scene.regions
        scored = zip(regions.scores, regions.categories, strict=False)
        values["glimpsed"] = max((own for own, name in scored if name == category), default=0)
        values["predicted"] = predicted[best]
        values["all_labelled"] = attempt.given and all(attempt.labels[: attempt.choices])
    check = ("category" if category else "thing") + ("" if is_head else "_context")
    denial = f"this photo seems to have no {text}"
    is_contradicted = is_head and bool(values.get("all_labelled")) and has_article(attempt.tree)
    return Claim(check, node, denial, values, _role(attempt, node), is_contradicted)


def _colour(attempt: Attempt, link: int) -> Claim:
    """That the answer has this colour, and not rather another."""
    looks, colour, noun = attempt.looks, attempt.tree.words[link], attempt.tree.words[attempt.root]
    texts = [colour, *(other for other in _PALETTE if other != colour)]
    region = attempt.trace.index

    def leads(views: np.ndarray) -> Values:
        own, *others = looks.cosines(views, texts)
        return {"lead": own - max(others), "above_average": own - np.mean(others)}

    values = leads(looks.views[region])
    if values["lead"] < 0 and not looks.is_large[region]:  # its patches show its surroundings
        values = leads(looks.close_up(region))
    for source in (Similarity, IsIt):  # what "red car" adds to "car"
        described, plain = (looks.evidence(source.name, node) for node in (link, attempt.root))
        values[source.name] = described[region] - plain[region]
    denial = f"no {noun} here looks {attempt.trace.nodes[link].phrase}"
    return Claim("colour", link, denial, values, Role.COLOUR)


def claims(attempt: Attempt) -> list[Claim]:
    tree = attempt.tree
    colours = [
        link
        for link, label in enumerate(tree.dependencies)
        if label == "amod" and tree.parents[link] == attempt.root and tree.words[link] in COLOURS
    ]
    colours = [link for link in colours if not is_negated(tree, link)]
    # A label, the caller's or the detector's, is taken on trust.
    named, labels = named_categories(tree), set(attempt.labels) - {""}
    things = [(n, text) for n, text in things_to_find(tree).items() if named[n] not in labels]
    things.sort(key=lambda thing: thing[0] != attempt.root)
    return [_thing(attempt, *each) for each in things] + [
        _colour(attempt, link) for link in colours
    ]
