"""The region head: fitted once for all datasets that share its photos, and applied to scenes."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain

import numpy as np
import torch

from nmtree.config import DataConfig
from nmtree.data import family
from nmtree.data.catalog import read_family
from nmtree.data.nouns import caption
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.language import UNKNOWN, indices
from nmtree.models.ragged import offsets
from nmtree.prepare import sources
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.store import Store
from nmtree.vision import shared_space
from nmtree.vision.encoders import Encoders
from nmtree.vision.features import Table
from nmtree.vision.region_head import COMPONENTS, FOLDS, RegionHead, Sample, fit_head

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


def _vectors(
    scenes: Sequence[Scene], config: DataConfig, encoders: Encoders
) -> Iterator[np.ndarray]:
    """Each scene's (K, views, D), a few photos in memory at a time. All have a photo and a box."""
    store, keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    return chain.from_iterable(map(store.read, batched(keys, _PHOTOS_AT_ONCE)))


def _fit(spec: Spec, scenes: list[Scene], encoders: Encoders) -> np.ndarray:
    """The head, as the bytes that its cache holds."""
    config = spec.config
    categories = sorted({name for scene in scenes for name in scene.regions.categories} - {""})
    prompts = [caption(name) for name in [*categories, "thing"]]  # one more, so never empty
    name_vectors = encoders.texts(config.region_encoder, prompts, half=True)[:-1]
    folds = {scene.id: 1 + number % FOLDS for number, scene in enumerate(scenes)}

    def samples() -> Iterator[Sample]:
        for scene, vectors in zip(scenes, _vectors(scenes, config, encoders), strict=True):
            labels = indices(scene.regions.categories, [UNKNOWN, *categories]) - 1
            yield Sample(
                vectors, scene.relative_boxes, labels, np.full(len(labels), folds[scene.id])
            )

    tensors = fit_head(categories, name_vectors, samples).tensors
    if config.shared_size:
        texts = [expression.text for scene in scenes for expression in scene.expressions]
        trees = spec.preprocessing.parse(texts, encoders.stores)
        counts = Counter(word for tree in trees for word in tree.words)
        words = encoders.texts(config.region_encoder, [*counts], half=True)
        tensors |= shared_space.fit_basis(words, np.array([*counts.values()]))
    for name, values in spec.preprocessing.fit(scenes, config, encoders).items():
        tensors[name] = torch.from_numpy(values)
    buffer = io.BytesIO()
    torch.save((tuple(categories), tensors, folds), buffer)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def fitted_head(spec: Spec) -> RegionHead:
    """The spec's own head if it has one, and otherwise the one of its dataset's training photos."""
    if isinstance(spec.predictor, RegionHead):
        return spec.predictor
    store, key = Store.named("heads", 2), sources.head_fingerprint(spec)
    if store.missing([key]):
        scenes = [scene for scene in training_photos(spec) if len(scene.regions)]
        _vectors(scenes, spec.config, Encoders())  # all ranks encode, and then one fits
        store.fill({key: scenes}, lambda _: [_fit(spec, scenes, Encoders())])
    return RegionHead(*torch.load(io.BytesIO(store.read([key])[0].tobytes())))


def from_one_pass(
    scenes: Sequence[Scene], head: RegionHead, spec: Spec, encoders: Encoders
) -> tuple[list[Scene], Table, Table]:
    """The scenes with the likeliest category where it was unknown; their regions' features; and
    their probabilities of the head's names, whose row is -1 where the category is known.

    A feature is components and a 1. Row 0 is all zeros, and stands for a region without a photo.
    """
    config, completed = spec.config, list(scenes)
    seen = [number for number, scene in enumerate(scenes) if encoders.key(scene)]
    features = [np.zeros((1, (config.shared_size or COMPONENTS) + 1), np.float16)]
    probabilities, unknown = {}, {}
    for number, vectors in zip(
        seen, _vectors([scenes[n] for n in seen], config, encoders), strict=True
    ):
        scene = scenes[number]
        own, likely = head.describe(vectors, scene.relative_boxes, head.folds.get(scene.id, 0))
        if config.shared_size:
            own = shared_space.of_regions(vectors, head.tensors, config.shared_size)
        features.append(np.c_[own, np.ones(len(own))].astype(np.float16))
        is_unknown = ~np.isin(scene.regions.categories, head.names)
        is_unknown[list(scene.regions.proposed)] = False
        if head.names and is_unknown.any():
            probabilities[number], unknown[number] = likely.astype(np.float16), is_unknown
    asked = [scenes[number] for number in unknown]
    better = spec.preprocessing.recategorize(
        asked, [*probabilities.values()], config, encoders, head.arrays
    )

    starts = offsets(np.array([len(scene.regions) for scene in scenes]))
    is_seen = np.isin(np.arange(len(scenes)), seen).repeat(np.diff(starts))
    is_predicted, table = np.zeros(starts[-1], bool), [np.zeros((0, len(head.names)))]
    for (number, is_unknown), scene, likely in zip(unknown.items(), asked, better, strict=True):
        is_predicted[starts[number] : starts[number + 1]] = is_unknown
        table.append(likely[is_unknown])
        best = np.array(head.names, object)[likely.argmax(1)]
        categories = tuple(np.where(is_unknown, best, np.array(scene.regions.categories, object)))
        completed[number] = replace(scene, regions=replace(scene.regions, categories=categories))
    return (
        completed,
        Table(np.concatenate(features), is_seen.cumsum() * is_seen),
        Table(np.concatenate(table, dtype=np.float16), is_predicted.cumsum() * is_predicted - 1),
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
