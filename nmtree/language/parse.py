"""From text to a tree: parse first, prune afterwards, and join the sentences under one root."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from nmtree.data.records import check_expression
from nmtree.errors import InputError
from nmtree.language.tree import Tree
from nmtree.runtime.store import Store, pack, unpack

MODEL = "en_core_web_md"
_VERSION = 1
# "no", "both" and "another" are determiners too, but they change what is meant.
_EMPTY_DETERMINERS = {"a", "an", "the", "this", "that", "these", "those"}
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def normalise(text: str) -> str:
    """Lower case, without accents, emoji or outer punctuation; RefCOCO's `lady ' s` is mended."""
    plain = unicodedata.normalize("NFKD", text.translate(_PLAIN_MARKS)).lower()
    plain = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f\ufe0f]", "", plain))
    if not plain.isascii():
        plain = "".join(" " if unicodedata.category(c) in ("So", "Sk", "Cf") else c for c in plain)
    plain = " ".join(plain.replace('"', " ").split())
    plain = re.sub(r" ?' (s|t|re|m)\b", r"'\1", plain)
    plain = re.sub(r"(?<=\w) - (?=\w)", "-", plain)
    return plain.strip(" .,;:!?'") or " ".join(text.split())


@functools.cache
def pipeline() -> Any:
    import spacy

    try:
        # Its list of known strings is half of the time to load, and a text brings its own.
        return spacy.load(MODEL, exclude=["ner", "lemmatizer", "strings"])
    except OSError as error:
        raise InputError(
            f"spaCy's model {MODEL} is missing. Install it with: python -m spacy download {MODEL}"
        ) from error


def version() -> tuple[int, str, str]:
    """Changes when the trees would."""
    try:
        return _VERSION, MODEL, metadata.version(MODEL)
    except metadata.PackageNotFoundError:
        return _VERSION, MODEL, str(pipeline().meta["version"])


def _is_content(token: Any) -> bool:
    if token.text in _EMPTY_DETERMINERS and token.dep_ == "det":
        return False
    return any(character.isalnum() for character in token.text)


def build_tree(doc: Any) -> Tree:
    """Keep content words, each under its nearest kept ancestor. If there is none, keep all."""
    kept = [token for token in doc if _is_content(token)] or list(doc)
    node = {token.i: number for number, token in enumerate(kept)}
    parents = [next((node[a.i] for a in token.ancestors if a.i in node), -1) for token in kept]
    dependencies = [token.dep_ for token in kept]
    root, *others = [number for number, parent in enumerate(parents) if parent < 0]
    dependencies[root] = "ROOT"
    for number in others:
        parents[number], dependencies[number] = root, "parataxis"
    words, tags = [token.text for token in kept], [token.tag_ for token in kept]
    return Tree(words, tags, dependencies, parents, [token.idx for token in kept])


def parse(texts: Sequence[str]) -> Iterator[Tree]:
    plain = [normalise(check_expression(text)) for text in texts]
    return map(build_tree, pipeline().pipe(plain, batch_size=256))


def parse_cached(texts: Sequence[str], stores: type[Store] = Store) -> list[Tree]:
    store = stores.named("trees", *version())
    distinct = list(dict.fromkeys(texts))
    store.fill({text: text for text in distinct}, lambda part: map(pack, parse(part)), chunk=8192)
    trees = dict(zip(distinct, store.read(distinct), strict=True))
    decoded = {text: Tree(*unpack(row)) for text, row in trees.items()}
    return [decoded[text] for text in texts]
