"""The benchmark's figures for `nmtree.ground`."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nmtree.benchmark import FURTHER, seconds_of
from nmtree.errors import InputError
from nmtree.plus.ground import ground
from nmtree.plus.photos import read_photo
from nmtree.runtime import default_device

_ROUNDS = 6  # the first loads the networks, and is left out
_COLOURS = ("red", "blue", "green", "pink", "black", "white")


def _photos(root: Path | None) -> tuple[str, list[Image.Image]]:
    """Two for each round. A detector finds little in noise, so real ones are slower."""
    paths = sorted(root.glob("coco/val2017/*.jpg")) if root else []
    if len(paths) >= 2 * _ROUNDS:
        return "COCO val2017", list(map(read_photo, islice(paths, 2 * _ROUNDS)))
    noise = np.random.default_rng(0).integers(0, 255, (2 * _ROUNDS, 480, 640, 3), np.uint8)
    return "noise", list(map(Image.fromarray, noise))


def _cold_start(photo: Image.Image) -> float:
    with tempfile.TemporaryDirectory() as folder:
        photo.save(path := Path(folder, "photo.png"))
        command = [sys.executable, "-m", "nmtree", "ground", str(path), "the man on the left"]
        work = partial(subprocess.run, command, check=True, capture_output=True)
        return seconds_of(work, default_device())


def latency(root: Path | None) -> dict[str, float | str | None]:
    """Seconds that `nmtree.ground` takes, if its networks are at hand."""
    (source, photos), times = _photos(root), dict[str, list[float]]()
    boxes = [[2 * n, n, 2 * n + 100, n + 100] for n in range(100)]

    def timed(name: str, *arguments: Any, **options: Any) -> None:
        work = partial(ground, *arguments, **options)
        times.setdefault(name, []).append(seconds_of(work, default_device()))

    try:
        for first, second, colour in zip(photos[::2], photos[1::2], _COLOURS, strict=True):
            timed("ground_seconds_per_photo_with_detection", first, f"the man in a {colour} coat")
            text = f"the woman in a {colour} hat"
            timed("ground_seconds_per_photo_with_100_boxes", second, text, boxes=boxes)
            timed(FURTHER, second, f"the person left of the {colour} bowl", boxes=boxes)
    except InputError as error:
        print(f"Latency is not measured. {error}", file=sys.stderr)
        return {FURTHER: None}
    medians = {name: round(float(np.median(own[1:])), 2) for name, own in times.items()}
    cold = round(_cold_start(photos[0]), 1)
    return {**medians, "ground_seconds_cold_start": cold, "ground_photos": source}
