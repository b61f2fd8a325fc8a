"""`coco_small`: model-written expressions for objects of COCO val2017, drawn whatever their size.

RefCOCO refers only to large things. Here each target was drawn evenly among the objects of at least
26 x 26 pixels that have a rival of their category. `coco_small.csv` gives it by that category and
its centre, in thousandths of the photo.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataFile, locate
from nmtree.data.catalog import Dataset
from nmtree.data.coco import read_instances
from nmtree.data.records import Expression, Scene, Source
from nmtree.errors import InputError

EXPRESSIONS = Path(__file__).with_suffix(".csv")
_NEAR = 5  # thousandths, for copies of the annotations that were rounded


def annotations(root: Path, kind: str) -> DataFile | None:
    """val2017's "instances" or "captions"."""
    return locate(f"{kind}_val2017.json", root)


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
    listed, _ = read_instances(file)
    images = {scene.id: scene for scene in listed.scenes}
    table = pd.read_csv(EXPRESSIONS, dtype={"image": str})
    for key, rows in table[table.image.isin(images)].groupby("image"):
        bare = images[str(key)]
        expressions = tuple(
            Expression(text, split, _target(bare, category, x, y, file), id=row, kind=kind)
            for row, _, split, category, x, y, kind, text in rows.itertuples()
        )
        scenes.append(replace(bare, expressions=expressions, picture=picture(bare.id)))
    note = "Model-written and model-labelled, on COCO's boxes; no person checked them."
    return Source(scenes, table.split.value_counts().to_dict(), [note], listed.categories)
