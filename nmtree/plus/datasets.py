"""The datasets that only NMTree+ uses, and the reader of its two joint training sets."""

import sys
from dataclasses import replace
from pathlib import Path

from nmtree.data import family, names, relations
from nmtree.data.catalog import Dataset, Entry, read_family
from nmtree.data.records import Source
from nmtree.plus import coco_small

_SMALL = Entry(
    coco_small,
    size=(485, 14),
    files=["instances_val2017.json"],
    photos=["coco_val"],
    paths=[coco_small.EXPRESSIONS],
)
_LARGE = Dataset(names.RELATIONS).entry._replace(reader=sys.modules[__name__])
_JOINT = _LARGE._replace(
    size=(31_350, 9),
    optional=_LARGE.optional + _SMALL.files,
    photos=_LARGE.photos + _SMALL.photos,
    paths=_LARGE.paths + _SMALL.paths,
)
REGISTRY = {names.SMALL: _SMALL, names.JOINT_LARGE: _LARGE, names.JOINT: _JOINT}


def read(dataset: Dataset) -> Source:
    """The RefCOCO datasets with `coco_relations`. `refcoco_joint` has the train and val photos of
    `coco_small` too, which come first."""
    found = read_family(dataset.root)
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


def of_our_own(root: Path | None) -> list[str]:
    """The datasets that NMTree+'s joint runs are evaluated on, beside people's expressions."""
    small = Dataset(names.SMALL, root)
    return [names.RELATIONS, *([names.SMALL] if small.present() and small.photos() else [])]
