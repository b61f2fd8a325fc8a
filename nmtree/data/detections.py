"""Detections made elsewhere: COCO results, or MAttNet's `dets.json` and `masks.json`."""

import re
from collections import defaultdict
from pathlib import Path

from nmtree.data.records import Regions, Scene, check_region_count, clipped, to_corners
from nmtree.errors import InputError
from nmtree.files import expecting, read_json


def _spellings(name: str, numbered: bool) -> list[str]:
    """An image's id or file name; then that without its folder, its suffix, and all but digits."""
    path = Path(name.replace("\\", "/"))
    digits = re.search(r"0*(\d+)$", path.stem) if numbered else None
    return [name, path.name, path.stem, digits[1] if digits else name]


def _by_scene(entries: list[dict], scenes: list[Scene], ids: dict[str, str]) -> dict:
    owners, found = defaultdict(set), defaultdict(list)
    for scene in scenes:
        is_coco_name = re.fullmatch(r"(COCO_\w+_)?\d+", Path(scene.id).stem)
        for name in _spellings(scene.id, numbered=bool(is_coco_name) and not ids):
            owners[name].add(scene.id)
    known = {name: min(own) for name, own in owners.items() if len(own) == 1}
    known |= ids | {scene.id: scene.id for scene in scenes}
    for entry in entries:
        name = str(entry.get("file_name") or entry["image_id"])
        spellings = _spellings(name, numbered=all(scene.id.isdigit() for scene in scenes[:1]))
        found[next(filter(None, map(known.get, spellings)), None)].append(entry)
    return found


def _category(entry: dict, categories: dict[int, str], where: str) -> str:
    if name := entry.get("category_name") or entry.get("label"):
        return str(name)
    key = entry.get("category_id", "")
    key = next((own for own in categories if str(own) == str(key)), key)
    if categories and key != "" and key not in categories:
        raise InputError(
            f"{where}: category {key!r} is not this dataset's, whose ids run from "
            f"{min(categories)} to {max(categories)}. Use its ids, or give category_name."
        )
    return categories.get(key, str(key))


def _regions(found: list[dict], scene: Scene, categories: dict[int, str], where: str) -> Regions:
    check_region_count(len(found), where)
    boxes = to_corners([e["box"] if "box" in e else e["bbox"] for e in found])
    if not (boxes[:, 2:] >= boxes[:, :2]).all():
        raise InputError(f"{where}: a box holds NaN or has a negative size.")
    if found and boxes.max() <= 1.5:
        raise InputError(f"{where}: the boxes look normalised to 0..1; give pixels.")
    if (boxes[:, 2:] > [1.4 * scene.width, 1.4 * scene.height]).any():
        raise InputError(
            f"{where}: a box reaches far beyond the {scene.width}x{scene.height} image. "
            "Give x, y, width and height, in pixels of that size."
        )
    masks = tuple(e.get("rle") or e.get("segmentation") for e in found)
    return Regions(
        clipped(boxes, scene.width, scene.height),
        categories=tuple(_category(entry, categories, where) for entry in found),
        ids=tuple(e["h5_id"] for e in found if "h5_id" in e),
        masks=masks if any(masks) else (),
    )


def read(
    path: Path,
    scenes: list[Scene],
    categories: dict[int, str],
    ids: dict[str, str] | None = None,
) -> list[Regions]:
    """Each scene's detections, all of them. `ids` leads from a table's COCO ids to its scenes."""
    with expecting("a list of detections", path):
        entries = read_json(path)
        found = _by_scene(entries, scenes, ids or {})
        result = [_regions(found[s.id], s, categories, f"{path}, image {s.id}") for s in scenes]
        if scenes and not any(result):
            first = f"; it has ids such as {entries[0]['image_id']!r}" if entries else ""
            raise InputError(
                f"{path} has no detection for any image of this dataset, such as "
                f"{scenes[0].id!r}{first}."
            )
    return result
