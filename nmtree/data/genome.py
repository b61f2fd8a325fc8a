"""Visual Genome's relationships, as "subject predicate object" expressions."""

from pathlib import Path
from typing import Any

from nmtree.data.archives import DataFile, find
from nmtree.data.photos import PhotoFile
from nmtree.data.records import (
    Expression,
    Regions,
    Scene,
    Source,
    clipped,
    from_xywh,
    split_images,
)
from nmtree.runtime.files import expecting

FOLDER = "visual_genome"


def locate(root: Path) -> list[DataFile]:
    """Relationships and image data, then DenseCap's split if it is there; or nothing."""
    folders = [root / FOLDER, root]
    files = [
        find(name, folders, [folder / f"{name}.zip" for folder in folders])
        for name in ("relationships.json", "image_data.json", "densecap_splits.json")
    ]
    return [file for file in files if file] if all(files[:2]) else []


def find_photos(root: Path) -> dict[str, Path]:
    parents = [root / FOLDER, root / FOLDER / "images", root]
    folders = [parent / name for parent in parents for name in ("VG_100K", "VG_100K_2")]
    return {photo.stem: photo for folder in folders for photo in folder.glob("*.jpg")}


def image_id(entry: dict[str, Any]) -> str:
    return str(entry["image_id"] if "image_id" in entry else entry["id"])


def _scene(entry: dict[str, Any], size: tuple[int, int], split: str, photo: Path | None) -> Scene:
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
    # The names are in the expression, so a region that carried its name would give it away.
    regions = Regions(clipped(from_xywh(list(boxes)), *size), ("",) * len(boxes))
    picture = PhotoFile(photo, upright=False) if photo else None
    return Scene(image_id(entry), *size, regions, tuple(expressions), picture)


def read(files: list[DataFile], root: Path) -> Source:
    with expecting("Visual Genome's image data", files[1]):
        sizes = {image_id(image): (image["width"], image["height"]) for image in files[1].json()}
    with expecting("Visual Genome's relationships", files[0]):
        entries = {image_id(entry): entry for entry in files[0].json() if entry["relationships"]}
    if len(files) > 2:
        with expecting("DenseCap's split", files[2]):
            lists = files[2].json()
            splits = {str(key): name for name in ("train", "val", "test") for key in lists[name]}
        notes = ["The split is DenseCap's, as in the paper."]
    else:
        splits = split_images(entries)
        notes = ["densecap_splits.json was not found, so the split is not the paper's."]
    notes.append(
        "Candidates are the boxes in an image's relationships; the paper had every entity."
    )
    photos = find_photos(root)
    with expecting("Visual Genome's relationships for this image data", files[0]):
        kept = [key for key in entries if key in splits]
        scenes = [_scene(entries[key], sizes[key], splits[key], photos.get(key)) for key in kept]
    return Source(scenes, notes=notes)
