"""Many photos and many expressions, into one file: CSV, or one of COCO's forms."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from nmtree import __version__
from nmtree.checkpoint import locate
from nmtree.data.records import check_expression
from nmtree.errors import InputError
from nmtree.files import csv_text, digest, file_digest, stamp, write_text
from nmtree.plus import coco, decision
from nmtree.plus.coco import Row
from nmtree.plus.ground import ground, networks
from nmtree.plus.photos import read_photo, shown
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
        corners = result.boxes[index].astype(float).round(2).tolist()
        row = shared | dict(zip(("x1", "y1", "x2", "y2"), corners, strict=True))
        row["label"], row["probability"] = result.labels[index], round(result.scores[index], 4)
        row["confidence"] = round(result.confidences[place], 4)
        if result.masks:
            row["segmentation"] = encode(result.masks[place])
        yield row


def _finished(journal: Path) -> dict[str, list[Row]]:
    """The journal has a line for each finished photo, so that a stopped run goes on."""
    done = {}
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(ValueError, TypeError):  # a damaged line's photo is asked again
            key, rows = json.loads(line)
            if rows and all({"image", "expression", "found"} <= set(row) for row in rows):
                done[key] = rows
    return done


def _question(texts: list[str], options: dict[str, Any]) -> str:
    """Changes when any weights do that the answers depend on."""
    segmenter = options["segmenter"] if options["masks"] else None
    revisions = [*map(revision, networks(options["weights"], options["detector"], segmenter))]
    weights = file_digest(locate(options["weights"])), file_digest(decision.SHIPPED)
    return digest(__version__, texts, options, weights, revisions)


def _answer(
    photos: Sequence[Path], texts: list[str], journal: Path | None, options: dict[str, Any]
) -> Iterator[list[Row]]:
    """The rows of each photo that could be read."""
    question, done = _question(texts, options), _finished(journal) if journal else {}
    for photo in progress(photos, "photos"):
        key = digest(question, str(photo), photo.is_file() and stamp(photo))
        if key not in done:
            try:
                image = read_photo(photo)
            except InputError as error:
                print(f"nmtree: skipped. {error}", file=sys.stderr)
                continue
            size = {"width": image.width, "height": image.height}
            results = ground(image, texts, **options)
            done[key] = [row | size for result in results for row in _rows(photo, result)]
            if journal:
                journal.parent.mkdir(parents=True, exist_ok=True)
                with journal.open("a") as file:  # the line before may have been cut short
                    file.write("\n" + json.dumps([key, done[key]]))
        yield done[key]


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
    texts, journal = [*map(check_expression, texts)], output and Path(f"{output}.progress")
    ids = coco.image_ids(photos) if form == "coco-results" else {}
    answered = list(_answer(photos, texts, journal, options))
    rows, skipped = [row for own in answered for row in own], len(photos) - len(answered)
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
    if journal and not skipped:
        journal.unlink(missing_ok=True)
    return skipped
