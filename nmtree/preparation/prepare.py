"""Preparing a dataset: select its scenes, parse its expressions, describe its regions, store it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nmtree.config import ONE_PASS
from nmtree.data import glove, names
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.language import vocabulary
from nmtree.preparation import encode, fallback, sources
from nmtree.preparation.describe import Describer
from nmtree.preparation.head import fitted_head
from nmtree.preparation.prepared import Prepared, is_usable
from nmtree.preparation.selection import Selection, select
from nmtree.preparation.spec import Spec
from nmtree.runtime.files import work_dir
from nmtree.vision import features, mattnet
from nmtree.vision.encoders import Encoders


def _extract(
    spec: Spec, chosen: Selection, scenes: Sequence[Scene]
) -> tuple[str, features.Features]:
    settled, files = sources.with_mattnet(spec)
    name, _, other = settled.config.features.partition(" or ")
    if name == "mattnet":
        if not sources.can_detect(spec):
            chosen.notes.append(
                "MAttNet's det_feats.h5 or its dets.json is missing, so detected boxes are not run."
            )
        return name, mattnet.import_features(files, scenes, chosen.regions == "det")
    if settled.config.features != spec.config.features and spec.dataset in names.REFER:
        chosen.notes.append(f"MAttNet's files were not found, so the features are {name}.")
    try:
        return name, features.describe(name, settled.config, scenes, Encoders())
    except InputError as error:
        if not other:
            raise
        fallback.record(spec.config.features, error)
        chosen.notes.append(f"{name} could not be loaded, so the features are {other}.")
        print(error, chosen.notes[-1], file=sys.stderr)
        return other, features.describe(other, settled.config, scenes, Encoders())


def _describer(spec: Spec) -> Describer:
    describer = Describer(spec.config, Encoders(), spec.phrases, spec.appearance, spec.predictor)
    if spec.config.features != ONE_PASS:
        return describer
    fitted = fitted_head(spec)
    return replace(describer, predictor=fitted.head, folds=fitted.folds)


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
            for target in {e.target for e in true.expressions}
        ]
        chosen.notes.append(
            f"The predicted category is right for {100 * (after == truth).mean():.1f}% of the "
            f"boxes and {100 * np.mean(referents):.1f}% of the referents."
        )


def _word_vectors(spec: Spec, words: list[str], notes: list[str]) -> np.ndarray:
    if file := sources.vector_file(spec):
        return glove.read(file, words).astype(np.float16)
    if (source := vocabulary.spacy_vector_source()) != vocabulary.SPACY_VECTORS:
        notes.append(
            f"Words start from {source}, which gives many of them the same vector. For better "
            f"results: python -m spacy download {vocabulary.SPACY_VECTORS}"
        )
        print(notes[-1], file=sys.stderr)
    return vocabulary.spacy_vectors(words).astype(np.float16)


def build(spec: Spec) -> Prepared:
    chosen = select(spec, Encoders())
    scenes, prepared = _describer(spec)(
        chosen.scenes, spec.perturbation, partial(_extract, spec, chosen)
    )
    _note_predictions(chosen, scenes, spec)
    encode.add_truth(prepared, chosen.annotated)
    if spec.phrases and chosen.regions != "det":
        encode.add_settled_contexts(prepared, chosen.annotated)
    if chosen.overlaps:
        prepared.arrays = replace(prepared.arrays, **chosen.overlaps._asdict())
    arrays, about = prepared.arrays, prepared.about
    if spec.training:
        if spec.phrases:  # their vectors are frozen, so they need no training
            about.common_words = vocabulary.common_words()
            about.symbols["word"] += sorted(set(about.common_words) - set(about.symbols["word"]))
        arrays.vectors = _word_vectors(spec, about.symbols["word"], chosen.notes)
    about.repeated = chosen.repeated
    about.dataset, about.regions = names.short(spec.dataset), chosen.regions
    about.perturbation, about.official, about.notes = (
        spec.perturbation,
        chosen.official,
        chosen.notes,
    )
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
