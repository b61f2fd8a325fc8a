"""The questions that `ground` is calibrated on and measured on, and the marking of its answers.

The two sets share no photo, and the shipped weights learned from neither.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nmtree.checkpoint import Checkpoint
from nmtree.config import DataConfig
from nmtree.data import names
from nmtree.data.catalog import Dataset, read_family
from nmtree.data.records import RIGHT_IOU, Scene, box_iou
from nmtree.data.relations import expressions_of
from nmtree.errors import InputError
from nmtree.files import digest, expecting
from nmtree.plus import coco_small, questions
from nmtree.plus.encoders import OpenStore
from nmtree.plus.ground import load_checkpoint
from nmtree.plus.inference import ON_DISK, Grounder
from nmtree.plus.question import Question
from nmtree.plus.questions import Probe
from nmtree.runtime import progress

FIT, TEST = "fit", "test"
REFCOCO, COCO, REFCOCOS, V_COCO = "RefCOCO photos", "COCO val2017", "RefCOCOS", "V-COCO"
# The kinds of question that have exactly one answer.
PEOPLES, GENERATED = "people's expressions", "generated relations"
WRITTEN, ACTIONS = "model-written expressions", "actions"
WITH_ONE_ANSWER = (PEOPLES, GENERATED, WRITTEN, ACTIONS)
COLUMNS = """kind regions image expression present found correct data right confidence probability
without_rules is_a_candidate"""
_MOST_REFCOCO_PHOTOS = 125
_EXPRESSIONS = 5  # on each photo


class Sheet(NamedTuple):
    """A photo with its questions, each beside the regions to ask it on: det, gt or gt_boxes."""

    data: str
    scene: Scene
    asked: list[tuple[str, Probe]]


def _drawn(scene: Scene, kind: str, most: int | None = None) -> list[Probe]:
    drawn = Random(scene.id).sample(scene.expressions, len(scene.expressions))[:most]
    return [Probe(kind, each.text, (each.target,) if each.target >= 0 else ()) for each in drawn]


def _categories(scenes: list[Scene]) -> list[str]:
    """Once for each photo that has it."""
    return [name for scene in scenes for name in sorted({*scene.regions.categories})]


def _on(regions: str, *probes: Probe) -> list[tuple[str, Probe]]:
    return [(regions, probe) for probe in probes]


def _plurals(scene: Scene, *kinds: str) -> list[tuple[str, Probe]]:
    return [(regions, probe) for probe in questions.for_plurals(scene) for regions in kinds]


def _of_refcoco(root: Path, part: str) -> Iterator[Sheet]:
    """The val splits' photos to fit on, and the test splits' to test on."""
    family, merged, tested = read_family(root), dict[str, Scene](), set()
    for name in filter(family.get, names.JOINED):
        for scene in family[name].scenes:
            own = tuple(each for each in scene.expressions if each.split not in names.LEARNING)
            tested |= {scene.id for each in own if each.split != "val"}
            if own and scene.picture:
                first = merged.setdefault(scene.id, replace(scene, expressions=()))
                if np.array_equal(first.regions.boxes, scene.regions.boxes):
                    merged[scene.id] = replace(first, expressions=first.expressions + own)
    scenes = [scene for scene in merged.values() if (scene.id in tested) == (part == TEST)]
    categories = _categories(scenes)
    for scene in sorted(scenes, key=lambda scene: digest(scene.id))[:_MOST_REFCOCO_PHOTOS]:
        said = _drawn(scene, PEOPLES, _EXPRESSIONS * (2 if part == FIT else 1))
        generated = [p for p in questions.for_presence(scene, categories) if not p.present]
        generated += questions.of_another_photo(scene, scenes)
        anchored = [
            Probe("absent anchor, in a person's words", f"{said[0].text} next to {probe.text}", ())
            for probe in generated
            if probe.kind == "absent category"
        ]
        asked, absent = _on("det", *said, *generated, *anchored), generated[:1] + generated[-1:]
        asked += _on("gt", *said[:2], *absent) + _on("gt_boxes", *said[:_EXPRESSIONS][-2:], *absent)
        yield Sheet(REFCOCO, scene, asked + _plurals(scene, "gt", "gt_boxes"))


def _captioned(root: Path, part: str) -> list[tuple[Scene, list[str]]]:
    """coco_small's val photos to fit on, and its test photos to test on."""
    instances, said = (coco_small.annotations(root, kind) for kind in ("instances", "captions"))
    if not (instances and said):
        return []
    captions = defaultdict(list)
    with expecting("COCO's captions", said):
        for entry in said.json()["annotations"]:
            captions[str(entry["image_id"])].append(entry["caption"])
    split, scenes = "val" if part == FIT else "test", Dataset(names.SMALL, root).read().scenes
    return [(s, captions[s.id]) for s in scenes if s.picture and s.expressions[0].split == split]


def _of_coco(root: Path, part: str) -> Iterator[Sheet]:
    """Photos that the detector never saw."""
    photos = _captioned(root, part)
    categories = _categories([scene for scene, _ in photos])
    others = sorted({noun for _, captions in photos for noun in questions.named_in(captions)})
    for described, captions in photos:
        written = _drawn(described, WRITTEN, _EXPRESSIONS if part == FIT else None)
        scene = replace(described, expressions=())
        simple = [
            *questions.for_presence(scene, categories, captions),
            *questions.for_other_nouns(scene, captions, others),
        ]
        hard = [
            Probe(GENERATED, each.text, (each.target,))
            for split in ("val", "test_deep")
            for each in expressions_of(scene, split)
        ]
        asked = _on("det", *simple, *hard, *questions.past_the_last(scene))
        absent = [probe for probe in simple if not probe.present]
        for regions, own in (("gt", hard[1:2]), ("gt_boxes", hard[:1])):
            drawn = Random(scene.id + regions).sample(absent, min(1, len(absent)))
            asked += _on(regions, *own, *drawn)
        asked += _on("det", *written) + _on("gt", *written[:1]) + _on("gt_boxes", *written[-1:])
        yield Sheet(COCO, scene, asked + _plurals(scene, "det", "gt"))


def _of_a_table(path: Path, data: str, kind: str) -> Iterator[Sheet]:
    for scene in Dataset(str(path.absolute())).read().scenes if path.exists() else ():
        yield Sheet(data, scene, _on("det", *_drawn(scene, kind)))


def sheets(root: Path, part: str, photos: int = 0) -> list[Sheet]:
    """Those that the root has for FIT or TEST; with `photos`, a fixed draw from each dataset."""
    if not (of_refcoco := list(_of_refcoco(root, part))):
        raise InputError(f"Get RefCOCO's photos: nmtree download refcoco --photos --data {root}")
    found = [_of_coco(root, part), of_refcoco]
    if part == TEST:
        found.append(_of_a_table(root / "refcocos" / "expressions.csv", REFCOCOS, PEOPLES))
        found.append(_of_a_table(root / "coco" / "actions.csv", V_COCO, ACTIONS))
    drawn = (sorted(own, key=lambda sheet: digest(sheet.scene.id)) for own in found)
    return [sheet for own in drawn for sheet in own[: photos or None]]


def posed(
    checkpoint: Checkpoint, sheet: Sheet, detector: str = DataConfig.detector
) -> Iterator[tuple[str, Grounder, Scene, Probe]]:
    """Each question, after the kind of its regions, and the photo as `ground` meets it."""
    scene = sheet.scene
    seen = {"det": Grounder(checkpoint, False, ON_DISK).detect(scene, detector), "gt": scene}
    seen["gt_boxes"] = scene.without_categories()
    for regions, probe in sheet.asked:
        yield regions, Grounder(checkpoint, regions != "det", ON_DISK), seen[regions], probe


def hits(boxes: np.ndarray, scene: Scene, probe: Probe) -> np.ndarray:
    """(boxes, regions meant): whether a box is that region."""
    return box_iou(boxes, scene.regions.boxes[list(probe.regions or ())]) >= RIGHT_IOU


def is_right(found: np.ndarray, probe: Probe) -> bool | None:
    """From the `hits` of the boxes that were answered. None if no true box is known."""
    if not probe.regions:
        return None if probe.present else len(found) == 0
    if probe.kind not in questions.PLURALS:  # "the cup" is any of them
        return len(found) == 1 and bool(found.any())
    return len(found) == len(probe.regions) and bool(found.any(0).all() and found.any(1).all())


def _rows(checkpoint: Checkpoint, sheet: Sheet, detector: str) -> Iterator[tuple]:
    """With the values of COLUMNS."""
    for regions, grounder, scene, probe in posed(checkpoint, sheet, detector):
        answer = grounder.answer(scene, probe.text)
        found = hits(answer.boxes, sheet.scene, probe)
        right = correct = is_right(found[list(answer.indices)], probe)
        confidence = probability = without_rules = None
        if answer.trace:
            confidence, probability = answer.confidence, answer.scores.max()
            if probe.regions and probe.kind not in questions.PLURALS:
                correct = found[answer.trace.index].any()
        if probe.kind in WITH_ONE_ANSWER:
            boxes, without_rules = scene.regions.boxes, False
            if len(boxes):
                given = grounder.given * len(boxes)
                alone = Question(checkpoint, ON_DISK, scene, probe.text, given, {})
                without_rules = hits(boxes, sheet.scene, probe)[alone.trace.index].any()
        asked = probe.kind, regions, scene.id, probe.text, probe.present
        marks = right, confidence, probability, without_rules, found.any()
        yield *asked, answer.found, bool(correct), sheet.data, *marks


def marked(
    checkpoint: Checkpoint, asked: Sequence[Sheet], detector: str = DataConfig.detector
) -> pd.DataFrame:
    OpenStore.named.cache_clear()
    rows = [row for each in progress(asked, "photos") for row in _rows(checkpoint, each, detector)]
    frame = pd.DataFrame(rows, columns=COLUMNS.split())
    return frame.astype({"right": "boolean", "without_rules": "boolean"})


def examine(data: str | Path, weights: str | Path = "shipped", photos: int = 0) -> pd.DataFrame:
    """A row for each of `ground`'s answers to the test questions of a data root.

    `right` says whether the whole answer is, `correct` whether the best guess is, and
    `without_rules` whether the model's own choice is. `is_a_candidate` says if any region fits.
    With `photos`, only so many of each dataset are asked about.
    """
    return marked(load_checkpoint(weights), sheets(Path(data).expanduser(), TEST, photos))


def probe(run: Any, photos: int) -> pd.DataFrame:
    """`Run.probe`: presence is asked on detected boxes, and plurals on true ones."""
    if not run.job or run.job.dataset not in names.ON_COCO:
        raise InputError("Probes need a run on the RefCOCO photos, from `Study.runs()`.")
    root = run.job.training.root
    scenes = [sheet.scene for part in (TEST, FIT) for sheet in _of_refcoco(root, part)][:photos]
    categories = _categories(scenes)
    asked = []
    for scene in scenes:
        presence = _on("det", *questions.for_presence(scene, categories))
        asked.append(Sheet(REFCOCO, scene, presence + _plurals(scene, "gt", "gt_boxes")))
    return marked(run.checkpoint, asked, run.job.settings.data.detector)
