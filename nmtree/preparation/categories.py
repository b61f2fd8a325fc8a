"""Fitting the category predictor on a dataset's photos, and applying it to scenes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nmtree.data.records import Scene
from nmtree.preparation import sources
from nmtree.preparation.spec import Spec
from nmtree.runtime.store import Store
from nmtree.vision.categories import CategoryPredictor, fit_predictor
from nmtree.vision.encoders import Encoders


def predictor(spec: Spec) -> CategoryPredictor | None:
    """The spec's predictor, fitted once if it names the photos for that."""
    if not isinstance(spec.predictor, Spec):
        return spec.predictor
    photos, encoders = spec.predictor, Encoders()
    model, source = photos.config.image_text, sources.dataset(photos).read()
    names = sorted(source.categories.values())

    def fit(_: object) -> list[np.ndarray]:
        store, keys = encoders.crops(model, source.scenes)
        prompts = encoders.texts(model, [f"a photo of a {name}" for name in names])
        truth = [name for scene in source.scenes for name in scene.regions.categories]
        return [fit_predictor(names, prompts, np.concatenate(store.read(keys)), truth)]

    fitted, key = Store.named("labeller", 1, model), sources.fingerprint(photos)
    fitted.fill({key: None}, fit)
    return CategoryPredictor(tuple(names), fitted.read([key])[0])


def complete(
    scenes: Sequence[Scene], predictor: CategoryPredictor, model: str, encoders: Encoders
) -> tuple[list[Scene], int]:
    """The scenes with every unknown category predicted, and how many those were."""
    store, keys = encoders.crops(model, scenes)
    count = sum(name not in predictor.names for s in scenes for name in s.regions.categories)
    return [
        replace(s, regions=predictor.complete(s.regions, store.read([key])[0])) if key else s
        for s, key in zip(scenes, keys, strict=True)
    ], count
