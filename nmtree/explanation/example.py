"""One expression of a dataset, with its picture, its truth and a model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nmtree.data.records import Regions, box_iou
from nmtree.explanation import figures
from nmtree.explanation.panels import View
from nmtree.explanation.style import png
from nmtree.explanation.trace import Trace
from nmtree.language.tree import Tree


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
            return bool(box_iou(self.regions.boxes[[region]], self.true_box[None])[0, 0] >= 0.5)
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

    @property
    def view(self) -> View:
        truth = None if np.isnan(self.true_box).any() else self.true_box
        return View(self.picture, self.regions.boxes, truth, self.masks, self.true_mask)

    def figure(self, top_down: bool = False) -> Figure:
        """The answer and its reasoning. `top_down` shows what each word stands for, given all."""
        return figures.draw(self.trace, self.view, self.title, belief=top_down)

    def _repr_png_(self) -> bytes:
        return png(self.figure())
