"""From text to a pruned dependency tree, and from words to a vocabulary with vectors."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from nmtree.data.records import check_expression
from nmtree.errors import InputError
from nmtree.store import Store, pack, unpack

DEPENDENCY = "dependency"  # the kind of the papers' trees
SUBJECT, RELATION, OBJECT = 0, 1, 2


class Tree(NamedTuple):
    """One entry a node, in the order of the words."""

    words: Sequence[str]
    tags: Sequence[str]  # Penn Treebank
    dependencies: Sequence[str]  # of the edge to the parent
    parents: Sequence[int]  # -1 at the root
    starts: Sequence[int]  # where the word starts in the normalised text
    categories: Sequence[str] = ()  # that each word names, where the parser can tell; else ""

    def ancestors(self, node: int) -> list[int]:
        """From the node's parent up to the root."""
        path = []
        while (node := self.parents[node]) >= 0:
            path.append(node)
        return path

    def is_noun(self, node: int) -> bool:
        return self.tags[node].startswith("NN")


def triplet_roles(tree: Tree) -> list[int]:
    """Each node's part in (subject, relation, object), for CMN with an external parser.

    The object is the subtree of the first object of a verb or preposition, and the relation is
    the run of other words than nouns above it. So "chair on the left of the table" becomes
    (chair, on, left of table), the very fault that the paper reports of its parser.
    """
    nodes = range(len(tree.words))
    head = next((n for n in nodes if n > 0 and tree.dependencies[n] in ("pobj", "dobj")), None)
    if head is None:
        return [SUBJECT] * len(nodes)
    relation = {*takewhile(lambda n: n > 0 and not tree.is_noun(n), tree.ancestors(head))}
    helpers = ("aux", "auxpass", "prt", "neg")
    relation |= {
        n for n in nodes if tree.parents[n] in relation and tree.dependencies[n] in helpers
    }
    return [
        OBJECT if head in (n, *tree.ancestors(n)) else RELATION if n in relation else SUBJECT
        for n in nodes
    ]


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
    distinct = {text: text for text in texts}
    store.fill(distinct, lambda part: map(pack, parse(part)), chunk=8192)
    trees = {text: Tree(*unpack(row)) for text, row in store.read_by_key([*distinct]).items()}
    return [trees[text] for text in texts]


UNKNOWN = ""
SPACY_VECTORS = "en_core_web_lg"


def vocabulary(symbols: Iterable[str]) -> list[str]:
    """What occurs more than once, as in the paper. Entry 0 stands for everything else."""
    counts = Counter(symbols)
    return [UNKNOWN, *sorted(s for s, count in counts.items() if count > 1 and s != UNKNOWN)]


def indices(symbols: Iterable[str], vocabulary: Sequence[str]) -> np.ndarray:
    number = {symbol: index for index, symbol in enumerate(vocabulary)}
    return np.array([number.get(symbol, 0) for symbol in symbols], np.int64)


def spacy_vector_source() -> str:
    """The large model where it is installed. The parser's own gives "cat" and "dog" one vector."""
    return SPACY_VECTORS if find_spec(SPACY_VECTORS) else MODEL


@functools.cache
def spacy_vocabulary(source: str) -> Any:
    import spacy

    return spacy.load(source, config={"nlp": {"pipeline": []}}).vocab


def spacy_vectors(words: Sequence[str]) -> np.ndarray:
    """(V, 300), with zeros for a word that has no vector."""
    known = spacy_vocabulary(spacy_vector_source())
    return np.stack([known.get_vector(word) for word in words])
