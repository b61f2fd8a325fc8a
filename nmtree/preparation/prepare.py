"""Preparing a dataset: select its scenes, parse its expressions, describe its regions, store it."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from nmtree.data import names
from nmtree.errors import InputError
from nmtree.language import vocabulary
from nmtree.plus.similarity import similarities
from nmtree.preparation import encode, sources
from nmtree.preparation.prepared import Prepared
from nmtree.preparation.selection import Selection, select
from nmtree.preparation.spec import Spec
from nmtree.runtime.files import work_dir
from nmtree.vision import features, mattnet
from nmtree.vision.encoders import Encoders


def _describe(spec: Spec, chosen: Selection, encoders: Encoders) -> tuple[str, features.Features]:
    spec, files = sources.with_mattnet(spec)
    name, _, fallback = spec.config.features.partition(" or ")
    if name == "mattnet":
        return name, mattnet.import_features(files, chosen.scenes, chosen.regions == "det")
    try:
        return name, features.describe(name, spec.config, chosen.scenes, encoders)
    except InputError as error:
        if not fallback:
            raise
        chosen.notes.append(f"{name} could not be loaded, so the features are {fallback}.")
        print(error, chosen.notes[-1], file=sys.stderr)
        return fallback, features.describe(fallback, spec.config, chosen.scenes, encoders)


def _word_vectors(spec: Spec, words: list[str], notes: list[str]) -> np.ndarray:
    if file := sources.vector_file(spec):
        return vocabulary.glove_vectors(file, words).astype(np.float16)
    if (source := vocabulary.spacy_vector_source()) != vocabulary.SPACY_VECTORS:
        notes.append(
            f"Words start from {source}, which gives many of them the same vector. For better "
            f"results: python -m spacy download {vocabulary.SPACY_VECTORS}"
        )
        print(notes[-1], file=sys.stderr)
    return vocabulary.spacy_vectors(words).astype(np.float16)


def build(spec: Spec) -> Prepared:
    encoders = Encoders()
    chosen = select(spec, encoders)
    name, described = _describe(spec, chosen, encoders)
    trees = encode.parse_scenes(chosen.scenes, encoders, spec.perturbation)
    prepared = encode.encode(chosen.scenes, trees, name, described)
    encode.add_truth(prepared, chosen.annotated)
    if chosen.overlaps:
        prepared.arrays = replace(prepared.arrays, **chosen.overlaps._asdict())
    arrays, about = prepared.arrays, prepared.about
    if spec.appearance:
        model = spec.config.image_text
        arrays.whole, arrays.phrase = similarities(chosen.scenes, trees, model, encoders)
    if spec.training:
        arrays.vectors = _word_vectors(spec, about.symbols["word"], chosen.notes)
    about.dataset, about.regions = names.short(spec.dataset), chosen.regions
    about.perturbation, about.official, about.notes = (
        spec.perturbation,
        chosen.official,
        chosen.notes,
    )
    return prepared


def prepare(spec: Spec) -> Path:
    """The spec's prepared file, made if it is missing. Ranks that call this share the work."""
    kind = spec.perturbation or spec.regions
    name = f"{Path(spec.dataset).stem}-{kind}-{sources.fingerprint(spec)[:10]}.h5"
    path = work_dir() / "prepared" / name
    if not path.exists():
        build(spec).save(path)
    return path
