"""Vocabularies, and the pretrained vectors that words start from."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nmtree.data.archives import DataFile, find, open_zip
from nmtree.errors import InputError
from nmtree.language import parse

UNKNOWN = ""
SPACY_VECTORS = "en_core_web_lg"
GLOVE = "glove.840B.300d"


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
    if source == parse.MODEL:
        return parse.pipeline().vocab
    import spacy

    return spacy.load(source, config={"nlp": {"pipeline": []}}).vocab


def spacy_vectors(words: Sequence[str]) -> np.ndarray:
    """(V, 300), with zeros for a word that has no vector."""
    known = spacy_vocabulary(spacy_vector_source())
    return np.stack([known.get_vector(word) for word in words])


def common_words(count: int = 9000) -> list[str]:
    """The first of spaCy's vectors, which it lists by frequency, that are lower-case words."""
    known = spacy_vocabulary(spacy_vector_source())
    first = {row: key for key, row in reversed(known.vectors.key2row.items())}
    words = (known.strings[first[row]] for row in sorted(first))
    return list(islice((word for word in words if word.isalpha() and word.islower()), count))


def locate_glove(root: Path | None) -> Path | None:
    folders = [root / "glove", root] if root else []
    file = find(f"{GLOVE}.txt", folders, [folder / f"{GLOVE}.zip" for folder in folders])
    return file.path if file else None


def glove_vectors(path: Path, words: Sequence[str]) -> np.ndarray:
    """(V, D) from a GloVe file, zipped or not, with or without word2vec's count line."""
    file = DataFile(path)
    if path.suffix == ".zip":
        with open_zip(path) as archive:  # of several sizes, take the largest
            file = DataFile(path, max(archive.infolist(), key=lambda e: e.file_size).filename)
    wanted = {word.encode(): number for number, word in enumerate(words)}
    vectors = None
    with file.open() as lines:
        for number, raw in enumerate(lines, 1):
            # Only an ASCII space separates: some tokens hold non-breaking ones.
            word, _, rest = raw.removeprefix(b"\xef\xbb\xbf").rstrip(b" \r\n").partition(b" ")
            if vectors is None and b" " in rest:
                vectors = np.zeros((len(words), rest.count(b" ") + 1), np.float32)
            if vectors is None or word not in wanted or rest.count(b" ") >= vectors.shape[1]:
                continue
            try:
                vectors[wanted.pop(word)] = np.array(rest.split(b" "), float).reshape(
                    vectors.shape[1]
                )
            except ValueError as error:
                size = vectors.shape[1]
                raise InputError(f"{file}, line {number}: expected {size} numbers.") from error
    if vectors is None or not vectors.any():
        raise InputError(f"{file} holds no vector for any word of this dataset.")
    return vectors
