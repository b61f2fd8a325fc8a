"""COCO's annotation files, as the datasets and annotation tools write them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nmtree.data.archives import DataFile
from nmtree.data.records import Regions, box_iou, check_region_count, clipped, to_corners
from nmtree.errors import InputError
from nmtree.files import expecting

type _Entry = dict[str, Any]
_SAME_BOX = 0.95  # in IoU


def _key(number: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(number).strip().removesuffix(".0")


def _by_id(entries: Iterable[_Entry], name: str, file: DataFile) -> dict[str, _Entry]:
    found: dict[str, _Entry] = {}
    for entry in entries:
        first = found.setdefault(_key(entry["id"]), entry)
        if first.get(name) != entry.get(name):
            raise InputError(
                f"{file} gives the id {entry['id']} to both {first.get(name)} and "
                f"{entry.get(name)}, so their boxes cannot be told apart. Number them anew."
            )
    return found


def _upright(annotation: _Entry) -> list[float]:
    """Its x, y, w, h; for a box that CVAT has turned about its centre, those of the box around."""
    attributes = annotation.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    if not (degrees := float(degrees or annotation.get("rotation") or 0)):
        return annotation["bbox"]
    x, y, width, height = map(float, annotation["bbox"])
    cosine, sine = (abs(each(math.radians(degrees))) for each in (math.cos, math.sin))
    across, down = cosine * width + sine * height, sine * width + cosine * height
    return [x + (width - across) / 2, y + (height - down) / 2, across, down]


def read_instances(
    file: DataFile,
) -> tuple[dict[str, tuple[_Entry, Regions]], dict[int, str], list[str]]:
    """Each image's entry with all its annotations, crowds included; the categories; and notes."""
    content = file.json()
    with expecting("a COCO annotation file", file):
        categories = _by_id(content.get("categories", []), "name", file)
        names = {key: category["name"] for key, category in categories.items()}
        entries, annotations = _by_id(content["images"], "file_name", file), content["annotations"]
        by_image = defaultdict(list)
        for number, annotation in enumerate(annotations):
            by_image[_key(annotation["image_id"])].append({"id": number, **annotation})
        images = {}
        for key, image in entries.items():
            found = sorted(by_image[key], key=lambda a: (isinstance(a["id"], str), a["id"]))
            regions = Regions(
                clipped(to_corners([*map(_upright, found)]), image["width"], image["height"]),
                categories=tuple(names.get(_key(a.get("category_id")), "") for a in found),
                ids=tuple(a["id"] for a in found),
                masks=tuple(a.get("segmentation") or None for a in found),
                crowds=tuple(number for number, a in enumerate(found) if a.get("iscrowd")),
            )
            images[key] = image, regions
        notes = []
        for field, known, fate in (
            ("image_id", entries, "are left out"),
            ("category_id", names, "so no label"),
        ):
            strays = [a[field] for a in annotations if field in a and _key(a[field]) not in known]
            if known and strays:
                notes.append(
                    f"{len(strays):,} boxes of {file.path.name} have an unknown {field}, such as "
                    f"{strays[0]!r}, and {fate}."
                )
    return images, {own["id"]: own["name"] for own in categories.values()}, notes


def _is_empty(regions: Regions) -> np.ndarray:
    """Some files mark "no target" with such a box."""
    return (regions.boxes[:, 2:] <= regions.boxes[:, :2]).any(1)


class Listing:
    """The COCO JSON beside a user's table, which lists every object of its photos.

    It may have an entry for each of a photo's captions, and so several ids for one photo.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_path, self._by_name = defaultdict(list), defaultdict(set)
        with expecting("a COCO annotation file", path):
            images, self.categories, self.notes = read_instances(DataFile(path))
            for image, regions in images.values():
                name = image["file_name"].replace("\\", "/")
                self._by_path[name].append((image, regions))
                self._by_name[Path(name).name].add(name)
        if empty := sum(_is_empty(regions).sum() for _, regions in images.values()):
            self.notes.append(f"{empty:,} boxes of {path.name} are empty, and are no candidates.")

    def _entries(self, photo: str) -> list[tuple[_Entry, Regions]]:
        """By its path in the table, or by the last part of that where it is unique."""
        last = Path(photo).name
        unique = self._by_name[last] if len(self._by_name[last]) == 1 else ()
        return next(filter(None, map(self._by_path.get, [photo, last, *unique])), [])

    def ids(self, photo: str) -> list[str]:
        return [str(image["id"]) for image, _ in self._entries(photo)]

    def regions(self, photo: str, size: tuple[int, int]) -> Regions:
        """`size` is that of the upright photo."""
        if not self._entries(photo):
            raise InputError(f"{self.path} lists no image called {photo!r}.")
        boxes, categories = to_corners([]), list[str]()
        for image, regions in self._entries(photo):
            width, height = image["width"], image["height"]
            if (width, height) != size:
                turned = " Its EXIF tag turns it." if (height, width) == size else ""
                raise InputError(
                    f"{self.path} has {photo} as {width}x{height}, but the upright photo is "
                    f"{size[0]}x{size[1]}, so its boxes cannot be placed.{turned}"
                )
            is_new = box_iou(regions.boxes, boxes).max(1, initial=0) < _SAME_BOX
            kept = np.flatnonzero(is_new & ~_is_empty(regions))
            boxes = np.concatenate([boxes, regions.boxes[kept]])
            categories += [regions.categories[number].lower() for number in kept]
            check_region_count(len(boxes), f"{self.path}, photo {photo}")
        return Regions(boxes, tuple(categories))
