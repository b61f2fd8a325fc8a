"""One picture with scores and boxes on it: what the figures are made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.patheffects import Normal, Stroke
from PIL import Image

from nmtree.explain.marks import BLACK, BLUE, GREEN, GREY, RED, arrow_ends, placed_tags, tinted
from nmtree.explain.view import Step, View

TEXT_SIZE = 8  # points; nothing is smaller
_PLATE = {"facecolor": BLACK, "alpha": 0.8, "pad": 1.2, "linewidth": 0}
_TAG: Any = {"color": "white", "ha": "center", "va": "center", "bbox": _PLATE, "zorder": 5}
_ARROW: Any = {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0, "zorder": 4}


def _shrunk(view: View, side: int) -> Image.Image:
    scale = side / max(view.image.size)
    width, height = (max(1, round(length * scale)) for length in view.image.size)
    method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC
    return view.image.resize((width, height), method, reducing_gap=2)


def _show(axes: Axes, view: View, pixels: np.ndarray) -> None:
    axes.imshow(pixels, extent=(0, view.image.width, view.image.height, 0))
    axes.set(xticks=[], yticks=[], xlim=(0, view.image.width), ylim=(view.image.height, 0))
    for spine in axes.spines.values():
        spine.set(color=GREY, linewidth=0.5)


def box(
    axes: Axes, corners: np.ndarray, colour: str, dashed: bool = False, width: float = 1.8
) -> None:
    """Edged in white and then in black, so that it shows on any colour."""
    x1, y1, x2, y2 = corners
    outline = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, linewidth=width)
    outline.set_linestyle("--" if dashed else "-")
    edges = (
        Stroke(linewidth=width + 2, foreground=BLACK),
        Stroke(linewidth=width + 1.3, foreground="white"),
    )
    outline.set_path_effects([*edges, Normal()])
    axes.add_patch(outline)


def tags(axes: Axes, view: View, texts: dict[int, str]) -> None:
    inches = axes.bbox.width / axes.figure.dpi
    for text, (x, y, width, height) in placed_tags(view, texts, view.image.width / (72 * inches)):
        axes.text(x + width / 2, y + height / 2, text, size=TEXT_SIZE, **_TAG)


def lit(axes: Axes, view: View, light: Sequence[float] | np.ndarray) -> None:
    """Regions keep their colour in proportion to `light`, from 0 to 1; the rest is washed out."""
    pixels = np.asarray(_shrunk(view, 400)) / 255
    scale, strength = pixels.shape[1] / view.image.width, np.zeros((*pixels.shape[:2], 1))
    for region in np.argsort(light):
        x1, y1, x2, y2 = (view.boxes[region] * scale).round().astype(int)
        strength[y1:y2, x1:x2] = light[region] ** 0.6
    washed = 0.62 + 0.38 * pixels.mean(2, keepdims=True)
    _show(axes, view, washed + (pixels - washed) * strength)


def step(axes: Axes, view: View, shown: Step) -> None:
    """A Comp's context is framed in blue, and joined to its result by an arrow."""
    lit(axes, view, view.light(shown))
    if shown.is_flat:
        return
    if shown.context is not None:
        box(axes, view.boxes[shown.context], BLUE, width=1.2)
        start, end = map(tuple, arrow_ends(view.boxes[shown.context], view.boxes[shown.region]))
        arrow = FancyArrowPatch(start, end, color=BLACK, **_ARROW)
        arrow.set_path_effects([Stroke(linewidth=2.6, foreground="white"), Normal()])
        axes.add_patch(arrow)
    for region in view.regions_of(shown):
        box(axes, view.boxes[region], RED, width=1.2)
    tags(axes, view, {region: f"#{view.numbers[region]}" for region in view.tags_of(shown)})


def answer(axes: Axes, view: View, numbered: bool = True) -> None:
    """The answer in red and the truth in dashed green; without a model, all the candidates."""
    _show(axes, view, np.asarray(tinted(view, _shrunk(view, 800))))
    texts = {region: str(region) for region in range(len(view.boxes))}
    if view.trace:
        texts = view.tags if numbered else {}
    for region in set(texts) - set(view.indices):
        box(axes, view.boxes[region], "white", width=0.2)
    if view.truth is not None:  # a little larger, so that a right answer shows both
        box(axes, view.truth + np.array([-1, -1, 1, 1]) * max(view.image.size) / 60, GREEN, True)
    for region in view.indices:
        box(axes, view.boxes[region], RED)
    tags(axes, view, texts)
