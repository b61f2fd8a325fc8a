"""One expression of a dataset, with its picture, its truth and a model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from nmtree.data.photos import pixels
from nmtree.data.records import RIGHT_IOU, Regions, Scene, box_iou
from nmtree.explain.figure import as_figure
from nmtree.explain.style import png
from nmtree.explain.view import View
from nmtree.language import Tree
from nmtree.models.trace import Trace


def picture(scene: Scene) -> Image.Image:
    """The scene's pixels; without a photo, its boxes and their categories."""
    if scene.picture:
        return pixels(scene)
    image = Image.new("RGB", (scene.width, scene.height), "white")
    draw, size = ImageDraw.Draw(image), max(8, max(image.size) // 30)
    boxes, written = scene.regions.boxes, np.zeros((0, 4))
    for number in np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(1)):  # large ones are named first
        box, name = boxes[number].tolist(), scene.regions.categories[number]
        draw.rectangle(box, outline="grey", width=2)
        corner = box[0] + 4, box[1] + 2
        room = np.array([draw.textbbox(corner, name, font_size=size)])
        if name and not box_iou(room, written).any():
            draw.text(corner, name, "black", font_size=size)
            written = np.concatenate([written, room])
    return image


@dataclass(frozen=True, eq=False)
class Example:
    expression: str
    picture: Image.Image = field(repr=False)  # without a photo, a sketch of the boxes
    regions: Regions = field(repr=False)  # the candidates: `boxes` and `categories`
    tree: Tree = field(repr=False)
    truth: int | None  # the right candidate; None if the detector missed the object
    true_box: np.ndarray = field(repr=False)
    answer: int | None = None  # the chosen candidate; None without a model or without candidates
    correct: bool | None = None
    trace: Trace | None = field(default=None, repr=False)
    model: str = ""  # the method's label
    masks: Sequence[np.ndarray] = field(default=(), repr=False)  # of the candidates, if asked for
    true_mask: np.ndarray | None = field(default=None, repr=False)

    def is_right(self, region: int, regions: str) -> bool:
        """A detection is right from an IoU of 0.5, and any other candidate if it is the truth."""
        if regions == "det" and not np.isnan(self.true_box).any():
            return bool(
                box_iou(self.regions.boxes[[region]], self.true_box[None])[0, 0] >= RIGHT_IOU
            )
        return region == self.truth

    @property
    def title(self) -> str:
        if self.correct is None:
            return self.expression
        return f"{self.model}, {'right' if self.correct else 'wrong'}: {self.expression}"

    @property
    def comp_nodes(self) -> list[int]:
        nodes = self.trace.nodes if self.trace else []
        return [number for number, node in enumerate(nodes) if node.module == "Comp"]

    def view(self, top_down: bool = False) -> View:
        chosen = () if self.answer is None else (self.answer,)
        return View(
            title=self.title,
            image=self.picture,
            boxes=self.regions.boxes,
            categories=self.regions.categories,
            trace=self.trace,
            indices=chosen,
            top_down=top_down,
            truth=None if np.isnan(self.true_box).any() else self.true_box,
            answer_mask=self.masks[chosen[0]] if self.masks and chosen else None,
            true_mask=self.true_mask,
            expression_at=len(self.title) - len(self.expression),
        )

    def figure(self, top_down: bool = False) -> Figure:
        """The answer and its reasoning. Each node shows its own scores; with `top_down`, our
        addition to the papers, it shows the region that it stands for, given the answer."""
        return as_figure(self.view(top_down))

    def explain(self, top_down: bool = False) -> str:
        """The same in a few lines."""
        return self.view(top_down).text()

    def _repr_png_(self) -> bytes:
        return png(self.figure())
