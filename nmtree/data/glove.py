"""Finding and reading GloVe's word vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile, Download, find, open_zip
from nmtree.errors import InputError
from nmtree.files import expecting

GLOVE = "glove.840B.300d"
DOWNLOAD = Download(f"https://nlp.stanford.edu/data/{GLOVE}.zip", "glove", ".txt")


def locate(root: Path | None) -> Path | None:
    files = find(f"{GLOVE}.txt", [root / "glove", root], f"{GLOVE}.zip") if root else []
    return files[0].path if files else None


def read(path: Path, words: Sequence[str]) -> np.ndarray:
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
            with expecting(f"a word with {vectors.shape[1]} numbers", f"{file}, line {number}"):
                vectors[wanted.pop(word)] = np.array(rest.split(b" "), float).reshape(
                    len(vectors.T)
                )
    if vectors is None or not vectors.any():
        raise InputError(f"{file} holds no vector for any word of this dataset.")
    return vectors
