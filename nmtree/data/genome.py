"""Visual Genome's relationships, as "subject predicate object" expressions."""

from nmtree.data.archives import DataFile
from nmtree.data.catalog import Dataset
from nmtree.data.records import (
    Expression,
    Regions,
    Scene,
    Source,
    clipped,
    split_images,
    to_corners,
)
from nmtree.files import expecting

_ENDS = "subject", "object"


def _by_id(file: DataFile) -> dict[str, dict]:
    with expecting("a list of Visual Genome's images", file):
        return {str(e["image_id"] if "image_id" in e else e["id"]): e for e in file.json()}


def photo_folders(dataset: Dataset) -> dict[str, str]:
    """By image id, the folder in which the makers publish its photo."""
    images = _by_id(dataset.files()[1]).items()
    return {key: "VG_100K" + "_2" * ("/VG_100K_2/" in own.get("url", "")) for key, own in images}


def _expression(relationship: dict, split: str, boxes: dict[tuple, int]) -> Expression:
    """Its two boxes get a number in `boxes`, if they have none."""
    ends = [relationship[end] for end in _ENDS]
    target, other = (boxes.setdefault(tuple(e[k] for k in "xywh"), len(boxes)) for e in ends)
    first, last = (end.get("name") or (end.get("names") or [""])[0] for end in ends)
    start = " ".join(f"{first} {relationship['predicate']}".split())
    text = f"{start} {last}".strip().lower() or "?"
    return Expression(text, split, target, (other,), id=relationship.get("relationship_id", ""))


def read(dataset: Dataset) -> Source:
    file, images_file, *densecap = dataset.files()
    images, picture = _by_id(images_file), dataset.pictures()
    scenes = []
    with expecting("Visual Genome's relationships for this image data", file):
        said = {key: own for key, e in _by_id(file).items() if (own := e["relationships"])}
        splits = split_images(said)
        notes = ["densecap_splits.json was not found, so the split is not the paper's."]
        for split_file in densecap:
            with expecting("DenseCap's split", split_file):
                ids = split_file.json()
                splits = {str(key): name for name in ("train", "val", "test") for key in ids[name]}
            notes = ["The split is DenseCap's, as in the paper."]
        for key in filter(splits.get, said):
            boxes: dict[tuple, int] = {}  # one box under several object ids is one region
            expressions = tuple(_expression(each, splits[key], boxes) for each in said[key])
            size = images[key]["width"], images[key]["height"]
            # The names are in the expression, so a region that carried its name would give it away.
            regions = Regions(clipped(to_corners([*boxes]), *size), ("",) * len(boxes))
            scenes.append(Scene(key, *size, regions, expressions, picture(key)))
    notes.append(
        "Candidates are the boxes in an image's relationships; the paper had every entity."
    )
    is_named = all("name" in each[end] for own in said.values() for each in own for end in _ENDS)
    if not (is_named or "v1_2" in file.path.name):
        notes.append(
            "Some entities have no `name`, so this is Visual Genome 1.4, later than the paper's."
        )
    return Source(scenes, notes=notes)
