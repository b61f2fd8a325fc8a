"""The COCO JSON beside a user's table, which lists every object of its photos."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile
from nmtree.data.coco import read_instances
from nmtree.data.records import Regions, box_iou, check_region_count
from nmtree.errors import InputError
from nmtree.files import expecting

_SAME_BOX = 0.95


@dataclass(frozen=True)
class Listed:
    """One photo. A file may have an entry for each of its captions, and so several ids."""

    ids: tuple[str, ...]
    sizes: set[tuple[int, int]]
    regions: Regions


def _is_empty(regions: Regions) -> np.ndarray:
    """Some files mark "no target" with such a box."""
    return (regions.boxes[:, 2:] <= regions.boxes[:, :2]).any(1)


def _merged(entries: list[tuple[dict, Regions]], where: str) -> Listed:
    boxes, categories = np.zeros((0, 4), np.float32), list[str]()
    for _, regions in entries:
        check_region_count(len(regions), where)
        is_new = box_iou(regions.boxes, boxes).max(1, initial=0) < _SAME_BOX
        is_new &= ~_is_empty(regions)
        boxes = np.concatenate([boxes, regions.boxes[is_new]])
        categories += [regions.categories[n].lower() for n in np.flatnonzero(is_new)]
        check_region_count(len(boxes), where)
    return Listed(
        ids=tuple(str(image["id"]) for image, _ in entries),
        sizes={(image["width"], image["height"]) for image, _ in entries},
        regions=Regions(boxes, tuple(categories)),
    )


class Listing:
    def __init__(self, path: Path) -> None:
        self.path, self._entries = path, defaultdict(list)
        with expecting("a COCO annotation file", path):
            images, self.categories, self.notes = read_instances(DataFile(path))
            for image, regions in images.values():
                self._entries[image["file_name"].replace("\\", "/")].append((image, regions))
        if empty := sum(int(_is_empty(regions).sum()) for _, regions in images.values()):
            self.notes.append(f"{empty:,} boxes of {path.name} are empty, and are no candidates.")
        self._by_last_part = defaultdict(list)
        for name in self._entries:
            self._by_last_part[Path(name).name].append(name)

    def find(self, photo: str) -> Listed | None:
        """By its path in the table, or by the last part of that where it is unique."""
        last = Path(photo).name
        names = [name for name in (photo, last) if name in self._entries][:1]
        names = names or self._by_last_part.get(last, [])
        if len(names) != 1:
            return None
        return _merged(self._entries[names[0]], f"{self.path}, photo {photo}")

    def regions(self, photo: str, size: tuple[int, int]) -> Regions:
        """`size` is that of the upright photo."""
        if (listed := self.find(photo)) is None:
            raise InputError(f"{self.path} lists no image called {photo!r}.")
        for width, height in listed.sizes - {size}:
            turned = " Its EXIF tag turns it." if (height, width) == size else ""
            raise InputError(
                f"{self.path} has {photo} as {width}x{height}, but the upright photo is "
                f"{size[0]}x{size[1]}, so its boxes cannot be placed.{turned}"
            )
        return listed.regions
