"""`nmtree.ground`: find what an expression refers to, in anyone's photo."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from nmtree.checkpoint import Checkpoint, locate
from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene, check_expression, checked_boxes, on_percent
from nmtree.errors import InputError
from nmtree.files import stamp
from nmtree.plus import inference
from nmtree.plus.inference import IN_MEMORY, Answer, Question
from nmtree.plus.photos import Loaded, read_photo
from nmtree.plus.result import Grounding
from nmtree.prepare.sources import pretrained_models
from nmtree.vision.hub import announce_downloads
from nmtree.vision.masks import decode

# The models and the latest photos are shared, so calls from several threads take turns.
_TURN = threading.RLock()


@functools.lru_cache(maxsize=4)
def _checkpoint(path: Path, _stamp: object) -> Checkpoint:
    return Checkpoint.load(path)


def load_checkpoint(weights: str | Path | None) -> Checkpoint:
    """Once for each state of the file."""
    path = locate(weights or "shipped")
    return _checkpoint(path, path.exists() and stamp(path))


def scene_of(photo: Image.Image, regions: Regions | None = None) -> Scene:
    regions = regions or Regions(np.zeros((0, 4), np.float32), ())
    return Scene("photo", *photo.size, regions, picture=Loaded(photo))


def _given_regions(boxes: Any, labels: Any, image: Image.Image) -> Regions:
    corners = checked_boxes(boxes, *image.size, "boxes")
    names = [None] * len(corners) if labels is None else labels
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != len(corners):
        raise InputError(f"labels must be a list with a name for each of the {len(corners)} boxes.")
    if not all(name is None or isinstance(name, str) for name in names):
        raise InputError('labels must be names such as "person", or None.')
    return Regions(corners, tuple((name or "").strip().lower() for name in names))


def _grounding(
    question: Question, answer: Answer, image: Image.Image, segmenter: str | None
) -> Grounding:
    regions, choices = question.scene.regions, question.choices
    trace, masks, mask = answer.trace, [], None
    best = answer.indices[0] if answer.indices else trace.index
    if segmenter:
        (masked,) = IN_MEMORY.with_masks(segmenter, [question.scene])
        masks = [decode(masked.masks[index]) for index in answer.indices or [best]]
        mask = np.logical_or.reduce(masks)
    return Grounding(
        text=trace.text,
        box=tuple(regions.boxes[best].tolist()),
        index=best,
        scores=np.array(trace.scores[:choices]),
        boxes=regions.boxes[:choices].copy(),
        labels=answer.labels[:choices],
        trace=trace,
        warning=answer.warning,
        mask=mask,
        _image=image,
        indices=answer.indices,
        masks=tuple(masks[: len(answer.indices)]),
        context_boxes=regions.boxes[choices:].copy(),
        context_labels=answer.labels[choices:],
        confidence=answer.confidence,
        confidences=answer.confidences,
        proposed=regions.proposed,
        judges_presence=question.looks.can_see,
    )


def _no_regions(text: str, image: Image.Image) -> Grounding:
    return Grounding(
        text=text,
        box=None,
        index=None,
        scores=np.zeros(0),
        boxes=np.zeros((0, 4), np.float32),
        labels=(),
        trace=None,
        warning="The detector found nothing in this photo. Give boxes of your own.",
        mask=None,
        _image=image,
    )


def _answers(
    checkpoint: Checkpoint,
    photo: Image.Image,
    texts: list[str],
    given: Regions | None,
    detector: str,
    segmenter: str | None,
) -> list[Grounding]:
    scene, results = scene_of(photo, given), []
    needed = [*pretrained_models(inference.spec_of(checkpoint)), None if given else detector]
    announce_downloads(*filter(None, [*needed, segmenter]))
    if given is None:
        scene = replace(scene, regions=inference.detect(checkpoint, scene, detector))
    on_units = given and on_percent(given.boxes, np.array([photo.size]))
    inference.encode_texts(checkpoint, texts)
    for text in texts:
        replied = inference.reply(checkpoint, scene, text, given is not None)
        result = _grounding(*replied, photo, segmenter) if replied else _no_regions(text, photo)
        if on_units:
            result = replace(result, warning=" ".join(filter(None, [result.warning, on_units])))
        results.append(result)
    return results


def _is_a_list_of_photos(image: Any) -> bool:
    """Lists of lists are one photo's pixels."""
    if isinstance(image, list | tuple) and not image:
        raise InputError("The list of photos is empty.")
    return isinstance(image, list | tuple) and not isinstance(image[0], list | tuple | int | float)


def read_ahead[T, R](read: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with the next item read while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        waiting = deque(reader.submit(read, item) for item in items[:1])
        for following in items[1:]:
            waiting.append(reader.submit(read, following))
            yield waiting.popleft().result()
        yield from (last.result() for last in waiting)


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
        image: a path, an open file, a PIL image or an RGB array; or a list of them, for a list of
            results. The latest photos stay encoded in memory.
        text: an expression, or a list of them for a list of results.
        boxes: the candidates, as pixel x1, y1, x2, y2; by default the detector's, and what the
            expression's own nouns find.
        labels: a COCO category for each box. Missing and unknown ones are predicted.
        masks: whether to segment the answer.
        weights: "shipped", "shipped:nmtree", "shipped:cmn", a checkpoint, or a run's folder.
        detector, segmenter: Hugging Face models, by name or from a folder.
    """
    several = isinstance(text, list | tuple)
    texts = [check_expression(each) for each in (text if several else [text])]
    if not texts:
        raise InputError("The list of expressions is empty.")
    if boxes is None and labels is not None:
        raise InputError("labels need boxes.")
    if _is_a_list_of_photos(image):
        if boxes is not None:
            raise InputError("boxes are one photo's. Call ground for each photo with its own.")
        options: dict[str, Any] = {
            "masks": masks,
            "weights": weights,
            "detector": detector,
            "segmenter": segmenter,
        }
        return [ground(photo, text, **options) for photo in read_ahead(read_photo, image)]  # type: ignore
    photo = read_photo(image)
    given = None if boxes is None else _given_regions(boxes, labels, photo)
    with _TURN:
        checkpoint = load_checkpoint(weights)
        results = _answers(checkpoint, photo, texts, given, detector, segmenter if masks else None)
    return results if several else results[0]
