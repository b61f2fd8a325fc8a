"""Putting a description into words, in one of the many ways that `wording.toml` has."""

from random import Random

from nmtree.data.nouns import WORDS, plural, synonyms
from nmtree.data.relations.descriptions import Description, Relation

_MARK = "\0"  # stands before the last word of each noun, to find it again


def worded(
    target: Description, rng: Random, unseen: bool
) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """The text, the regions of its context nouns, and where in the text each of those starts."""
    regions = []  # one for each noun

    def one_of(table: str) -> str:
        return rng.choice(WORDS["phrasings"][table]["unseen" if unseen else "seen"])

    def ordinal(rank: int) -> str:
        return WORDS["ordinals"][rank][rng.random() < 0.2]

    def noun(category: str, several: bool) -> str:
        name = rng.choice([category, *synonyms(category)])
        first, space, last = (plural(name) if several else name).rpartition(" ")
        return first + space + _MARK + last

    def link_of(relation: Relation) -> str:
        name, anchors, negated, rank, directly = relation
        if name == "with":
            return one_of("without" if negated else name)
        if name == "on" and anchors[0].box.category == "person":
            name = "held"
        link = one_of(f"directly_{name}" if directly else name)
        if rank:
            link = ordinal(rank) + " " + link.removeprefix("the ")
        if negated:
            return rng.choice(WORDS["negations"]) + link
        if link.startswith("the "):
            return "{be} " + link
        return link if name in ("held", "on") else rng.choice(WORDS["verbs"]) + link

    def say(thing: Description) -> str:
        box, relation, selection, indefinite = thing
        regions.append(box.region)
        text, words = "{n}", {}
        if selection:
            order, among, rank, negated = selection
            words = dict(WORDS["orders"][order], s=order, o=ordinal(rank))
            words["k"] = WORDS["counts"][among - 2]
            text = one_of(words["negated" if negated else "later" if rank else "first"])
        if relation:
            link, anchors = link_of(relation), relation.anchors
            if len({(each.box.category, each.selection) for each in anchors}) < len(anchors):
                first = anchors[0].box  # "the two chairs" has one noun, which stands for it
                regions.append(first.region)
                objects = rng.choice(["the two ", "the "]) + noun(first.category, several=True)
            else:
                objects = " and ".join(map(say, anchors))
            if link in WORDS["superlatives"] and rng.random() < 0.5:
                superlative, link = link.split()  # "the closest cup to"
                text = f"{superlative} {text}"
            text += f" {link} {objects}"
        name = noun(box.category, several="{p}" in text)
        verb = rng.choice(["that is", "who is" if box.category == "person" else "which is"])
        text = text.format(n=name, p=name, be=verb, **words)
        if indefinite:
            return ("an " if text.lstrip(_MARK)[0] in "aeiou" else "a ") + text
        return "the " + text

    said = say(target).replace("no a ", "no ").replace("no an ", "no ")
    if rng.random() < 0.3:  # as players of a game type
        said = " ".join(word for word in said.split() if word not in ("the", "a", "an"))
    pieces = said.split(_MARK)
    starts = tuple(len("".join(pieces[:count])) for count in range(2, len(pieces)))
    return "".join(pieces), tuple(regions[1:]), starts
