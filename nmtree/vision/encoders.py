"""The pretrained encoders behind their caches: each runs once per photo and box set.

On disk, a kill costs one shard, ranks share the work, and memory does not grow with the
dataset. The number after each store's name is its stage's version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from nmtree.data.photos import pixels
from nmtree.data.records import Regions, Scene
from nmtree.files import digest
from nmtree.store import Store, pack, unpack
from nmtree.vision import detectors, image_text, one_pass
from nmtree.vision.hub import revision

type Cached = tuple[Store, list[str]]  # and each scene's key in it


@dataclass(frozen=True)
class Encoders:
    """Of whole photos. NMTree+ has its own, which read a panorama in windows."""

    stores: type[Store] = Store

    def _detect(self, name: str, image: Image.Image, side: int, most_overlap: float) -> Regions:
        return detectors.detect(name, image, side, most_overlap)

    def _pool(self, name: str, tiles: int, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
        grids = one_pass.patch_grids(name, image, tiles)
        return one_pass.pool(name, grids, boxes / (image.size * 2))

    def key(self, scene: Scene, with_boxes: bool = True, *further: object) -> str:
        """Of a photo and its boxes in any store; empty for a scene without a photo or a box."""
        if not scene.picture or (with_boxes and not scene.regions):
            return ""
        boxes = scene.regions.boxes.round(2).tobytes() if with_boxes else b""
        return digest(scene.picture.digest(), scene.width, scene.height, boxes, *further)

    def each_photo(
        self, store: Store, scenes: Sequence[Scene], compute: Callable, with_boxes: bool = True
    ) -> list[str]:
        """Fill the store with `compute(pixels, boxes)` of each scene. Returns their keys."""
        keys = [self.key(scene, with_boxes) for scene in scenes]
        store.fill(
            {key: scene for key, scene in zip(keys, scenes, strict=True) if key},
            lambda part: [compute(pixels(scene), scene.regions.boxes) for scene in part],
        )
        return keys

    @staticmethod
    def each_text(
        store: Store, texts: Sequence[str], embed: Callable[[list[str]], np.ndarray]
    ) -> Store:
        store.fill({text: text for text in texts}, lambda part: embed(part)[:, None], chunk=256)
        return store

    def crops(self, name: str, scenes: Sequence[Scene]) -> Cached:
        """(K, D): an image-text model's vector of each region's crop."""
        store = self.stores.named("crops", 1, revision(name))
        return store, self.each_photo(store, scenes, partial(image_text.embed_crops, name))

    def regions(self, name: str, tiles: int, scenes: Sequence[Scene]) -> Cached:
        """(K, V, D), from one pass a photo."""
        store = self.stores.named("regions", 1, revision(name), tiles)
        return store, self.each_photo(store, scenes, partial(self._pool, name, tiles))

    def text_store(self, name: str, texts: Sequence[str], half: bool = False) -> Store:
        """The store of an image-text model's vectors, with those of `texts` in it."""
        store = self.stores.named("texts", 1, revision(name), half)
        return self.each_text(store, texts, partial(image_text.embed_texts, name, half=half))

    def texts(self, name: str, texts: Sequence[str], half: bool = False) -> np.ndarray:
        """(T, D), from an image-text model."""
        return np.concatenate(self.text_store(name, texts, half).read(texts))

    def detections(
        self, name: str, side: int, scenes: Sequence[Scene], most_overlap: float
    ) -> list[Regions]:
        store = self.stores.named("detections", 2, revision(name), side, most_overlap)

        def compute(image: Image.Image, _boxes: object) -> np.ndarray:
            found = self._detect(name, image, side, most_overlap)
            return pack([found.boxes.tolist(), found.categories, found.scores])

        keys = self.each_photo(store, scenes, compute, with_boxes=False)
        return [
            Regions(np.array(boxes, np.float32).reshape(-1, 4), tuple(names), scores=tuple(scores))
            for boxes, names, scores in map(unpack, store.read(keys))
        ]

    def masks(self, name: str, scenes: Sequence[Scene]) -> list[tuple]:
        """One for each box of each scene, which must have some."""
        store = self.stores.named("masks", 1, revision(name))
        keys = self.each_photo(store, scenes, lambda i, b: pack(detectors.segment(name, i, b)))
        return [tuple(unpack(row)) for row in store.read(keys)]
