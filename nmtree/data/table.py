"""A user's own dataset: one row an expression, with its image and its box."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmtree.data import table_boxes
from nmtree.data.listing import Listing
from nmtree.data.photos import PhotoFile
from nmtree.data.records import (
    Expression,
    Regions,
    Scene,
    Source,
    check_expression,
    checked_boxes,
    from_xywh,
    split_images,
)
from nmtree.data.spreadsheet import Row, read_numbers, read_rows
from nmtree.errors import InputError, unknown
from nmtree.files import digest, work_dir, write_text

_XYWH, _CORNERS = ("x", "y", "w", "h"), ("x1", "y1", "x2", "y2")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_SPLITS |= {"testa": "testA", "testb": "testB"}


_LIKE_A_LABEL = ("category", "categoryname", "class", "classname", "labels", "object", "type")


class _Entry(NamedTuple):
    where: str
    text: str
    box: np.ndarray | None  # as given, and so not clipped; None if nothing fits
    category: str
    split: str
    id: int | str


class _Photo(NamedTuple):
    file: PhotoFile
    size: tuple[int, int]
    entries: list[_Entry]


def _rows(path: Path) -> list[Row]:
    return read_rows(path, ("image", "expression"))


def _named_photos(rows: list[Row], table: Path) -> Iterator[tuple[str, Path]]:
    """Each row's photo: its name from the table's folder, or the row's own, and its file."""
    found: dict[tuple[str, str], tuple[str, Path]] = {}
    for row in rows:
        given = row.cells.get("imagefolder", ""), row.cells["image"].replace("\\", "/")
        if given not in found:
            folder, name = table.parent / given[0], given[1]
            paths = (os.path.normpath(parent / name) for parent in (folder, folder / "images"))
            if not name or not (path := next(filter(os.path.isfile, paths), None)):
                raise InputError(f"{row.where}: there is no photo {name!r} in {folder}.")
            found[given] = Path(os.path.relpath(path, folder)).as_posix(), Path(path)
        yield found[given]


def find_photos(path: Path) -> dict[str, Path]:
    return {str(photo): photo for _, photo in _named_photos(_rows(path), path)}


def _boxes(path: Path, rows: list[Row]) -> list[np.ndarray | None]:
    """None for a row without a target, whose four cells are empty or zero."""
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    forms = [form for form in (_XYWH, _CORNERS) if set(form) <= set(columns)]
    if len(forms) != 1:
        raise InputError(
            f"{path} needs the columns x, y, w, h or else x1, y1, x2, y2, and not both; "
            f"it has {', '.join(columns)}. Leave them empty in a row that has no target."
        )
    for row in rows:
        if row.cells.get("rotation", "").strip("0.,-"):
            raise InputError(
                f"{row.where}: the box has a rotation. Give the upright box around it."
            )
    given = [n for n, row in enumerate(rows) if any(row.cells.get(name) for name in forms[0])]
    numbers = read_numbers([rows[n] for n in given], forms[0])
    boxes = from_xywh(numbers) if forms[0] == _XYWH else np.array(numbers, np.float32)
    found = {n: box for n, box in zip(given, boxes, strict=True) if box.any()}
    return [found.get(n) for n in range(len(rows))]


def _split(row: Row) -> str:
    name = row.cells.get("split", "")
    if name.lower() not in _SPLITS:
        raise InputError(f"{row.where}: {unknown('split', name, ('train', 'val', 'test'))}")
    return _SPLITS[name.lower()]


def _photos(path: Path, rows: list[Row]) -> dict[str, _Photo]:
    has_splits = any(row.cells.get("split") for row in rows)
    photos: dict[str, _Photo] = {}
    each = zip(rows, _boxes(path, rows), _named_photos(rows, path), strict=True)
    for number, (row, box, (key, file)) in enumerate(each):
        if key not in photos:
            photos[key] = _Photo(PhotoFile(file), PhotoFile(file).size(), [])
        elif photos[key].file.path != file:
            raise InputError(f"{row.where}: two different files are both called {key!r}.")
        entry = _Entry(
            where=row.where,
            text=check_expression(row.cells["expression"], f"{row.where}: the expression"),
            box=box,
            category=row.cells.get("label", "").lower(),
            split=_split(row) if has_splits else "",
            id=row.cells.get("expressionid") or row.cells.get("id") or number,
        )
        photos[key].entries.append(entry)
    return dict(sorted(photos.items()))


def _assign_splits(photos: dict[str, _Photo], notes: list[str]) -> dict[str, str]:
    """What the training rows of each image become, where the table names no validation rows.

    Copies of a photo under several names count as one.
    """
    first_copy: dict[str, str] = {}
    original = {key: first_copy.setdefault(p.file.digest(), key) for key, p in photos.items()}
    used: dict[str, set[str]] = defaultdict(set)
    for key, photo in photos.items():
        used[original[key]].update(entry.split for entry in photo.entries)
    named, moved = set().union(*used.values()), dict[str, str]()
    if shared := [key for key, splits in used.items() if "train" in splits and len(splits) > 1]:
        copies = [key for key in photos if original[key] != key and original[key] in shared]
        same = f" {copies[0]} is the same photo as {original[copies[0]]}." if copies else ""
        notes.append(f"{len(shared)} photos have both training and evaluation rows.{same}")
    if named == {""}:
        notes.append("The table names no splits: a tenth of its photos is val, and a tenth test.")
        moved = split_images(used)
    elif "train" in named and "val" not in named:
        notes.append("The table has no val rows: a tenth of its training photos stands in.")
        moved = split_images([key for key in used if "train" in used[key]], ("val",))
    return {key: moved[original[key]] for key in photos if original[key] in moved}


def _scene(key: str, photo: _Photo, listed: Regions, moved: str | None) -> Scene:
    regions, expressions = listed, []
    for entry in photo.entries:
        split = moved if moved and entry.split in ("", "train") else entry.split
        if entry.box is None:
            expressions.append(Expression(entry.text, split, -1, id=entry.id))
            continue
        box = checked_boxes(entry.box, *photo.size, entry.where)[0]
        target = table_boxes.place(box, entry.category, regions, len(listed))
        if target is None:
            table_boxes.check_unlisted(entry.box, photo.size, listed, entry.where)
            target = len(regions)
            regions = table_boxes.with_box(regions, box, entry.category, entry.where)
        elif entry.category and not regions.categories[target]:
            categories = list(regions.categories)
            categories[target] = entry.category
            regions = replace(regions, categories=tuple(categories))
        expressions.append(Expression(entry.text, split, target, id=entry.id))
    return Scene(key, *photo.size, regions, tuple(expressions), photo.file)


def _on_several_boxes(scenes: list[Scene]) -> Iterator[str]:
    asked = {(s.id, e.text.lower(), e.target) for s in scenes for e in s.expressions}
    counts = Counter((photo, text) for photo, text, _ in asked)
    if several := sorted(photo for (photo, _), count in counts.items() if count > 1):
        yield (
            f"{len(several):,} expressions have several boxes on one photo, first on {several[0]}. "
            "A model picks one box, so only one of those rows can be right."
        )


def _on_unlisted(scenes: list[Scene], listed: list[Regions], table: Path, file: Path) -> list[str]:
    added = [
        e.target >= len(r)
        for s, r in zip(scenes, listed, strict=True)
        for e in s.expressions
        if e.target >= 0
    ]
    if added and all(added) and any(map(len, listed)):
        raise InputError(
            f"No box of {table} is among those of {file.name}. Check their units, or leave the "
            "JSON out with --set candidates=table."
        )
    note = f"The boxes of {sum(added):,} rows are not in {file.name}, and were added as candidates."
    return [note] if any(added) else []


def read(path: Path, candidates: Path | None) -> Source:
    """Candidates are the boxes in the COCO JSON `candidates`, if given, and the table's own."""
    rows, notes = _rows(path), list[str]()
    photos = _photos(path, rows)
    moved = _assign_splits(photos, notes)
    if other := [c for c in _LIKE_A_LABEL if c in rows[0].cells and "label" not in rows[0].cells]:
        notes.append(f"The column {other[0]} is not read. If it holds categories, call it label.")
    if candidates:
        listing = Listing(candidates)
        listed = [listing.regions(key, photo.size) for key, photo in photos.items()]
    else:
        listed = [Regions(np.zeros((0, 4), np.float32), ())] * len(photos)
    scenes = [
        _scene(key, photo, regions, moved.get(key))
        for (key, photo), regions in zip(photos.items(), listed, strict=True)
    ]
    if candidates:
        notes += listing.notes + _on_unlisted(scenes, listed, path, candidates)
    elif each := [
        (e.box, p.size, e.where) for p in photos.values() for e in p.entries if e.box is not None
    ]:
        boxes, sizes, where = zip(*each, strict=True)
        notes += filter(None, [table_boxes.check_columns(np.array(boxes), np.array(sizes), where)])
    if absent := sum(e.target < 0 for scene in scenes for e in scene.expressions):
        notes.append(
            f"{absent:,} rows have no target. Nothing is learned from them, and a model is right "
            "on one if it says that it found nothing, which the papers' models never do."
        )
    return Source(scenes, notes=[*notes, *_on_several_boxes(scenes)])


def from_frame(frame: Any) -> Path:
    """A DataFrame as a table in the work folder. Its photos count from the current folder."""
    rows = json.loads(frame.to_json(orient="records", default_handler=str))
    text = "".join(json.dumps({"image_folder": str(Path.cwd())} | row) + "\n" for row in rows)
    path = work_dir() / "tables" / f"frame-{digest(text)[:8]}.jsonl"
    if not path.exists() or path.read_text() != text:
        write_text(path, text)
    return path
