"""One picture with scores and boxes on it: what the figures are made of."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image
from scipy.ndimage import distance_transform_edt

from nmtree.explain.style import BLUE, GREEN, GREY, RED
from nmtree.explain.view import Step, View

TEXT_SIZE = 8  # points; nothing is smaller


def fitted(view: View, width: float, height: float) -> np.ndarray:
    """The picture's size in so much room."""
    size = np.array(view.picture.size)
    return size * min((width, height) / size)


def _resized(view: View, side: int) -> Image.Image:
    return view.picture.resize(fitted(view, side, side).round().astype(int).clip(1).tolist())


def outlined(view: View, side: int = 600) -> Image.Image:
    """The picture, with this longer side. A line goes round each mask, and covers none of it."""
    image = _resized(view, side)
    for mask, colour, gap in ((view.true_mask, GREEN, 0.0215), (view.mask, BLUE, 0.0085)):
        if mask is not None and mask.any():
            outside = np.asarray(Image.fromarray(~mask).resize(image.size))
            offset = abs(distance_transform_edt(outside) / side - gap)
            image.paste("white", mask=Image.fromarray(offset < 0.0075))
            image.paste(colour, mask=Image.fromarray(offset < 0.0045))
    return image


def around(view: View, box: np.ndarray, gaps: int = 1) -> np.ndarray:
    """The x, y, width and height of a frame that does not touch its box, nor so hide a shape."""
    gap = gaps * max(view.picture.size) / 70
    start = np.maximum(box[:2] - gap, 0)
    return np.append(start, np.minimum(box[2:] + gap, view.picture.size) - start)


def arrow_ends(view: View, step: Step) -> np.ndarray | None:
    """From a Comp's context towards its result, short of hiding either. Only the top-down view
    pairs the two: bottom-up, the context is an average (Eq. 12)."""
    if step.context is None or not view.is_top_down:
        return None
    centres = view.regions.boxes.reshape(-1, 2, 2).mean(1)
    start, end = centres[step.context.argmax()], centres[step.region]
    return start + np.outer([0.1, 0.75], end - start)


def show(axes: Axes, view: View, pixels: np.ndarray | Image.Image, edge: str = GREY) -> None:
    axes.imshow(pixels, extent=(0, *view.picture.size, 0))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color=edge, linewidth=0.6, zorder=0.5)


def frame(
    axes: Axes, view: View, box: np.ndarray, colour: str, dashed: bool = False, width: float = 1.3
) -> None:
    """A thin line, edged in white. A dashed one lies further out, so that both show on one box."""
    x, y, *size = around(view, box, 1 + dashed)
    halo = [withStroke(linewidth=width + 0.8, foreground="white")]
    look: Any = {"color": colour, "linewidth": width, "linestyle": "--" if dashed else "-"}
    axes.add_artist(Rectangle((x, y), *size, fill=False, clip_on=False, path_effects=halo, **look))


def node(axes: Axes, view: View, step: Step, colour: str) -> None:
    """A step's score map: each region keeps its colour in proportion to its probability, and the
    rest is washed out. The step's region is framed, and its probability is written below."""
    pixels, boxes = np.asarray(_resized(view, 300)) / 255, view.regions.boxes
    light = np.zeros_like(pixels)
    for region in step.scores.argsort():  # where boxes overlap, the likelier one shows
        x1, y1, x2, y2 = (boxes[region] * 300 / max(view.picture.size)).astype(int).clip(0)
        light[y1:y2, x1:x2] = step.scores[region] / step.scores.max()
    washed = 0.72 + 0.26 * pixels.mean(2, keepdims=True)
    show(axes, view, (washed + (pixels - washed) * light).clip(0, 1), colour)
    for region in view.framed(step):
        frame(axes, view, boxes[region], RED, width=0.7)
    ends = arrow_ends(view, step)
    if ends is not None:
        look = {"arrowstyle": "->", "path_effects": [withStroke(linewidth=2.4, foreground="white")]}
        axes.annotate("", ends[1], ends[0], arrowprops=look, size=7)
    found = f"#{step.region} {step.scores[step.region]:.0%}"
    axes.set_xlabel(found, size=TEXT_SIZE, color=GREY, labelpad=2)


def answer(axes: Axes, view: View) -> None:
    """The answer in red, or without a model the candidates, and the truth in dashed green.
    Figure 11 has the masks in place of the boxes."""
    show(axes, view, outlined(view))
    if view.true_mask is None:
        boxes = view.regions.boxes
        if view.true_box is not None:
            frame(axes, view, view.true_box, GREEN, dashed=True)
        for box in boxes[list(view.indices)] if view.trace else boxes:
            frame(axes, view, box, RED if view.trace else GREY)
