"""Finding a file in a data root, whether it is unpacked or still in its zip archive."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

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


def find(name: str, folders: Iterable[Path], archives: Iterable[Path]) -> DataFile | None:
    """The file called `name` in the first folder that has it, or else in the first archive."""
    for folder in folders:
        if (folder / name).is_file():
            return DataFile(folder / name)
    for path in archives:
        if path.is_file():
            with open_zip(path) as archive:
                for member in archive.namelist():
                    if PurePosixPath(member).name == name:
                        return DataFile(path, member)
    return None
