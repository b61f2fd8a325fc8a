"""`nmtree.ground`: find what an expression refers to, in anyone's photo."""

import functools
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nmtree.checkpoint import Checkpoint, locate
from nmtree.config import DataConfig
from nmtree.data.names import CATALOG
from nmtree.data.records import Regions, Scene, check_expression, checked_boxes, on_percent
from nmtree.errors import InputError
from nmtree.files import stamp
from nmtree.plus.inference import IN_MEMORY, Grounder, said
from nmtree.plus.photos import Loaded, read_photo
from nmtree.plus.question import spec_of
from nmtree.plus.result import Grounding
from nmtree.prepare.sources import pretrained_models
from nmtree.vision.hub import snapshot
from nmtree.vision.masks import decode

# The models and the latest photos are shared, so calls from several threads take turns.
_TURN = threading.RLock()


@functools.lru_cache(maxsize=4)
def _checkpoint(path: Path, _stamp: object) -> Checkpoint:
    return Checkpoint.load(path)


def load_checkpoint(weights: str | Path | None) -> Checkpoint:
    """Once for each state of the file."""
    path = locate(weights or "shipped")
    return _checkpoint(path, path.exists() and stamp(path))


def scene_of(photo: Image.Image, regions: Regions | None = None) -> Scene:
    regions = regions or Regions(np.zeros((0, 4), np.float32), ())
    return Scene("photo", *photo.size, regions, picture=Loaded(photo))


def _given_regions(boxes: Any, labels: Any, image: Image.Image) -> Regions:
    corners = checked_boxes(boxes, *image.size, "boxes")
    names = [None] * len(corners) if labels is None else labels
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != len(corners):
        raise InputError(f"labels must be a list with a name for each of the {len(corners)} boxes.")
    if not all(name is None or isinstance(name, str) for name in names):
        raise InputError('labels must be names such as "person", or None.')
    return Regions(corners, tuple((name or "").strip().lower() for name in names))


def _with_masks(answer: Grounding, segmenter: str) -> Grounding:
    """If nothing was found, `mask` is the best guess's."""
    boxes = answer.boxes[list(answer.indices) or [answer.index or 0]]
    regions = Regions(boxes, ("",) * len(boxes))
    (encoded,) = IN_MEMORY.masks(segmenter, [replace(answer._scene, regions=regions)])
    masks = tuple(map(decode, encoded))
    return replace(answer, mask=np.logical_or.reduce(masks), masks=masks[: len(answer.indices)])


def networks(weights: str | Path, *others: str | None) -> list[str]:
    """The pretrained networks that these weights need, and those of the others that are named."""
    return [*pretrained_models(spec_of(load_checkpoint(weights))), *filter(None, others)]


def _announce_downloads(*names: str) -> None:
    """Say how much the first use of these models will fetch."""
    if sizes := {
        n: size for n, size in CATALOG["gigabytes"].items() if n in names and not snapshot(n)
    }:
        each = ", ".join(f"{name} ({size} GB)" for name, size in sizes.items())
        print(f"Downloading {sum(sizes.values()):.1f} GB, once: {each}.", file=sys.stderr)


def fetch_models(dry_run: bool) -> None:
    """`nmtree download models`. It uses each of them, so that no file is forgotten."""
    _announce_downloads(*networks("shipped", DataConfig.detector, DataConfig.segmenter))
    if not dry_run:
        photo = Image.new("RGB", (64, 64))
        ground(photo, "the cup")
        ground(photo, "the cup", boxes=[[8, 8, 56, 56]], masks=True)
        print("All that `nmtree ground` needs is on disk, and it will make no request.")


def ground(
    image: Any,
    text: str | Sequence[str],
    *,
    boxes: Any = None,
    labels: Sequence[str | None] | None = None,
    masks: bool = False,
    weights: str | Path = "shipped",
    detector: str = DataConfig.detector,
    segmenter: str = DataConfig.segmenter,
) -> Any:
    """Find the region of `image` that `text` refers to, as a `Grounding`.

    Args:
        image: a path, an open file, a PIL image or an RGB array; or a list of them, for a list of
            results. The latest photos stay encoded in memory.
        text: an expression, or a list of them for a list of results.
        boxes: the candidates, as pixel x1, y1, x2, y2; by default the detector's, and what the
            expression's own nouns find.
        labels: a COCO category for each box. Missing and unknown ones are predicted.
        masks: whether to segment the answer.
        weights: "shipped", "shipped:nmtree", "shipped:cmn", a checkpoint, or a run's folder.
        detector, segmenter: Hugging Face models, by name or from a folder.
    """
    several = isinstance(text, list | tuple)
    texts = [check_expression(each) for each in (text if several else [text])]
    if not texts:
        raise InputError("The list of expressions is empty.")
    if boxes is None and labels is not None:
        raise InputError("labels need boxes.")
    if isinstance(image, list | tuple) and not image:
        raise InputError("The list of photos is empty.")
    # Lists of lists are one photo's pixels.
    is_a_list = isinstance(image, list | tuple) and not isinstance(image[0], list | tuple | Real)
    if is_a_list and boxes is not None:
        raise InputError("boxes are one photo's. Call ground for each photo with its own.")
    results = []
    for photo in map(read_photo, image if is_a_list else [image]):
        given = None if boxes is None else _given_regions(boxes, labels, photo)
        scene = scene_of(photo, given)
        with _TURN:
            grounder = Grounder(load_checkpoint(weights), given is not None)
            needed = networks(weights, None if given else detector, segmenter if masks else None)
            _announce_downloads(*needed)
            if not given:
                scene = grounder.detect(scene, detector)
            answers = [grounder.answer(scene, each) for each in texts]
            answers = [_with_masks(a, segmenter) if masks and a.trace else a for a in answers]
        on_units = given and on_percent(given.boxes, np.array([photo.size]))
        answers = [replace(each, warning=said(each.warning, on_units)) for each in answers]
        results.append(answers if several else answers[0])
    return results if is_a_list else results[0]
