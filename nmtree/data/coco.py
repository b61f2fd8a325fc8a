"""COCO's annotation files, as the datasets and annotation tools write them."""

import math
from collections import Counter, defaultdict
from itertools import compress
from os.path import basename
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile
from nmtree.data.records import (
    Regions,
    Scene,
    Source,
    box_iou,
    check_region_count,
    clipped,
    is_empty,
    to_corners,
)
from nmtree.errors import InputError
from nmtree.files import expecting

_SAME_BOX = 0.95  # in IoU


def _key(number: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(number).strip().removesuffix(".0")


def _by_id(entries: list[dict], name: str, file: DataFile) -> dict[str, dict]:
    found: dict[str, dict] = {}
    for entry in entries:
        first = found.setdefault(_key(entry["id"]), entry)
        if first.get(name) != entry.get(name):
            raise InputError(
                f"{file} gives the id {entry['id']} to both {first.get(name)} and "
                f"{entry.get(name)}, so their boxes cannot be told apart. Number them anew."
            )
    return found


def _upright(annotation: dict) -> list[float]:
    """Its x, y, w, h; for a box that CVAT has turned about its centre, those of the box around."""
    attributes = annotation.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    angle = math.radians(float(degrees or annotation.get("rotation") or 0))
    x, y, width, height = map(float, annotation["bbox"])
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    across, down = cosine * width + sine * height, sine * width + cosine * height
    return [x + (width - across) / 2, y + (height - down) / 2, across, down]


def read_instances(file: DataFile) -> tuple[Source, dict[str, dict]]:
    """Each image with all its annotations, crowds included; and the file's entry for each."""
    content, source = file.json(), Source([])
    with expecting("a COCO annotation file", file):
        categories = _by_id(content.get("categories", []), "name", file)
        names = {key: own["name"] for key, own in categories.items()}
        source.categories = {own["id"]: own["name"] for own in categories.values()}
        images, annotations = _by_id(content["images"], "file_name", file), content["annotations"]
        by_image = defaultdict(list)
        for number, annotation in enumerate(annotations):
            by_image[_key(annotation["image_id"])].append({"id": number} | annotation)
        for key, image in images.items():
            size = image["width"], image["height"]
            found = sorted(by_image[key], key=lambda a: (isinstance(a["id"], str), a["id"]))
            regions = Regions(
                clipped(to_corners([*map(_upright, found)]), *size),
                categories=tuple(names.get(_key(a.get("category_id")), "") for a in found),
                ids=tuple(a["id"] for a in found),
                masks=tuple(a.get("segmentation") or None for a in found),
                crowds=tuple(number for number, a in enumerate(found) if a.get("iscrowd")),
            )
            source.scenes.append(Scene(key, *size, regions))
    for field, known, fate in (
        ("image_id", images, "are left out"),
        ("category_id", names, "so no label"),
    ):
        strays = [a[field] for a in annotations if field in a and _key(a[field]) not in known]
        if known and strays:
            source.notes.append(
                f"{len(strays):,} boxes of {file.path.name} have an unknown {field}, such as "
                f"{strays[0]!r}, and {fate}."
            )
    return source, images


class Listing:
    """The COCO JSON beside a user's table, which lists every object of its photos.

    It may have an entry for each of a photo's captions, and so several ids for one photo.
    """

    def __init__(self, path: Path) -> None:
        source, images = read_instances(DataFile(path))
        self.path, self.categories, self.notes = path, source.categories, source.notes
        by_path = defaultdict(list)
        with expecting("a COCO annotation file", path):
            for scene in source.scenes:
                by_path[images[scene.id]["file_name"].replace("\\", "/")].append(scene)
        counts = Counter(map(basename, by_path))
        self._by_name = {basename(n): own for n, own in by_path.items() if counts[basename(n)] == 1}
        self._by_name |= by_path
        if empty := sum(is_empty(scene.regions.boxes).sum() for scene in source.scenes):
            self.notes.append(f"{empty:,} boxes of {path.name} are empty, and are no candidates.")

    def _entries(self, photo: str) -> list[Scene]:
        """By its path in the table, or by the last part of that where it is unique."""
        return self._by_name.get(photo) or self._by_name.get(basename(photo), [])

    def ids(self, photo: str) -> list[str]:
        return [scene.id for scene in self._entries(photo)]

    def regions(self, photo: str, size: tuple[int, int]) -> Regions:
        """`size` is that of the upright photo. Some files mark "no target" with an empty box."""
        if not self._entries(photo):
            raise InputError(f"{self.path} lists no image called {photo!r}.")
        boxes, categories = to_corners([]), list[str]()
        for scene in self._entries(photo):
            width, height, own = scene.width, scene.height, scene.regions
            if (width, height) != size:
                turned = " Its EXIF tag turns it." if (height, width) == size else ""
                raise InputError(
                    f"{self.path} has {photo} as {width}x{height}, but the upright photo is "
                    f"{size[0]}x{size[1]}, so its boxes cannot be placed.{turned}"
                )
            is_kept = (box_iou(own.boxes, boxes) < _SAME_BOX).all(1) & ~is_empty(own.boxes)
            boxes = np.vstack([boxes, own.boxes[is_kept]])
            categories += compress(own.categories, is_kept)
            check_region_count(len(boxes), f"{self.path}, photo {photo}")
        return Regions(boxes, tuple(map(str.lower, categories)))
