"""Preparing a dataset: select its scenes, parse its expressions, describe its regions, store it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nmtree import language
from nmtree.config import ONE_PASS
from nmtree.data import glove, names
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.files import work_dir
from nmtree.prepare import encode, fallback, sources
from nmtree.prepare.head import add_word_looks, fitted_head, from_one_pass
from nmtree.prepare.selection import Selection, select
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared, is_usable
from nmtree.vision import features, mattnet
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead


def _extract(
    scenes: Sequence[Scene], spec: Spec, encoders: Encoders, notes: list[str]
) -> tuple[str, features.Features]:
    settled, files = sources.with_mattnet(spec)
    name, _, other = settled.config.features.partition(" or ")
    if name == "mattnet":
        if not sources.can_detect(spec):
            notes.append(
                "MAttNet's det_feats.h5 or its dets.json is missing, so detected boxes are not run."
            )
        return name, mattnet.import_features(files, scenes, spec.regions == "det")
    if settled.config.features != spec.config.features and spec.dataset in names.REFER:
        notes.append(f"MAttNet's files were not found, so the features are {name}.")
    try:
        return name, features.describe(name, settled.config, scenes, encoders)
    except InputError as error:
        if not other:
            raise
        fallback.record(spec.config.features, error)
        notes.append(f"{name} could not be loaded, so the features are {other}.")
        print(error, notes[-1], file=sys.stderr)
        return other, features.describe(other, settled.config, scenes, encoders)


def describe(
    scenes: Sequence[Scene], spec: Spec, encoders: Encoders, notes: list[str]
) -> tuple[Sequence[Scene], Prepared]:
    """The scenes with their predicted categories, and all that a model reads of them.

    Datasets and single photos both go through here.
    """
    config, reading, fitted = spec.config, spec.preprocessing, {}
    if config.features == ONE_PASS:
        head = fitted_head(spec)
        scenes, table, probabilities = from_one_pass(scenes, head, spec, encoders)
        trees = encode.parse_scenes(scenes, reading, encoders.stores, spec.perturbation)
        prepared = encode.encode(scenes, trees, ONE_PASS, table)
        prepared.probability_table, prepared.probability_row = probabilities
        prepared.predicted_categories = list(head.names)
        if config.shared_size:
            add_word_looks(prepared, head, config, encoders)
        fitted = head.arrays
    else:
        if spec.predictor and not isinstance(spec.predictor, RegionHead):
            scenes = spec.predictor.complete(scenes, config, encoders)
        trees = encode.parse_scenes(scenes, reading, encoders.stores, spec.perturbation)
        prepared = encode.encode(scenes, trees, *_extract(scenes, spec, encoders, notes))
    prepared.parser = reading.parser
    prepared.evidence = reading.gather(scenes, trees, config, encoders, fitted)
    return scenes, prepared


def _note_predictions(chosen: Selection, scenes: Sequence[Scene], spec: Spec) -> None:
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
    scenes, prepared = describe(chosen.scenes, spec, Encoders(), chosen.notes)
    _note_predictions(chosen, scenes, spec)
    encode.add_truth(prepared, chosen.annotated)
    if prepared.named.size and chosen.regions != "det":
        encode.add_settled_contexts(prepared, chosen.annotated)
    if chosen.overlaps:
        prepared = replace(prepared, **chosen.overlaps._asdict())
    if spec.training:
        prepared.common_words = spec.preprocessing.further_words()
        prepared.symbols["word"] += sorted(
            set(prepared.common_words) - set(prepared.symbols["word"])
        )
        prepared.vectors = _word_vectors(spec, prepared.symbols["word"], chosen.notes)
    prepared.repeated = chosen.repeated
    prepared.dataset, prepared.regions = names.short(spec.dataset), chosen.regions
    prepared.perturbation, prepared.official = spec.perturbation, chosen.official
    prepared.notes = chosen.notes
    return prepared


def _path(spec: Spec) -> Path:
    kind = spec.perturbation or spec.regions
    name = f"{Path(spec.dataset).stem}-{kind}-{sources.fingerprint(spec)[:10]}.h5"
    return work_dir() / "prepared" / name


def prepare(spec: Spec) -> Path:
    """The spec's prepared file, made if it is missing or damaged. Ranks share the encoding."""
    if not is_usable(path := _path(spec)):
        prepared = build(spec)
        prepared.save(path := _path(spec))  # a fallback changes it
    return path
