"""Visual7W's pointing questions: four boxes to choose from."""

from pathlib import Path
from random import Random

from nmtree.data.archives import DataFile, find
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Expression, Regions, Scene, Source, clipped, from_xywh
from nmtree.files import expecting

FOLDER, FILE = "visual7w", "dataset_v7w_pointing"


def locate(root: Path) -> list[DataFile]:
    folders = [root / FOLDER, root]
    file = find(f"{FILE}.json", folders, [folder / f"{FILE}.zip" for folder in folders])
    return [file] if file else []


def find_photos(root: Path) -> dict[str, Path]:
    folders = [root / FOLDER / "images", root / FOLDER]
    return {photo.name: photo for folder in folders for photo in folder.glob("*.jpg")}


def read(files: list[DataFile], root: Path) -> Source:
    content, photos, scenes = files[0].json(), find_photos(root), []
    with expecting("Visual7W's pointing file", files[0]):
        boxes = {b["box_id"]: [b["x"], b["y"], b["width"], b["height"]] for b in content["boxes"]}
        for image in content["images"]:
            options = [[qa["answer"], *qa["multiple_choices"]] for qa in image["qa_pairs"]]
            if not options:
                continue
            ids = sorted({box for four in options for box in four})
            Random(image["image_id"]).shuffle(ids)  # so that a tie does not favour the answer
            expressions = []
            for qa, four in zip(image["qa_pairs"], options, strict=True):
                choices = tuple(sorted(map(ids.index, four)))
                target = ids.index(qa["answer"])
                text, number = qa["question"], qa.get("qa_id", "")
                expressions.append(
                    Expression(text, image["split"], target, choices=choices, id=number)
                )
            corners = from_xywh([boxes[box] for box in ids])
            path = photos.get(image["filename"])
            photo = PhotoFile(path, upright=False) if path else None
            # The file has no image sizes; without the photo, the boxes' extent stands in.
            width, height = photo.size() if photo else map(int, corners[:, 2:].max(0) + 1)
            regions = Regions(clipped(corners, width, height), ("",) * len(ids))
            scenes.append(
                Scene(str(image["image_id"]), width, height, regions, tuple(expressions), photo)
            )
    return Source(scenes)
