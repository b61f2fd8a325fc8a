"""`coco_small`: model-written expressions for objects of COCO val2017, drawn whatever their size.

RefCOCO refers only to large things. Here each target was drawn evenly among the objects of at least
26 x 26 pixels that have a rival of their category. `coco_small.csv` gives it by that category and
its centre, in thousandths of the photo.
"""

from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile, find
from nmtree.data.coco import read_instances
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Expression, Scene, Source
from nmtree.errors import InputError

ARCHIVE, PHOTOS = "annotations_trainval2017.zip", "coco/val2017"
EXPRESSIONS = Path(__file__).with_suffix(".csv")
_NEAR = 5  # thousandths, for copies of the annotations that were rounded


def annotations(root: Path, kind: str) -> DataFile | None:
    """val2017's "instances" or "captions"."""
    return find(f"{kind}_val2017.json", [root / "coco/annotations"], [root / "coco" / ARCHIVE])


def locate(root: Path) -> list[DataFile]:
    return [file] if (file := annotations(root, "instances")) else []


def find_photos(root: Path) -> dict[str, Path]:
    paths = (root / PHOTOS).glob("[0-9]" * 12 + ".jpg")
    return {str(int(path.stem)): path for path in paths}


def _target(scene: Scene, category: str, x: int, y: int, file: DataFile) -> int:
    centres = 1000 * scene.relative_boxes.reshape(-1, 2, 2).mean(1)
    distances = np.abs(centres - [x, y]).max(1)
    distances[[name != category for name in scene.regions.categories]] = np.inf
    if distances.min(initial=np.inf) > _NEAR:
        raise InputError(f"{file} is not COCO's own: it lacks a {category} of image {scene.id}.")
    return int(distances.argmin())


def read(files: list[DataFile], root: Path) -> Source:
    """Those of its images that the annotations have."""
    import pandas as pd  # slow to load

    instances, photos, scenes = read_instances(files[0]), find_photos(root), []
    table = pd.read_csv(EXPRESSIONS, dtype={"image": str})
    for key, rows in table[table.image.isin(instances.images)].groupby("image"):
        (entry, regions), photo = instances.images[str(key)], photos.get(str(key))
        size, picture = (
            (entry["width"], entry["height"]),
            PhotoFile(photo, False) if photo else None,
        )
        bare = Scene(str(key), *size, regions)
        expressions = tuple(
            Expression(text, split, _target(bare, category, x, y, files[0]), id=row, kind=kind)
            for row, _, split, category, x, y, kind, text in rows.itertuples()
        )
        scenes.append(Scene(str(key), *size, regions, expressions, picture))
    note = "Model-written and model-labelled, on COCO's boxes; no person checked them."
    return Source(scenes, table.split.value_counts().to_dict(), [note], instances.categories)
