"""Preparing a dataset: select its scenes, parse its expressions, describe its regions, store it."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from nmtree import language
from nmtree.config import BY_SENTENCE, ONE_PASS
from nmtree.data import glove, names
from nmtree.data.records import Scene
from nmtree.language import UNKNOWN, Tree
from nmtree.prepare import candidates, selection, sources
from nmtree.prepare.head import fitted_head, from_one_pass, word_looks
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared, is_usable
from nmtree.vision import features, mattnet
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead


def _trees(texts: list[str], spec: Spec, encoders: Encoders) -> list[Tree]:
    """Each expression's, or what a perturbation leaves of it."""
    if spec.perturbation == "no_expression":
        return [Tree([UNKNOWN], [UNKNOWN], ["ROOT"], [-1], [0])] * len(texts)
    if spec.perturbation == "shuffled_words":
        texts = [" ".join(Random(t).sample(t.split(), len(t.split()))) for t in texts]
    trees = spec.preprocessing.parse(texts, encoders.stores)
    return [*map(_rewired, trees)] if spec.perturbation == "random_trees" else trees


def _rewired(tree: Tree) -> Tree:
    rng, parents = Random(" ".join(tree.words)), [-1] * len(tree.words)
    order = rng.sample(range(len(parents)), len(parents))
    for place, node in enumerate(order[1:], 1):
        parents[node] = rng.choice(order[:place])
    return tree._replace(parents=parents)


def _ints(values: Iterable) -> np.ndarray:
    return np.array(list(values), np.int32)


def _indexed(values: list[str], order: Callable = str) -> tuple[list[str], np.ndarray]:
    """A table of the distinct values, and each value's place in it."""
    table = sorted(set(values), key=order)
    return table, language.indices(values, table).astype(np.int32)


def _first_object(scene: Scene) -> int:
    """Proposals follow the choices. Where there are none, any region may be the object."""
    after = max((choice + 1 for e in scene.expressions for choice in e.choices), default=0)
    return after if after < len(scene.regions) else 0


def _flat(scenes: Sequence[Scene], trees: list[Tree], **fields: Any) -> Prepared:
    """The scenes and their expressions' trees as arrays, beside the given `fields`."""
    expressions = [e for scene in scenes for e in scene.expressions]
    columns = ([*chain(*column)] for column in zip(*trees, strict=True))
    words, tags, dependencies, parents, _, named = columns
    categories = [name for scene in scenes for name in scene.regions.categories]
    symbols = {"word": words, "tag": tags, "dependency": dependencies, "category": categories}
    for name, values in symbols.items():
        symbols[name], fields[name] = _indexed(values)
    fields["splits"], fields["split"] = _indexed([e.split for e in expressions], names.split_order)
    if named:
        fields["named_categories"], fields["named"] = _indexed(named)
    return Prepared(
        region_count=_ints(len(scene.regions) for scene in scenes),
        first_object=_ints(map(_first_object, scenes)),
        image_size=_ints((scene.width, scene.height) for scene in scenes),
        boxes=np.concatenate([scene.regions.boxes for scene in scenes]),
        location=np.concatenate([*map(features.location_features, scenes)]),
        image=_ints(n for n, scene in enumerate(scenes) for _ in scene.expressions),
        node_count=_ints(len(tree.words) for tree in trees),
        target=_ints(e.target for e in expressions),
        object=_ints(e.context[0] if e.context else -1 for e in expressions),
        choices=_ints(e.choices for e in expressions),
        parent=_ints(parents),
        role=_ints(chain(*map(language.triplet_roles, trees))),
        context=_ints(
            dict(zip(e.context_at, e.context, strict=False)).get(start, -1)
            for e, tree in zip(expressions, trees, strict=True)
            for start in tree.starts
        ),
        symbols=symbols,
        images=[scene.id for scene in scenes],
        texts=[e.text for e in expressions],
        expression_ids=[e.id for e in expressions],
        kinds=[e.kind for e in expressions],
        **fields,
    )


def describe(
    scenes: Sequence[Scene], spec: Spec, encoders: Encoders
) -> tuple[Sequence[Scene], Prepared]:
    """The scenes with their predicted categories, and all that a model reads of them.

    Datasets and single photos both go through here.
    """
    config, steps, head = spec.config, spec.preprocessing, None
    trees = _trees([e.text for scene in scenes for e in scene.expressions], spec, encoders)
    if spec.predictor and not isinstance(spec.predictor, RegionHead):
        scenes = spec.predictor.complete(scenes, config, encoders)
    if config.features == ONE_PASS:
        head = fitted_head(spec)
        scenes, visual = from_one_pass(scenes, head, spec, encoders)
    elif config.features == "mattnet":
        files = mattnet.locate(spec.root, spec.dataset)
        visual = features.in_store(*mattnet.import_features(files, scenes, spec.regions == "det"))
    elif config.features in BY_SENTENCE and (file := sources.feature_file(spec)):
        _, instances = sources.dataset(spec).files()
        listed = instances.json()["annotations"] if spec.regions == "gt" else []
        visual = features.in_store(*mattnet.import_by_sentence(file, scenes, listed))
    else:
        visual = features.describe(config, scenes, encoders)
    prepared = _flat(scenes, trees, features=config.features, parser=steps.parser, **visual)
    prepared.feature_size = prepared.feature_size or prepared.feature_table.shape[-1]
    if head and config.shared_size:
        prepared.word_looks = word_looks(prepared, head, spec, encoders)
    prepared.evidence = steps.gather(scenes, trees, config, encoders, head.arrays if head else {})
    return scenes, prepared


def _note_predictions(prepared: Prepared, annotated: list[Scene]) -> None:
    """How many of the predicted categories are right, or how many labels had to be predicted."""
    truth = [name for scene in annotated for name in scene.regions.categories]
    is_right = prepared.spelt("category") == truth
    if prepared.regions == "gt_boxes":
        referents = (prepared.region_start[prepared.image] + prepared.target)[prepared.target >= 0]
        prepared.notes.append(
            f"The predicted category is right for {is_right.mean():.1%} of the "
            f"boxes and {is_right[np.unique(referents)].mean():.1%} of the referents."
        )
    elif not is_right.all():
        prepared.regions = "gt_boxes"
        prepared.notes.append(f"{sum(~is_right):,} missing or unknown labels were predicted.")


def build(spec: Spec) -> Prepared:
    chosen = selection.select(spec)
    truth = [scene.truth(e) for scene in chosen.annotated for e in scene.expressions]
    prepared = replace(
        describe(chosen.scenes, spec, spec.preprocessing.encoders())[1],
        dataset=names.short(spec.dataset),
        regions=chosen.regions,
        perturbation=spec.perturbation,
        official=chosen.official,
        notes=chosen.notes,
        repeated=chosen.repeated,
        true_box=np.array([box for box, _ in truth]),
        true_categories=[category for _, category in truth],
        **candidates.overlaps(chosen) if chosen.regions == "det" else {},
    )
    if chosen.regions == "gt_boxes" or (spec.predictor and chosen.regions == "gt"):
        _note_predictions(prepared, chosen.annotated)
    spec.preprocessing.complete(prepared, chosen.annotated, spec.training)
    if spec.training:
        words, file = prepared.symbols["word"], sources.vector_file(spec)
        vectors = glove.read(file, words) if file else language.spacy_vectors(words)
        prepared.vectors = vectors.astype(np.float16)
        if not file and language.spacy_vector_source() != language.SPACY_VECTORS:
            prepared.notes.append(
                f"Words start from {language.MODEL}, which gives many of them the same vector. For "
                f"better results: python -m spacy download {language.SPACY_VECTORS}"
            )
            print(prepared.notes[-1], file=sys.stderr)
    return prepared


def prepare(spec: Spec) -> Path:
    """The spec's prepared file, made if it is missing or damaged. Ranks share the encoding."""
    key = sources.fingerprints([spec]).get(spec)
    if not key:
        raise names.missing_data(*sources.missing([spec]))
    path = replace(spec, key=key).file
    if not is_usable(path):
        build(spec).save(path)
    return path
