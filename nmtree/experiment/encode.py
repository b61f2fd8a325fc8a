"""From scenes to a `Prepared`. Datasets and single photos both go through here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched
from random import Random
from typing import Any

import numpy as np

from nmtree.data.records import Expression, Scene
from nmtree.experiment.prepared import Prepared
from nmtree.language.parse import normalise, parse_cached
from nmtree.language.tree import Tree, noun_phrases, triplet_roles
from nmtree.language.vocabulary import UNKNOWN
from nmtree.vision.cached import Passes
from nmtree.vision.features import Features, Table
from nmtree.vision.labeller import Labeller
from nmtree.vision.location import location_features

# Some crops are like every expression. Their likeness to these says how much, and part of it is
# taken off. The list, the share and the softness were chosen on held-out training photos.
_VAGUE = (
    *("left one", "right one", "middle one", "the one in front", "the one in the back"),
    *("part of something", "blurry thing", "closest one"),
)
_VAGUE_SHARE, _VAGUE_SOFTNESS = 0.6, 0.02


def _ints(values: Iterable[Any]) -> np.ndarray:
    return np.array(list(values), np.int32)


def parse_scenes(scenes: Sequence[Scene], passes: Passes, probe: str = "") -> list[Tree]:
    """Each expression's tree, or what a probe leaves of it."""
    texts = [e.text for scene in scenes for e in scene.expressions]
    if probe == "no_expression":
        return [Tree([UNKNOWN], [UNKNOWN], ["ROOT"], [-1], [0])] * len(texts)
    if probe == "shuffled_words":
        texts = [" ".join(Random(t).sample(t.split(), len(t.split()))) for t in texts]
    trees = parse_cached(texts, passes.stores)
    return [_rewired(tree) for tree in trees] if probe == "random_trees" else trees


def _rewired(tree: Tree) -> Tree:
    rng, parents = Random(" ".join(tree.words)), [-1] * len(tree.words)
    order = rng.sample(range(len(parents)), len(parents))
    for place, node in enumerate(order[1:], 1):
        parents[node] = order[rng.randrange(place)]
    return tree._replace(parents=parents)


def with_labels(
    scenes: Sequence[Scene], labeller: Labeller, model: str, passes: Passes
) -> tuple[list[Scene], int]:
    """The scenes with every unknown category predicted, and how many those were."""
    store, keys = passes.crops(model, scenes)
    count = sum(label not in labeller.names for s in scenes for label in s.regions.labels)
    return [
        replace(s, regions=labeller.complete(s.regions, store.read([key])[0])) if key else s
        for s, key in zip(scenes, keys, strict=True)
    ], count


def likenesses(
    scenes: Sequence[Scene], trees: Sequence[Tree], model: str, passes: Passes
) -> dict[str, np.ndarray]:
    """Each crop's cosine with each expression, less its vagueness, and with each noun's phrase."""
    store, keys = passes.crops(model, scenes)
    remaining = iter(trees)
    said = [
        [[normalise(e.text), *noun_phrases(next(remaining))] for e in scene.expressions]
        for scene in scenes
    ]
    texts = sorted({text for scene in said for parts in scene for text in parts} - {""})
    vectors = dict(zip(texts, passes.texts(model, texts), strict=True))
    vectors[""] = np.zeros_like(vectors[texts[0]])
    vague = passes.texts(model, _VAGUE).astype(np.float32)
    whole, phrase = [np.zeros(0, np.float32)], [np.zeros(0, np.float32)]
    for part in batched(((k, s) for k, s in zip(keys, said, strict=True) if k), 256):
        for crops, (_, scene) in zip(store.read([key for key, _ in part]), part, strict=True):
            softly = np.exp(vague @ crops.T / _VAGUE_SOFTNESS, dtype=float).mean(0)
            vagueness = (_VAGUE_SOFTNESS * np.log(softly)).astype(np.float32)
            for parts in scene:
                cosines = np.array([vectors[t] for t in parts], np.float32) @ crops.T
                whole.append(cosines[0] - _VAGUE_SHARE * vagueness)
                phrase.append(cosines[1:].ravel())
    return {"whole": np.concatenate(whole), "phrase": np.concatenate(phrase)}


def _node_contexts(expression: Expression, tree: Tree) -> list[int]:
    at = dict(zip(expression.context_at, expression.context, strict=False))
    return [at.get(start, -1) for start in tree.starts]


def _first_object(scene: Scene) -> int:
    """Proposals follow the choices. Where there are none, any region may be the object."""
    after = max((max(e.choices) + 1 for e in scene.expressions if e.choices), default=0)
    return after if after < len(scene.regions) else 0


def encode(scenes: Sequence[Scene], trees: Sequence[Tree], features: Features) -> Prepared:
    said = [e for scene in scenes for e in scene.expressions]
    pairs = list(zip(said, trees, strict=True))
    arrays = {
        "region_count": _ints(len(scene.regions) for scene in scenes),
        "first_object": _ints(map(_first_object, scenes)),
        "boxes": np.concatenate([scene.regions.boxes for scene in scenes]),
        "location": np.concatenate(
            [location_features(s.regions, s.width, s.height) for s in scenes]
        ),
        "image": _ints(n for n, scene in enumerate(scenes) for _ in scene.expressions),
        "node_count": _ints(len(tree.words) for tree in trees),
        "target": _ints(e.target for e in said),
        "object": _ints(e.context[0] if e.context else -1 for e in said),
        "choices": _ints(e.choices for e in said),
        "parent": _ints(parent for tree in trees for parent in tree.parents),
        "role": _ints(role for tree in trees for role in triplet_roles(tree)),
        "context": _ints(region for pair in pairs for region in _node_contexts(*pair)),
        "whole": np.zeros(0, np.float32),
        "phrase": np.zeros(0, np.float32),
    }
    columns = {
        "word": [word for tree in trees for word in tree.words],
        "tag": [tag for tree in trees for tag in tree.tags],
        "label": [label for tree in trees for label in tree.labels],
        "category": [label for scene in scenes for label in scene.regions.labels],
        "split": [e.split for e in said],
    }
    symbols = {}
    for name, values in columns.items():
        symbols[name] = sorted(set(values), key=_split_order if name == "split" else str)
        number = {symbol: index for index, symbol in enumerate(symbols[name])}
        arrays[name] = _ints(number[value] for value in values)
    about: dict[str, Any] = {"splits": symbols.pop("split"), "symbols": symbols}
    about |= {"images": [scene.id for scene in scenes], "texts": [e.text for e in said]}
    about |= {"feature_keys": [], "feature_size": 0}

    prepared = Prepared(arrays, about)
    if isinstance(features, Table):
        arrays["feature_table"], arrays["feature_row"] = features
        about["feature_size"] = features.values.shape[1]
    elif features is not None:
        prepared.store, about["feature_keys"] = features
        if first := next(filter(None, about["feature_keys"]), None):
            about["feature_size"] = prepared.store.read([first])[0].shape[1]
    return prepared


def _split_order(name: str) -> tuple[int, str]:
    return {"train": 0, "val": 1}.get(name, 2), name
