"""One picture with scores and boxes on it: what the explanation figures are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image

from nmtree.explanation.style import GREEN, RED

_SIDE = 360  # pixels of a panel, however large the photo


@dataclass(frozen=True)
class View:
    """What a trace is drawn on."""

    image: Image.Image
    boxes: np.ndarray
    truth: np.ndarray | None = None  # the true box, where it is known
    masks: Sequence[np.ndarray] = ()  # one for each box, to draw in their place
    true_mask: np.ndarray | None = None
    answer_mask: np.ndarray | None = None

    @cached_property
    def small(self) -> np.ndarray:
        scale = _SIDE / max(self.image.size)
        size = tuple(max(1, round(length * scale)) for length in self.image.size)
        method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC
        return np.asarray(self.image.resize((size[0], size[1]), method)) / 255

    def shrunk(self, mask: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(mask).resize(self.small.shape[1::-1]))

    @cached_property
    def stencils(self) -> list[np.ndarray]:
        if self.masks:
            return [self.shrunk(mask) for mask in self.masks]
        y, x = (np.indices(self.small.shape[:2]) + 0.5) * max(self.image.size) / _SIDE
        return [(x >= x1) & (x <= x2) & (y >= y1) & (y <= y2) for x1, y1, x2, y2 in self.boxes]


def picture(axes: Axes, view: View, pixels: np.ndarray | None = None) -> None:
    extent = 0, view.image.width, view.image.height, 0
    axes.imshow(view.small if pixels is None else pixels, extent=extent, interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def box(
    axes: Axes, corners: np.ndarray, colour: str, dashed: bool = False, width: float = 2
) -> None:
    x1, y1, x2, y2 = corners
    outline = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, linewidth=width)
    outline.set_linestyle("--" if dashed else "-")
    outline.set_path_effects([withStroke(linewidth=width + 1.5, foreground="white")])
    axes.add_patch(outline)


def attention(axes: Axes, view: View, scores: Sequence[float], colour: str) -> None:
    """Regions are lit in proportion to their probability, the rest dimmed; the best is framed."""
    light = np.zeros(view.small.shape[:2])
    for stencil, score in zip(view.stencils, scores, strict=True):
        light = np.maximum(light, stencil * score / max(scores))
    dimmed = 0.12 + 0.22 * view.small.mean(2, keepdims=True)
    picture(axes, view, dimmed + (view.small - dimmed) * light[:, :, None] ** 0.7)
    if max(scores) > 1.05 * min(scores) or len(scores) == 1:
        box(axes, view.boxes[np.argmax(scores)], colour, width=1.2)
    for spine in axes.spines.values():
        spine.set(color=colour, linewidth=2)


def answer(axes: Axes, view: View, index: int | None) -> None:
    """The truth in dashed green and the prediction in red, with their masks if there are any."""
    pixels = view.small.copy()
    chosen = view.masks[index] if view.masks and index is not None else view.answer_mask
    for mask, colour in ((view.true_mask, GREEN), (chosen, RED)):
        if mask is not None:
            inside = view.shrunk(mask)
            pixels[inside] = 0.45 * pixels[inside] + 0.55 * np.array(to_rgb(colour))
    picture(axes, view, pixels)
    if index is not None:
        box(axes, view.boxes[index], RED)
    if view.truth is not None:  # a little larger, so that a right answer shows both
        box(axes, view.truth + np.array([-1, -1, 1, 1]) * max(view.image.size) / 70, GREEN, True)
