"""What a method needs done to its inputs: which parser, and which evidence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene
from nmtree.errors import InputError
from nmtree.language import DEPENDENCY, Tree, parse_cached
from nmtree.models.batch import Evidence
from nmtree.models.ragged import offsets
from nmtree.store import Store

type Fitted = Mapping[str, np.ndarray]
type Parser = Callable[[str], Tree]
type Scorer = Callable[[Scene, Tree], np.ndarray]


def _whole_photos() -> Any:
    from nmtree.vision.encoders import Encoders  # a prepared file trains without its libraries

    return Encoders()


@dataclass(frozen=True)
class Preprocessing:
    """A record of plain functions. The defaults are the papers': spaCy's trees, and no evidence."""

    parser: str = DEPENDENCY  # the kind of its trees; a model reads only the kind it learned on
    parse: Callable[[Sequence[str], type[Store]], list[Tree]] = parse_cached
    version: str = ""  # changes when the trees or the evidence would, for the same data
    # (prepared, annotated scenes, whether it is for training): adds what only this method reads
    complete: Callable[..., None] = lambda *_: None
    encoders: Callable = _whole_photos  # makes the `Encoders` that read its photos

    evidence: tuple[str, ...] = ()  # the names of the sources that the model needs
    label: str = ""  # what a table adds to the name of the features
    networks: Callable[[DataConfig], list[str]] = lambda config: []  # with any, it needs photos
    # (training scenes, config, encoders) to what the evidence learns. A checkpoint keeps it.
    fit: Callable[..., Fitted] = lambda *_: {}
    # (scenes, a tree for each expression, config, encoders, fitted) to each source's evidence
    gather: Callable[..., dict[str, Evidence]] = lambda *_: {}

    most_overlap: float = 0.3  # between two detections of a category, as an IoU; MAttNet's
    candidates: Callable[[Regions], Regions] = lambda detected: detected
    # (scenes, each one's (K, categories), config, encoders, fitted) to better probabilities
    recategorize: Callable[..., list[np.ndarray]] = lambda scenes, probabilities, *_: probabilities


def from_functions(
    parser: Parser | None, scorers: dict[str, Scorer], version: str
) -> Preprocessing:
    """A registered method's, from functions of one expression."""
    if not (parser or scorers):
        return Preprocessing()
    own = Preprocessing(version=version, evidence=tuple(scorers), gather=partial(_gather, scorers))
    if parser:
        return replace(
            own, parser="own", parse=lambda texts, _: [_checked(parser, t) for t in texts]
        )
    return own


def _checked(parser: Parser, text: str) -> Tree:
    tree = parser(text)
    if not isinstance(tree, Tree) or len({*map(len, tree[:5])}) > 1:
        raise InputError(f"The parser must give a Tree with fields of one length, for {text!r}.")
    reached = [-1]
    for above in reached:
        reached += [node for node, parent in enumerate(tree.parents) if parent == above]
    if [*tree.parents].count(-1) != 1 or len(reached) <= len(tree.words):
        raise InputError(f"The parser's words must hang from one root, of parent -1, in {text!r}.")
    return tree


def _gather(
    scorers: dict[str, Scorer], scenes: Sequence[Scene], trees: Sequence[Tree], *_: object
) -> dict[str, Evidence]:
    asked = list(zip((s for s in scenes for _ in s.expressions), trees, strict=True))
    starts = offsets(np.array([len(scene.regions) for scene, tree in asked for _ in tree.words]))
    roots = offsets(np.array([len(tree.words) for tree in trees]))[:-1]
    roots += [list(tree.parents).index(-1) for tree in trees]
    return {
        name: Evidence(
            np.concatenate([_scored(name, scorer, *each) for each in asked]),
            starts[:-1],
            starts[roots],
        )
        for name, scorer in scorers.items()
    }


def _scored(name: str, scorer: Scorer, scene: Scene, tree: Tree) -> np.ndarray:
    """(N * K, C)."""
    values = np.asarray(scorer(scene, tree), np.float32)
    words, regions = len(tree.words), len(scene.regions)
    if values.shape[:2] != (words, regions) or values.ndim > 3 or not np.isfinite(values).all():
        raise InputError(
            f"The evidence {name} must give finite numbers for {words} words and {regions} "
            f"regions on image {scene.id}. It gave the shape {values.shape}."
        )
    return np.concatenate(np.atleast_3d(values))
