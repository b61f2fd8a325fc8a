"""What `nmtree.ground` returns."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from nmtree.explanation.trace import Trace
from nmtree.runtime.files import write_text
from nmtree.vision.masks import encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Grounding:
    """The answer for one expression. If the detector found nothing, `box` and `index` are None."""

    text: str
    box: tuple[float, ...] | None  # pixel x1, y1, x2, y2
    index: int | None  # into `boxes`, `labels` and `scores`
    scores: np.ndarray = field(repr=False)  # a probability for each region
    boxes: np.ndarray = field(repr=False)
    labels: tuple[str, ...] = field(repr=False)  # as the model saw them
    trace: Trace | None = field(repr=False)
    warning: str | None  # set if nothing was found, or if the best region is a poor match
    mask: np.ndarray | None = field(repr=False)  # (H, W) of bool, if asked for
    _image: Image.Image = field(repr=False)

    def to_json(self) -> str:
        """Everything but the photo; the mask is in COCO's run-length form."""
        plain = {
            name: getattr(self, name) for name in ("text", "box", "index", "warning", "labels")
        }
        plain |= {"scores": self.scores.tolist(), "boxes": self.boxes.tolist()}
        plain["mask"] = None if self.mask is None else encode(self.mask)
        return json.dumps({"format": 1, **plain, "trace": self.trace and asdict(self.trace)})

    def figure(self) -> "Figure":
        """The answer and the reasoning behind it, as a matplotlib figure."""
        from nmtree.explanation.figures import View, draw

        view = View(self._image, self.boxes, answer_mask=self.mask)
        return draw(self.trace, view, self.text, self.warning)

    def save(self, path: str | Path) -> None:
        """Write the figure (.png, .pdf, .svg, .jpg), or the JSON (.json)."""
        from nmtree.explanation.style import save_figure

        if Path(path).suffix.lower() == ".json":
            write_text(Path(path), self.to_json())
        else:
            save_figure(self.figure(), Path(path))

    def _repr_png_(self) -> bytes:
        from nmtree.explanation.style import png

        return png(self.figure())
