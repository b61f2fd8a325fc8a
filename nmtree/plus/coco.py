"""What `ground` found, in COCO's two forms: a list of results, and a whole dataset."""

import re
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
from contourpy import contour_generator

from nmtree.errors import InputError
from nmtree.plus.photos import shown
from nmtree.vision.masks import decode

type Row = dict[str, Any]

# COCO's ids count from 1 through this list, in which "-" stands for an unused one.
_IN_ORDER = """person bicycle car motorcycle airplane bus train truck boat traffic_light
fire_hydrant - stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra
giraffe - backpack umbrella - - handbag tie suitcase frisbee skis snowboard sports_ball kite
baseball_bat baseball_glove skateboard surfboard tennis_racket bottle - wine_glass cup fork knife
spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave
oven toaster sink refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush"""
COCO_IDS = {n.replace("_", " "): i for i, n in enumerate(_IN_ORDER.split(), 1) if n != "-"}
# Ids that follow from a name lie above these, and so fit 32 bits without meeting COCO's.
_OWN_IMAGES, _OWN_CATEGORIES = 10**9, 10**6


def _of_name(name: str, start: int) -> int:
    return start + zlib.crc32(name.encode()) % start


def image_ids(photos: Sequence[Path]) -> dict[str, int]:
    """The number that ends each name, as in COCO; for a name without one, a hash of it.

    So a photo has the same id whatever lies beside it.
    """
    owners: dict[int, str] = {}
    unnumbered = []
    for photo in photos:
        digits = re.search(r"(?<![0-9])[0-9]{1,15}$", photo.stem)
        number = int(digits[0]) if digits else _of_name(shown(Path(photo.name)), _OWN_IMAGES)
        unnumbered += [] if digits else [shown(photo)]
        if (other := owners.setdefault(number, shown(photo))) != shown(photo):
            raise InputError(
                f"{other} and {shown(photo)} would both have the id {number}. Rename one, or "
                "write a .csv file or --format coco-dataset, which go by name."
            )
    if unnumbered:
        names = shorten(", ".join(unnumbered), 500)
        print(f"nmtree: no number ends {names}, so the id is a hash of the name.", file=sys.stderr)
    return {name: number for number, name in owners.items()}


def _category_id(label: str) -> int:
    return COCO_IDS.get(label) or _of_name(label, _OWN_CATEGORIES)


def _annotation(row: Row, image_id: int) -> Row:
    width, height = round(row["x2"] - row["x1"], 2), round(row["y2"] - row["y1"], 2)
    return {
        "image_id": image_id,
        "category_id": _category_id(row["label"]),
        "bbox": [row["x1"], row["y1"], width, height],
        "score": row["probability"],
        **{name: row[name] for name in ("confidence", "expression", "segmentation") if name in row},
    }


def results(rows: list[Row], ids: dict[str, int]) -> list[Row]:
    found = [row for row in rows if row["found"]]
    if not found:
        print("nmtree: nothing was found, and pycocotools loads no empty list.", file=sys.stderr)
    if others := sorted({row["label"] for row in found} - set(COCO_IDS)):
        own = ", ".join(f"{label} ({_category_id(label)})" for label in others)
        print(f"nmtree: COCO has no category, and COCOeval no score, for: {own}.", file=sys.stderr)
    return [
        _annotation(row, ids[row["image"]]) | {"file_name": row["image"], "label": row["label"]}
        for row in found
    ]


def polygons(mask: np.ndarray) -> list[list[float]]:
    """One for each piece, since tools expect no run lengths where `iscrowd` is 0.

    A polygon has no holes, so it goes from its start around each hole and back.
    """
    outlines = contour_generator(z=np.pad(mask, 1), fill_type="OuterOffset").filled(0.5, 1.5)
    found = []
    for points, starts in zip(*outlines, strict=True):
        rings = np.split(points, starts[1:-1])
        path = np.concatenate([np.vstack([ring, points[:1]]) for ring in rings]) - 0.5
        is_corner = np.diff(path, 2, axis=0).any(1)
        found.append(path[[True, *is_corner, False]].ravel().tolist())
    return found


def dataset(rows: list[Row], file_names: dict[str, str]) -> Row:
    """Every photo that was read, with or without a box. Ids count from 1, within this file."""
    images: dict[str, Row] = {}
    for row in rows:
        own: Row = {"id": len(images) + 1, "file_name": file_names[row["image"]]}
        images.setdefault(row["image"], own | {"width": row["width"], "height": row["height"]})
    labels = sorted({row["label"] for row in rows if row["found"]} - set(COCO_IDS))
    categories = COCO_IDS | {label: max(COCO_IDS.values()) + n for n, label in enumerate(labels, 1)}
    annotations: list[Row] = []
    for number, row in enumerate((row for row in rows if row["found"]), 1):
        own = _annotation(row, images[row["image"]]["id"])
        own |= {"id": number, "category_id": categories[row["label"]], "iscrowd": 0}
        own["area"] = round(own["bbox"][2] * own["bbox"][3], 2)
        if "segmentation" in row:
            mask = decode(row["segmentation"])
            own |= {"segmentation": polygons(mask), "area": int(mask.sum())}
        own["score"] = row["confidence"]
        own["attributes"] = {name: row[name] for name in ("expression", "confidence")}  # for CVAT
        annotations.append({"segmentation": []} | own)
    return {
        "info": {"description": "Model-labelled by nmtree ground"},
        "licenses": [],
        "images": [*images.values()],
        "categories": [{"id": n, "name": name or "object"} for name, n in categories.items()],
        "annotations": annotations,
    }
