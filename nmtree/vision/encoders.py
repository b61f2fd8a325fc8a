"""The pretrained encoders behind their caches: each runs once per photo and box set.

On disk, a kill costs one shard, ranks share the work, and memory does not grow with the
dataset. The number after each store's name is its stage's version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from nmtree.data.photos import pixels
from nmtree.data.records import Regions, Scene
from nmtree.runtime.files import digest
from nmtree.runtime.store import Store, pack, unpack
from nmtree.vision import cnn, detectors, image_text


def _key(scene: Scene, with_boxes: bool) -> str:
    boxes = scene.regions.boxes.round(2).tobytes() if with_boxes else b""
    return digest(scene.picture and scene.picture.digest(), scene.width, scene.height, boxes)


def _each_photo(
    store: Store,
    scenes: Sequence[Scene],
    compute: Callable[[Image.Image, np.ndarray], np.ndarray],
    chunk: int = 8,
    with_boxes: bool = True,
) -> list[str]:
    """Each scene's key in the store; an empty one for a scene that has no box to describe."""
    keys = [_key(s, with_boxes) if len(s.regions) or not with_boxes else "" for s in scenes]
    store.fill(
        {key: scene for key, scene in zip(keys, scenes, strict=True) if key},
        lambda part: [compute(pixels(scene), scene.regions.boxes) for scene in part],
        chunk,
    )
    return keys


@dataclass(frozen=True)
class Encoders:
    stores: type[Store] = Store

    def cnn(self, name: str, side: int, scenes: Sequence[Scene]) -> tuple[Store, list[str]]:
        """The store of (K, D) features, and each scene's key in it."""
        store = self.stores.named("cnn", 1, name, side)

        def compute(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
            return cnn.region_features(name, image, boxes, side).astype(np.float16)

        return store, _each_photo(store, scenes, compute, chunk=16)

    def crops(self, name: str, scenes: Sequence[Scene]) -> tuple[Store, list[str]]:
        """The store of (K, D) image-text vectors, and each scene's key in it."""
        store = self.stores.named("crops", 1, name)
        return store, _each_photo(store, scenes, lambda i, b: image_text.embed_crops(name, i, b))

    def texts(self, name: str, texts: Sequence[str]) -> np.ndarray:
        store = self.stores.named("texts", 1, name)
        items = {text: text for text in texts}
        store.fill(items, lambda part: image_text.embed_texts(name, part)[:, None], chunk=128)
        return np.concatenate(store.read(texts))

    def detections(self, name: str, side: int, scenes: Sequence[Scene]) -> list[Regions]:
        store = self.stores.named("detections", 1, name, side)

        def compute(image: Image.Image, _: np.ndarray) -> np.ndarray:
            found = detectors.detect(name, image, side)
            return pack([found.boxes.tolist(), found.categories])

        rows = map(unpack, store.read(_each_photo(store, scenes, compute, with_boxes=False)))
        return [Regions(np.array(b, np.float32).reshape(-1, 4), tuple(names)) for b, names in rows]

    def with_masks(self, name: str, scenes: Sequence[Scene]) -> list[Regions]:
        """Each scene's regions, of which it must have some, with a mask for every box."""
        store = self.stores.named("masks", 1, name)
        keys = _each_photo(store, scenes, lambda i, b: pack(detectors.segment(name, i, b)), chunk=2)
        rows = zip(scenes, store.read(keys), strict=True)
        return [replace(scene.regions, masks=tuple(unpack(row))) for scene, row in rows]
