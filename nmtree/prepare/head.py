"""The region head: fitted once for all datasets that share its photos, and applied to scenes."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nmtree.config import DataConfig
from nmtree.data import family
from nmtree.data.catalog import read_family
from nmtree.data.nouns import caption
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.files import digest, work_dir
from nmtree.language import UNKNOWN
from nmtree.prepare import sources
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.runtime import lock
from nmtree.store import is_readable, pack, read_hdf5, unpack, write_hdf5
from nmtree.vision import shared_space
from nmtree.vision.encoders import Encoders
from nmtree.vision.features import Table
from nmtree.vision.region_head import COMPONENTS, FOLDS, RegionHead, Sample, fit_head

_FORMAT = 1
_PHOTOS_AT_ONCE = 256


def training_photos(spec: Spec) -> list[Scene]:
    """For a RefCOCO dataset, those of all of them that none of them evaluates on."""
    if sources.shares_refcocos_head(spec) and spec.root:
        found = list(read_family(spec.root).values())
    else:
        found = [sources.dataset(spec).read()]
    scenes = {scene.id: scene for scene in family.training_scenes(found) if scene.picture}
    if not scenes:
        raise InputError(f"Features siglip2 need training photos, and {spec.dataset} has none.")
    return list(scenes.values())[: spec.config.training_photos or None]


def _basis(spec: Spec, scenes: list[Scene], encoders: Encoders) -> dict[str, np.ndarray]:
    texts = [expression.text for scene in scenes for expression in scene.expressions]
    counts = Counter(
        w for tree in spec.preprocessing.parse(texts, encoders.stores) for w in tree.words
    )
    vectors = encoders.texts(spec.config.region_encoder, [*counts], half=True)
    basis = shared_space.fit_basis(vectors, np.array([*counts.values()]))
    return {name: values.numpy() for name, values in basis.items()}


def _fit(spec: Spec, scenes: list[Scene], path: Path) -> None:
    config, encoders = spec.config, Encoders()
    store, keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    categories = sorted({name for scene in scenes for name in scene.regions.categories} - {""})
    prompts = [caption(name) for name in [*categories, "thing"]]  # one more, so never empty
    name_vectors = encoders.texts(config.region_encoder, prompts, half=True)[:-1]
    folds = {scene.id: 1 + number % FOLDS for number, scene in enumerate(scenes)}
    place = {name: number for number, name in enumerate(categories)}

    def samples() -> Iterator[Sample]:
        for part in batched(
            ((s, k) for s, k in zip(scenes, keys, strict=True) if k), _PHOTOS_AT_ONCE
        ):
            yield Sample(
                vectors=np.concatenate(store.read([key for _, key in part])),
                boxes=np.concatenate([scene.relative_boxes for scene, _ in part]),
                categories=np.array(
                    [place.get(c, -1) for s, _ in part for c in s.regions.categories]
                ),
                folds=np.array([folds[s.id] for s, _ in part for _ in range(len(s.regions))]),
            )

    with lock(path.with_suffix(".lock")):
        if not is_readable(path):
            head = fit_head(categories, name_vectors, samples)
            arrays = {name: values.numpy() for name, values in head.tensors.items()}
            if config.shared_size:
                arrays |= _basis(spec, scenes, encoders)
            arrays |= spec.preprocessing.fit(scenes, config, encoders)
            write_hdf5(path, arrays | {"about": pack([categories, folds])}, format=_FORMAT)


@functools.lru_cache(maxsize=2)
def _load(path: Path) -> RegionHead:
    with read_hdf5(path) as file:
        categories, folds = unpack(file["about"][()])
        tensors = {name: torch.from_numpy(file[name][()]) for name in file if name != "about"}
    return RegionHead(tuple(categories), tensors, folds)


def fitted_head(spec: Spec) -> RegionHead:
    """The spec's own head if it has one, and otherwise the one of its dataset's training photos."""
    if isinstance(spec.predictor, RegionHead):
        return spec.predictor
    path = work_dir() / "cache" / "heads" / f"{digest(_FORMAT, sources.head_fingerprint(spec))}.h5"
    if not is_readable(path):
        _fit(spec, training_photos(spec), path)
    return _load(path)


class OnePass(NamedTuple):
    scenes: list[Scene]  # with the most probable category where it was unknown
    features: Table  # components and a 1 for a region of a photo; zeros for any other
    probabilities: Table  # over the head's names; the row is -1 where the category is known


def _is_predicted(scene: Scene, head: RegionHead) -> np.ndarray:
    """(K,): whether a region's category is the head's to say."""
    can_say = bool(scene.picture and head.names)
    found = np.array(
        [can_say and name not in head.names for name in scene.regions.categories], bool
    )
    found[list(scene.regions.proposed)] = False
    return found


def from_one_pass(
    scenes: Sequence[Scene], head: RegionHead, spec: Spec, encoders: Encoders
) -> OnePass:
    """Scenes that repeat a photo and its boxes share their rows."""
    config = spec.config
    store, keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    distinct = {key: scene for key, scene in zip(keys, scenes, strict=True) if key}
    total = 1 + sum(len(scene.regions) for scene in distinct.values())
    features = np.zeros((total, (config.shared_size or COMPONENTS) + 1), np.float16)
    probabilities, rows_of, row = np.zeros((total, len(head.names)), np.float16), {}, 1
    for part in batched(distinct, _PHOTOS_AT_ONCE):
        for key, vectors in zip(part, store.read(part), strict=True):
            scene, rows = distinct[key], np.arange(row, row := row + len(vectors))
            fold, rows_of[key] = head.folds.get(scene.id, 0), rows
            own, probabilities[rows] = head.describe(vectors, scene.relative_boxes, fold)
            if config.shared_size:
                own = shared_space.of_regions(vectors, head.tensors, config.shared_size)
            features[rows, :-1] = own
    features[1:, -1] = 1
    asked = {key: s for key, s in zip(keys, scenes, strict=True) if _is_predicted(s, head).any()}
    first = [probabilities[rows_of[key]] for key in asked]
    second = spec.preprocessing.recategorize(
        [*asked.values()], first, config, encoders, head.arrays
    )
    for key, own in zip(asked, second, strict=True):
        probabilities[rows_of[key]] = own

    completed, feature_rows, probability_rows = [], [], []
    for key, scene in zip(keys, scenes, strict=True):
        rows, given = rows_of.get(key, np.zeros(len(scene.regions), int)), scene.regions.categories
        is_predicted = _is_predicted(scene, head)
        if is_predicted.any():
            best = np.array(head.names, object)[probabilities[rows].argmax(1)]
            categories = tuple(np.where(is_predicted, best, np.array(given, object)))
            scene = replace(scene, regions=replace(scene.regions, categories=categories))
        completed.append(scene)
        feature_rows.append(rows)
        probability_rows.append(np.where(is_predicted, rows, -1))
    return OnePass(
        completed,
        Table(features, np.concatenate(feature_rows).astype(np.int32)),
        Table(probabilities, np.concatenate(probability_rows).astype(np.int32)),
    )


def add_word_looks(
    prepared: Prepared, head: RegionHead, config: DataConfig, encoders: Encoders
) -> None:
    """Each word in the shared space. One that is said once, and of no photo, is not worth it."""
    words = prepared.symbols["word"]
    is_wanted = np.isin(words, prepared.vocabularies()["word"])
    on_a_photo = prepared.has_pixels()[prepared.image].repeat(prepared.node_count)
    is_wanted[prepared.word[on_a_photo]] = True
    is_wanted &= np.array(words) != UNKNOWN
    prepared.word_looks = np.zeros((len(words), config.shared_size), np.float16)
    if wanted := [words[n] for n in np.flatnonzero(is_wanted)]:
        vectors = encoders.texts(config.region_encoder, wanted, half=True)
        prepared.word_looks[is_wanted] = shared_space.of_words(
            vectors, head.tensors, config.shared_size
        )
