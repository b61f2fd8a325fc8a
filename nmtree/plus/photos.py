"""Photos as `ground` may be given them: paths, folders, files, images or arrays."""

import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from nmtree.data import photos
from nmtree.data.photos import HEIF
from nmtree.errors import InputError
from nmtree.files import digest

# Pillow knows these by name, but they hold no photo, or it needs another program to draw them.
_NO_PHOTOS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


class Loaded:
    """A photo that is already in memory."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self._digest = image, digest(image.tobytes())

    def open(self) -> Image.Image:
        return self._image

    def digest(self) -> str:
        return self._digest


def check_not_an_address(text: str) -> None:
    if re.match(r"(https?|ftp|s3|gs|file)://|data:image/", text, re.IGNORECASE):
        raise InputError(f"{text[:80]} is an address. No photo is downloaded: give a file's path.")


def read_photo(photo: Any, name: str = "the photo") -> Image.Image:
    """A path, an open file, a PIL image, or an RGB array (H, W), (H, W, 3) or (H, W, 4)."""
    if isinstance(photo, str | os.PathLike):
        check_not_an_address(os.fspath(photo))
        return photos.PhotoFile(Path(photo).expanduser()).open()
    if isinstance(photo, io.TextIOBase):
        raise InputError('The photo\'s file is open as text. Open it with "rb", or give its path.')
    if isinstance(photo, bytes | bytearray) or hasattr(photo, "read"):
        with photos.reading(name):
            if isinstance(photo, io.IOBase) and photo.seekable():  # as Pillow reads one
                photo.seek(0)
            content = photo.read() if hasattr(photo, "read") else photo
        return photos.decode(io.BytesIO(content), name)
    if hasattr(photo, "detach"):  # a tensor
        photo = photo.detach().cpu()
    image = photo if isinstance(photo, Image.Image) else _from_array(np.asarray(photo))
    with photos.reading(name):
        photos.check_size(image)
        return photos.to_rgb(ImageOps.exif_transpose(image))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or array.size == 0 or array.dtype.kind not in "buif":
        raise InputError(
            "A photo is a path, a PIL image or an array of shape (H, W), (H, W, 3) or (H, W, 4), "
            f"not {array.dtype} of shape {array.shape}."
        )
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    is_fraction = array.max() <= (photos.NEARLY_ONE if array.dtype.kind == "f" else 1)
    full = photos.white_of(array.max()) if array.dtype == np.uint16 else 1 if is_fraction else 255
    slack = full * (photos.NEARLY_ONE - 1) if array.dtype.kind == "f" else 0
    if not np.isfinite(array).all() or array.min() < -slack or array.max() > full + slack:
        raise InputError("The photo's values must lie in 0..1 or 0..255, without NaN.")
    return Image.fromarray((array * (255 / full)).round().clip(0, 255).astype(np.uint8))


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
            names = shorten(", ".join(others), 500)
            print(f"nmtree: {len(others):,} left out, as no photos: {names}", file=sys.stderr)
        if len(others) == len(files):
            raise InputError(f"There is no photo in {shown(path)}.")
        found += filter(is_photo_name, files)
    return list(dict.fromkeys(found))
