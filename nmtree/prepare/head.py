"""The region head: fitted once for all datasets that share its photos, and applied to scenes."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain, compress

import numpy as np
import torch

from nmtree.data import family
from nmtree.data.nouns import caption
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.language import UNKNOWN
from nmtree.prepare import sources
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.store import Store
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import COMPONENTS, RegionHead, fit_basis, fit_head

_PHOTOS_AT_ONCE = 256


def training_photos(spec: Spec) -> list[Scene]:
    """For a RefCOCO dataset, those of all of them that none of them evaluates on."""
    found = [each.read() for each in sources.of_the_head(spec)]
    scenes = {scene.id: scene for scene in family.training_scenes(found) if scene.picture}
    if not scenes:
        raise InputError(f"Features siglip2 need training photos, and {spec.dataset} has none.")
    return list(scenes.values())[: spec.config.training_photos or None]


def _vectors(scenes: list[Scene], spec: Spec, encoders: Encoders) -> Iterator[np.ndarray]:
    """Each scene's (K, views, D), a few photos in memory at a time. All have a photo and a box."""
    store, keys = encoders.regions(spec.config.region_encoder, spec.config.tiles, scenes)
    return chain.from_iterable(map(store.read, batched(keys, _PHOTOS_AT_ONCE)))


def _fit(spec: Spec, scenes: list[Scene]) -> np.ndarray:
    """The head, as the bytes that its cache holds."""
    config, encoders = spec.config, spec.preprocessing.encoders()
    names = sorted({name for scene in scenes for name in scene.regions.categories} - {""})
    prompts = [*map(caption, [*names, "thing"])]  # one more, so never empty
    name_vectors = encoders.texts(config.region_encoder, prompts, half=True)[:-1]
    head = fit_head(scenes, names, name_vectors, lambda: _vectors(scenes, spec, encoders))
    if config.shared_size:
        trees = spec.preprocessing.parse([e.text for s in scenes for e in s.expressions], Store)
        counts = Counter(word for tree in trees for word in tree.words)
        words = encoders.texts(config.region_encoder, [*counts], half=True)
        head.tensors.update(fit_basis(words, [*counts.values()]))
    for name, values in spec.preprocessing.fit(scenes, config, encoders).items():
        head.tensors[name] = torch.from_numpy(values)
    buffer = io.BytesIO()
    torch.save((head.names, head.tensors, head.folds), buffer)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def fitted_head(spec: Spec) -> RegionHead:
    """The spec's own head if it has one, and otherwise the one of its dataset's training photos."""
    if isinstance(spec.predictor, RegionHead):
        return spec.predictor
    store, key = Store.named("heads", 2), sources.head_fingerprint(spec)
    if store.missing([key]):
        scenes = [scene for scene in training_photos(spec) if scene.regions]
        _vectors(scenes, spec, spec.preprocessing.encoders())  # all ranks encode, and then one fits
        store.fill({key: scenes}, lambda _: [_fit(spec, scenes)])
    return RegionHead(*torch.load(io.BytesIO(store.read([key])[0].tobytes())))


def from_one_pass(
    scenes: Sequence[Scene], head: RegionHead, spec: Spec, encoders: Encoders
) -> tuple[list[Scene], dict]:
    """The scenes with the likeliest category where it was unknown; and, as fields of `Prepared`,
    their regions' features and their probabilities of the head's names.

    A feature is components and a 1. Row 0 is all zeros, and stands for a region without a photo.
    """
    size, completed = spec.config.shared_size, list(scenes)
    keys, counts = [*map(encoders.key, scenes)], [len(scene.regions) for scene in scenes]
    features = [np.zeros((1, (size or COMPONENTS) + 1), np.float16)]
    unknown, asked = [np.zeros(count, bool) for count in counts], {}
    vectors = _vectors([*compress(scenes, keys)], spec, encoders)
    for (number, scene), views in zip(compress(enumerate(scenes), keys), vectors, strict=True):
        own, likely = head.describe(views, scene.relative_boxes, head.folds.get(scene.id, 0))
        if size:
            own = head.shared_regions(views, size)
        features.append(np.c_[own, np.ones(len(own))].astype(np.float16))
        unknown[number] = ~np.isin(scene.regions.categories, head.names) & bool(head.names)
        unknown[number][list(scene.regions.proposed)] = False
        if unknown[number].any():
            asked[number] = likely.astype(np.float16)
    better = spec.preprocessing.recategorize(
        [scenes[n] for n in asked], [*asked.values()], spec.config, encoders, head.arrays
    )
    table = [np.zeros((0, len(head.names)))]
    for number, likely in zip(asked, better, strict=True):
        scene, predicted = scenes[number], likely[unknown[number]]
        table.append(predicted)
        names = np.array(scene.regions.categories, object)
        names[unknown[number]] = np.take(head.names, predicted.argmax(1))
        completed[number] = replace(scene, regions=replace(scene.regions, categories=tuple(names)))
    is_seen, is_predicted = np.repeat(keys, counts) != "", np.concatenate(unknown)
    return completed, {
        "feature_table": np.concatenate(features),
        "feature_row": is_seen.cumsum() * is_seen,
        "probability_table": np.concatenate(table, dtype=np.float16),
        "probability_row": is_predicted.cumsum() * is_predicted - 1,
        "predicted_categories": list(head.names),
    }


def word_looks(prepared: Prepared, head: RegionHead, spec: Spec, encoders: Encoders) -> np.ndarray:
    """Each word in the shared space. One that is said once, and of no photo, is not worth it."""
    words, size = np.array(prepared.symbols["word"]), spec.config.shared_size
    is_wanted = np.isin(words, prepared.vocabularies()["word"])
    on_a_photo = prepared.has_pixels()[prepared.image].repeat(prepared.node_count)
    is_wanted[prepared.word[on_a_photo]] = True
    is_wanted &= words != UNKNOWN
    looks = np.zeros((len(words), size), np.float16)
    if wanted := words[is_wanted].tolist():
        vectors = encoders.texts(spec.config.region_encoder, wanted, half=True)
        looks[is_wanted] = head.shared_words(vectors, size)
    return looks
