"""Photos as people save them, read as upright 8-bit RGB."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nmtree.data.records import Scene
from nmtree.errors import MAX_PIXELS, InputError
from nmtree.files import digest, file_digest

HEIF = (".heic", ".heif")
_NEARLY_ONE = 1.25  # resizing and sharpening overshoot a range of 0..1


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    upright: bool = True  # obey EXIF; the public datasets annotate the pixels as stored

    def open(self) -> Image.Image:
        return _decoded(self._header, self.upright)

    def size(self) -> tuple[int, int]:
        with self._header() as image:
            turned = self.upright and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            return (image.height, image.width) if turned else image.size

    def digest(self) -> str:
        return digest(file_digest(self.path), self.upright)

    def _header(self) -> AbstractContextManager[Image.Image]:
        return _header(lambda: self.path, f"the photo {self.path}")


class Loaded:
    """A photo that is already in memory."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self._digest = image, digest(image.tobytes())

    def open(self) -> Image.Image:
        return self._image

    def digest(self) -> str:
        return self._digest


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    except Image.DecompressionBombError as error:
        raise InputError(f"Cannot read {name}: past the limit of {MAX_PIXELS:,} pixels.") from error
    except UnidentifiedImageError as error:
        cause = "it is in no format of photos"
        if name.lower().endswith(HEIF) and not find_spec("pillow_heif"):
            cause = "it needs Pillow's plugin for HEIC: pip install pillow-heif"
        raise InputError(f"Cannot read {name}: {cause}.") from error
    except InputError:
        raise
    except (
        OSError,
        SyntaxError,
        ValueError,
        AssertionError,
    ) as error:  # the last two: it is closed
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"Cannot read {name}: {cause}.") from error


def _open(source: Any) -> Image.Image:
    if find_spec("pillow_heif"):
        import_module("pillow_heif").register_heif_opener()
    return Image.open(source)


@contextmanager
def _header(source: Callable[[], Any], name: str) -> Iterator[Image.Image]:
    """The photo, not yet decoded."""
    with _reading(name), _open(source()) as image:
        _check_size(image, name[:1].upper() + name[1:])
        yield image


def check_not_an_address(text: str) -> None:
    if re.match(r"(https?|ftp|s3|gs|file)://|data:image/", text, re.IGNORECASE):
        raise InputError(f"{text[:80]} is an address. No photo is downloaded: give a file's path.")


def _bits_in_use(top: float) -> int:
    """The white of 16-bit values. Cameras and scanners put 8, 10, 12 or 14 bits in them."""
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if top < 2**bits or bits == 16)


def _decoded(header: Callable[[], Any], upright: bool) -> Image.Image:
    """Of 16-bit colours Pillow keeps the high byte alone, so a second reading gets the low one."""
    with header() as image:
        is_deep = image.format == "PNG" and image.tile[0].args == "RGB;16B"
        photo = to_rgb(ImageOps.exif_transpose(image) if upright else image)
    if not is_deep or np.asarray(photo).max() >= 2**14 // 256:
        return photo
    with header() as image:
        image.tile = [tile._replace(args="RGB;16L") for tile in image.tile]
        low = np.asarray(ImageOps.exif_transpose(image) if upright else image)
    return _from_array(256 * np.asarray(photo, np.uint16) + low)


def _check_size(image: Image.Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        size = f"{image.width}x{image.height}"
        raise InputError(f"{name} is {size}, past the limit of {MAX_PIXELS:,} pixels.")


def to_rgb(image: Image.Image) -> Image.Image:
    """Scale 16-bit greys, and lay transparency on white; Pillow's `convert` does neither."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, dtype=np.float32)
        top = float(values.max())
        full = _bits_in_use(top) if image.mode.startswith("I;16") or top > _NEARLY_ONE else 1
        image = Image.fromarray((values * (255 / full)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_photo(photo: Any, name: str = "the photo") -> Image.Image:
    """A path, an open file, a PIL image, or an RGB array (H, W), (H, W, 3) or (H, W, 4)."""
    if isinstance(photo, str | os.PathLike):
        check_not_an_address(os.fspath(photo))
        return PhotoFile(Path(photo).expanduser()).open()
    if isinstance(photo, io.TextIOBase):
        raise InputError('The photo\'s file is open as text. Open it with "rb", or give its path.')
    if isinstance(photo, bytes | bytearray) or hasattr(photo, "read"):
        with _reading(name):
            if isinstance(photo, io.IOBase) and photo.seekable():  # as Pillow reads one
                photo.seek(0)
            content = photo.read() if hasattr(photo, "read") else photo
        return _decoded(partial(_header, lambda: io.BytesIO(content), name), upright=True)
    if hasattr(photo, "detach"):  # a tensor
        photo = photo.detach().cpu()
    image = photo if isinstance(photo, Image.Image) else _from_array(np.asarray(photo))
    _check_size(image, "The photo")
    with _reading(name):
        return to_rgb(ImageOps.exif_transpose(image))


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
    is_fraction = array.max() <= (_NEARLY_ONE if array.dtype.kind == "f" else 1)
    full = _bits_in_use(array.max()) if array.dtype == np.uint16 else 1 if is_fraction else 255
    slack = full * (_NEARLY_ONE - 1) if array.dtype.kind == "f" else 0
    if not np.isfinite(array).all() or array.min() < -slack or array.max() > full + slack:
        raise InputError("The photo's values must lie in 0..1 or 0..255, without NaN.")
    return Image.fromarray((array * (255 / full)).round().clip(0, 255).astype(np.uint8))


def pixels(scene: Scene) -> Image.Image:
    """The scene's picture at the size of its annotation."""
    if scene.picture is None:
        raise InputError(f"There is no photo for image {scene.id}.")
    image, size = scene.picture.open(), (scene.width, scene.height)
    return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)
