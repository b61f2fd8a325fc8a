"""Finding and reading GloVe's word vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmtree.data import archives
from nmtree.errors import InputError
from nmtree.files import expecting

FILE = "glove.840B.300d.txt"


def locate(root: Path | None) -> Path | None:
    file = archives.locate(FILE, root)
    return file and file.path


def read(path: Path, words: Sequence[str]) -> np.ndarray:
    """(V, D) from a GloVe file, zipped or not, with or without word2vec's count line."""
    member = ""
    if path.suffix == ".zip":
        with archives.open_zip(path) as archive:  # of several sizes, take the largest
            member = max(archive.infolist(), key=lambda e: e.file_size).filename
    file = archives.DataFile(path, member)
    wanted = {word.encode(): number for number, word in enumerate(words)}
    size = 0
    with file.open() as lines:
        for number, raw in enumerate(lines, 1):
            # Only an ASCII space separates: some tokens hold non-breaking ones.
            word, _, rest = raw.removeprefix(b"\xef\xbb\xbf").rstrip(b" \r\n").partition(b" ")
            if not size and b" " in rest:
                size = rest.count(b" ") + 1
                vectors = np.zeros((len(words), size), np.float32)
            if word in wanted and rest.count(b" ") < size:
                with expecting(f"a word with {size} numbers", f"{file}, line {number}"):
                    vectors[wanted.pop(word)] = np.array(rest.split(b" "), float).reshape(size)
    if not size or not vectors.any():
        raise InputError(f"{file} holds no vector for any word of this dataset.")
    return vectors
