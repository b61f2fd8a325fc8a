"""Where a dataset's files are, and which reader takes them."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from nmtree.data import coco_small, family, genome, refer, relations, shapes, table, visual7w
from nmtree.data.archives import DataFile
from nmtree.data.names import (
    GENERATED,
    JOINED,
    JOINT,
    JOINT_LARGE,
    JOINT_PEOPLE,
    JOINTS,
    REFER,
    RELATIONS,
    SMALL,
    download_command,
    is_file,
    parts,
)
from nmtree.data.records import Source
from nmtree.errors import InputError
from nmtree.files import digest, file_digest, stamp

_READERS = {"visual_genome": genome, "visual7w": visual7w, SMALL: coco_small}


@dataclass(frozen=True)
class Dataset:
    """Everything that decides what a reader returns."""

    name: str
    root: Path | None = None
    scenes: int = 0  # how many to generate, or how many photos to hold out
    candidates: Path | None = None  # a COCO JSON beside a table

    def download_command(self, photos: bool) -> str:
        return download_command(parts(self.name), self.root, photos)

    def files(self) -> list[DataFile]:
        """The annotation files; none if one is missing."""
        if is_file(self.name):
            return [DataFile(path) for path in (Path(self.name), self.candidates) if path]
        if self.root is None or self.name in GENERATED:
            return []
        if self.name in (RELATIONS, *JOINTS):
            found = {name: refer.locate(name, self.root) for name in REFER}
            complete = all(found[name] for name in JOINED)
            if self.name == JOINT:
                found[SMALL] = coco_small.locate(self.root)
            return [file for files in found.values() for file in files] if complete else []
        if self.name in refer.ARCHIVES:
            return refer.locate(self.name, self.root)
        return _READERS[self.name].locate(self.root)

    def present(self) -> bool:
        return self.name in GENERATED or bool(self.files())

    def photos(self) -> dict[str, Path]:
        if is_file(self.name):
            return table.find_photos(Path(self.name))
        if self.root is None or self.name in GENERATED:
            return {}
        further = coco_small.find_photos(self.root) if self.name == JOINT else {}
        return dict(_READERS.get(self.name, refer).find_photos(self.root)) | further

    def fingerprint(self, with_photos: bool) -> str:
        """A cheap hash that changes when the files do."""
        self._require()
        with_photos = with_photos or self.name in (*JOINTS, "visual7w") or is_file(self.name)
        photos = sorted(self.photos().values()) if with_photos else []
        stamps: list[object] = [
            stamp(path) for path in [file.path for file in self.files()] + photos
        ]
        generator = relations.VERSION if self.name in (RELATIONS, JOINT_LARGE, JOINT) else None
        if self.name in (SMALL, JOINT):
            stamps.append(file_digest(coco_small.EXPRESSIONS))
        return digest(self.name, self.scenes, stamps, generator)

    def read(self) -> Source:
        return _read(self, self.fingerprint(with_photos=True))

    def _require(self) -> None:
        if not self.present():
            where = f"under {self.root}" if self.root else "without --data or NMTREE_DATA"
            command = self.download_command(photos=False)
            raise InputError(f"Cannot find {self.name} {where}. Get it with: {command}")


def read_family(root: Path) -> dict[str, Source]:
    """Those of the RefCOCO datasets that are under `root`."""
    found = {name: refer.locate(name, root) for name in REFER}
    return {name: refer.read(name, files, root) for name, files in found.items() if files}


def _with_small(joined: Source, root: Path) -> Source:
    """With the train and val photos of `coco_small`, which come first."""
    small = Dataset(SMALL, root)
    scenes = coco_small.read(small.files(), root).scenes if small.present() else []
    scenes = [scene for scene in scenes if scene.picture and scene.expressions[0].split != "test"]
    note = f"Trained on the model-labelled {SMALL} too."
    if not scenes:
        note = f"Trained without {SMALL}, since its photos were not found."
    return replace(joined, scenes=[*scenes, *joined.scenes], notes=[*joined.notes, note])


@functools.lru_cache(maxsize=1)
def _read(dataset: Dataset, _fingerprint: str) -> Source:
    name, root = dataset.name, dataset.root or Path()
    if name in GENERATED:
        return (shapes.cmn_shapes if name == "shapes" else shapes.nested_shapes)(dataset.scenes)
    if is_file(name):
        return table.read(Path(name), dataset.candidates)
    if name in (RELATIONS, *JOINTS):
        found = read_family(root)
        sources = [found[part] for part in JOINED]
        if name != JOINT_PEOPLE:
            kept_out = family.evaluated_images(list(found.values()))
            generated = relations.generate(sources, kept_out, plain=name != RELATIONS)
            if name == RELATIONS:
                return generated
            sources.append(generated)
        joined = family.join(sources, dataset.scenes)
        return _with_small(joined, root) if name == JOINT else joined
    if name in refer.ARCHIVES:
        return refer.read(name, dataset.files(), root)
    return _READERS[name].read(dataset.files(), root)
