"""From the name of a kind of features to the visual features of some scenes."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image

from nmtree.config import NETWORKS, ONE_PASS, DataConfig, is_cnn
from nmtree.data.drawing import Drawing
from nmtree.data.photos import pixels
from nmtree.data.records import Scene
from nmtree.errors import unknown
from nmtree.store import Store
from nmtree.vision import cnn, image_text
from nmtree.vision.encoders import Encoders
from nmtree.vision.hub import timm_model

_THUMBNAIL = 10, 10


class Table(NamedTuple):
    """Features of the distinct crops, and each region's row among them."""

    values: np.ndarray
    rows: np.ndarray


type Features = Table | tuple[Store, list[str]] | None


def _distinct_crops(scenes: Sequence[Scene], shrink: bool) -> tuple[list[Image.Image], np.ndarray]:
    crops: list[Image.Image] = []
    seen: dict[tuple[int, bytes], int] = {}
    rows = []
    for scene in scenes:
        image = np.asarray(pixels(scene))
        if not isinstance(scene.picture, Drawing):  # no two photos share a crop
            seen.clear()
        for x1, y1, x2, y2 in scene.regions.boxes.astype(int).tolist():
            part = image[min(y1, scene.height - 1) : max(y2, y1 + 1)]
            part = part[:, min(x1, scene.width - 1) : max(x2, x1 + 1)]
            rows.append(seen.setdefault((len(part), part.tobytes()), len(crops)))
            if rows[-1] == len(crops):
                crop = Image.fromarray(part)
                crops.append(crop.resize(_THUMBNAIL, Image.Resampling.BOX) if shrink else crop)
    return crops, np.array(rows, np.int32)


def load_network(name: str, config: DataConfig) -> None:
    """Raises an InputError if the network behind these features cannot be had."""
    if name == "siglip" or name.startswith("hf:"):
        image_text.load(config.image_text if name == "siglip" else name[3:])
    else:
        timm_model(NETWORKS.get(name, name.removeprefix("timm:")))


def describe(
    name: str, config: DataConfig, scenes: Sequence[Scene], encoders: Encoders
) -> Features:
    """`layout` has none. A CNN sees a photo once, and a drawing's distinct crops once each."""
    if name == "layout":
        return None
    if name == "pixels":
        crops, rows = _distinct_crops(scenes, shrink=True)
        ink = 1 - np.array(crops, np.float32).reshape(-1, 3 * np.prod(_THUMBNAIL)) / 255
        return Table(ink, rows)
    if name == "siglip" or name.startswith("hf:"):
        return encoders.crops(config.image_text if name == "siglip" else name[3:], scenes)
    if not is_cnn(name):
        known = [
            "layout",
            "pixels",
            "mattnet",
            "siglip",
            ONE_PASS,
            *NETWORKS,
            "timm:NAME",
            "hf:NAME",
        ]
        raise unknown("features", name, known)
    network = NETWORKS.get(name, name.removeprefix("timm:"))
    if not isinstance(scenes[0].picture, Drawing):
        return encoders.cnn(network, config.photo_side, scenes)
    crops, rows = _distinct_crops(scenes, shrink=False)
    parts = [cnn.crop_features(network, list(part)) for part in batched(crops, 8)]
    return Table(np.concatenate(parts), rows)
