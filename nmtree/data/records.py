"""What every reader returns. Boxes are pixel x1, y1, x2, y2."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nmtree.errors import MAX_REGIONS, MAX_WORDS, InputError
from nmtree.files import digest

if TYPE_CHECKING:
    from PIL import Image

VERSION = 3  # of the readers and generators; raise it when one of them gives other scenes
RIGHT_IOU = 0.5  # from which a box counts as the true one
BOX_FORMATS = {
    "xyxy": "two corners",
    "xywh": "a corner and a size",
    "cxcywh": "a centre and a size",
    "yxyx": "two corners with y first",
}

type Mask = list[list[float]] | dict[str, Any] | None  # COCO's polygons or run lengths


class Picture(Protocol):
    """Pixels that are read or drawn on demand."""

    def open(self) -> "Image.Image": ...

    def digest(self) -> str: ...


@dataclass(frozen=True)
class Regions:
    """The K candidates of one picture. An empty category is an unknown one."""

    boxes: np.ndarray  # (K, 4)
    categories: tuple[str, ...]
    ids: tuple[int, ...] = ()
    masks: tuple[Mask, ...] = ()
    crowds: tuple[int, ...] = ()  # the regions that hold many objects
    proposed: tuple[int, ...] = ()  # those found for a noun, whose name stands as their category
    scores: tuple[float, ...] = ()  # a detector's probability for each, where it gave one

    def __len__(self) -> int:
        return len(self.boxes)


@dataclass(frozen=True)
class Expression:
    text: str
    split: str
    target: int  # the region referred to; -1 if there is none
    context: tuple[int, ...] = ()  # the other regions it mentions, where the source knows them
    context_at: tuple[int, ...] = ()  # where in `text` the noun of each one starts
    choices: tuple[int, ...] = ()  # if given, the answer is among these, and contexts are not
    id: int | str = ""  # the dataset's own, where it has one
    kind: str = ""  # of question, where the dataset says


@dataclass(frozen=True)
class Scene:
    id: str
    width: int
    height: int
    regions: Regions
    expressions: tuple[Expression, ...] = ()
    picture: Picture | None = None

    @property
    def relative_boxes(self) -> np.ndarray:
        """In fractions of the picture."""
        return self.regions.boxes / ([self.width, self.height] * 2)

    def truth(self, expression: Expression) -> tuple[np.ndarray, str]:
        """The box and the category of an expression's target; NaN and "" if it has none."""
        if expression.target < 0:
            return np.full(4, np.nan, np.float32), ""
        return self.regions.boxes[expression.target], self.regions.categories[expression.target]

    def without_categories(self) -> "Scene":
        return replace(self, regions=replace(self.regions, categories=("",) * len(self.regions)))

    def moved(self, split: str) -> "Scene":
        return replace(self, expressions=tuple(replace(e, split=split) for e in self.expressions))


@dataclass
class Source:
    """A dataset as read. `official` counts the expressions of each complete split."""

    scenes: list[Scene]
    official: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    categories: dict[int, str] = field(default_factory=dict)  # by COCO id
    # Once `scenes` are as a model will meet them:
    regions: str = "gt"  # the kind of their candidates
    annotated: list[Scene] = field(default_factory=list)  # the same, with their true regions
    repeated: int = 0  # training expressions that are copies of others


def split_images(ids: Iterable[str], splits: tuple[str, ...] = ("val", "test")) -> dict[str, str]:
    """A tenth of the images for each of `splits` and the rest for training, by a hash of the id."""
    ordered = sorted(ids, key=digest)
    tenth = max(1, len(ordered) // 10) if len(ordered) > len(splits) else 0
    held_out = (split for split in splits for _ in range(tenth))
    return {key: next(held_out, "train") for key in ordered}


def to_corners(boxes: Any, box_format: str = "xywh", dtype: type = np.float32) -> np.ndarray:
    """(K, 4), from one of BOX_FORMATS."""
    corners = np.array(boxes, float).reshape(-1, 4)
    if box_format == "cxcywh":
        corners[:, :2] -= corners[:, 2:] / 2
    if box_format.endswith("wh"):
        corners[:, 2:] += corners[:, :2]
    return (corners[:, [1, 0, 3, 2]] if box_format == "yxyx" else corners).astype(dtype)


def is_empty(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] <= boxes[:, :2]).any(1)


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]
    return sides.clip(0).prod(-1)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of each box with its counterpart. An empty box overlaps nothing."""
    both = shared_area(first, second)
    return both / np.maximum(shared_area(first, first) + shared_area(second, second) - both, 1e-12)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(M, 4) and (K, 4) to (M, K)."""
    return paired_iou(first[:, None].astype(float), second.astype(float))


def clipped(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    return boxes.clip(0, [width, height] * 2).astype(np.float32)


def check_expression(text: object, where: str = "The expression") -> str:
    if not isinstance(text, str):
        raise InputError(f"{where} must be text, not {type(text).__name__}.")
    if re.search("[\ud800-\udfff]", text):  # as bytes that are not UTF-8 arrive from a shell
        raise InputError(f"{where} is not valid Unicode. Type it in UTF-8.")
    if not text.strip():
        raise InputError(f"{where} is empty.")
    if len(re.findall(r"[^\W_]+|\S", text)) > MAX_WORDS or len(text) > 50 * MAX_WORDS:
        raise InputError(f"{where} is past the limit of {MAX_WORDS} words.")
    return text


def checked_boxes(boxes: Any, width: int, height: int, where: str) -> np.ndarray:
    """A user's boxes, clipped to the photo; those that cannot be meant are refused."""
    try:
        array = np.array(boxes.tolist() if hasattr(boxes, "tolist") else boxes, float, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: boxes must be rows of four numbers.") from error
    if array.size == 0:
        raise InputError(f"{where}: there are no boxes.")
    if array.shape[1:] != (4,):
        raise InputError(f"{where}: boxes must be rows of four numbers, not shape {array.shape}.")
    check_region_count(len(array), where)
    inside = clipped(array, width, height)
    normalised = (abs(array).max() <= 1.5) & (max(width, height) > 8)
    for wrong, cause in (
        (~np.isfinite(array).all(1), "holds NaN or infinity"),
        (is_empty(array), "is reversed or empty; expected x1 < x2, y1 < y2"),
        (normalised, "looks normalised to 0..1; give pixels"),
        (is_empty(inside), f"lies outside the {width}x{height} photo"),
    ):
        if wrong.any():
            raise InputError(f"{where}: the box {array[wrong.argmax()].tolist()} {cause}.")
    return inside


def on_percent(boxes: np.ndarray, sizes: np.ndarray) -> str | None:
    if boxes.max() <= 100.5 and sizes.max(1).min() >= 200:
        return "All boxes lie in their photos' first 100 pixels. If that is percent, give pixels."
    return None


def check_region_count(count: int, where: str) -> None:
    if count > MAX_REGIONS:
        raise InputError(f"{where}: {count:,} regions are past the limit of {MAX_REGIONS:,}.")
