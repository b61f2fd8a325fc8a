"""Finding and reading GloVe's word vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile, find, open_zip
from nmtree.errors import InputError

GLOVE = "glove.840B.300d"


def locate(root: Path | None) -> Path | None:
    folders = [root / "glove", root] if root else []
    file = find(f"{GLOVE}.txt", folders, [folder / f"{GLOVE}.zip" for folder in folders])
    return file.path if file else None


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
