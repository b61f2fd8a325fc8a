"""COCO's annotation files, as the datasets and annotation tools write them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nmtree.data.archives import DataFile
from nmtree.data.records import Regions, clipped, from_xywh
from nmtree.errors import InputError
from nmtree.files import expecting

type _Entry = dict[str, Any]


class Instances(NamedTuple):
    images: dict[str, tuple[_Entry, Regions]]
    categories: dict[int, str]
    notes: list[str]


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


def _on_strays(
    annotations: list[_Entry], field: str, known: dict[str, Any], fate: str, file: DataFile
) -> Iterator[str]:
    strays = [a[field] for a in annotations if field in a and _key(a[field]) not in known]
    if known and strays:
        yield (
            f"{len(strays):,} boxes of {file.path.name} have an unknown {field}, such as "
            f"{strays[0]!r}, and {fate}."
        )


def read_instances(file: DataFile) -> Instances:
    """Each image's entry with all its annotations, crowds included."""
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
                clipped(from_xywh([*map(_upright, found)]), image["width"], image["height"]),
                categories=tuple(names.get(_key(a.get("category_id")), "") for a in found),
                ids=tuple(a["id"] for a in found),
                masks=tuple(a.get("segmentation") or None for a in found),
                crowds=tuple(number for number, a in enumerate(found) if a.get("iscrowd")),
            )
            images[key] = image, regions
        notes = [
            *_on_strays(annotations, "image_id", entries, "are left out", file),
            *_on_strays(annotations, "category_id", names, "so no label", file),
        ]
    return Instances(images, {own["id"]: own["name"] for own in categories.values()}, notes)
