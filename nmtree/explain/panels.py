"""One picture with scores and boxes on it: what the figures are made of."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from PIL import Image
from scipy.ndimage import distance_transform_edt

from nmtree.explain.style import BLACK, BLUE, GREEN, GREY, RED
from nmtree.explain.view import Step, View, best

TEXT_SIZE = 8  # points; nothing is smaller


def fitted(view: View, width: float, height: float) -> np.ndarray:
    """The picture's size in so much room."""
    size = np.array(view.image.size)
    return size * min((width, height) / size)


def picture(view: View, side: int, masks: bool = False) -> Image.Image:
    """The picture, with this longer side. A line goes round each mask, and covers none of it."""
    image = view.image.resize(fitted(view, side, side).round().astype(int).clip(1).tolist())
    for mask, colour, gap in ((view.true_mask, GREEN, 0.017), (view.answer_mask, BLUE, 0.004)):
        if masks and mask is not None and mask.any():
            outside = ~np.asarray(Image.fromarray(mask).resize(image.size))
            distance = distance_transform_edt(outside) / side
            for paint, margin in (("white", 0.003), (colour, 0)):
                line = (distance > gap - margin) & (distance < gap + 0.009 + margin)
                image.paste(paint, mask=Image.fromarray(line))
    return image


def around(view: View, box: np.ndarray, gaps: int = 1) -> np.ndarray:
    """The x, y, width and height of a frame that does not touch its box, nor so hide a shape."""
    gap = gaps * max(view.image.size) / 70
    start = np.maximum(box[:2] - gap, 0)
    return np.concatenate([start, np.minimum(box[2:] + gap, view.image.size) - start])


def arrow_ends(view: View, step: Step) -> np.ndarray | None:
    """From a Comp's context towards its result, short of hiding either. Only the top-down view
    pairs the two: bottom-up, the context is an average (Eq. 12)."""
    if step.context is None or not view.is_top_down:
        return None
    start, end = view.boxes[[best(step.context), step.region]].reshape(2, 2, 2).mean(1)
    return start + np.outer([0.1, 0.75], end - start)


def placed_tags(view: View, texts: dict[int, str], point: float) -> dict[str, Bbox]:
    """Each region's text, at the first corner of the region's box where it covers no other.
    `point` is a typographic point, in the photo's pixels."""
    placed: dict[str, Bbox] = {}
    for region, text in texts.items():
        size = np.array([5.6 * len(text) + 4, 11]) * point
        x1, y1, x2, y2 = view.boxes[region]
        for corner in product((x1, x2 - size[0]), (y1 - size[1], y2, y1)):
            place = Bbox.from_bounds(*np.clip(corner, 0, view.image.size - size), *size)
            if not any(map(place.overlaps, placed.values())):
                placed[text] = place
                break
    return placed


def show(axes: Axes, view: View, pixels: np.ndarray | Image.Image, edge: str = GREY) -> None:
    axes.imshow(pixels, extent=(0, view.image.width, view.image.height, 0))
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
    pixels = np.asarray(picture(view, 300)) / 255
    boxes = (view.boxes * pixels.shape[1] / view.image.width).round().astype(int).clip(0)
    light = np.zeros_like(pixels)
    for region in step.scores.argsort():  # where boxes overlap, the likelier one shows
        x1, y1, x2, y2 = boxes[region]
        light[y1:y2, x1:x2] = step.scores[region] / step.scores.max()
    washed = 0.72 + 0.26 * pixels.mean(2, keepdims=True)
    show(axes, view, (washed + (pixels - washed) * light).clip(0, 1), colour)
    for region in view.framed(step):
        frame(axes, view, view.boxes[region], RED, width=0.7)
    ends = arrow_ends(view, step)
    if ends is not None:
        halo = [withStroke(linewidth=2.4, foreground="white")]
        look = {"arrowstyle": "->", "shrinkA": 0, "shrinkB": 0, "path_effects": halo}
        axes.annotate("", ends[1], ends[0], arrowprops=look, size=7)
    found = f"#{step.region} {step.scores[step.region]:.0%}"
    axes.set_xlabel(found, size=TEXT_SIZE, color=GREY, labelpad=2)


def answer(axes: Axes, view: View) -> None:
    """The answer in red, or else the candidates, and the truth in dashed green. Figure 11 has the
    masks in place of the boxes."""
    show(axes, view, picture(view, 600, masks=True))
    regions = view.indices or view.tags
    if view.true_mask is None:
        if view.truth is not None:
            frame(axes, view, view.truth, GREEN, dashed=True)
        for region in regions:
            frame(axes, view, view.boxes[region], RED if view.indices else GREY)
    if len(regions) > 1:
        point = view.image.width * axes.figure.dpi / (72 * axes.bbox.width)
        plate = {"facecolor": BLACK, "alpha": 0.7, "pad": 1, "linewidth": 0}
        for text, place in placed_tags(view, {n: view.tags[n] for n in regions}, point).items():
            axes.text(*place.min, text, size=TEXT_SIZE, color="white", va="top", bbox=plate)
