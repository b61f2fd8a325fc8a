"""Visual Genome's relationships, as "subject predicate object" expressions."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nmtree.data.archives import DataFile, Download, find, jpegs
from nmtree.data.records import (
    Expression,
    Picture,
    Regions,
    Scene,
    Source,
    clipped,
    split_images,
    to_corners,
)
from nmtree.files import expecting

if TYPE_CHECKING:
    from nmtree.data.catalog import Dataset

_FOLDER = "visual_genome"
_OF_THE_PAPER = "relationships_v1_2.json"  # CMN reads `name`, which release 1.4 often lacks
_HOST = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset"
_SPLIT = "https://raw.githubusercontent.com/jcjohnson/densecap/master/info/densecap_splits.json"


def locate(_name: str, root: Path) -> list[DataFile]:
    """Relationships and image data, then DenseCap's split if it is there; or nothing."""
    folders = [root / _FOLDER, root]
    relationships = (
        find(_OF_THE_PAPER, folders)
        or find("relationships.json", folders, f"{_OF_THE_PAPER}.zip", unpacked=False)
        or find("relationships.json", folders)
    )
    files = relationships + find("image_data.json", folders)
    return files + find("densecap_splits.json", folders) if len(files) == 2 else []


def find_photos(_name: str, root: Path) -> dict[str, os.DirEntry]:
    parents = _FOLDER, f"{_FOLDER}/images", "."
    folders = [f"{parent}/VG_100K{part}" for parent in parents for part in ("", "_2")]
    return {file.name.removesuffix(".jpg"): file for file in jpegs(root, folders)}


def downloads(dataset: "Dataset") -> list[Download]:
    urls = [f"{_HOST}/{_OF_THE_PAPER}.zip", f"{_HOST}/image_data.json.zip", _SPLIT]
    return [Download(url, _FOLDER, ".json") for url in urls[len(dataset.files()) :]]


def _by_id(file: DataFile) -> dict[str, dict]:
    with expecting("a list of Visual Genome's images", file):
        return {str(e["image_id"] if "image_id" in e else e["id"]): e for e in file.json()}


def photo_downloads(dataset: "Dataset", ids: list[str]) -> list[Download]:
    images, items = _by_id(dataset.files()[1]), []
    for key in ids:
        folder = "VG_100K_2" if "/VG_100K_2/" in images[key].get("url", "") else "VG_100K"
        url = f"https://cs.stanford.edu/people/rak248/{folder}/{int(key)}.jpg"
        items.append(Download(url, f"{_FOLDER}/{folder}"))
    return items


def _scene(key: str, entry: dict, image: dict, split: str, picture: Picture | None) -> Scene:
    boxes: dict[tuple[float, ...], int] = {}  # one box under several object ids is one region
    expressions = []
    for relationship in entry["relationships"]:
        ends = relationship["subject"], relationship["object"]
        target, other = (boxes.setdefault(tuple(e[k] for k in "xywh"), len(boxes)) for e in ends)
        first, last = (end.get("name") or (end.get("names") or [""])[0] for end in ends)
        start = " ".join(f"{first} {relationship['predicate']}".split())
        text = f"{start} {last}".strip().lower() or "?"
        number = relationship.get("relationship_id", "")
        expressions.append(Expression(text, split, target, (other,), id=number))
    size = image["width"], image["height"]
    # The names are in the expression, so a region that carried its name would give it away.
    regions = Regions(clipped(to_corners([*boxes]), *size), ("",) * len(boxes))
    return Scene(key, *size, regions, tuple(expressions), picture)


def read(dataset: "Dataset") -> Source:
    files, picture = dataset.files(), dataset.pictures()
    images = _by_id(files[1])
    with expecting("Visual Genome's relationships for this image data", files[0]):
        entries = {key: entry for key, entry in _by_id(files[0]).items() if entry["relationships"]}
        splits = split_images(entries)
        notes = ["densecap_splits.json was not found, so the split is not the paper's."]
        if len(files) > 2:
            with expecting("DenseCap's split", files[2]):
                ids = files[2].json()
                splits = {str(key): name for name in ("train", "val", "test") for key in ids[name]}
            notes = ["The split is DenseCap's, as in the paper."]
        scenes = [
            _scene(key, entry, images[key], splits[key], picture(key))
            for key, entry in entries.items()
            if key in splits
        ]
    notes.append(
        "Candidates are the boxes in an image's relationships; the paper had every entity."
    )
    said = (each for entry in entries.values() for each in entry["relationships"])
    if files[0].path.name.startswith(_OF_THE_PAPER):
        notes.append("The relationships are those of Visual Genome 1.2.")
    elif not all("name" in each["subject"] and "name" in each["object"] for each in said):
        notes.append(
            "Some entities have no `name`, so this is Visual Genome 1.4, later than the paper's."
        )
    return Source(scenes, notes=notes)
