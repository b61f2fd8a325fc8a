"""Photos as people save them, read as upright 8-bit RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from nmtree.data.records import Scene
from nmtree.errors import MAX_PIXELS, InputError
from nmtree.files import digest, file_digest

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()

HEIF = (".heic", ".heif")
NEARLY_ONE = 1.25  # resizing and sharpening overshoot a range of 0..1


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    upright: bool = True  # obey EXIF; the public datasets annotate the pixels as stored

    def open(self) -> Image.Image:
        return decode(self.path, f"the photo {self.path}", self.upright)

    def size(self) -> tuple[int, int]:
        with reading(f"the photo {self.path}"), Image.open(self.path) as image:
            check_size(image)
            turned = self.upright and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            return image.size[::-1] if turned else image.size

    def digest(self) -> str:
        return digest(file_digest(self.path), self.upright)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Names the photo in whatever Pillow raises; an AssertionError is for a closed one."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except (
        OSError,
        SyntaxError,
        ValueError,
        AssertionError,
        Image.DecompressionBombError,
    ) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, UnidentifiedImageError):
            cause = "it is in no format of photos"
            if name.lower().endswith(HEIF):
                cause = "it is damaged, or needs Pillow's plugin for HEIC: pip install pillow-heif"
        raise InputError(f"Cannot read {name}: {cause}.") from error


def check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}x{image.height} is past the limit of {MAX_PIXELS:,} pixels")


def white_of(top: float | np.number) -> int:
    """Of 16-bit values up to `top`. Cameras and scanners put 8, 10, 12 or 14 bits in them."""
    return next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if top < 2**bits or bits == 16)


def _scaled(values: np.ndarray, white: int) -> Image.Image:
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def decode(source: Path | IO[bytes], name: str, upright: bool = True) -> Image.Image:
    """Of 16-bit colours Pillow keeps the high byte alone, so a second reading gets the low one."""
    turned = ImageOps.exif_transpose if upright else Image.Image.copy
    with reading(name):
        with Image.open(source) as image:
            check_size(image)
            is_deep = image.format == "PNG" and image.tile[0].args == "RGB;16B"
            photo = to_rgb(turned(image))
        if not is_deep or np.asarray(photo).max() >= 2**14 // 256:
            return photo
        with Image.open(source) as image:
            image.tile = [tile._replace(args="RGB;16L") for tile in image.tile]
            values = 256 * np.asarray(photo, np.uint16) + np.asarray(turned(image))
    return _scaled(values, white_of(values.max()))


def to_rgb(image: Image.Image) -> Image.Image:
    """Scale 16-bit greys, and lay transparency on white; Pillow's `convert` does neither."""
    if image.mode[0] in "IF":
        values = np.asarray(image, np.float32)
        is_fraction = not image.mode.startswith("I;16") and values.max() <= NEARLY_ONE
        image = _scaled(values, 1 if is_fraction else white_of(values.max()))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def pixels(scene: Scene) -> Image.Image:
    """The scene's picture at the size of its annotation."""
    if scene.picture is None:
        raise InputError(f"There is no photo for image {scene.id}.")
    return scene.picture.open().resize((scene.width, scene.height), Image.Resampling.BICUBIC)
