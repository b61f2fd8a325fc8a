"""Vocabularies, and the pretrained vectors that words start from."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from nmtree.language import parse

UNKNOWN = ""
SPACY_VECTORS = "en_core_web_lg"


def build(symbols: Iterable[str], least: int = 2) -> list[str]:
    """What occurs more than once, as in the paper. Entry 0 stands for everything else."""
    counts = Counter(symbols)
    return [UNKNOWN, *sorted(s for s, count in counts.items() if count >= least and s != UNKNOWN)]


def indices(symbols: Iterable[str], vocabulary: Sequence[str]) -> np.ndarray:
    number = {symbol: index for index, symbol in enumerate(vocabulary)}
    return np.array([number.get(symbol, 0) for symbol in symbols], np.int64)


def spacy_vector_source() -> str:
    """The large model where it is installed. The parser's own gives "cat" and "dog" one vector."""
    return SPACY_VECTORS if find_spec(SPACY_VECTORS) else parse.MODEL


@functools.cache
def spacy_vocabulary(source: str) -> Any:
    import spacy

    return spacy.load(source, config={"nlp": {"pipeline": []}}).vocab


def spacy_vectors(words: Sequence[str]) -> np.ndarray:
    """(V, 300), with zeros for a word that has no vector."""
    known = spacy_vocabulary(spacy_vector_source())
    return np.stack([known.get_vector(word) for word in words])
