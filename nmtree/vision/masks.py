"""Masks, held as COCO's compressed run lengths."""

import warnings
from typing import Any

import numpy as np
from pycocotools import mask as coco

from nmtree.errors import InputError

type RunLengths = dict[str, Any]


def encode(mask: np.ndarray) -> RunLengths:
    """As JSON can hold it."""
    rle: Any = coco.encode(np.asfortranarray(mask, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def decode(rle: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # pycocotools predates NumPy 2's `copy` keyword
        return coco.decode(rle).astype(bool)


def run_lengths(mask: Any, width: int, height: int) -> Any:
    """Any of COCO's three forms. Polygons may overlap; no mask is an empty one."""
    if isinstance(mask, dict):
        if list(mask["size"]) != [height, width]:
            raise InputError(f"A mask of size {mask['size']} is for no {width}x{height} photo.")
        rle: Any = mask | {"size": [height, width]}
        return coco.frPyObjects(rle, height, width) if isinstance(rle["counts"], list) else rle
    if polygons := [polygon for polygon in mask or [] if len(polygon) >= 6]:
        return coco.merge(coco.frPyObjects(polygons, height, width))
    return encode(np.zeros((height, width)))


def overlaps(truth: Any, *candidates: Any) -> tuple[int, list]:
    """The true mask's area; and its intersection and union with each candidate. All in pixels."""
    return int(coco.area(truth)), [
        [coco.area(coco.merge([truth, each], intersect)) for intersect in (True, False)]
        for each in candidates
    ]
