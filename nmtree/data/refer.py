"""RefCOCO, RefCOCO+ and RefCOCOg, and the COCO photos under them."""

import os
import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NoReturn

from nmtree.data.archives import DataFile, find
from nmtree.data.coco import read_instances
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Expression, Scene, Source, split_images
from nmtree.errors import InputError
from nmtree.files import expecting

# dataset: its archive, and who split it
ARCHIVES = {
    "refcoco": ("refcoco", "unc"),
    "refcoco+": ("refcoco+", "unc"),
    "refcocog": ("refcocog", "umd"),
    "refcocog_google": ("refcocog", "google"),
}
OFFICIAL = {
    "refcoco": {"train": 120_624, "val": 10_834, "testA": 5_657, "testB": 5_095},
    "refcoco+": {"train": 120_191, "val": 10_758, "testA": 5_726, "testB": 4_889},
    "refcocog": {"train": 80_512, "val": 4_896, "test": 9_602},
    "refcocog_google": {"train": 85_474, "val": 9_536},
}
PHOTO_FOLDERS = [
    f"{repository}{parent}{year}"
    for year in ("train2014", "train2017")
    for repository in ("", "refer/", "refer/data/")
    for parent in ("", "coco/", "images/", "coco/images/", "images/mscoco/images/")
]


def locate(name: str, root: Path) -> list[DataFile]:
    """The dataset's refs and instances, or nothing."""
    archive, split_by = ARCHIVES[name]
    parents = [root, root / "refer", root / "refer" / "data"]
    folders = [parent / archive for parent in parents]
    zips = [parent / f"{archive}.zip" for parent in parents]
    files = [find(file, folders, zips) for file in (f"refs({split_by}).p", "instances.json")]
    return [file for file in files if file] if all(files) else []


def find_photos(root: Path) -> dict[str, Path]:
    """COCO's photos by image id, under their names of 2014 or of 2017."""
    found: dict[str, Path] = {}
    for folder in PHOTO_FOLDERS:
        if (root / folder).is_dir():
            for file in os.listdir(root / folder):
                if match := re.fullmatch(r"(?:COCO_train2014_)?(\d{12})\.jpg", file):
                    found.setdefault(str(int(match[1])), root / folder / file)
    return found


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the class {module}.{name}, which could run code")


def read_refs(file: DataFile) -> list[dict[str, Any]]:
    with file.open() as stream, expecting("a list of refs", file):
        try:
            return list(_PlainUnpickler(stream, encoding="utf-8", errors="replace").load())
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{file} is not a complete pickle of plain data: {error}.") from error


def read(name: str, files: list[DataFile], root: Path) -> Source:
    refs_file, instances_file = files
    refs, (images, categories, notes) = read_refs(refs_file), read_instances(instances_file)
    expressions = defaultdict(list)
    with expecting("a list of refs", refs_file):
        for ref in refs:
            key = str(ref["image_id"])
            ids = images[key][1].ids if key in images else ()
            if ref["ann_id"] not in ids:
                raise InputError(f"{instances_file} lacks annotation {ref['ann_id']} of the refs.")
            for sentence in ref["sentences"]:
                text = sentence["sent"].strip() or sentence["raw"].strip() or "?"
                target, number = ids.index(ref["ann_id"]), sentence.get("sent_id", "")
                expressions[key].append(Expression(text, ref["split"], target, id=number))
    photos = find_photos(root)
    scenes = []
    for key in sorted(expressions, key=int):
        image, regions = images[key]
        photo = PhotoFile(photos[key], upright=False) if key in photos else None
        own = tuple(expressions[key])
        scenes.append(Scene(key, image["width"], image["height"], regions, own, photo))
    if name != "refcocog_google":
        return Source(scenes, OFFICIAL[name], notes, categories)
    # Its val is all that it has to report on, so the epoch must be chosen on something else.
    only_train = [s.id for s in scenes if all(e.split == "train" for e in s.expressions)]
    moved = split_images(only_train, ("dev",))
    scenes = [s.moved(moved[s.id]) if s.id in moved else s for s in scenes]
    note = "The epoch is chosen on a tenth of the images that only the training split has."
    return Source(scenes, OFFICIAL[name], [*notes, note], categories)
