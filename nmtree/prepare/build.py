"""Preparing a dataset: select its scenes, parse its expressions, describe its regions, store it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nmtree import language
from nmtree.config import ONE_PASS
from nmtree.data import glove, names
from nmtree.data.records import Scene, Source
from nmtree.errors import InputError
from nmtree.files import work_dir
from nmtree.prepare import candidates, encode, sources
from nmtree.prepare.head import add_word_looks, fitted_head, from_one_pass
from nmtree.prepare.selection import select
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared, is_usable
from nmtree.vision import features, mattnet
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead


def describe(
    scenes: Sequence[Scene], spec: Spec, encoders: Encoders
) -> tuple[Sequence[Scene], Prepared]:
    """The scenes with their predicted categories, and all that a model reads of them.

    Datasets and single photos both go through here.
    """
    config, steps = spec.config, spec.preprocessing
    trees = encode.parse_scenes(scenes, steps, encoders.stores, spec.perturbation)
    if config.features == ONE_PASS:
        head = fitted_head(spec)
        scenes, table, probabilities = from_one_pass(scenes, head, spec, encoders)
        prepared = encode.encode(scenes, trees, ONE_PASS, table)
        prepared.probability_table, prepared.probability_row = probabilities
        prepared.predicted_categories = list(head.names)
        if config.shared_size:
            add_word_looks(prepared, head, config, encoders)
        fitted = head.arrays
    else:
        if spec.predictor and not isinstance(spec.predictor, RegionHead):
            scenes = spec.predictor.complete(scenes, config, encoders)
        visual: features.Features
        if config.features == "mattnet":
            files = mattnet.locate(spec.root, spec.dataset)
            visual = mattnet.import_features(files, scenes, spec.regions == "det")
        else:
            visual = features.describe(config.features, config, scenes, encoders)
        prepared, fitted = encode.encode(scenes, trees, config.features, visual), {}
    prepared.parser = steps.parser
    prepared.evidence = steps.gather(scenes, trees, config, encoders, fitted)
    return scenes, prepared


def _note_predictions(chosen: Source, scenes: Sequence[Scene], spec: Spec) -> None:
    """How many categories were predicted, or how many of those are right."""
    before, after, truth = (
        np.array([name for scene in each for name in scene.regions.categories], object)
        for each in (chosen.scenes, scenes, chosen.annotated)
    )
    if spec.predictor and chosen.regions == "gt" and (predicted := (before != after).sum()):
        chosen.regions = "gt_boxes"
        chosen.notes.append(f"{predicted:,} missing or unknown labels were predicted.")
    elif spec.regions == "gt_boxes":
        referents = [
            ours.regions.categories[target] == true.regions.categories[target]
            for ours, true in zip(scenes, chosen.annotated, strict=True)
            for target in {e.target for e in true.expressions} - {-1}
        ]
        chosen.notes.append(
            f"The predicted category is right for {100 * (after == truth).mean():.1f}% of the "
            f"boxes and {100 * np.mean(referents):.1f}% of the referents."
        )


def _word_vectors(spec: Spec, words: list[str], notes: list[str]) -> np.ndarray:
    if file := sources.vector_file(spec):
        return glove.read(file, words).astype(np.float16)
    if (source := language.spacy_vector_source()) != language.SPACY_VECTORS:
        notes.append(
            f"Words start from {source}, which gives many of them the same vector. For better "
            f"results: python -m spacy download {language.SPACY_VECTORS}"
        )
        print(notes[-1], file=sys.stderr)
    return language.spacy_vectors(words).astype(np.float16)


def build(spec: Spec) -> Prepared:
    chosen = select(spec, Encoders())
    scenes, prepared = describe(chosen.scenes, spec, Encoders())
    _note_predictions(chosen, scenes, spec)
    truth = [scene.truth(e) for scene in chosen.annotated for e in scene.expressions]
    prepared = replace(
        prepared,
        dataset=names.short(spec.dataset),
        regions=chosen.regions,
        perturbation=spec.perturbation,
        official=chosen.official,
        notes=chosen.notes,
        repeated=chosen.repeated,
        true_box=np.array([box for box, _ in truth]),
        true_categories=[category for _, category in truth],
        **candidates.overlaps(chosen.annotated, chosen.scenes) if chosen.regions == "det" else {},
    )
    spec.preprocessing.add_contexts(prepared, chosen.annotated)
    if spec.training:
        words = prepared.symbols["word"]
        prepared.common_words = spec.preprocessing.further_words()
        words += sorted(set(prepared.common_words) - set(words))
        prepared.vectors = _word_vectors(spec, words, prepared.notes)
    return prepared


def prepare(spec: Spec) -> Path:
    """The spec's prepared file, made if it is missing or damaged. Ranks share the encoding."""
    key = sources.fingerprints([spec]).get(spec)
    if key is None:
        raise InputError(f"Data is missing. Get it with: {sources.missing([spec])}")
    name = f"{Path(spec.dataset).stem}-{spec.perturbation or spec.regions}-{key[:10]}.h5"
    path = work_dir() / "prepared" / name
    if not is_usable(path):
        build(spec).save(path)
    return path
