"""What `nmtree.ground` returns."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from nmtree.explain.view import View
from nmtree.files import write_text
from nmtree.models.trace import Trace
from nmtree.plus.trace import PhraseTrace
from nmtree.vision.masks import encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Grounding:
    """The answer for one expression. If there was no region at all, `box` and `index` are None."""

    text: str
    box: tuple[float, ...] | None  # pixel x1, y1, x2, y2: the best guess, also if not `found`
    index: int | None  # into `boxes`, `labels` and `scores`
    scores: np.ndarray = field(repr=False)  # a probability for each region
    boxes: np.ndarray = field(repr=False)
    labels: tuple[str, ...] = field(repr=False)  # as the model saw them
    trace: Trace | None = field(repr=False)  # its lists go on over `context_boxes`
    warning: str | None  # why it is not `found`, and any words that did not count
    mask: np.ndarray | None = field(repr=False)  # (H, W) over all of `indices`, if asked for
    _image: Image.Image = field(repr=False)
    indices: tuple[int, ...] = ()  # every region meant: several for a plural, none if not found
    masks: tuple[np.ndarray, ...] = field(default=(), repr=False)  # one for each of `indices`
    # Regions that a noun found beside the given boxes, which served only as contexts
    context_boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)), repr=False)
    context_labels: tuple[str, ...] = field(default=(), repr=False)
    confidence: float = 0.0  # that the answer is right: that box, that set, or "not there"
    confidences: tuple[float, ...] = ()  # that each of `indices` is meant
    # The regions that were proposed for a noun, where no detector had a box. Contexts count on.
    proposed: tuple[int, ...] = field(default=(), repr=False)
    # If not, the model assumes that the thing is there, and its answer is only the best region.
    judges_presence: bool = True

    @property
    def found(self) -> bool:
        return bool(self.indices)

    def _view(self) -> View:
        return View(
            title=self.text,
            image=self._image,
            boxes=np.concatenate([self.boxes, self.context_boxes]),
            categories=self.labels + self.context_labels,
            trace=self.trace,
            indices=self.indices,
            warning=self.warning,
            top_down=isinstance(self.trace, PhraseTrace),  # the papers' show their own scores
            judges_presence=isinstance(self.trace, PhraseTrace),
            answer_mask=self.mask,
            confidence=self.confidence,
            confidences=self.confidences,
            proposed=self.proposed,
        )

    def to_json(self) -> str:
        """Everything but the photo; masks are in COCO's run-length form."""
        names = ("text", "found", "box", "index", "indices", "warning", "labels", "context_labels")
        added = ("confidence", "confidences", "proposed")
        plain = {name: getattr(self, name) for name in (*names, *added)}
        plain |= {
            name: getattr(self, name).tolist() for name in ("scores", "boxes", "context_boxes")
        }
        plain["mask"] = None if self.mask is None else encode(self.mask)
        plain["masks"] = [encode(mask) for mask in self.masks]
        return json.dumps({"format": 1, **plain, "trace": self.trace and asdict(self.trace)})

    def explain(self) -> str:
        """A few lines: what each phrase found, and how sure it was."""
        return self._view().text()

    def to_html(self) -> str:
        """A page on which pointing at a word lights its regions. It needs no network or script."""
        from nmtree.plus.page import as_html

        return as_html(self._view(), standalone=True)

    def figure(self) -> "Figure":
        """The answer and the reasoning behind it, as a matplotlib figure."""
        from nmtree.explain.figure import as_figure

        return as_figure(self._view())

    def save(self, path: str | Path) -> None:
        """Write the figure (.png, .pdf, .svg, .jpg), the page (.html) or the JSON (.json)."""
        from nmtree.explain.style import save_figure

        path = Path(path).expanduser()
        if path.suffix.lower() == ".json":
            write_text(path, self.to_json())
        elif path.suffix.lower() in (".html", ".htm"):
            write_text(path, self.to_html())
        else:
            save_figure(self.figure(), path)

    def _repr_html_(self) -> str:
        from nmtree.plus.page import as_html

        return as_html(self._view())

    def _repr_png_(self) -> bytes:
        from nmtree.explain.style import png

        return png(self.figure())
