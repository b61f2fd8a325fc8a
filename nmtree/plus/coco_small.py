"""`coco_small`: model-written expressions for objects of COCO val2017, drawn whatever their size.

RefCOCO refers only to large things. Here each target was drawn evenly among the objects of at least
26 x 26 pixels that have a rival of their category. `coco_small.csv` gives it by that category and
its centre, in thousandths of the photo.
"""

import os
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile, Download, find, jpegs
from nmtree.data.catalog import Dataset
from nmtree.data.coco import read_instances
from nmtree.data.records import Expression, Scene, Source
from nmtree.errors import InputError

ARCHIVE, PHOTOS = "annotations_trainval2017.zip", "coco/val2017"
EXPRESSIONS = Path(__file__).with_suffix(".csv")
_HOST = "http://images.cocodataset.org"
_NEAR = 5  # thousandths, for copies of the annotations that were rounded


def annotations(root: Path, kind: str) -> DataFile | None:
    """val2017's "instances" or "captions"."""
    name = f"{kind}_val2017.json"
    files = find(name, [root / "coco/annotations"]) or find(name, [root / "coco"], ARCHIVE, False)
    return files[0] if files else None


def locate(_name: str, root: Path) -> list[DataFile]:
    file = annotations(root, "instances")
    return [file, DataFile(EXPRESSIONS)] if file else []


def find_photos(_name: str, root: Path) -> dict[str, os.DirEntry]:
    return {file.name[:-4].lstrip("0"): file for file in jpegs(root, [PHOTOS])}


def downloads(dataset: Dataset) -> list[Download]:
    archive = Download(f"{_HOST}/annotations/{ARCHIVE}", "coco", "_val2017.json")
    return [] if dataset.present() else [archive]


def photo_downloads(_dataset: Dataset, ids: list[str]) -> list[Download]:
    return [Download(f"{_HOST}/val2017/{int(key):012}.jpg", PHOTOS) for key in ids]


def _target(scene: Scene, category: str, x: int, y: int, file: DataFile) -> int:
    centres = 1000 * scene.relative_boxes.reshape(-1, 2, 2).mean(1)
    distances = np.abs(centres - [x, y]).max(1)
    distances[[name != category for name in scene.regions.categories]] = np.inf
    if distances.min(initial=np.inf) > _NEAR:
        raise InputError(f"{file} is not COCO's own: it lacks a {category} of image {scene.id}.")
    return int(distances.argmin())


def read(dataset: Dataset) -> Source:
    """Those of its images that the annotations have."""
    import pandas as pd  # slow to load

    file, picture, scenes = dataset.files()[0], dataset.pictures(), []
    images, categories, _ = read_instances(file)
    table = pd.read_csv(EXPRESSIONS, dtype={"image": str})
    for key, rows in table[table.image.isin(images)].groupby("image"):
        entry, regions = images[str(key)]
        size = entry["width"], entry["height"]
        bare = Scene(str(key), *size, regions)
        expressions = tuple(
            Expression(text, split, _target(bare, category, x, y, file), id=row, kind=kind)
            for row, _, split, category, x, y, kind, text in rows.itertuples()
        )
        scenes.append(Scene(str(key), *size, regions, expressions, picture(str(key))))
    note = "Model-written and model-labelled, on COCO's boxes; no person checked them."
    return Source(scenes, table.split.value_counts().to_dict(), [note], categories)
