"""A user's own dataset: one row an expression, with its image and its box."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nmtree.data.archives import DataFile
from nmtree.data.photos import PhotoFile
from nmtree.data.records import (
    Expression,
    Regions,
    Scene,
    Source,
    box_iou,
    check_expression,
    check_region_count,
    checked_boxes,
    from_xywh,
    split_images,
)
from nmtree.data.refer import read_instances
from nmtree.data.spreadsheet import Row, read_numbers, read_rows
from nmtree.errors import InputError, unknown
from nmtree.runtime.files import expecting

_XYWH, _CORNERS = ("x", "y", "w", "h"), ("x1", "y1", "x2", "y2")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_SPLITS |= {"testa": "testA", "testb": "testB"}


class _Entry(NamedTuple):
    text: str
    box: np.ndarray
    category: str
    split: str
    id: int | str


def _rows(path: Path) -> list[Row]:
    return read_rows(path, ("image", "expression"))


def _photo(row: Row, folder: Path) -> Path:
    name = row.cells.get("image", "").replace("\\", "/")
    for parent in (folder, folder / "images"):
        if name and os.path.isfile(parent / name):
            return Path(os.path.normpath(parent / name))
    raise InputError(f"{row.where}: there is no photo {name!r} in {folder}.")


def find_photos(path: Path) -> dict[str, Path]:
    return {str(photo): photo for photo in (_photo(row, path.parent) for row in _rows(path))}


def _boxes(path: Path, rows: list[Row]) -> np.ndarray:
    forms = [form for form in (_XYWH, _CORNERS) if set(form) <= set(rows[0].cells)]
    if len(forms) != 1:
        raise InputError(
            f"{path} needs the columns x, y, w, h or else x1, y1, x2, y2, and not both; "
            f"it has {', '.join(rows[0].cells)}."
        )
    numbers = read_numbers(rows, forms[0])
    return from_xywh(numbers) if forms[0] == _XYWH else np.array(numbers, np.float32)


def _split(row: Row) -> str:
    name = row.cells.get("split", "")
    if name.lower() not in _SPLITS:
        raise InputError(f"{row.where}: {unknown('split', name, ('train', 'val', 'test'))}")
    return _SPLITS[name.lower()]


def _assign_splits(photos: dict[str, list[_Entry]], notes: list[str]) -> dict[str, str]:
    """What the training rows of each image become, where the table names no validation rows."""
    used = {key: {entry.split for entry in entries} for key, entries in photos.items()}
    named = set().union(*used.values())
    if shared := sum("train" in splits and len(splits) > 1 for splits in used.values()):
        notes.append(f"{shared} photos have both training and evaluation rows.")
    if named == {""}:
        notes.append("The table names no splits: a tenth of its photos is val, and a tenth test.")
        return split_images(photos)
    if "train" in named and "val" not in named:
        notes.append("The table has no val rows: a tenth of its training photos stands in.")
        return split_images([key for key in photos if "train" in used[key]], ("val",))
    return {}


def _listed_regions(path: Path) -> dict[str, Regions]:
    """A COCO JSON's regions by file name, and by the name's last part where that is unique."""
    with expecting("a COCO annotation file", path):
        images = read_instances(DataFile(path)).images.values()
        named = {image["file_name"].replace("\\", "/"): regions for image, regions in images}
    last = defaultdict(list)
    for name, regions in named.items():
        last[Path(name).name].append(regions)
    return {name: found[0] for name, found in last.items() if len(found) == 1} | named


def _place(entry: _Entry, boxes: list[np.ndarray], categories: list[str], least_iou: float) -> int:
    """The region that the row refers to, added if it is new."""
    overlap = box_iou(entry.box[None], np.array(boxes).reshape(-1, 4))[0]
    if overlap.max(initial=0) < least_iou:
        boxes.append(entry.box)
        categories.append(entry.category)
        return len(boxes) - 1
    categories[overlap.argmax()] = categories[overlap.argmax()] or entry.category
    return int(overlap.argmax())


def read(path: Path, candidates: Path | None) -> Source:
    """Candidates are the boxes in the COCO JSON `candidates`, if given, and the table's own."""
    rows = _rows(path)
    has_splits = any(row.cells.get("split") for row in rows)
    photos: dict[str, list[_Entry]] = defaultdict(list)
    files: dict[str, tuple[PhotoFile, tuple[int, int]]] = {}
    for number, (row, box) in enumerate(zip(rows, _boxes(path, rows), strict=True)):
        photo = PhotoFile(_photo(row, path.parent))
        key = Path(os.path.relpath(photo.path, path.parent)).as_posix()
        if key not in files:
            files[key] = photo, photo.size()
        text = check_expression(row.cells.get("expression", ""), f"{row.where}: the expression")
        inside = checked_boxes(box, *files[key][1], row.where)[0]
        entry = _Entry(
            text=text,
            box=inside,
            category=row.cells.get("label", "").lower(),
            split=_split(row) if has_splits else "",
            id=row.cells.get("expressionid") or row.cells.get("id") or number,
        )
        photos[key].append(entry)

    notes: list[str] = []
    moved = _assign_splits(photos, notes)
    listed = _listed_regions(candidates) if candidates else {}
    scenes = []
    for key, entries in sorted(photos.items()):
        others = listed.get(key, listed.get(Path(key).name))
        if candidates and others is None:
            raise InputError(f"{candidates} lists no image called {key!r}.")
        boxes = list(others.boxes) if others else []
        categories = [name.lower() for name in others.categories] if others else []
        expressions = []
        for entry in entries:
            target = _place(entry, boxes, categories, least_iou=0.7 if candidates else 0.95)
            split = moved.get(key, entry.split) if entry.split in ("", "train") else entry.split
            expressions.append(Expression(entry.text, split, target, id=entry.id))
        check_region_count(len(boxes), f"{path}, photo {key}")
        regions = Regions(np.array(boxes, np.float32), tuple(categories))
        scenes.append(Scene(key, *files[key][1], regions, tuple(expressions), files[key][0]))
    return Source(scenes, notes=notes)
