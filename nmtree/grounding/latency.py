"""The benchmark's figures for `nmtree.ground`."""

import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np

from nmtree.benchmark import FURTHER, seconds_of
from nmtree.errors import InputError
from nmtree.grounding.ground import ground
from nmtree.runtime.device import default_device

_COLD = (
    "import nmtree, numpy;"
    "photo = numpy.random.default_rng(0).random((480, 640, 3));"
    "nmtree.ground(photo, 'the cup', boxes=[9, 9, 99, 99])"
)


def latency() -> dict[str, float | None]:
    """Seconds that `nmtree.ground` takes, on photos of noise, if its networks are at hand."""
    rng, device = np.random.default_rng(0), default_device()
    boxes = [[5 * n, 3 * n, 5 * n + 100, 3 * n + 100] for n in range(100)]
    colours = iter(
        ("red", "blue", "green", "pink", "black", "white", "brown", "grey", "yellow") * 2
    )
    photo, times = np.zeros(0), dict[str, list[float]]()

    def timed(name: str, **options: Any) -> None:
        work = partial(ground, photo, f"the man in a {next(colours)} coat", **options)
        times.setdefault(f"ground_seconds_{name}", []).append(seconds_of(work, device))

    try:
        for _ in range(4):  # the first round loads the networks, and the median leaves it out
            photo = rng.integers(0, 255, (480, 640, 3), np.uint8)
            timed("per_photo_with_detection")
            photo = rng.integers(0, 255, (480, 640, 3), np.uint8)
            timed("per_photo_with_100_boxes", boxes=boxes)
            ground(photo, "the cup", boxes=boxes)
            work = partial(ground, photo, f"the {next(colours)} cup left of the bowl", boxes=boxes)
            times.setdefault(FURTHER, []).append(seconds_of(work, device))
    except InputError as error:
        print(f"Latency is not measured. {error}", file=sys.stderr)
        return {FURTHER: None}
    cold = seconds_of(partial(subprocess.run, [sys.executable, "-c", _COLD], check=True), device)
    medians = {name: round(float(np.median(own[1:])), 2) for name, own in times.items()}
    return {**medians, "ground_seconds_cold_start": round(cold, 1)}
