"""Time `ground` in several checkouts, turn by turn: python tests/beside_release.py DIR OLD .

DIR is a data root with `coco_small` and its photos. The networks must be on disk.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from nmtree.data.catalog import Dataset

_PHOTOS, _ROUNDS = 12, 3
_LARGE = 0.04  # of the photo's area
# Only public names, which every release has. The first call loads the networks, and is left out.
_TIMER = """
import json, sys, time, nmtree
seconds = []
for call in json.load(sys.stdin):
    start = time.perf_counter()
    nmtree.ground(**call)
    seconds.append(time.perf_counter() - start)
print(sum(seconds[1:]) / len(seconds[1:]))
"""


def _python(checkout, *arguments, text=""):
    return subprocess.run(
        [sys.executable, *arguments],
        input=text,
        cwd=checkout,
        env=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(checkout)},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def _cold_start(checkout, photo):
    start = time.perf_counter()
    _python(checkout, "-m", "nmtree", "ground", photo, "the man on the left")
    return time.perf_counter() - start


def _calls(root):
    """From pixels, and with the boxes and labels of large things."""
    from_pixels, labelled = [], []
    for scene in Dataset("coco_small", root).read().scenes:
        if not scene.picture or scene.expressions[0].split != "test" or len(scene.expressions) < 3:
            continue
        photo = str(root / "coco" / "val2017" / f"{int(scene.id):012d}.jpg")
        from_pixels.append({"image": photo, "text": [e.text for e in scene.expressions[:3]]})
        sides = scene.relative_boxes[:, 2:] - scene.relative_boxes[:, :2]
        if len(large := (sides.prod(1) >= _LARGE).nonzero()[0]) > 1:
            labels = [scene.regions.categories[region] for region in large]
            given = {"boxes": scene.regions.boxes[large].tolist(), "labels": labels}
            labelled.append({"image": photo, "text": f"the {labels[0]} on the left", **given})
    return from_pixels[: _PHOTOS + 1], labelled[: _PHOTOS + 1]


def main(root, *checkouts):
    from_pixels, labelled = _calls(root)
    rounds = [
        {
            "checkout": checkout.name,
            "cold start": _cold_start(checkout, from_pixels[0]["image"]),
            "three expressions": float(
                _python(checkout, "-c", _TIMER, text=json.dumps(from_pixels))
            ),
            "boxes and labels": float(_python(checkout, "-c", _TIMER, text=json.dumps(labelled))),
        }
        for _ in range(_ROUNDS)
        for checkout in checkouts
    ]
    print(pd.DataFrame(rounds).groupby("checkout").median().T.round(2))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
