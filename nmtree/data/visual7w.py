"""Visual7W's pointing questions: four boxes to choose from."""

from pathlib import Path
from random import Random

from nmtree.data.archives import open_zip
from nmtree.data.catalog import Dataset
from nmtree.data.records import Expression, Regions, Scene, Source, clipped, to_corners
from nmtree.files import expecting, write_bytes


def unpack_photos(file: Path, dataset: Dataset) -> None:
    """They come as one archive, of which the pointing questions use a part."""
    used = {image["filename"] for image in dataset.files()[0].json()["images"]}
    with open_zip(file) as archive:
        for member in archive.namelist():
            path = file.parent / "images" / Path(member).name
            if path.name in used and not path.exists():
                write_bytes(path, archive.read(member))


def read(dataset: Dataset) -> Source:
    file, picture = dataset.files()[0], dataset.pictures()
    content, scenes = file.json(), []
    with expecting("Visual7W's pointing file", file):
        boxes = {b["box_id"]: [b["x"], b["y"], b["width"], b["height"]] for b in content["boxes"]}
        for image in content["images"]:
            asked = [(qa, [qa["answer"], *qa["multiple_choices"]]) for qa in image["qa_pairs"]]
            if not asked:
                continue
            ids = sorted({box for _, choices in asked for box in choices})
            Random(image["image_id"]).shuffle(ids)  # so that a tie does not favour the answer
            expressions = tuple(
                Expression(
                    qa["question"],
                    image["split"],
                    ids.index(choices[0]),
                    choices=tuple(sorted(map(ids.index, choices))),
                    id=qa.get("qa_id", ""),
                )
                for qa, choices in asked
            )
            corners, photo = to_corners([boxes[box] for box in ids]), picture(image["filename"])
            # The file has no image sizes; without the photo, the boxes' extent stands in.
            width, height = photo.size() if photo else map(int, corners[:, 2:].max(0) + 1)
            regions = Regions(clipped(corners, width, height), ("",) * len(ids))
            scenes.append(Scene(str(image["image_id"]), width, height, regions, expressions, photo))
    return Source(scenes)
