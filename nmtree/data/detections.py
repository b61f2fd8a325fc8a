"""Detections made elsewhere: COCO results, or MAttNet's `dets.json` and `masks.json`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from nmtree.data.records import Regions, Scene, check_region_count, clipped, from_xywh
from nmtree.errors import InputError
from nmtree.runtime.files import expecting, read_json


def read(path: Path, scenes: Sequence[Scene], categories: dict[int, str]) -> list[Regions]:
    """Each scene's detections, all of them. MAttNet's keep their `h5_id` as id."""
    by_image, result = defaultdict(list), []
    with expecting("a list of detections", path):
        for entry in read_json(path):
            by_image[str(entry["image_id"])].append(entry)
        for scene in scenes:
            found, where = by_image.get(scene.id, []), f"{path}, image {scene.id}"
            check_region_count(len(found), where)
            boxes = from_xywh([e["box"] if "box" in e else e["bbox"] for e in found])
            if not (boxes[:, 2:] >= boxes[:, :2]).all():
                raise InputError(f"{where}: a box holds NaN or has a negative size.")
            if found and boxes.max() <= 1.5:
                raise InputError(f"{where}: the boxes look normalised to 0..1; give pixels.")
            kinds = [(e.get("category_name"), e.get("category_id", "")) for e in found]
            masks = tuple(e.get("rle") or e.get("segmentation") for e in found)
            regions = Regions(
                clipped(boxes, scene.width, scene.height),
                categories=tuple(name or categories.get(key, str(key)) for name, key in kinds),
                ids=tuple(e["h5_id"] for e in found if "h5_id" in e),
                masks=masks if any(masks) else (),
            )
            result.append(regions)
    if scenes and not any(result):
        raise InputError(f"{path} has no detection for any image of this dataset.")
    return result
