"""From scenes and their trees to flat arrays."""

from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Any

import numpy as np

from nmtree.data.names import split_order
from nmtree.data.records import Expression, Scene
from nmtree.language import UNKNOWN, Tree, triplet_roles
from nmtree.prepared import Prepared
from nmtree.preprocessing import Preprocessing
from nmtree.store import Store
from nmtree.vision.features import Features, Table, location_features


def parse_scenes(
    scenes: Sequence[Scene], reading: Preprocessing, stores: type[Store], perturbation: str = ""
) -> list[Tree]:
    """Each expression's tree, or what a perturbation leaves of it."""
    texts = [e.text for scene in scenes for e in scene.expressions]
    if perturbation == "no_expression":
        return [Tree([UNKNOWN], [UNKNOWN], ["ROOT"], [-1], [0])] * len(texts)
    if perturbation == "shuffled_words":
        texts = [" ".join(Random(t).sample(t.split(), len(t.split()))) for t in texts]
    trees = reading.parse(texts, stores)
    return [_rewired(tree) for tree in trees] if perturbation == "random_trees" else trees


def _rewired(tree: Tree) -> Tree:
    rng, parents = Random(" ".join(tree.words)), [-1] * len(tree.words)
    order = rng.sample(range(len(parents)), len(parents))
    for place, node in enumerate(order[1:], 1):
        parents[node] = order[rng.randrange(place)]
    return tree._replace(parents=parents)


def _ints(values: Iterable[Any]) -> np.ndarray:
    return np.array(list(values), np.int32)


def _indexed(values: list[str], order: Callable[[str], Any] = str) -> tuple[list[str], np.ndarray]:
    """A table of the distinct values, and each value's place in it."""
    table = sorted(set(values), key=order)
    place = {symbol: index for index, symbol in enumerate(table)}
    return table, _ints(place[value] for value in values)


def _node_contexts(expression: Expression, tree: Tree) -> list[int]:
    at = dict(zip(expression.context_at, expression.context, strict=False))
    return [at.get(start, -1) for start in tree.starts]


def _first_object(scene: Scene) -> int:
    """Proposals follow the choices. Where there are none, any region may be the object."""
    after = max((max(e.choices) + 1 for e in scene.expressions if e.choices), default=0)
    return after if after < len(scene.regions) else 0


def encode(
    scenes: Sequence[Scene], trees: Sequence[Tree], feature_name: str, features: Features
) -> Prepared:
    expressions = [e for scene in scenes for e in scene.expressions]
    words, word = _indexed([word for tree in trees for word in tree.words])
    tags, tag = _indexed([tag for tree in trees for tag in tree.tags])
    dependencies, dependency = _indexed([name for tree in trees for name in tree.dependencies])
    categories, category = _indexed([name for s in scenes for name in s.regions.categories])
    splits, split = _indexed([e.split for e in expressions], split_order)
    contexts = map(_node_contexts, expressions, trees)
    prepared = Prepared(
        region_count=_ints(len(scene.regions) for scene in scenes),
        first_object=_ints(map(_first_object, scenes)),
        image_size=_ints((scene.width, scene.height) for scene in scenes),
        boxes=np.concatenate([scene.regions.boxes for scene in scenes]),
        location=np.concatenate([location_features(s.regions, s.width, s.height) for s in scenes]),
        category=category,
        image=_ints(n for n, scene in enumerate(scenes) for _ in scene.expressions),
        split=split,
        node_count=_ints(len(tree.words) for tree in trees),
        target=_ints(e.target for e in expressions),
        object=_ints(e.context[0] if e.context else -1 for e in expressions),
        choices=_ints(e.choices for e in expressions),
        word=word,
        tag=tag,
        dependency=dependency,
        parent=_ints(parent for tree in trees for parent in tree.parents),
        role=_ints(role for tree in trees for role in triplet_roles(tree)),
        context=_ints(region for regions in contexts for region in regions),
        features=feature_name,
        splits=splits,
        symbols={"word": words, "tag": tags, "dependency": dependencies, "category": categories},
        images=[scene.id for scene in scenes],
        texts=[e.text for e in expressions],
        expression_ids=[e.id for e in expressions],
        kinds=[e.kind for e in expressions],
    )
    if any(tree.categories for tree in trees):
        named = [name for tree in trees for name in tree.categories]
        prepared.named_categories, prepared.named = _indexed(named)
    if isinstance(features, Table):
        prepared.feature_table, prepared.feature_row = features
        prepared.feature_size = features.values.shape[1]
    elif features is not None:
        prepared.store, prepared.feature_keys = features
        if first := next(filter(None, prepared.feature_keys), None):
            prepared.feature_size = prepared.store.read([first])[0].shape[1]
    return prepared
