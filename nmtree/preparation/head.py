"""Fitting the region head on training photos, once for all the datasets that share them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from nmtree.data import family, names
from nmtree.data.catalog import read_family
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.plus.evidence import common_phrases
from nmtree.preparation import sources
from nmtree.preparation.spec import Spec
from nmtree.runtime.files import digest, work_dir
from nmtree.runtime.parallel import lock
from nmtree.runtime.store import pack, read_hdf5, unpack, write_hdf5
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import FOLDS, RegionHead, Sample, fit_head

_FORMAT = 1
_PHOTOS_AT_ONCE = 256


@dataclass(frozen=True)
class Fitted:
    head: RegionHead
    folds: dict[str, int]  # of the images that it learned from


def _training_photos(spec: Spec) -> list[Scene]:
    """For a RefCOCO dataset, those of all of them that none of them evaluates on."""
    if spec.dataset in names.ON_COCO and spec.root:
        found = list(read_family(spec.root).values())
    else:
        found = [sources.dataset(spec).read()]
    scenes = {scene.id: scene for scene in family.training_scenes(found) if scene.picture}
    if not scenes:
        raise InputError(f"Features siglip2 need training photos, and {spec.dataset} has none.")
    return list(scenes.values())


def _is_whole(path: Path) -> bool:
    try:
        with read_hdf5(path):
            return True
    except InputError:
        return False


def _fit(spec: Spec, scenes: list[Scene], path: Path) -> None:
    config, encoders = spec.config, Encoders()
    store, keys = encoders.regions(config.region_encoder, config.tiles, scenes)
    categories = sorted({name for scene in scenes for name in scene.regions.categories} - {""})
    prompts = [f"a photo of a {name}" for name in [*categories, "thing"]]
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
        if not _is_whole(path):
            head = fit_head(categories, name_vectors, samples)
            arrays = {name: values.numpy() for name, values in head.tensors.items()}
            arrays["common_phrases"] = common_phrases(scenes, config, encoders)
            write_hdf5(path, arrays | {"about": pack([categories, folds])}, format=_FORMAT)


@functools.lru_cache(maxsize=2)
def _load(path: Path) -> Fitted:
    with read_hdf5(path) as file:
        categories, folds = unpack(file["about"][()])
        tensors = {name: torch.from_numpy(file[name][()]) for name in file if name != "about"}
    return Fitted(RegionHead(tuple(categories), tensors), folds)


def fitted_head(spec: Spec) -> Fitted:
    """The spec's own head if it has one, and otherwise the one of its dataset's training photos."""
    if isinstance(spec.predictor, RegionHead):
        return Fitted(spec.predictor, {})
    path = work_dir() / "cache" / "heads" / f"{digest(_FORMAT, sources.head_fingerprint(spec))}.h5"
    if not _is_whole(path):
        _fit(spec, _training_photos(spec), path)
    return _load(path)
