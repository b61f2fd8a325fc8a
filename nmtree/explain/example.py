"""One expression of a dataset, with its picture, its truth and a model's answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nmtree.data.records import RIGHT_IOU, Regions, box_iou
from nmtree.explain.figure import as_figure
from nmtree.explain.style import png
from nmtree.explain.text import as_text
from nmtree.explain.view import View
from nmtree.language import Tree
from nmtree.models.trace import Trace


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
        """The answer and its reasoning. `top_down` shows what each word stands for, given all."""
        return as_figure(self.view(top_down))

    def explain(self) -> str:
        """The same in a few lines."""
        return as_text(self.view(top_down=True))

    def _repr_png_(self) -> bytes:
        return png(self.figure())
