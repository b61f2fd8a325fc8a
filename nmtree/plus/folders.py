"""Finding the photos that a command names."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from nmtree.data.photos import HEIF
from nmtree.errors import InputError

# Pillow knows these by name, but they hold no photo, or it needs another program to draw them.
_NO_PHOTOS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


def is_photo_name(path: Path) -> bool:
    suffix = path.suffix.lower()
    kind = Image.registered_extensions().get(suffix)
    return suffix in (*HEIF, ".mpo", ".jfif") or (kind in Image.OPEN and kind not in _NO_PHOTOS)


def shown(path: Path) -> str:
    """A path as text that any file can hold. A byte that is not UTF-8 becomes such as \\xe9."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}.")


def _files_below(folder: Path) -> Iterator[Path]:
    """Through links too, each folder once. Hidden files and folders are no part of it."""
    seen = set()
    for parent, folders, files in folder.walk(on_error=_refuse, follow_symlinks=True):
        if parent.resolve() in seen:
            folders.clear()
            continue
        seen.add(parent.resolve())
        visible = (name for name in folders if name[0] != ".")
        folders[:] = sorted(visible, key=lambda name: ((parent / name).is_symlink(), name))
        yield from (parent / name for name in files if name[0] != ".")


def holds_photos(folder: Path) -> bool:
    return any(map(is_photo_name, _files_below(folder)))


def photos_in(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the photos in it and below it. Its other files are named."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            if not (os.path.lexists(path) or is_photo_name(path)):
                raise InputError(f"There is no photo or folder {shown(path)}.")
            found.append(path)
            continue
        files = sorted(_files_below(path))
        if others := [shown(file) for file in files if not is_photo_name(file)]:
            more = f" and {len(others) - 10:,} more" if len(others) > 10 else ""
            print(
                f"nmtree: left out, as no photos: {', '.join(others[:10])}{more}", file=sys.stderr
            )
        if len(others) == len(files):
            raise InputError(f"There is no photo in {shown(path)}.")
        found += filter(is_photo_name, files)
    return list(dict.fromkeys(found))
