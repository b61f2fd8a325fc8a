"""Many photos and many expressions, into one file: CSV, or one of COCO's forms."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from nmtree import __version__
from nmtree.checkpoint import locate
from nmtree.data.records import check_expression
from nmtree.errors import InputError
from nmtree.files import csv_text, digest, file_digest, stamp, write_text
from nmtree.plus import coco, decision
from nmtree.plus.coco import Row
from nmtree.plus.folders import shown
from nmtree.plus.ground import ground, networks, read_ahead
from nmtree.plus.photos import read_photo
from nmtree.plus.result import Grounding
from nmtree.runtime import progress
from nmtree.vision.hub import revision
from nmtree.vision.masks import encode

_COLUMNS = "image,expression,found,x1,y1,x2,y2,label,probability,warning,confidence"


def _rows(photo: Path, result: Grounding) -> Iterator[Row]:
    """One for each region meant; if there is none, one without a box."""
    shared = {"image": shown(photo), "expression": result.text, "found": result.found}
    shared["warning"] = result.warning
    if not result.found:
        yield shared | {"confidence": round(result.confidence, 4)}
    for place, index in enumerate(result.indices):
        row = shared | {"label": result.labels[index]}
        row["x1"], row["y1"], row["x2"], row["y2"] = (
            round(n, 2) for n in result.boxes[index].tolist()
        )
        row["probability"] = round(float(result.scores[index]), 4)
        row["confidence"] = round(result.confidences[place], 4)
        if result.masks:
            row["segmentation"] = encode(result.masks[place])
        yield row


class _Journal:
    """A line for each finished photo, beside the output, so that a stopped run goes on."""

    def __init__(self, output: Path | None) -> None:
        self.path = output and output.with_name(f"{output.name}.progress")
        self.done: dict[str, list[Row]] = {}
        if self.path and self.path.exists():
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a damaged line's photo is asked again
                    key, rows = json.loads(line)
                    if rows and all({"image", "expression", "found"} <= set(row) for row in rows):
                        self.done[key] = rows
            write_text(self.path, "".join(f"{json.dumps(item)}\n" for item in self.done.items()))

    def add(self, key: str, rows: list[Row]) -> None:
        self.done[key] = rows
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps([key, rows]) + "\n")


def _question(texts: list[str], options: dict[str, Any]) -> str:
    """Changes when any weights do that the answers depend on."""
    segmenter = options["segmenter"] if options["masks"] else None
    revisions = [*map(revision, networks(options["weights"], options["detector"], segmenter))]
    weights = file_digest(locate(options["weights"])), file_digest(decision.SHIPPED)
    return digest(__version__, texts, options, weights, revisions)


def _read(photo: Path) -> Image.Image | InputError:
    try:
        return read_photo(photo)
    except InputError as error:
        return error


def _answer(
    photos: Sequence[Path], texts: list[str], journal: _Journal, options: dict[str, Any]
) -> tuple[list[Row], int]:
    """The rows of all photos, and how many could not be read."""
    question = _question(texts, options)
    keys = {
        photo: digest(question, str(photo), photo.is_file() and stamp(photo)) for photo in photos
    }
    new = [photo for photo in photos if keys[photo] not in journal.done]
    for photo, image in progress(zip(new, read_ahead(_read, new), strict=True), "photos", len(new)):
        if isinstance(image, InputError):
            print(f"nmtree: skipped. {image}", file=sys.stderr)
            continue
        size = {"width": image.width, "height": image.height}
        results = ground(image, texts, **options)
        journal.add(keys[photo], [row | size for each in results for row in _rows(photo, each)])
    answered = [journal.done[key] for key in keys.values() if key in journal.done]
    return [row for own in answered for row in own], len(photos) - len(answered)


def _from_their_folder(photos: Sequence[Path], folder: Path | None) -> dict[str, str]:
    """Each photo's path from `folder`, or else from the deepest one that holds them all."""
    folder = folder or Path(os.path.commonpath([os.path.abspath(photo.parent) for photo in photos]))
    return {shown(photo): shown(Path(os.path.relpath(photo, folder))) for photo in photos}


def ground_all(
    photos: Sequence[Path],
    texts: list[str],
    output: Path | None,
    form: str = "",
    folder: Path | None = None,
    **options: Any,
) -> int:
    """Write to `output`, or print. Returns how many photos were skipped.

    `form` is csv, coco-results or coco-dataset; by default, the output's suffix says.
    """
    suffix = output.suffix.lower() if output else ""
    form = form or ("coco-results" if suffix == ".json" else "csv")
    if output and suffix != (".csv" if form == "csv" else ".json"):
        raise InputError(
            f"Several answers go to a .csv file, or in COCO's forms to .json; not as {form} to "
            f"{output.name}."
        )
    texts, journal = [check_expression(text) for text in texts], _Journal(output)
    ids = coco.image_ids(photos) if form == "coco-results" else {}
    rows, skipped = _answer(photos, texts, journal, options)
    if not rows:
        print("nmtree: no photo could be read, so nothing is written.", file=sys.stderr)
        return skipped
    if form == "csv":
        content = csv_text(pd.DataFrame(rows, columns=_COLUMNS.split(",")))
    elif form == "coco-results":
        content = json.dumps(coco.results(rows, ids))
    else:
        content = json.dumps(coco.dataset(rows, _from_their_folder(photos, folder)))
    if output is None:
        print(content, end="")
    else:
        write_text(output, content)
    if journal.path and not skipped:
        journal.path.unlink(missing_ok=True)
    return skipped
