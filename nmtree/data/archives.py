"""The files of a data root: unpacked, still in their zip archive, or yet to be downloaded."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from nmtree.errors import InputError
from nmtree.files import parse_json


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive, refusing one that is damaged or has an entry outside its folder."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                entry = PurePosixPath(name.replace("\\", "/"))
                if entry.is_absolute() or ".." in entry.parts or name[1:2] == ":":
                    raise InputError(f"{path} has an entry outside its folder: {name!r}.")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is truncated or not a zip archive ({error}).") from error


@dataclass(frozen=True)
class DataFile:
    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.member is None:
            with self.path.open("rb") as file:
                yield file
        else:
            with open_zip(self.path) as archive, archive.open(self.member) as entry:
                yield entry

    def json(self) -> Any:
        with self.open() as file:
            return parse_json(file.read(), self)


class Download(NamedTuple):
    url: str
    folder: str  # under the data root
    holds: str = ""  # part of the name of a file that an archive must have

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def find(
    name: str, folders: list[Path], archive: str = "", unpacked: bool = True
) -> list[DataFile]:
    """The first file of that name in the folders, or else in their `archive` or NAME.zip."""
    for folder in folders if unpacked else []:
        if (folder / name).is_file():
            return [DataFile(folder / name)]
    for path in (folder / (archive or f"{name}.zip") for folder in folders):
        if path.is_file():
            with open_zip(path) as opened:
                for member in opened.namelist():
                    if f"/{member}".endswith(f"/{name}"):
                        return [DataFile(path, member)]
    return []


def jpegs(root: Path, folders: Iterable[str]) -> Iterator[os.DirEntry]:
    """One pass over each folder. A link that leads nowhere is no photo."""
    for folder in folders:
        if (root / folder).is_dir():
            with os.scandir(root / folder) as files:
                yield from (file for file in files if file.name.endswith(".jpg") and file.is_file())
