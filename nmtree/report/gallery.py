"""A run's evaluation examples, each with its picture and its trace."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from nmtree._files import work_dir
from nmtree.data.names import GENERATED, LEARNING
from nmtree.data.photos import pixels
from nmtree.data.records import Scene, box_iou
from nmtree.experiment import prepare
from nmtree.experiment.checkpoint import Checkpoint
from nmtree.experiment.runs import Run
from nmtree.experiment.spec import Spec
from nmtree.experiment.study import Study
from nmtree.experiment.trace import Trace, explain
from nmtree.language.parse import parse_cached
from nmtree.report.panels import View
from nmtree.vision import masks
from nmtree.vision.cached import Passes


def picture(scene: Scene) -> Image.Image:
    """The scene's pixels; without a photo, its boxes and their categories."""
    if scene.picture:
        return pixels(scene)
    image = Image.new("RGB", (scene.width, scene.height), "white")
    draw, size = ImageDraw.Draw(image), max(8, max(image.size) // 30)
    boxes, written = scene.regions.boxes, np.zeros((0, 4))
    for number in np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(1)):  # large ones are named first
        box, name = boxes[number].tolist(), scene.regions.labels[number]
        draw.rectangle(box, outline="grey", width=2)
        corner = box[0] + 4, box[1] + 2
        room = np.array([draw.textbbox(corner, name, font_size=size)])
        if name and not box_iou(room, written).any():
            draw.text(corner, name, "black", font_size=size)
            written = np.concatenate([written, room])
    return image


class Gallery:
    """`rows` is the run's predictions on one evaluation; its index names an example."""

    def __init__(self, study: Study, run: Run, regions: str = "", dataset: str = "") -> None:
        self.run, self.checkpoint = run, Checkpoint.load(run.folder)
        found = zip(study._specs(run.job, labelled=True)[1:], run.evaluations.values(), strict=True)
        self._spec, about = next(
            (spec, about)
            for spec, about in found
            if regions in ("", about["kind"]) and dataset in ("", about["dataset"])
        )
        self.prepared = study._load(self._spec)
        rows = run.table(about["dataset"], about["kind"])
        assert rows is not None
        self.rows = rows.set_axis(self.prepared.rows(*rows.split.unique()))
        self.dataset = about["dataset"]
        shareable = self.dataset in GENERATED
        self.folder: Path = (
            study.results / "figures" if shareable else work_dir() / "figures" / study._name
        )

    @cached_property
    def _scenes(self) -> tuple[list[Scene], dict[str, Scene]]:
        """As the model met them, and as they were annotated."""
        spec: Spec = self._spec
        annotated = {scene.id: scene for scene in prepare.dataset(spec).read().scenes}
        return prepare.select(spec, Passes()).scenes, annotated

    def scene(self, row: int) -> Scene:
        return self._scenes[0][self.prepared.arrays["image"][row]]

    def trace(self, row: int, flip: Sequence[int] = ()) -> Trace:
        (tree,) = parse_cached([self.prepared.about["texts"][row]])
        return explain(self.checkpoint, self.prepared, row, tree, flip)

    def view(self, row: int, with_masks: bool = False) -> View:
        scene, images = self.scene(row), self.prepared.arrays["image"]
        truth = self._scenes[1][scene.id]
        said = [e for e in truth.expressions if self._spec.training or e.split not in LEARNING]
        target = said[row - np.searchsorted(images, images[row])].target
        seen = picture(scene), scene.regions.boxes, truth.regions.boxes[target]
        if not with_masks:
            return View(*seen)
        *found, true = (
            masks.decode(masks.run_lengths(mask, scene.width, scene.height))
            for mask in (*scene.regions.masks, truth.regions.masks[target])
        )
        return View(*seen, found, true)

    def sample(self, right: int, wrong: int, among: pd.Series | None = None) -> list[int]:
        """A seeded draw of successes and failures; with a photo and four words, if any have."""
        rows = self.rows[(self.rows.prediction >= 0) & (True if among is None else among)]
        pictured = np.array([self.scene(row).picture is not None for row in rows.index], bool)
        rows = rows[pictured] if pictured.any() else rows
        chosen = []
        for outcome, count in ((True, right), (False, wrong)):
            pool = rows[rows.correct == outcome]
            pool = pool[pool.words >= 4] if (pool.words >= 4).sum() >= count else pool
            chosen += pool.sample(min(count, len(pool)), random_state=0).index.tolist()
        return chosen
