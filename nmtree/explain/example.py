"""One expression of a dataset, with its picture, its truth and a model's answer."""

from dataclasses import dataclass, field, replace

from matplotlib.figure import Figure

from nmtree.data.records import RIGHT_IOU, box_iou
from nmtree.explain.figure import as_figure
from nmtree.explain.style import encoded
from nmtree.explain.view import View
from nmtree.language import Tree


@dataclass(frozen=True, eq=False, kw_only=True)
class Example(View):
    tree: Tree = field(repr=False)
    truth: int | None  # the right candidate; None if the detector missed the object
    answer: int | None = None  # the chosen candidate; None without a model or without candidates
    correct: bool | None = None
    model: str = ""  # the method's label

    def is_right(self, region: int, regions: str) -> bool:
        """A detection is right from an IoU of 0.5, and any other candidate if it is the truth."""
        if regions == "det" and self.true_box is not None:
            return box_iou(self.regions.boxes, self.true_box[None]).item(region) >= RIGHT_IOU
        return region == self.truth

    @property
    def title(self) -> str:
        if self.correct is None:
            return self.expression
        return f"{self.model}, {'right' if self.correct else 'wrong'}: {self.expression}"

    def figure(self, top_down: bool = False) -> Figure:
        """The answer and its reasoning. Each node shows its own scores; with `top_down`, our
        addition to the papers, it shows the region that it stands for, given the answer."""
        return as_figure(replace(self, top_down=top_down))

    def explain(self, top_down: bool = False) -> str:
        """The same in a few lines."""
        return replace(self, top_down=top_down).text()

    def _repr_png_(self) -> bytes:
        return encoded(self.figure())
