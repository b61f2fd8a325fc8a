"""The registry of datasets, and a dataset's files: where they are, and whether they changed."""

import functools
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from nmtree.data import family, genome, names, refer, shapes, visual7w
from nmtree.data.archives import DataFile
from nmtree.data.records import VERSION, Picture, Source
from nmtree.errors import InputError
from nmtree.files import digest, file_digest, read_json, work_dir, write_text


class Entry(NamedTuple):
    """A dataset's title, its reader, and the size of the complete dataset.

    A reader is a module with `read(dataset)`. That of files also has `locate(name, root)` and
    `find_photos(name, root)`; that of a public dataset also `downloads(dataset)` and
    `photo_downloads(dataset, ids)`.
    """

    title: str
    reader: ModuleType
    images: int  # 0 if the setting `scenes` says
    regions: int  # an image, on average


REGISTRY = {
    "refcoco": Entry("RefCOCO", refer, 19_994, 10),
    "refcoco+": Entry("RefCOCO+", refer, 19_992, 10),
    "refcocog": Entry("RefCOCOg", refer, 25_799, 8),
    "refcocog_google": Entry("RefCOCOg (google)", refer, 25_799, 8),
    "refcoco_people": Entry("refcoco_people", family, 30_956, 9),
    "coco_relations": Entry("coco_relations", family, 30_956, 9),
    "nested_shapes": Entry("nested_shapes", shapes, 0, 20),
    "shapes": Entry("shapes", shapes, 0, 25),
    "visual_genome": Entry("Visual Genome", genome, 87_398, 35),
    "visual7w": Entry("Visual7W", visual7w, 25_733, 30),
}


def _remembered(compute: Callable[[], int | str], *key: object) -> Any:
    """What takes long to find out about a dataset is kept in the work folder."""
    path = work_dir() / "cache" / "datasets" / f"{digest(VERSION, *key)}.json"
    if not path.exists():
        write_text(path, f'"{compute()}"')
    return read_json(path)


def _jpeg_digest(path: os.PathLike) -> tuple[int, int]:
    """A JPEG's size and its last bytes tell it from another; COCO's are 13 GB in all."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 4096))
        return size, zlib.crc32(file.read())


@dataclass(frozen=True)
class Dataset:
    """Everything that decides what a reader returns."""

    name: str
    root: Path | None = None
    scenes: int = 0  # how many to generate, or how many photos to hold out
    candidates: Path | None = None  # a COCO JSON beside a table

    @property
    def entry(self) -> Entry:
        if names.is_file(self.name):
            from nmtree.data import table  # a prepared file trains without its libraries

            return Entry(self.name, table, 0, 0)
        if self.name in REGISTRY:
            return REGISTRY[self.name]
        try:
            from nmtree.plus.datasets import REGISTRY as FURTHER
        except ModuleNotFoundError as error:
            raise InputError(f"{self.name} needs the folder plus/ ({error}).") from error
        return FURTHER[self.name]

    def size(self) -> tuple[int, int]:
        """The images of the complete dataset, and the regions an image. Only a table is read."""
        if not names.is_file(self.name):
            return self.entry.images or self.scenes, self.entry.regions
        counts = [len(scene.regions) for scene in self.read().scenes]
        return len(counts), round(sum(counts) / len(counts))

    def download_command(self, photos: bool) -> str:
        return names.download_command(names.parts(self.name), self.root, photos)

    def _has_files(self) -> bool:
        return names.is_file(self.name) or bool(self.root and self.name not in names.GENERATED)

    def files(self) -> list[DataFile]:
        """The annotation files; none if one is missing."""
        found = self.entry.reader.locate(self.name, self.root) if self._has_files() else []
        return [*found, DataFile(self.candidates)] if self.candidates else found

    def present(self) -> bool:
        return self.name in names.GENERATED or bool(self.files())

    def photos(self) -> Mapping[str, os.PathLike]:
        """Those that are there, by image id."""
        return self.entry.reader.find_photos(self.name, self.root) if self._has_files() else {}

    def pictures(self) -> Callable[[str], Picture | None]:
        """From an image's id to its photo. Public datasets annotate the pixels as stored."""
        from nmtree.data.photos import PhotoFile  # a prepared file trains without Pillow

        photos = self.photos()
        return lambda key: PhotoFile(Path(photos[key]), upright=False) if key in photos else None

    def lacks_photos(self, all_photos: bool) -> bool:
        """Whether it has no photo, or with `all_photos` whether an image has none."""
        if not self.photos():
            return self.name not in names.GENERATED

        def count() -> int:
            return sum(scene.picture is None for scene in self.read().scenes)

        return all_photos and _remembered(count, self.fingerprint(with_photos=True)) != "0"

    def _stamp(self, photos: Mapping[str, os.PathLike]) -> str:
        """A cheap hash, which changes when a file is written, touched or moved."""
        if not self.present():
            where = f"under {self.root}" if self.root else "without --data or NMTREE_DATA"
            command = self.download_command(photos=False)
            raise InputError(f"Cannot find {self.name} {where}. Get it with: {command}")
        paths = [*map(os.fspath, [*(file.path for file in self.files()), *photos.values()])]
        return digest(paths, [(s.st_size, s.st_mtime_ns, s.st_ino) for s in map(os.stat, paths)])

    def fingerprint(self, with_photos: bool) -> str:
        """A hash of the files' content, wherever they lie and whenever they were written."""
        is_table = names.is_file(self.name)
        photos_shape_it = is_table or self.name in (*names.JOINTS, "visual7w")
        photos = self.photos() if with_photos or photos_shape_it else {}

        def content() -> str:
            of_photo: Any = file_digest if is_table else _jpeg_digest
            files = [file_digest(file.path) for file in self.files()]
            return digest(files, {key: of_photo(path) for key, path in photos.items()})

        found = _remembered(content, self._stamp(photos)) if self._has_files() else self._stamp({})
        return digest(VERSION, names.short(self.name), self.scenes, found)

    def read(self) -> Source:
        return _read(self, self._stamp(self.photos()))


@functools.lru_cache(maxsize=1)
def _read(dataset: Dataset, _stamp: str) -> Source:
    return dataset.entry.reader.read(dataset)


def read_family(root: Path) -> dict[str, Source]:
    """Those of the RefCOCO datasets that are under `root`."""
    return family.read_all(Dataset(names.JOINT_PEOPLE, root))
