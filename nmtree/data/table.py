"""A user's own dataset: one row an expression, with its image and its box."""

import ast
import functools
import os
import re
from collections import Counter
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nmtree.data import records
from nmtree.data.catalog import Dataset
from nmtree.data.coco import Listing
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Expression, Regions, Scene, Source, box_iou, to_corners
from nmtree.data.spreadsheet import json_lines, read_numbers, read_table
from nmtree.errors import InputError, unknown
from nmtree.files import digest, file_digest, work_dir, write_text

_COLUMNS = {"xywh": ["x", "y", "w", "h"], "xyxy": ["x1", "y1", "x2", "y2"]}
_OPTIONAL = "imagefolder", "label", "split", "id", "expressionid", "rotation"
_SPLITS = {"training": "train", "testing": "test", "testa": "testA", "testb": "testB"}
_SPLITS |= dict.fromkeys(("valid", "validation", "dev"), "val")
_LIKE_A_LABEL = r"^(category|class)(name)?$|^(labels|object|type)$"
_SAME_OBJECT = 0.7  # in IoU
_BY_HAND = 6  # pixels by which two people's boxes around a small object may differ
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""


def _rows(path: Path) -> pd.DataFrame:
    """With each photo's `file`, and as `image` its name from the table's folder."""
    rows = read_table(path, "image", "expression")
    rows[[column for column in _OPTIONAL if column not in rows]] = ""

    @functools.cache
    def find(parent: str, name: str) -> tuple[str, Path] | None:
        folder = path.parent / parent
        files = (os.path.normpath(folder / own / name.replace("\\", "/")) for own in ("", "images"))
        for file in filter(os.path.isfile, files):
            return os.path.relpath(file, folder).replace(os.sep, "/"), Path(file)
        return None

    found = [*map(find, rows.imagefolder, rows.image)]
    _refuse(rows.image[[not each for each in found]], "there is no photo {!r} beside the table")
    rows["image"], rows["file"] = zip(*found, strict=True)
    others = rows.file != rows.groupby("image").file.transform("first")
    _refuse(rows.image[others], "two different files are both called {!r}")
    return rows


def _refuse(cells: pd.Series, cause: str) -> None:
    """Name the first of these cells, if there is one."""
    for where, cell in cells.items():
        raise InputError(f"{where}: {cause.format(cell)}.")


def find_photos(path: Path) -> dict[str, Path]:
    return _rows(path).set_index("image").file.to_dict()


def _with_boxes(rows: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Adds the four `numbers`, and the `box`: None for a row whose cells are empty or zero."""
    formats = {name: own for name, own in _COLUMNS.items() if {*own} <= {*rows}}
    if len(formats) != 1:
        raise InputError(
            f"{path} needs the columns x, y, w, h or else x1, y1, x2, y2, and not both. "
            "Leave them empty in a row that has no target."
        )
    turned = rows.rotation[rows.rotation.str.strip("0.,-") != ""]
    _refuse(turned, "the box has a rotation. Give the upright box around it")
    box_format, columns = formats.popitem()
    cells = rows[columns]
    numbers = read_numbers(cells)
    numbers[(cells == "").all(axis=1)] = 0
    for column, values in zip(columns, numbers.T, strict=True):
        _refuse(cells[column][np.isnan(values)], column + " is {!r}, not a number")
    boxes = [box if box.any() else None for box in to_corners(numbers, box_format)]
    return rows.assign(numbers=[*numbers], box=boxes)


def _expressions(cell: str, where: str) -> list[tuple[str, str]]:
    """Each with what follows the row's id. A list, from JSON, Python or NumPy, has several."""
    if re.fullmatch(rf"c?[\[(]\s*({_QUOTED}[\s,]*)+[\])]", cell):
        with suppress(SyntaxError, ValueError):
            texts = map(ast.literal_eval, re.findall(_QUOTED, cell))
            return [(f"-{number}", text.strip()) for number, text in enumerate(texts, 1)]
    if re.fullmatch(r"""\[[^\]]*\]|(array\()?[\[{]\s*[\[{'"].*[\]})]""", cell, re.DOTALL):
        raise InputError(f"{where}: the expression must be text, or a list of quoted texts.")
    return [("", cell)]


def _splits(rows: pd.DataFrame, notes: list[str]) -> pd.Series:
    """Where the table names no validation rows, some training photos stand in.

    Copies of a photo under several names count as one.
    """
    digests = rows.file.map(functools.cache(file_digest))
    photos = rows.image.groupby(digests.values).transform("min")
    if not any(rows.split):
        notes.append("The table names no splits: a tenth of its photos is val, and a tenth test.")
        return photos.map(records.split_images({*photos}))
    splits = rows.split.str.lower().replace(_SPLITS)
    for where, name in rows.split[~splits.isin(_SPLITS.values())].items():
        raise InputError(f"{where}: {unknown('split', name, ('train', 'val', 'test'))}")
    is_train = splits == "train"
    trained = {*photos[is_train]}
    if shared := trained & {*photos[~is_train]}:
        copies = " " + rows.image + " is the same photo as " + photos + "."
        first = copies[photos.isin(shared) & (photos != rows.image)][:1]
        notes.append(
            f"{len(shared)} photos have both training and evaluation rows.{''.join(first)}"
        )
    if trained and "val" not in {*splits}:
        notes.append("The table has no val rows: a tenth of its training photos stands in.")
        return splits.mask(is_train, photos.map(records.split_images(trained, ("val",))))
    return splits


def _place(box: np.ndarray, label: str, boxes: np.ndarray, labels: list[str], listed: int) -> int:
    """The region that a row means, or else the next place. The first `listed` are the JSON's."""
    overlap = box_iou(box, boxes)[0]
    is_near = (abs(boxes - box).max(1) <= _BY_HAND) & (overlap >= 0.4)
    for number in np.argsort(-overlap, kind="stable")[:5].tolist():
        agrees = not label or labels[number] in ("", label)
        least = _SAME_OBJECT if agrees or number < listed else 0.95
        if overlap[number] >= least or (agrees and is_near[number]):
            return number
    return len(boxes)


def _check_unlisted(row: Any, size: tuple[int, int], listed: np.ndarray) -> None:
    """Refuse a box that is none of the JSON's, but would be one if it were read another way."""
    readings = {words: to_corners(row.numbers, own) for own, words in records.BOX_FORMATS.items()}
    scaled = row.box[None] * (size * 2)
    readings["in percent of the photo"] = scaled / 100
    readings["in thousandths of the photo"] = scaled / 1000
    for words, box in readings.items():
        if box_iou(box, listed).max() >= 0.9:
            raise InputError(
                f"{row.Index}: the box is none of the JSON's unless it is {words}. "
                "Give pixels, as x, y, w, h or as x1, y1, x2, y2."
            )


def _scene(key: str, rows: list, listing: Listing | None) -> tuple[Scene, int]:
    """And the number of its regions that are from the `listing`."""
    photo = PhotoFile(rows[0].file)
    size = photo.size()
    listed = listing.regions(key, size) if listing else Regions(to_corners([]), ())
    boxes, labels, expressions = listed.boxes, [*listed.categories], []
    for row in rows:
        target, label = -1, row.label.lower()
        if row.box is not None:
            box = records.checked_boxes(row.box, *size, row.Index)
            target = _place(box, label, boxes, labels, len(listed))
            if target == len(boxes):
                if listed:
                    _check_unlisted(row, size, listed.boxes)
                records.check_region_count(target + 1, row.Index)
                boxes = np.vstack([boxes, box])
                labels.append("")
            labels[target] = labels[target] or label
        (ending, text), given = row.said, row.expressionid or row.id
        records.check_expression(text, f"{row.Index}: the expression")
        own_id = given + ending if given else row.number
        expressions.append(Expression(text, row.split, target, id=own_id))
    return Scene(key, *size, Regions(boxes, tuple(labels)), tuple(expressions), photo), len(listed)


def _on_units(rows: pd.DataFrame, scenes: tuple[Scene, ...]) -> str | None:
    """Without a JSON, all boxes together may tell. What is only likely becomes a note."""
    size_of = {scene.id: (scene.width, scene.height) for scene in scenes}
    boxes, sizes = np.stack([*rows.box]), np.array([size_of[key] for key in rows.image])
    is_beyond = (boxes[:, 2:] > 1.1 * sizes).any(1)
    sides = boxes[:, 2:] - boxes[:, :2]
    fit_as_corners = ((sides > boxes[:, :2]) & (sides <= sizes + 1)).all()
    if fit_as_corners and is_beyond.sum() >= max(2, len(boxes) / 5):
        raise InputError(
            f"{rows.index[is_beyond][0]}: this box and {is_beyond.sum() - 1} more reach far beyond "
            "their photos, but all would fit as corners. Name those x1, y1, x2, y2."
        )
    if len(boxes) < 3:
        return None
    ignores_sizes = np.median(sizes.max(1)) > 1050 or is_beyond.mean() >= 0.05
    note = "The boxes end by 1,000, unlike their photos. If that is thousandths, give pixels."
    return records.on_percent(boxes, sizes) or (
        note if ignores_sizes and boxes.max() <= 1000.5 else None
    )


def read(dataset: Dataset) -> Source:
    """Candidates are the boxes in the COCO JSON `candidates`, if given, and the table's own."""
    path, notes = Path(dataset.name), list[str]()
    rows = _with_boxes(_rows(path), path)
    rows = rows.assign(said=[*map(_expressions, rows.expression, rows.index)]).explode("said")
    rows["number"] = range(len(rows))  # the id of a row that has none
    rows["split"] = _splits(rows, notes).values
    if not any(rows.label):
        for column in rows.filter(regex=_LIKE_A_LABEL):
            notes.append(f"The column {column} is not read. If it holds categories, call it label.")
    listing = Listing(dataset.candidates) if dataset.candidates else None
    by_photo = groupby(rows.sort_values(["image", "number"]).itertuples(), lambda row: row.image)
    scenes, listed = zip(*(_scene(key, [*own], listing) for key, own in by_photo), strict=True)
    boxed = rows.dropna(subset="box")
    if listing:
        notes += listing.notes
        each = zip(scenes, listed, strict=True)
        unlisted = sum(e.target >= count for scene, count in each for e in scene.expressions)
        if any(listed) and 0 < unlisted == len(boxed):
            raise InputError(
                f"No box of {path} is among those of {listing.path.name}. Check their units, or "
                "leave the JSON out with --set candidates=table."
            )
        if unlisted:
            notes.append(
                f"The boxes of {unlisted:,} rows are not in {listing.path.name}, and were "
                "added as candidates."
            )
    elif len(boxed) and (note := _on_units(boxed, scenes)):
        notes.append(note)
    if len(boxed) < len(rows):
        notes.append(
            f"{len(rows) - len(boxed):,} rows have no target. Nothing is learned from them, and a "
            "model is right on one if it says that it found nothing, which the papers' models "
            "never do."
        )
    asked = {(s.id, e.text.lower(), e.target) for s in scenes for e in s.expressions}
    if several := [key for key, n in Counter(each[:2] for each in asked).items() if n > 1]:
        notes.append(
            f"{len(several):,} expressions have several boxes on one photo, first on "
            f"{min(several)[0]}. A model picks one box, so only one of those rows can be right."
        )
    return Source([*scenes], notes=notes)


def from_frame(frame: pd.DataFrame) -> Path:
    """A DataFrame as a table in the work folder. Its photos count from the current folder."""
    text = json_lines(frame.assign(image_folder=frame.get("image_folder", str(Path.cwd()))))
    path = work_dir() / "tables" / f"frame-{digest(text)[:8]}.jsonl"
    if not path.exists() or path.read_text() != text:
        write_text(path, text)
    return path
