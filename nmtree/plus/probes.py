"""Putting questions with known answers to `ground`, and marking what it says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nmtree.checkpoint import Checkpoint
from nmtree.config import DataConfig
from nmtree.data import family, names
from nmtree.data.catalog import read_family
from nmtree.data.records import RIGHT_IOU, Scene, box_iou
from nmtree.errors import InputError
from nmtree.experiment import Run
from nmtree.files import digest
from nmtree.plus import exam, inference, questions
from nmtree.plus.exam import Sheet
from nmtree.plus.ground import load_checkpoint
from nmtree.plus.questions import Probe
from nmtree.plus.stores import OpenStore
from nmtree.prepare.spec import Spec
from nmtree.runtime import progress
from nmtree.vision.encoders import Encoders

COLUMNS = ["kind", "regions", "image", "expression", "present", "found", "correct"]
COLUMNS += ["data", "right", "confidence", "probability", "without_rules", "is_a_candidate"]
ON_DISK = Encoders(OpenStore)


def _evaluation_photos(spec: Spec, count: int) -> list[Scene]:
    """A fixed draw of the photos that RefCOCO, RefCOCO+ or RefCOCOg evaluates on."""
    assert spec.root is not None
    found = read_family(spec.root)
    sources = [found[name] for name in names.JOINED if name in found]
    evaluated = family.evaluated_images(sources)
    scenes: dict[str, Scene] = {}
    for scene in (scene for source in sources for scene in source.scenes):
        if scene.picture and scene.id in evaluated:
            scenes.setdefault(scene.id, scene)
    return sorted(scenes.values(), key=lambda scene: digest(scene.id))[:count]


def posed(
    checkpoint: Checkpoint, sheet: Sheet, detector: str = DataConfig.detector
) -> Iterator[tuple[str, Scene, Probe]]:
    """Each question, with the kind of its regions and the photo as `ground` meets it."""
    scene = sheet.scene
    detected = replace(scene, regions=inference.detect(checkpoint, scene, detector, ON_DISK))
    seen = {"det": detected, "gt": scene, "gt_boxes": scene.without_categories()}
    inference.encode_texts(checkpoint, [probe.text for _, probe in sheet.asked], ON_DISK)
    return ((regions, seen[regions], probe) for regions, probe in sheet.asked)


def hits(boxes: np.ndarray, scene: Scene, probe: Probe) -> np.ndarray:
    """(boxes, regions meant): whether a box is that region."""
    return box_iou(boxes, scene.regions.boxes[list(probe.regions or ())]) >= RIGHT_IOU


def is_right(found: np.ndarray, probe: Probe) -> bool | None:
    """From the `hits` of the boxes that were answered. None if the annotations cannot tell."""
    if not (len(found) and probe.regions):
        return None if len(found) and probe.present else len(found) == 0 and not probe.present
    if probe.kind not in questions.PLURALS:  # "the cup" is any of them
        return len(found) == 1 and bool(found.any())
    return len(found) == len(probe.regions) and bool(found.any(0).all() and found.any(1).all())


def _rows(checkpoint: Checkpoint, sheet: Sheet, detector: str) -> Iterator[dict[str, Any]]:
    for regions, seen, probe in posed(checkpoint, sheet, detector):
        row: dict[str, Any] = {"data": sheet.data, "kind": probe.kind, "regions": regions}
        row |= {"image": sheet.scene.id, "expression": probe.text, "present": probe.present}
        row |= {"found": False, "correct": not probe.present, "right": not probe.present}
        row["is_a_candidate"] = False
        if replied := inference.reply(checkpoint, seen, probe.text, regions != "det", ON_DISK):
            question, answer = replied
            found = hits(question.scene.regions.boxes, sheet.scene, probe)
            row["right"] = is_right(found[list(answer.indices)], probe)
            is_one = probe.regions and probe.kind not in questions.PLURALS
            row["correct"] = bool(found[answer.trace.index].any() if is_one else row["right"])
            row |= {"found": bool(answer.indices), "confidence": answer.confidence}
            row["is_a_candidate"] = bool(found[: question.choices].any())
            row["probability"] = answer.trace.scores[answer.trace.index]
        if probe.kind in exam.WITH_ONE_ANSWER:
            plain = inference.ask(checkpoint, seen, probe.text, regions != "det", ON_DISK, False)
            boxes = plain.scene.regions.boxes[[plain.tracer.trace(0).index]] if plain else None
            row["without_rules"] = boxes is not None and hits(boxes, sheet.scene, probe).any()
        yield row


def _answers(checkpoint: Checkpoint, sheets: Sequence[Sheet], detector: str) -> pd.DataFrame:
    OpenStore.named.cache_clear()
    rows = [row for each in progress(sheets, "photos") for row in _rows(checkpoint, each, detector)]
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        {"right": "boolean", "without_rules": "boolean"}
    )


def examine(data: str | Path, weights: str | Path = "shipped") -> pd.DataFrame:
    """A row for each of `ground`'s answers to the test questions of a data root.

    `right` says whether the whole answer is, `correct` whether the best guess is, and
    `without_rules` whether the model's own choice is. `is_a_candidate` says if any region fits.
    """
    sheets = exam.sheets(Path(data).expanduser(), exam.TEST)
    return _answers(load_checkpoint(weights), sheets, DataConfig.detector)


def probe(run: Run, photos: int) -> pd.DataFrame:
    """Presence is asked on detected boxes, and plurals on true ones."""
    if run.job is None or run.job.dataset not in names.ON_COCO:
        raise InputError("Probes need a run on the RefCOCO photos, from `Study.runs()`.")
    scenes, detector = _evaluation_photos(run.job.training, photos), run.job.settings.data.detector
    categories = [name for scene in scenes for name in sorted(set(scene.regions.categories))]
    sheets = []
    for scene in scenes:
        asked = [("det", each) for each in questions.for_presence(scene, categories)]
        asked += [(r, each) for each in questions.for_plurals(scene) for r in ("gt", "gt_boxes")]
        sheets.append(Sheet(exam.REFCOCO, scene, asked))
    return _answers(run.checkpoint, sheets, detector)
