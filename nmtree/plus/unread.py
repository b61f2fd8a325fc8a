"""The words of an expression that did not count: those left out of its tree, and unknown ones."""

import functools
from typing import Any

from nmtree.language import Tree, normalise, pipeline
from nmtree.plus import numbers
from nmtree.plus.nouns import CATEGORY_OF
from nmtree.plus.tagging import parts, spelling
from nmtree.plus.words import Kind, listed_kind

_WITHOUT_MEANING = (Kind.DETERMINER, Kind.CONJUNCTION, Kind.HELPER)
_OF_SET_PHRASES = {"of", "on", "one", "than", "among"}  # "both of", "with a hat on", "other than"


def unused_words(text: str, tree: Tree) -> list[str]:
    """Those that carry meaning, and are not in NMTree+'s `tree`. Words that ask carry none."""
    plain, found = normalise(text), []
    said, in_tree = parts(plain), dict(zip(tree.starts, tree.words, strict=True))
    tokens = list(pipeline().make_doc(plain))
    for token in tokens:
        word = spelling(token)
        is_in_a_number = any(
            first.idx in in_tree
            and numbers.as_one_word([t.text for t in tokens[first.i : token.i + 1]])
            for first in tokens[max(0, token.i + 1 - numbers.LONGEST) : token.i]
        )
        if token.idx in in_tree or is_in_a_number or not any(map(str.isalnum, word)):
            continue
        if word in tree.words and not listed_kind(word):  # named again
            continue
        for part in (part for part in said if part.start <= token.idx < part.end):
            is_empty = listed_kind(word) in _WITHOUT_MEANING or word in _OF_SET_PHRASES
            found += [] if is_empty and part.is_read else [word]
    return found


@functools.cache
def _dictionary() -> Any:
    from spellchecker import SpellChecker

    return SpellChecker(distance=1)


def is_english(word: str) -> bool:
    """A model's vocabulary cannot say: it has its annotators' slips, and lacks rare things."""
    if listed_kind(word) or word in CATEGORY_OF or word == "'s":
        return True
    if word.isascii() and any(map(str.isdigit, word)):
        return True
    return word.isascii() and all(part in _dictionary() for part in word.split("-"))
