"""The texts that an expression's phrases are looked for by, in a photo."""

from nmtree.language import Tree
from nmtree.plus.grammar import COUNTING, DESCRIBING, PLACING, SPATIAL
from nmtree.plus.nouns import CATEGORY_OF, EVERYONE, is_plural
from nmtree.plus.numbers import how_many
from nmtree.plus.phrases import LINK_HEADS, NEGATION, NOUN_HEADS
from nmtree.plus.words import (
    ALL,
    BEFORE_A_COLOUR,
    COLOURS,
    OF_A_BODY,
    THINGS_TOO,
    VAGUE,
    Kind,
    listed_kind,
)

_POSITIVE = {"without": "with"}
_SAYS_NOTHING = ("", "'s")


def root_of(tree: Tree) -> int:
    return tree.parents.index(-1)


def _own_words(tree: Tree, head: int) -> list[int]:
    heads = (*NOUN_HEADS, *LINK_HEADS)
    below = (n for n, parent in enumerate(tree.parents) if parent == head)
    return sorted([head, *(n for n in below if tree.dependencies[n] not in heads)])


def children(tree: Tree, head: int, *labels: str) -> list[int]:
    return [n for n, up in enumerate(tree.parents) if up == head and tree.dependencies[n] in labels]


def _name(tree: Tree, noun: int) -> list[int]:
    """The words that name the thing: of "second teddy bear", the last two."""
    if listed_kind(tree.words[noun]) and tree.words[noun] not in THINGS_TOO:
        return []  # "left", with the noun left out
    return [n for n in _own_words(tree, noun) if n == noun or tree.dependencies[n] == DESCRIBING]


def _described_name(tree: Tree, noun: int) -> list[int]:
    attributes = [n for link in children(tree, noun, "amod") for n in _own_words(tree, link)]
    return sorted(_name(tree, noun) + attributes)


def _text(tree: Tree, nodes: list[int]) -> str:
    """Without negation, which the tree applies to the result."""
    words = (
        _POSITIVE.get(tree.words[n], "")
        if tree.dependencies[n].startswith(NEGATION)
        else tree.words[n]
        for n in nodes
    )
    return " ".join(
        w for w in words if w not in _SAYS_NOTHING and listed_kind(w) is not Kind.HELPER
    )


def is_spatial(tree: Tree, link: int) -> bool:
    own = _own_words(tree, link)
    kinds = [listed_kind(tree.words[n]) for n in own]
    has_a_place = Kind.PLACE in kinds or any(tree.words[n] in SPATIAL for n in own)
    return has_a_place and (bool(children(tree, link, "pobj")) or None not in kinds)


def says_where(tree: Tree) -> bool:
    """Whether the root has a place of its own, as "on the left", and not only a relation."""
    relations = {tree.parents[n] for n, label in enumerate(tree.dependencies) if label == "pobj"}
    return any(
        listed_kind(word) is Kind.PLACE and not {node, *tree.ancestors(node)} & relations
        for node, word in enumerate(tree.words)
        if word not in ALL
    )


def _link_query(tree: Tree, link: int) -> str:
    """Its noun with it: "man wearing white". An image-text model cannot judge a position."""
    if is_spatial(tree, link):
        return ""
    own, objects = _own_words(tree, link), children(tree, link, "pobj")
    described = [n for noun in objects for n in _described_name(tree, noun)]
    return _text(tree, sorted(_name(tree, tree.parents[link]) + own + described))


def queries(tree: Tree) -> list[str]:
    """A text for each node that heads a phrase about looks; "" for every other node."""
    found = []
    for node, label in enumerate(tree.dependencies):
        if label in NOUN_HEADS:
            found.append(_text(tree, _name(tree, node)))
        else:
            found.append(_link_query(tree, node) if label in LINK_HEADS else "")
    return found


def phrase_texts(tree: Tree) -> list[str]:
    """For each node that heads a phrase, that phrase's words; "" for every other node."""
    return [
        " ".join(tree.words[n] for n in _own_words(tree, node))
        if label in NOUN_HEADS + LINK_HEADS
        else ""
        for node, label in enumerate(tree.dependencies)
    ]


def whole_query(tree: Tree) -> str:
    """All that the expression says of its referent's looks: neither places nor negations."""
    root = root_of(tree)
    nodes, waiting = _name(tree, root), [root]
    for noun in waiting:
        for link in children(tree, noun, *LINK_HEADS):
            if not (is_spatial(tree, link) or is_negated(tree, link)):
                waiting += children(tree, link, "pobj")
                nodes += _own_words(tree, link)
        waiting += children(tree, noun, "appos")
        nodes += _name(tree, noun)
    return _text(tree, sorted(set(nodes)))


def is_negated(tree: Tree, link: int) -> bool:
    return sum(tree.dependencies[n].startswith(NEGATION) for n in _own_words(tree, link)) % 2 == 1


def _category(tree: Tree, noun: int) -> str:
    word = tree.words[noun]
    if word in COLOURS and noun and tree.words[noun - 1] in BEFORE_A_COLOUR:
        return ""
    return CATEGORY_OF.get(_text(tree, _name(tree, noun))) or CATEGORY_OF.get(word, "")


def named_categories(tree: Tree) -> dict[int, str]:
    """By the node of each noun: the COCO category that it names, or "" if none."""
    return {
        n: _category(tree, n) for n, label in enumerate(tree.dependencies) if label in NOUN_HEADS
    }


def has_article(tree: Tree) -> bool:
    """Whether a word such as "the", "find" or "every" opens the expression."""
    return bool(tree.starts) and (tree.starts[0] > 0 or tree.words[0] in (*ALL, *EVERYONE, "both"))


def count_of(tree: Tree) -> int:
    """How many things the expression asks for by a number, or 0."""
    return sum(how_many(tree.words[n]) or 0 for n in children(tree, root_of(tree), COUNTING)[:1])


def is_several(tree: Tree) -> bool:
    """Whether it has the form of a plural, as "the largest of the cups" has not."""
    root, words = root_of(tree), tree.words
    placing = children(tree, root, PLACING)
    # In "all brown dog", "all" is said of the colour.
    has_all = any(
        n < root and words[n] in ALL and (words[n] != "all" or words[n + 1] not in COLOURS)
        for n in placing
    )
    name = " ".join(words[: root + 1][-2:])  # "wine glasses"
    says_so = is_plural(words[root], tree.tags[root]) or is_plural(name, "") or has_all
    return bool(says_so or count_of(tree)) and "of" not in (words[n] for n in placing)


def things_to_find(tree: Tree) -> dict[int, str]:
    """The nouns that name an object of their own, by node, with the text to look for it by.

    "Man in a red shirt" has one, as has "red shirt", which is how people point at the wearer.
    """
    found = {}
    for node, category in named_categories(tree).items():
        if not (name := _text(tree, _name(tree, node))):
            continue
        word, link = tree.words[node], tree.parents[node]
        if not category:
            is_meant = link < 0 and has_article(tree)
            is_noun = is_meant or tree.tags[node].startswith(("NN", "VB"))
            is_noun &= word not in VAGUE | COLOURS
            describes = link >= 0 and (
                tree.dependencies[node] == "appos" or tree.words[link] in ("in", "wearing", "is")
            )
            if not is_noun or describes or (word in OF_A_BODY and not is_meant):
                continue
        attributes = [
            n for n in _described_name(tree, node) if tree.tags[n].startswith("NN") or n == node
        ]
        found[node] = name if category else _text(tree, attributes)
    return found
