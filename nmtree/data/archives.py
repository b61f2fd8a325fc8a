"""The files of a data root, unpacked or still in their zip archive, where `catalog.toml` says."""

import os
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from nmtree.data.names import CATALOG
from nmtree.errors import InputError
from nmtree.files import parse_json

# What a pickle of NumPy's arrays names, from NumPy 1 or 2 and Python 2 or 3.
_OF_ARRAYS = r"numpy\.(ndarray|dtype|_?core\.multiarray\.(_reconstruct|scalar))|_codecs\.encode"


class DataUnpickler(pickle.Unpickler):
    """Of plain data and NumPy's arrays, and of nothing that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        if not re.fullmatch(_OF_ARRAYS, f"{module}.{name}"):
            raise ValueError(f"it names the class {module}.{name}, which could run code")
        return super().find_class(module, name)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive, refusing one that is damaged or has an entry outside its folder."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if (
                    name.startswith(("/", "\\"))
                    or name[1:2] == ":"
                    or ".." in re.split(r"[/\\]", name)
                ):
                    raise InputError(f"{path} has an entry outside its folder: {name!r}.")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is truncated or not a zip archive ({error}).") from error


class DataFile(NamedTuple):
    path: Path
    member: str = ""  # of that archive

    def __str__(self) -> str:
        return f"{self.path}:{self.member}".removesuffix(":")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.member:
            with open_zip(self.path) as archive, archive.open(self.member) as entry:
                yield entry
        else:
            with open(self.path, "rb") as file:
                yield file

    def json(self) -> Any:
        with self.open() as file:
            return parse_json(file.read(), self)


def _places(root: Path | None, table: dict) -> list[Path]:
    return [root / parent / name for name in table["names"] for parent in table["parents"] if root]


def locate(name: str, root: Path | None) -> DataFile | None:
    """One of the catalog's files."""
    for place in _places(root, CATALOG["files"][name]):
        path = place.parent
        if place.is_file():
            return DataFile(place)
        if path.suffix == ".zip" and path.is_file():
            with open_zip(path) as archive:
                for member in archive.namelist():
                    if Path(member).name == place.name:
                        return DataFile(path, member)
    return None


def find_photos(collections: list[str], root: Path | None) -> dict[str, os.DirEntry]:
    """Those of some of the catalog's collections, by key. A link that leads nowhere is no photo."""
    return {
        match[1]: file
        for table in map(CATALOG["photos"].get, collections)
        for folder in filter(Path.is_dir, reversed(_places(root, table)))
        for file in os.scandir(folder)
        if (match := re.fullmatch(table["pattern"], file.name)) and file.is_file()
    }
