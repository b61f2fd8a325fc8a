"""`nmtree.ground`: find what an expression refers to, in anyone's photo."""

import functools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

from nmtree._files import stamp
from nmtree.config import DataConfig
from nmtree.data.photos import Loaded, read_photo
from nmtree.data.records import Regions, Scene, check_expression, checked_boxes
from nmtree.errors import InputError
from nmtree.experiment import inference
from nmtree.experiment.checkpoint import Checkpoint, locate
from nmtree.experiment.inference import IN_MEMORY, Reading
from nmtree.experiment.trace import Trace
from nmtree.vision.masks import decode, encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Grounding:
    """The answer for one expression. If the detector found nothing, `box` and `index` are None."""

    text: str
    box: tuple[float, ...] | None  # pixel x1, y1, x2, y2
    index: int | None  # into `boxes`, `labels` and `scores`
    scores: np.ndarray = field(repr=False)  # a probability for each region
    boxes: np.ndarray = field(repr=False)
    labels: tuple[str, ...] = field(repr=False)  # as the model saw them
    trace: Trace | None = field(repr=False)
    warning: str | None  # set if nothing was found, or if the best region is a poor match
    mask: np.ndarray | None = field(repr=False)  # (H, W) of bool, if asked for
    _image: Image.Image = field(repr=False)

    def to_json(self) -> str:
        """Everything but the photo; the mask is in COCO's run-length form."""
        plain = {
            name: getattr(self, name) for name in ("text", "box", "index", "warning", "labels")
        }
        plain |= {"scores": self.scores.tolist(), "boxes": self.boxes.tolist()}
        plain["mask"] = None if self.mask is None else encode(self.mask)
        return json.dumps({"format": 1, **plain, "trace": self.trace and asdict(self.trace)})

    def figure(self) -> "Figure":
        """The answer and the reasoning behind it, as a matplotlib figure."""
        from nmtree.report.explanations import View, draw

        view = View(self._image, self.boxes, answer_mask=self.mask)
        return draw(self.trace, view, self.text, self.warning)

    def save(self, path: str | Path) -> None:
        """Write the figure (.png, .pdf, .svg, .jpg), or the JSON (.json)."""
        from nmtree._files import write_text
        from nmtree.report.style import save_figure

        if Path(path).suffix.lower() == ".json":
            write_text(Path(path), self.to_json())
        else:
            save_figure(self.figure(), Path(path))

    def _repr_png_(self) -> bytes:
        from nmtree.report.style import png

        return png(self.figure())


@functools.lru_cache(maxsize=2)
def _checkpoint(path: Path, _stamp: object) -> Checkpoint:
    return Checkpoint.load(path)


def _given_regions(boxes: Any, labels: Any, image: Image.Image) -> Regions:
    corners = checked_boxes(boxes, *image.size, "boxes")
    names = [None] * len(corners) if labels is None else labels
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != len(corners):
        raise InputError(f"labels must be a list with a name for each of the {len(corners)} boxes.")
    if not all(name is None or isinstance(name, str) for name in names):
        raise InputError('labels must be names such as "person", or None.')
    return Regions(corners, tuple((name or "").strip().lower() for name in names))


def _answer(reading: Reading, row: int, image: Image.Image, segmenter: str | None) -> Grounding:
    scene, trace, limit = reading.scene, reading.trace(row), reading.checkpoint.poor_match
    regions, warning, mask = scene.regions, None, None
    likeness = reading.prepared.arrays["whole"].reshape(-1, len(regions))
    if limit is not None and len(likeness) and likeness[row, trace.index] < limit:
        warning = "Poor match: the best region looks little like the expression."
    if segmenter:
        masked = IN_MEMORY.with_masks(segmenter, [scene])[0]
        mask = decode(masked.masks[trace.index])
    box, scores = tuple(regions.boxes[trace.index].tolist()), np.array(trace.scores)
    found = box, trace.index, scores, regions.boxes, regions.labels
    return Grounding(trace.text, *found, trace, warning, mask, image)


@overload
def ground(image: Any, text: str, **options: Any) -> Grounding: ...
@overload
def ground(image: Any, text: list[str] | tuple[str, ...], **options: Any) -> list[Grounding]: ...
def ground(  # type: ignore[misc]
    image: Any,
    text: str | Sequence[str],
    *,
    boxes: Any = None,
    labels: Sequence[str | None] | None = None,
    masks: bool = False,
    weights: str | Path = "shipped",
    detector: str = DataConfig.detector,
    segmenter: str = DataConfig.segmenter,
) -> Grounding | list[Grounding]:
    """Find the region of `image` that `text` refers to.

    Args:
        image: a path, a PIL image or an array. The latest photos stay encoded in memory.
        text: an expression, or a list of them for a list of results.
        boxes: the candidates, as pixel x1, y1, x2, y2; by default the detector's.
        labels: a COCO category for each box. Missing and unknown ones are predicted.
        masks: whether to segment the answer.
        weights: "shipped", a checkpoint, or a run's folder.
        detector, segmenter: Hugging Face models, by name or from a folder.
    """
    several = isinstance(text, list | tuple)
    texts = [check_expression(each) for each in (text if several else [text])]
    if not texts:
        raise InputError("The list of expressions is empty.")
    if boxes is None and labels is not None:
        raise InputError("labels need boxes.")
    photo = read_photo(image)
    regions = Regions(np.zeros((0, 4), np.float32), ())
    if boxes is not None:
        regions = _given_regions(boxes, labels, photo)
    path = locate(weights)
    checkpoint = _checkpoint(path, path.exists() and stamp(path))
    scene = inference.asking(Scene("photo", *photo.size, regions, picture=Loaded(photo)), texts)
    if boxes is None:
        scene = replace(scene, regions=inference.detect(scene, detector))

    if len(scene.regions):
        reading, segment = inference.read(checkpoint, scene), segmenter if masks else None
        results = [_answer(reading, row, photo, segment) for row in range(len(texts))]
    else:
        nothing = None, None, np.zeros(0), regions.boxes, (), None
        warning = "The detector found nothing in this photo. Give boxes of your own."
        results = [Grounding(each, *nothing, warning, None, photo) for each in texts]
    return results if several else results[0]
