"""The texts that an expression's phrases are looked for by, in a photo."""

from nmtree.data.nouns import CATEGORY_OF
from nmtree.language.tree import Tree
from nmtree.plus.grammar import DESCRIBING, SPATIAL
from nmtree.plus.phrases import LINK_HEADS, NEGATION, NOUN_HEADS
from nmtree.plus.words import Kind, listed_kind

_POSITIVE = {"without": "with"}


def _own_words(tree: Tree, head: int) -> list[int]:
    heads = (*NOUN_HEADS, *LINK_HEADS)
    below = (n for n, parent in enumerate(tree.parents) if parent == head)
    return sorted([head, *(n for n in below if tree.dependencies[n] not in heads)])


def _children(tree: Tree, head: int, *labels: str) -> list[int]:
    return [n for n, up in enumerate(tree.parents) if up == head and tree.dependencies[n] in labels]


def _name(tree: Tree, noun: int) -> list[int]:
    """The words that name the thing: of "second teddy bear", the last two."""
    if listed_kind(tree.words[noun]) is not None:  # "left", with the noun left out
        return []
    return [n for n in _own_words(tree, noun) if n == noun or tree.dependencies[n] == DESCRIBING]


def _described_name(tree: Tree, noun: int) -> list[int]:
    attributes = [n for link in _children(tree, noun, "amod") for n in _own_words(tree, link)]
    return sorted(_name(tree, noun) + attributes)


def _text(tree: Tree, nodes: list[int]) -> str:
    """Without negation, which the tree applies to the result."""
    words = (
        _POSITIVE.get(tree.words[n], "")
        if tree.dependencies[n].startswith(NEGATION)
        else tree.words[n]
        for n in nodes
    )
    return " ".join(word for word in words if word and listed_kind(word) is not Kind.HELPER)


def _link_query(tree: Tree, link: int) -> str:
    """Its noun with it: "man wearing white". An image-text model cannot judge a position."""
    own, objects = _own_words(tree, link), _children(tree, link, "pobj")
    kinds = [listed_kind(tree.words[n]) for n in own]
    is_spatial = Kind.PLACE in kinds or any(tree.words[n] in SPATIAL for n in own)
    if is_spatial and (objects or None not in kinds):
        return ""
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
    return " ".join(tree.words)


def named_categories(tree: Tree) -> list[str | None]:
    """For each noun, the COCO category that it names, or "" if none; None for other nodes."""
    return [
        CATEGORY_OF.get(_text(tree, _name(tree, node))) or CATEGORY_OF.get(tree.words[node], "")
        if label in NOUN_HEADS
        else None
        for node, label in enumerate(tree.dependencies)
    ]
