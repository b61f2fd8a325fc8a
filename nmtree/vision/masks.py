"""Masks, held as COCO's compressed run lengths."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco

from nmtree.data.records import Mask
from nmtree.errors import InputError

type RunLengths = dict[str, Any]


def _plain(rle: Any) -> RunLengths:
    counts = rle["counts"]
    text = counts.decode() if isinstance(counts, bytes) else counts
    return {"size": [int(length) for length in rle["size"]], "counts": text}


def encode(mask: np.ndarray) -> RunLengths:
    return _plain(coco.encode(np.asfortranarray(mask, dtype=np.uint8)))


def decode(rle: Any) -> np.ndarray:
    with warnings.catch_warnings():  # pycocotools predates NumPy 2's `copy` keyword
        warnings.simplefilter("ignore", DeprecationWarning)
        return coco.decode(rle).astype(bool)


def run_lengths(mask: Mask, width: int, height: int) -> Any:
    """Any of COCO's three forms. Polygons may overlap; no mask is an empty one."""
    if isinstance(mask, dict):
        if list(mask["size"]) != [height, width]:
            raise InputError(f"A mask of size {mask['size']} is for no {width}x{height} photo.")
        if isinstance(mask["counts"], list):
            return _plain(coco.frPyObjects(mask, height, width))  # type: ignore[call-overload]
        return _plain(mask)
    polygons: Any = [polygon for polygon in mask or [] if len(polygon) >= 6]
    if not polygons:
        return encode(np.zeros((height, width)))
    return _plain(coco.merge(coco.frPyObjects(polygons, height, width)))


def overlaps(truth: Any, candidates: Sequence[Any]) -> tuple[int, np.ndarray, np.ndarray]:
    """The true mask's area, and its intersection and union with each candidate, in pixels."""
    area = int(coco.area(truth))
    both = np.array([coco.area(coco.merge([truth, c], intersect=True)) for c in candidates], int)
    return area, both, area + np.array([coco.area(c) for c in candidates], int) - both
