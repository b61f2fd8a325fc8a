"""Candidate regions other than the true ones: detected boxes, their masks, and proposals."""

from dataclasses import replace

import numpy as np

from nmtree.config import BY_SENTENCE
from nmtree.data import detections, names
from nmtree.data.coco import Listing
from nmtree.data.photos import pixels
from nmtree.data.records import RIGHT_IOU, Regions, Scene, Source, box_iou
from nmtree.data.shapes import Drawing
from nmtree.files import expecting
from nmtree.prepare import sources
from nmtree.prepare.spec import Spec
from nmtree.vision import detectors, masks


def detect(source: Source, spec: Spec) -> None:
    """Give the scenes detected candidates, with masks where a target has a true one."""
    scenes, config, steps = source.scenes, spec.config, spec.preprocessing
    if isinstance(scenes[0].picture, Drawing):
        found = [detectors.find_shapes(pixels(scene)) for scene in scenes]
        origin = "the connected patches of colour in the picture"
    elif file := sources.detection_file(spec):
        categories, ids, beside = source.categories, {}, sources.json_beside(spec.dataset)
        if beside and beside != file:
            listing = Listing(beside)
            categories = listing.categories
            ids = {n: s.id for s in scenes for n in listing.ids(s.id)}
        found, origin = detections.read(file, scenes, categories, ids), f"the file {file.name}"
        if empty := sum(not regions for regions in found):
            origin += f", which has none for {empty:,} of {len(scenes):,} images"
    else:
        found = steps.encoders().detections(
            config.detector, config.detector_side, scenes, steps.most_overlap
        )
        origin = f"the detector {names.short(config.detector)}"
    bare = {
        number: replace(scene, regions=found[number])
        for number, scene in enumerate(scenes)
        if found[number] and not found[number].masks and scene.regions.masks
        if any(scene.regions.masks[e.target] for e in scene.expressions)
    }
    if config.segmenter and bare and all(scene.picture for scene in bare.values()):
        segmented = steps.encoders().masks(config.segmenter, [*bare.values()])
        for number, own in zip(bare, segmented, strict=True):
            found[number] = replace(found[number], masks=own)
        origin += f", with masks from {names.short(config.segmenter)}"
    if source.regions == "det":
        if config.features not in BY_SENTENCE:  # which have a row for every detection
            found = [*map(steps.candidates, found)]
        source.scenes = [*map(on_detections, scenes, found)]
        source.notes.append(f"Detected candidates come from {origin}.")
    else:
        source.scenes = [*map(_with_proposals, scenes, found)]
        source.notes.append(f"Object candidates come from {origin}; the paper had 300 of an RPN.")


def on_detections(scene: Scene, found: Regions) -> Scene:
    """Each target becomes the detection that overlaps it most, or -1 below an IoU of 0.5."""
    expressions = []
    for e in scene.expressions:
        overlap = box_iou(scene.truth(e)[0][None], found.boxes)[0]
        target = int(overlap.argmax()) if overlap.max(initial=0) >= RIGHT_IOU else -1
        expressions.append(replace(e, target=target, context=(), context_at=()))
    return replace(scene, regions=found, expressions=tuple(expressions))


def _with_proposals(scene: Scene, found: Regions) -> Scene:
    """Visual7W: the choices, followed by the regions that may be the object."""
    boxes = np.concatenate([scene.regions.boxes, found.boxes])
    return replace(scene, regions=Regions(boxes, ("",) * len(boxes)))


def overlaps(source: Source) -> dict:
    """All that scoring on detections needs, as arrays of `Prepared`, so it needs no pycocotools."""
    any_masks = any(scene.regions.masks for scene in source.scenes)
    iou, areas, counts = [], [], []
    for scene, detected in zip(source.annotated, source.scenes, strict=True):
        size, found = (scene.width, scene.height), detected.regions
        for e in scene.expressions:
            iou.append(box_iou(scene.truth(e)[0][None], found.boxes)[0])
            area, own = -1, [[0, 0]] * len(found)
            if truth := any_masks and scene.regions.masks and scene.regions.masks[e.target]:
                with expecting("in one of COCO's forms", f"A mask of image {scene.id}"):
                    every = truth, *(found.masks or [None] * len(found))
                    area, own = masks.overlaps(*(masks.run_lengths(each, *size) for each in every))
            areas.append(area)
            counts += own
    both, either = np.array(counts, int).reshape(-1, 2).T
    return {
        "box_iou": np.concatenate(iou),
        "mask_both": both,
        "mask_either": either,
        "mask_area": np.array(areas),
    }
