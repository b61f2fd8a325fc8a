"""Photos as people save them, read as upright 8-bit RGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nmtree.data.records import Scene
from nmtree.errors import MAX_PIXELS, InputError
from nmtree.runtime.files import digest, file_digest

_NEARLY_ONE = 1.25  # resizing and sharpening overshoot a range of 0..1


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    upright: bool = True  # obey EXIF; the public datasets annotate the pixels as stored

    def open(self) -> Image.Image:
        with self._header() as image:
            return to_rgb(ImageOps.exif_transpose(image) if self.upright else image)

    def size(self) -> tuple[int, int]:
        with self._header() as image:
            turned = self.upright and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            return (image.height, image.width) if turned else image.size

    def digest(self) -> str:
        return digest(file_digest(self.path), self.upright)

    @contextmanager
    def _header(self) -> Iterator[Image.Image]:
        with _reading(f"the photo {self.path}"), Image.open(self.path) as image:
            _check_size(image, str(self.path))
            yield image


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
        raise InputError(f"Cannot read {name}: it is in no format of photos.") from error
    except InputError:
        raise
    except (
        OSError,
        SyntaxError,
        ValueError,
        AssertionError,
    ) as error:  # the last two: it is closed
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}.") from error


def _check_size(image: Image.Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        size = f"{image.width}x{image.height}"
        raise InputError(f"{name} is {size}, past the limit of {MAX_PIXELS:,} pixels.")


def to_rgb(image: Image.Image) -> Image.Image:
    """Scale 16-bit greys, and lay transparency on white; Pillow's `convert` does neither."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, dtype=np.float32)
        top = values.max()
        full = (
            65535 if image.mode.startswith("I;16") or top > 255 else 255 if top > _NEARLY_ONE else 1
        )
        image = Image.fromarray((values * (255 / full)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_photo(photo: Any, name: str = "the photo") -> Image.Image:
    """A path, a PIL image, or an array of shape (H, W), (H, W, 3) or (H, W, 4)."""
    if isinstance(photo, str | Path):
        return PhotoFile(Path(photo).expanduser()).open()
    if isinstance(photo, io.BytesIO):
        with _reading(name):
            photo = Image.open(photo)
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
    full = 65535 if array.dtype == np.uint16 else 1 if is_fraction else 255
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
