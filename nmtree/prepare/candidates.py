"""Candidate regions other than the true ones: detected boxes, their masks, and proposals."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nmtree.config import DataConfig
from nmtree.data import detections
from nmtree.data.coco import Listing
from nmtree.data.drawing import Drawing
from nmtree.data.photos import pixels
from nmtree.data.records import RIGHT_IOU, Regions, Scene, Thresholds, box_iou
from nmtree.files import expecting
from nmtree.vision import detectors, masks
from nmtree.vision.encoders import Encoders


def _has_true_mask(scene: Scene) -> bool:
    return bool(scene.regions.masks) and any(
        scene.regions.masks[e.target] for e in scene.expressions
    )


def detect(
    scenes: Sequence[Scene],
    config: DataConfig,
    categories: dict[int, str],
    encoders: Encoders,
    thresholds: Thresholds,
    listing: Listing | None = None,
) -> tuple[list[Regions], str]:
    """What is found in each scene, with masks where there is a true one; and by what."""
    if isinstance(scenes[0].picture, Drawing):
        found = [detectors.find_shapes(pixels(scene)) for scene in scenes]
        return found, "the connected patches of colour in the picture"
    if config.detector.lower().endswith(".json"):
        ids = {n: s.id for s in scenes for n in listing.ids(s.id)} if listing else {}
        categories = listing.categories if listing else categories
        found = detections.read(Path(config.detector), scenes, categories, ids)
        origin = f"the file {Path(config.detector).name}"
        if empty := sum(not regions for regions in found):
            origin += f", which has none for {empty:,} of {len(scenes):,} images"
    else:
        found = encoders.detections(config.detector, config.detector_side, scenes, thresholds)
        origin = f"the detector {_model_name(config.detector)}"
    bare = [
        n for n, s in enumerate(scenes) if _has_true_mask(s) and found[n] and not found[n].masks
    ]
    if config.segmenter and bare and all(scenes[n].picture for n in bare):
        prompts = [replace(scenes[n], regions=found[n]) for n in bare]
        for number, regions in zip(
            bare, encoders.with_masks(config.segmenter, prompts), strict=True
        ):
            found[number] = regions
        origin += f", with masks from {_model_name(config.segmenter)}"
    return found, origin


def _model_name(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name


def on_detections(scene: Scene, found: Regions) -> Scene:
    """Each target becomes the detection that overlaps it most, or -1 below an IoU of 0.5."""
    expressions = []
    for e in scene.expressions:
        overlap = box_iou(scene.truth(e)[0][None], found.boxes)[0]
        target = int(overlap.argmax()) if overlap.max(initial=0) >= RIGHT_IOU else -1
        expressions.append(replace(e, target=target, context=(), context_at=()))
    return replace(scene, regions=found, expressions=tuple(expressions))


def with_proposals(scene: Scene, found: Regions) -> Scene:
    """Visual7W: the choices, followed by the regions that may be the object."""
    boxes = np.concatenate([scene.regions.boxes, found.boxes])
    return replace(scene, regions=Regions(boxes, ("",) * len(boxes)))


def overlaps(annotated: Sequence[Scene], detected: Sequence[Scene]) -> dict[str, np.ndarray]:
    """All that scoring on detections needs, as arrays of `Prepared`, so it needs no pycocotools."""
    any_masks = any(scene.regions.masks for scene in detected)
    iou, measured = [], []
    for scene, regions in zip(annotated, (scene.regions for scene in detected), strict=True):
        size, candidates = (scene.width, scene.height), None
        for e in scene.expressions:
            iou.append(box_iou(scene.truth(e)[0][None], regions.boxes)[0])
            truth = scene.regions.masks[e.target] if any_masks and scene.regions.masks else None
            if not truth:
                measured.append((-1, np.zeros(len(regions), int), np.zeros(len(regions), int)))
                continue
            with expecting("in one of COCO's forms", f"A mask of image {scene.id}"):
                given = regions.masks or (None,) * len(regions)
                candidates = candidates or [masks.run_lengths(mask, *size) for mask in given]
                measured.append(masks.overlaps(masks.run_lengths(truth, *size), candidates))
    area, both, either = zip(*measured, strict=True)
    return {
        "box_iou": np.concatenate(iou),
        "mask_both": np.concatenate(both),
        "mask_either": np.concatenate(either),
        "mask_area": np.array(area),
    }
