"""Measuring what only `nmtree.ground` does: saying that a thing is absent, and finding several."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from nmtree.data import family, names
from nmtree.data.catalog import read_family
from nmtree.data.records import Scene, box_iou
from nmtree.errors import InputError
from nmtree.experiment import Run
from nmtree.grounding import inference, questions
from nmtree.grounding.stores import OpenStore
from nmtree.preparation.spec import Spec
from nmtree.runtime.files import digest
from nmtree.runtime.parallel import progress
from nmtree.training.checkpoint import Checkpoint
from nmtree.vision.encoders import Encoders

COLUMNS = ["kind", "regions", "image", "expression", "present", "found", "correct"]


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


def _rows(
    checkpoint: Checkpoint, scene: Scene, categories: list[str], detector: str
) -> Iterator[dict[str, Any]]:
    encoders, truth = Encoders(OpenStore), scene.regions.boxes
    detected = replace(scene, regions=inference.detect(checkpoint, scene, detector, encoders))
    asked = [("det", detected, probe) for probe in questions.for_presence(scene, categories)]
    for probe in questions.for_plurals(scene):
        asked += [("gt", scene, probe), ("gt_boxes", scene.without_categories(), probe)]
    for regions, seen, probe in asked:
        question = inference.ask(checkpoint, seen, probe.text, regions != "det", encoders)
        answer = question and question.answer()
        indices = answer.indices if answer else ()
        correct = set(indices) == set(probe.regions)
        if question and answer and regions == "det" and probe.regions:
            box = question.scene.regions.boxes[[answer.trace.index]]
            correct = bool(box_iou(box, truth[list(probe.regions)]).max() >= 0.5)
        values = probe.kind, regions, scene.id, probe.text, bool(probe.regions), bool(indices)
        yield dict(zip(COLUMNS, (*values, correct), strict=True))


def probe(run: Run, photos: int) -> pd.DataFrame:
    """Presence is asked on detected boxes, and plurals on true ones."""
    if run.job is None or run.job.dataset not in names.ON_COCO:
        raise InputError("Probes need a run on the RefCOCO photos, from `Study.runs()`.")
    scenes, detector = _evaluation_photos(run.job.training, photos), run.job.settings.data.detector
    OpenStore.named.cache_clear()
    categories = [name for scene in scenes for name in sorted(set(scene.regions.categories))]
    rows = [
        row
        for scene in progress(scenes, "probes")
        for row in _rows(run.checkpoint, scene, categories, detector)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)
