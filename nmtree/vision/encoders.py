"""The pretrained encoders behind their caches: each runs once per photo and box set.

On disk, a kill costs one shard, ranks share the work, and memory does not grow with the
dataset. The number after each store's name is its stage's version.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image
from torch import Tensor

from nmtree.data.photos import pixels
from nmtree.data.records import Regions, Scene, Thresholds
from nmtree.files import digest
from nmtree.store import Store, pack, unpack
from nmtree.vision import cnn, detectors, image_text, one_pass, panorama
from nmtree.vision.hub import revision

_GRIDS: OrderedDict[str, tuple[Tensor, Tensor]] = OrderedDict()
_GRIDS_KEPT = panorama.MOST_WINDOWS + 1


def _patch_grids(name: str, image: Image.Image, tiles: int) -> tuple[Tensor, Tensor]:
    """Those of the latest photos are kept, so that other boxes on them need no further pass."""
    key = digest(revision(name), tiles, image.size, image.tobytes())
    if key not in _GRIDS:
        _GRIDS[key] = one_pass.patch_grids(name, image, tiles)
    _GRIDS.move_to_end(key)
    if len(_GRIDS) > _GRIDS_KEPT:
        _GRIDS.popitem(last=False)
    return _GRIDS[key]


@dataclass(frozen=True)
class Encoders:
    stores: type[Store] = Store

    @staticmethod
    def key(scene: Scene, with_boxes: bool = True) -> str:
        """Of a photo and its boxes in any store; empty for a scene without a photo or a box."""
        if not scene.picture or (with_boxes and not len(scene.regions)):
            return ""
        boxes = scene.regions.boxes.round(2).tobytes() if with_boxes else b""
        windows = panorama.windows(scene.width, scene.height)[1:].tolist()
        return digest(scene.picture.digest(), scene.width, scene.height, boxes, *windows)

    def each_photo(
        self,
        store: Store,
        scenes: Sequence[Scene],
        compute: Callable[[Image.Image, np.ndarray], np.ndarray],
        chunk: int = 8,
        with_boxes: bool = True,
    ) -> list[str]:
        """Fill the store from each scene's pixels and boxes. Returns their keys."""
        keys = [self.key(scene, with_boxes) for scene in scenes]
        store.fill(
            {key: scene for key, scene in zip(keys, scenes, strict=True) if key},
            lambda part: [compute(pixels(scene), scene.regions.boxes) for scene in part],
            chunk,
        )
        return keys

    @staticmethod
    def each_text(
        store: Store, texts: Sequence[str], embed: Callable[[list[str]], np.ndarray]
    ) -> Store:
        store.fill({text: text for text in texts}, lambda part: embed(part)[:, None], chunk=256)
        return store

    def cnn(self, name: str, side: int, scenes: Sequence[Scene]) -> tuple[Store, list[str]]:
        """The store of (K, D) features, and each scene's key in it."""
        store = self.stores.named("cnn", 1, name, side)

        def compute(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
            return cnn.region_features(name, image, boxes, side).astype(np.float16)

        return store, self.each_photo(store, scenes, compute, chunk=16)

    def crops(self, name: str, scenes: Sequence[Scene]) -> tuple[Store, list[str]]:
        """The store of (K, D) image-text vectors of each region's crop, and each scene's key."""
        store = self.stores.named("crops", 1, revision(name))
        return store, self.each_photo(store, scenes, partial(image_text.embed_crops, name))

    def regions(self, name: str, tiles: int, scenes: Sequence[Scene]) -> tuple[Store, list[str]]:
        """The store of (K, V, D) vectors from one pass a photo, and each scene's key in it."""
        store = self.stores.named("regions", 1, revision(name), tiles)

        def compute(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
            homes, vectors = panorama.homes(boxes, *image.size), dict[int, np.ndarray]()
            for window in np.unique(homes, axis=0):
                own, picture = np.flatnonzero((homes == window).all(1)), image.crop(tuple(window))
                within = (boxes[own] - np.tile(window[:2], 2)) / (picture.size * 2)
                pooled = one_pass.pool(name, _patch_grids(name, picture, tiles), within)
                vectors.update(zip(own.tolist(), pooled, strict=True))
            return np.stack([vectors[region] for region in range(len(boxes))])

        return store, self.each_photo(store, scenes, compute)

    def text_store(self, name: str, texts: Sequence[str], half: bool = False) -> Store:
        """The store of an image-text model's vectors, with those of `texts` in it."""
        store = self.stores.named("texts", 1, revision(name), half)
        return self.each_text(store, texts, lambda part: image_text.embed_texts(name, part, half))

    def texts(self, name: str, texts: Sequence[str], half: bool = False) -> np.ndarray:
        """(T, D), from an image-text model."""
        return np.concatenate(self.text_store(name, texts, half).read(texts))

    def detections(
        self, name: str, side: int, scenes: Sequence[Scene], thresholds: Thresholds
    ) -> list[Regions]:
        store = self.stores.named("detections", 2, revision(name), side, thresholds)

        def compute(image: Image.Image, _: np.ndarray) -> np.ndarray:
            windows = panorama.cut(image)
            found = panorama.joined(
                [(window, detectors.detect(name, own, side, thresholds)) for window, own in windows]
            )
            return pack([found.boxes.tolist(), found.categories, found.scores])

        rows = map(unpack, store.read(self.each_photo(store, scenes, compute, with_boxes=False)))
        return [
            Regions(np.array(boxes, np.float32).reshape(-1, 4), tuple(names), scores=tuple(scores))
            for boxes, names, scores in rows
        ]

    def with_masks(self, name: str, scenes: Sequence[Scene]) -> list[Regions]:
        """Each scene's regions, of which it must have some, with a mask for every box."""
        store = self.stores.named("masks", 1, revision(name))
        keys = self.each_photo(
            store, scenes, lambda i, b: pack(detectors.segment(name, i, b)), chunk=2
        )
        rows = zip(scenes, store.read(keys), strict=True)
        return [replace(scene.regions, masks=tuple(unpack(row))) for scene, row in rows]
