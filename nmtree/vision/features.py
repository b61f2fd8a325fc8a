"""A region's features: its location, and what the named kind of features sees in its pixels."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

import numpy as np
from PIL import Image

from nmtree.config import FROM_FILES, NETWORKS, ONE_PASS, DataConfig, is_cnn
from nmtree.data.photos import pixels
from nmtree.data.records import Scene
from nmtree.data.shapes import Drawing
from nmtree.errors import unknown
from nmtree.store import Store
from nmtree.vision import cnn, hub
from nmtree.vision.encoders import Encoders

_THUMBNAIL = 10, 10
_NEIGHBOURS = 5


def location_features(scene: Scene) -> np.ndarray:
    """(K, 30): 5 numbers about a box, and 25 about its five nearest of the same category.

    Corners lie in [-1, 1]; offsets and area ratios are log-compressed.
    """
    boxes, categories = scene.regions.boxes, np.array(scene.regions.categories)
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    areas = sides.prod(1)
    features = np.zeros((len(boxes), 1 + _NEIGHBOURS, 5), np.float32)
    features[:, 0, :4] = 2 * scene.relative_boxes - 1
    features[:, 0, 4] = areas / (scene.width * scene.height)

    centres = boxes[:, :2] + boxes[:, 2:]
    distance = np.square(centres[:, None] - centres).sum(2)
    distance[categories[:, None] != categories] = np.inf
    np.fill_diagonal(distance, np.inf)
    by_place = np.lexsort(boxes.T)  # so that ties do not depend on the order of the regions
    nearest = by_place[np.argsort(distance[:, by_place], axis=1, kind="stable")[:, :_NEIGHBOURS]]
    offsets = (boxes[nearest] - boxes[:, None]) / np.tile(sides, 2)[:, None]
    relative = np.dstack([offsets, areas[nearest] / areas[:, None]])
    exists = np.isfinite(np.take_along_axis(distance, nearest, 1))[:, :, None]
    features[:, 1 : 1 + nearest.shape[1]] = np.sign(relative) * np.log1p(abs(relative)) * exists
    return features.reshape(len(boxes), 30)


def _distinct_crops(scenes: Sequence[Scene], shrink: bool) -> tuple[list[Image.Image], list[int]]:
    """And each region's place among them."""
    crops: list[Image.Image] = []
    seen: dict[tuple, int] = {}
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
    return crops, rows


def _network(name: str, config: DataConfig) -> str:
    """The name of the network behind these features, at timm or on the hub."""
    known = NETWORKS | {"siglip": config.image_text, ONE_PASS: config.region_encoder}
    if name not in known and not name.startswith(("timm:", "hf:", "random:")):
        others = "layout", "pixels", *FROM_FILES, "timm:NAME", "hf:NAME"
        raise unknown("features", name, [*known, *others])
    return known.get(name) or name.removeprefix("timm:").removeprefix("hf:")


def repository(name: str, config: DataConfig) -> str:
    """Where the hub has these features' network; empty if they have none there."""
    if name in ("layout", "pixels", *FROM_FILES):
        return ""
    network = _network(name, config)
    if name in NETWORKS:  # timm would say so too, but takes seconds to load
        return f"timm/{network}"
    return hub.timm_repository(network) if is_cnn(name) else network


def is_available(name: str, config: DataConfig) -> bool:
    """Whether these features can be computed here. Nothing is downloaded or loaded."""
    if network := repository(name, config):
        return hub.exists(network)
    return name.startswith(("layout", "pixels", "random:"))


def in_store(store: Store, keys: list[str]) -> dict:
    """The fields of `Prepared` for features that stay in their cache."""
    size = next((store.read([key])[0].shape[1] for key in keys if key), 0)
    return {"store": store, "feature_keys": keys, "feature_size": size}


def describe(config: DataConfig, scenes: Sequence[Scene], encoders: Encoders) -> dict:
    """Fields of `Prepared`. A CNN sees a photo once, and a drawing's distinct crops once each."""
    name, side = config.features, config.photo_side
    if name == "layout":
        return {}
    if name == "pixels":
        crops, rows = _distinct_crops(scenes, shrink=True)
        table = 1 - np.array(crops, np.float32).reshape(-1, 3 * np.prod(_THUMBNAIL)) / 255
    else:
        network = _network(name, config)
        if not is_cnn(name):
            return in_store(*encoders.crops(network, scenes))
        if not isinstance(scenes[0].picture, Drawing):
            store = encoders.stores.named("cnn", 1, network, side)
            compute = partial(cnn.region_features, network, side)
            return in_store(store, encoders.each_photo(store, scenes, compute))
        crops, rows = _distinct_crops(scenes, shrink=False)
        table = np.concatenate([cnn.crop_features(network, part) for part in batched(crops, 8)])
    return {"feature_table": table, "feature_row": np.array(rows, np.int32)}
