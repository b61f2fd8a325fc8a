"""Visual Genome's relationships, as "subject predicate object" expressions."""

from collections.abc import Iterable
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
from nmtree.files import expecting

FOLDER = "visual_genome"
OF_THE_PAPER = "relationships_v1_2.json"  # CMN reads `name`, which release 1.4 often lacks


def _find(root: Path, name: str, inside: str = "") -> DataFile | None:
    folders = [root / FOLDER, root]
    archives = [folder / f"{name}.zip" for folder in folders]
    return find(name, folders, archives) or find(inside or name, [], archives)


def locate(root: Path) -> list[DataFile]:
    """Relationships and image data, then DenseCap's split if it is there; or nothing."""
    files = [
        _find(root, OF_THE_PAPER, "relationships.json") or _find(root, "relationships.json"),
        _find(root, "image_data.json"),
        _find(root, "densecap_splits.json"),
    ]
    return [file for file in files if file] if all(files[:2]) else []


def _release(file: DataFile, entries: Iterable[dict[str, Any]]) -> str:
    if file.path.name.startswith(OF_THE_PAPER):
        return "The relationships are those of Visual Genome 1.2."
    ends = (r[end] for e in entries for r in e["relationships"] for end in ("subject", "object"))
    if all("name" in end for end in ends):
        return "Every entity has a `name`, so this is a release before 1.4, as the paper's was."
    return "Some entities have no `name`, so this is Visual Genome 1.4, later than the paper's."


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
        notes.append(_release(files[0], entries.values()))
        kept = [key for key in entries if key in splits]
        scenes = [_scene(entries[key], sizes[key], splits[key], photos.get(key)) for key in kept]
    return Source(scenes, notes=notes)
