"""RefCOCO, RefCOCO+ and RefCOCOg, and the COCO photos under them."""

import os
import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from nmtree.data.archives import DataFile, Download, find, jpegs
from nmtree.data.coco import read_instances
from nmtree.data.records import Expression, Scene, Source, split_images
from nmtree.errors import InputError
from nmtree.files import expecting

if TYPE_CHECKING:
    from nmtree.data.catalog import Dataset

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
# The makers' host is gone, so these are the Internet Archive's copies.
_CAPTURES = {"refcoco": 20220413011718, "refcoco+": 20220413011656, "refcocog": 20220413012904}
_URL = "https://web.archive.org/web/{}/https://bvisionweb1.cs.unc.edu/licheng/referit/data/{}.zip"
_PARENTS = ("", "refer/", "refer/data/", "datasets/")


def locate(name: str, root: Path) -> list[DataFile]:
    """The dataset's refs and instances, or nothing."""
    archive, split_by = ARCHIVES[name]
    parents, files = [root / parent for parent in _PARENTS], []
    for file in (f"refs({split_by}).p", "instances.json"):
        unpacked = find(file, [parent / archive for parent in parents])
        files += unpacked or find(file, parents, f"{archive}.zip", unpacked=False)
    return files if len(files) == 2 else []


def find_photos(_name: str, root: Path) -> dict[str, os.DirEntry]:
    """COCO's photos by image id, under their names of 2014 or of 2017."""
    folders = [
        parent + images + year
        for year in ("train2014", "train2017")
        for parent in _PARENTS
        for images in ("", "coco/", "images/", "coco/images/", "images/mscoco/images/")
    ]
    pattern = re.compile(r"(?:COCO_train2014_)?(?=\d{12}\.)0*(\d+)\.jpg")
    files = ((pattern.fullmatch(file.name), file) for file in jpegs(root, reversed(folders)))
    return {match[1]: file for match, file in files if match}


def downloads(dataset: "Dataset") -> list[Download]:
    archive, split_by = ARCHIVES[dataset.name]
    if dataset.present():
        return []
    if (path := Path(dataset.root or "", "refer", f"{archive}.zip")).exists():
        raise InputError(f"{path} has no {split_by} split. Move it away first.")
    return [Download(_URL.format(_CAPTURES[archive], archive), "refer", f"refs({split_by}).p")]


def photo_downloads(_dataset: "Dataset", ids: list[str]) -> list[Download]:
    url = "http://images.cocodataset.org/train2014/COCO_train2014_{:012}.jpg"
    return [Download(url.format(int(key)), "coco/train2014") for key in ids]


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the class {module}.{name}, which could run code")


def _read_refs(file: DataFile) -> list[dict]:
    with file.open() as stream:
        try:
            return list(_PlainUnpickler(stream, encoding="utf-8", errors="replace").load())
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{file} is not a complete pickle of plain data: {error}.") from error


def read(dataset: "Dataset") -> Source:
    refs_file, instances_file = dataset.files()
    images, categories, notes = read_instances(instances_file)
    expressions = defaultdict(list)
    with expecting("a list of refs", refs_file):
        for ref in _read_refs(refs_file):
            key = str(ref["image_id"])
            ids = images[key][1].ids if key in images else ()
            if ref["ann_id"] not in ids:
                raise InputError(f"{instances_file} lacks annotation {ref['ann_id']} of the refs.")
            for sentence in ref["sentences"]:
                text = sentence["sent"].strip() or sentence["raw"].strip() or "?"
                target, number = ids.index(ref["ann_id"]), sentence.get("sent_id", "")
                expressions[key].append(Expression(text, ref["split"], target, id=number))
    scenes, picture = [], dataset.pictures()
    for key in sorted(expressions, key=int):
        image, regions = images[key]
        own = tuple(expressions[key])
        scenes.append(Scene(key, image["width"], image["height"], regions, own, picture(key)))
    if dataset.name == "refcocog_google":
        # Its val is all that it has to report on, so the epoch must be chosen on something else.
        only_train = [s.id for s in scenes if all(e.split == "train" for e in s.expressions)]
        moved = split_images(only_train, ("dev",))
        scenes = [s.moved(moved[s.id]) if s.id in moved else s for s in scenes]
        notes.append(
            "The epoch is chosen on a tenth of the images that only the training split has."
        )
    return Source(scenes, OFFICIAL[dataset.name], notes, categories)
