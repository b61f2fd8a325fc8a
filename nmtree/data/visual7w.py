"""Visual7W's pointing questions: four boxes to choose from."""

import os
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from nmtree.data.archives import DataFile, Download, find, jpegs, open_zip
from nmtree.data.records import Expression, Regions, Scene, Source, clipped, to_corners
from nmtree.files import expecting, write_bytes

if TYPE_CHECKING:
    from nmtree.data.catalog import Dataset

_FOLDER, _FILE = "visual7w", "dataset_v7w_pointing"
PHOTOS = Download("http://vision.stanford.edu/yukezhu/visual7w_images.zip", _FOLDER, ".jpg")


def locate(_name: str, root: Path) -> list[DataFile]:
    folders = [root / _FOLDER, root]
    found = find(f"{_FILE}.json", folders, f"{_FILE}.zip")
    return found or find("dataset.json", [root / "datasets/visual7w-pointing"])  # as CMN keeps it


def find_photos(_name: str, root: Path) -> dict[str, os.DirEntry]:
    return {file.name: file for file in jpegs(root / _FOLDER, ["images", ""])}


def downloads(dataset: "Dataset") -> list[Download]:
    url = f"https://ai.stanford.edu/~yukez/papers/resources/{_FILE}.zip"
    return [] if dataset.present() else [Download(url, _FOLDER, ".json")]


def photo_downloads(_dataset: "Dataset", ids: list[str]) -> list[Download]:
    return [PHOTOS] if ids else []


def unpack_photos(root: Path) -> None:
    """They come as one archive, of which the pointing questions use a part."""
    used = {image["filename"] for image in locate("", root)[0].json()["images"]}
    with open_zip(root / _FOLDER / PHOTOS.name) as archive:
        for member in archive.namelist():
            path = root / _FOLDER / "images" / Path(member).name
            if path.name in used and not path.exists():
                write_bytes(path, archive.read(member))


def _scene(image: dict, boxes: dict[int, list[float]], photo: Any) -> Scene:
    pairs = image["qa_pairs"]
    ids = sorted({box for qa in pairs for box in (qa["answer"], *qa["multiple_choices"])})
    Random(image["image_id"]).shuffle(ids)  # so that a tie does not favour the answer
    expressions = tuple(
        Expression(
            qa["question"],
            image["split"],
            ids.index(qa["answer"]),
            choices=tuple(sorted(map(ids.index, [qa["answer"], *qa["multiple_choices"]]))),
            id=qa.get("qa_id", ""),
        )
        for qa in pairs
    )
    corners = to_corners([boxes[box] for box in ids])
    # The file has no image sizes; without the photo, the boxes' extent stands in.
    width, height = photo.size() if photo else map(int, corners[:, 2:].max(0) + 1)
    regions = Regions(clipped(corners, width, height), ("",) * len(ids))
    return Scene(str(image["image_id"]), width, height, regions, expressions, photo)


def read(dataset: "Dataset") -> Source:
    file, picture = dataset.files()[0], dataset.pictures()
    content = file.json()
    with expecting("Visual7W's pointing file", file):
        boxes = {b["box_id"]: [b["x"], b["y"], b["width"], b["height"]] for b in content["boxes"]}
        asked = (image for image in content["images"] if image["qa_pairs"])
        return Source([_scene(image, boxes, picture(image["filename"])) for image in asked])
