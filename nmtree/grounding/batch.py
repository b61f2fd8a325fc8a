"""Many photos and many expressions, into one CSV file or one file of COCO results."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from nmtree.data.photos import read_photo
from nmtree.data.records import check_expression
from nmtree.errors import InputError
from nmtree.grounding.coco import COCO_IDS
from nmtree.grounding.ground import ground
from nmtree.grounding.result import Grounding
from nmtree.runtime.files import digest, file_digest, stamp, write_text
from nmtree.runtime.frames import csv_text
from nmtree.runtime.parallel import progress
from nmtree.training.checkpoint import locate
from nmtree.vision.masks import encode

_COLUMNS = [
    "image",
    "expression",
    "found",
    "x1",
    "y1",
    "x2",
    "y2",
    "label",
    "probability",
    "warning",
]
type _Row = dict[str, Any]


def is_photo_name(path: Path) -> bool:
    """HEIC too, which Pillow does not read: a skipped photo must be named."""
    suffix, kinds = path.suffix.lower(), Image.registered_extensions()
    return (
        kinds.get(suffix) in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
        or suffix == ".heic"
    )


def photos_in(paths: Sequence[Path]) -> list[Path]:
    """Folders stand for the photos in them and below them, but for hidden ones."""
    found = []
    for path in paths:
        own = [path]
        if path.is_dir():
            below = (p for p in path.rglob("*") if is_photo_name(p) and not p.is_dir())
            own = sorted(
                p for p in below if not any(part[0] == "." for part in p.relative_to(path).parts)
            )
        if not own:
            raise InputError(f"There is no photo in {path}.")
        found += own
    return list(dict.fromkeys(found))


def _rows(photo: Path, result: Grounding) -> Iterator[_Row]:
    """One for each region meant; if there is none, one without a box."""
    shared = {
        "image": str(photo),
        "expression": result.text,
        "found": result.found,
        "warning": result.warning,
    }
    if not result.found:
        yield shared
    for place, index in enumerate(result.indices):
        row = shared | dict(
            zip(_COLUMNS[3:7], result.boxes[index].astype(float).round(2).tolist(), strict=True)
        )
        row |= {"label": result.labels[index], "probability": round(float(result.scores[index]), 4)}
        yield row | ({"segmentation": encode(result.masks[place])} if result.masks else {})


def _image_ids(photos: Sequence[Path]) -> dict[str, int]:
    """The number that ends each name, as in COCO; if those are not distinct, 1, 2, 3 in order."""
    numbers = [int(found[0]) for photo in photos if (found := re.search(r"\d+$", photo.stem))]
    if len(set(numbers)) < len(photos):
        numbers = list(range(1, len(photos) + 1))
    return dict(zip(map(str, photos), numbers, strict=True))


def _as_coco(rows: list[_Row], photos: Sequence[Path]) -> str:
    ids, results = _image_ids(photos), []
    for row in filter(lambda row: row["found"], rows):
        result = {
            "image_id": ids[row["image"]],
            "category_id": COCO_IDS.get(row["label"], 0),
            "bbox": [
                row["x1"],
                row["y1"],
                round(row["x2"] - row["x1"], 2),
                round(row["y2"] - row["y1"], 2),
            ],
            "score": row["probability"],
            "file_name": row["image"],
        }
        results.append(
            result | {k: row[k] for k in ("expression", "label", "segmentation") if k in row}
        )
    return json.dumps(results)


class _Journal:
    """A line for each finished photo, beside the output, so that a stopped run goes on."""

    def __init__(self, output: Path | None) -> None:
        self.path = output and output.with_name(f"{output.name}.progress")
        self.done: dict[str, list[_Row]] = {}
        if self.path and self.path.exists():
            *whole, _cut_short = self.path.read_text("utf-8").split("\n")
            self.done = dict(map(json.loads, whole))
            write_text(self.path, "".join(f"{line}\n" for line in whole))

    def add(self, key: str, rows: list[_Row]) -> None:
        self.done[key] = rows
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps([key, rows]) + "\n")


def ground_all(
    photos: Sequence[Path], texts: list[str], output: Path | None, **options: Any
) -> int:
    """Write to `output`, or print CSV. Returns how many photos were skipped."""
    if output and output.suffix.lower() not in (".csv", ".json"):
        raise InputError(
            f"Several answers go to a .csv file or to COCO results (.json), not {output.name}."
        )
    texts, weights = [check_expression(text) for text in texts], locate(options["weights"])
    question = digest(texts, options, weights.is_file() and file_digest(weights))
    journal, rows, skipped = _Journal(output), [], 0
    for photo in progress(photos, "photos"):
        key = digest(question, str(photo), photo.is_file() and stamp(photo))
        if key not in journal.done:
            try:
                image = read_photo(photo)
            except InputError as error:
                print(f"nmtree: skipped. {error}", file=sys.stderr)
                skipped += 1
                continue
            results = ground(image, texts, **options)
            journal.add(key, [row for result in results for row in _rows(photo, result)])
        rows += journal.done[key]
    is_coco = output is not None and output.suffix.lower() == ".json"
    content = _as_coco(rows, photos) if is_coco else csv_text(pd.DataFrame(rows, columns=_COLUMNS))
    if output is None:
        print(content, end="")
    else:
        write_text(output, content)
    if journal.path and not skipped:
        journal.path.unlink(missing_ok=True)
    return skipped
