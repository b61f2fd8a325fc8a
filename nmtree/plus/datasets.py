"""The datasets that only NMTree+ uses, and the reader of its two joint training sets."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from nmtree.data import family, names, relations
from nmtree.data.archives import DataFile
from nmtree.data.catalog import Dataset, Entry
from nmtree.data.records import Source
from nmtree.plus import coco_small

REGISTRY = {
    names.SMALL: Entry(names.SMALL, coco_small, 485, 14),
    names.JOINT_LARGE: Entry(names.JOINT_LARGE, sys.modules[__name__], 30_956, 9),
    names.JOINT: Entry(names.JOINT, sys.modules[__name__], 31_350, 9),
}


def locate(name: str, root: Path) -> list[DataFile]:
    files = family.locate(name, root)
    return files + coco_small.locate(name, root) if files and name == names.JOINT else files


def find_photos(name: str, root: Path) -> dict[str, os.DirEntry]:
    further = coco_small.find_photos(name, root) if name == names.JOINT else {}
    return family.find_photos(name, root) | further


def read(dataset: Dataset) -> Source:
    """The RefCOCO datasets with `coco_relations`. `refcoco_joint` has the train and val photos of
    `coco_small` too, which come first."""
    found = family.read_all(dataset)
    sources = [found[name] for name in names.JOINED]
    generated = relations.generate(sources, family.evaluated_images(found.values()), plain=True)
    joined = family.join([*sources, generated], dataset.scenes)
    if dataset.name != names.JOINT:
        return joined
    small = Dataset(names.SMALL, dataset.root)
    scenes = coco_small.read(small).scenes if small.present() else []
    scenes = [scene for scene in scenes if scene.picture and scene.expressions[0].split != "test"]
    note = f"Trained on the model-labelled {names.SMALL} too."
    if not scenes:
        note = f"Trained without {names.SMALL}, since its photos were not found."
    return replace(joined, scenes=scenes + joined.scenes, notes=[*joined.notes, note])
