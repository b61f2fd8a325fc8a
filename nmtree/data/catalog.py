"""The registry of datasets, and a dataset's files: where they are, and whether they changed."""

import functools
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from nmtree.data import names
from nmtree.data.archives import DataFile, find_photos, locate
from nmtree.data.photos import PhotoFile
from nmtree.data.records import VERSION, Source
from nmtree.errors import InputError
from nmtree.files import digest, file_digest, remembered, stamp


class Entry(NamedTuple):
    """What is known of a dataset without its files. Most of it is in `catalog.toml`."""

    reader: ModuleType  # with a function `read(dataset)`
    size: Sequence[int] = ()  # of a complete public dataset: its images, and the regions an image
    official: dict[str, int] = {}  # the expressions of each complete split
    files: list[str] = []
    optional: list[str] = []
    photos: list[str] = []
    paths: list[Path] = []  # of files that lie in no data root


def _jpeg_digest(path: Path) -> object:
    """A JPEG's size and its last bytes tell it from another; COCO's are 13 GB in all."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 4096))
        return size, zlib.crc32(file.read())


class Dataset(NamedTuple):
    """Everything that decides what a reader returns."""

    name: str
    root: Path | None = None
    scenes: int = 0  # how many to generate, or how many photos to hold out
    candidates: Path | None = None  # a COCO JSON beside a table

    @property
    def entry(self) -> Entry:
        from nmtree.data import family, genome, refer, shapes, visual7w  # they import this module

        if names.is_file(self.name):
            from nmtree.data import table  # pandas is slow to load

            return Entry(table, paths=[Path(path) for path in (self.name, self.candidates) if path])
        if own := names.CATALOG["datasets"].get(self.name):
            readers = {
                "refer": refer,
                "family": family,
                "shapes": shapes,
                "genome": genome,
                "visual7w": visual7w,
            }
            paths = [names.WORDING] if self.name == names.RELATIONS else []
            return Entry(**own | {"reader": readers[own["reader"]]}, paths=paths)
        try:
            from nmtree.plus.datasets import REGISTRY
        except ModuleNotFoundError as error:
            raise InputError(f"{self.name} needs the folder plus/.") from error
        return REGISTRY[self.name]

    def files(self) -> list[DataFile]:
        """The annotation files; none if one is missing that is not optional."""
        entry = self.entry
        found = [locate(name, self.root) for name in entry.files + entry.optional]
        is_complete = all(found[: len(entry.files)])
        return [*filter(None, found), *map(DataFile, entry.paths)] if is_complete else []

    def present(self) -> bool:
        return self.name in names.GENERATED or bool(self.files())

    def photos(self) -> dict[str, Any]:
        """The paths of those that are there, by image id."""
        if names.is_file(self.name):
            return self.entry.reader.find_photos(Path(self.name))
        return find_photos(self.entry.photos, self.root)

    def pictures(self) -> Callable[[str], PhotoFile | None]:
        """From an image's id to its photo. Public datasets annotate the pixels as stored."""
        photos = self.photos()
        return lambda key: PhotoFile(Path(photos[key]), upright=False) if key in photos else None

    def lacks_photos(self, all_photos: bool) -> bool:
        """Whether it has no photo, or with `all_photos` whether an image has none.

        Annotations take up to a minute to read. With as many photos as were published, that is
        left to preparation, which checks each image.
        """
        entry, found = self.entry, len(self.photos())
        if not (found and all_photos):
            return not found and self.name not in names.GENERATED
        published = names.CATALOG["photos"][entry.photos[0]].get("count")
        if found >= (published or len(entry.reader.photo_folders(self))):
            return False

        def count() -> str:
            return str(sum(not scene.picture for scene in self.read().scenes))

        return remembered(count, self.fingerprint(with_photos=True)) != "0"

    def fingerprint(self, with_photos: bool) -> str:
        """A hash of the files' content, wherever they lie and whenever they were written."""
        is_table = names.is_file(self.name)
        photos_shape_it = is_table or self.name in (*names.JOINTS, "visual7w")
        photos = self.photos() if with_photos or photos_shape_it else {}

        def of_photos() -> str:
            of_photo = file_digest if is_table else _jpeg_digest
            return digest({key: of_photo(path) for key, path in photos.items()})

        return digest(
            [VERSION, names.short(self.name), self.scenes, self.entry.official],
            [file_digest(file.path) for file in self.files()],
            photos and remembered(of_photos, [*photos], stamp(*photos.values())),
        )

    def read(self) -> Source:
        if not self.present():
            raise names.missing_data(names.parts(self.name), self.root, photos=False)
        return _read(self, stamp(*(file.path for file in self.files()), *self.photos().values()))


@functools.lru_cache(maxsize=1)
def _read(dataset: Dataset, _files: str) -> Source:
    return dataset.entry.reader.read(dataset)


def read_family(root: Path | None) -> dict[str, Source]:
    """Those of the RefCOCO datasets that are under `root`."""
    each = (Dataset(name, root) for name in names.REFER)
    return {own.name: own.entry.reader.read(own) for own in each if own.present()}
