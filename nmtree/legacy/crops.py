"""Release 1.0's regions: each crop through an image-text model, and a category from that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn.functional import normalize

from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene
from nmtree.runtime.files import digest
from nmtree.runtime.store import Store
from nmtree.vision.hub import revision
from nmtree.vision.image_text import load

if TYPE_CHECKING:  # a checkpoint opens without its libraries
    from PIL import Image

    from nmtree.vision.encoders import Encoders

_BATCH = 16


def _crop(image: "Image.Image", box: np.ndarray) -> "Image.Image":
    """The pixels that a box touches, at least one."""
    x1, y1 = np.floor(box[:2]).clip(0, [image.width - 1, image.height - 1]).astype(int)
    x2, y2 = np.ceil(box[2:]).clip([x1 + 1, y1 + 1], image.size).astype(int)
    return image.crop((x1, y1, x2, y2))


@torch.inference_mode()
def embed_crops(name: str, image: "Image.Image", boxes: np.ndarray) -> np.ndarray:
    """Unit vectors (K, D), in half precision as they are cached."""
    model, processor = load(name)
    vectors = []
    for part in batched(boxes, _BATCH):
        crops = [_crop(image, box) for box in part]
        inputs = processor(images=crops, return_tensors="pt").to(model.device)
        vectors.append(model.get_image_features(**inputs).pooler_output)
    return normalize(torch.cat(vectors), dim=1).half().cpu().numpy()


def vectors(name: str, scenes: Sequence[Scene], encoders: "Encoders") -> tuple[Store, list[str]]:
    """The store of (K, D) image-text vectors, and each scene's key in it."""
    store = encoders.stores.named("crops", 1, revision(name))
    return store, encoders.each_photo(store, scenes, lambda i, b: embed_crops(name, i, b))


@dataclass(frozen=True, eq=False)
class CropPredictor:
    """A linear layer from those vectors to categories."""

    names: tuple[str, ...]
    weights: np.ndarray  # (C, D + 1), the bias last

    def digest(self) -> str:
        return digest(self.names, self.weights.tobytes())

    def stored(self) -> dict[str, torch.Tensor]:
        return {"predictor": torch.from_numpy(self.weights)}

    def _named(self, regions: Regions, crops: np.ndarray) -> Regions:
        best = (crops @ self.weights[:, :-1].T + self.weights[:, -1]).argmax(1)
        pairs = zip(regions.categories, best, strict=True)
        names = tuple(own if own in self.names else self.names[guess] for own, guess in pairs)
        return replace(regions, categories=names)

    def complete(
        self, scenes: Sequence[Scene], config: DataConfig, encoders: "Encoders"
    ) -> list[Scene]:
        """The scenes, with a prediction in place of each category that is missing or unknown."""
        store, keys = vectors(config.image_text, scenes, encoders)
        return [
            replace(s, regions=self._named(s.regions, store.read([key])[0])) if key else s
            for s, key in zip(scenes, keys, strict=True)
        ]
