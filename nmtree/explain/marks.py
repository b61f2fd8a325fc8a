"""What the page and the figures draw alike: colours, masks, tags, and the arrow of a Comp."""

from itertools import product

import numpy as np
from PIL import Image

from nmtree.explain.view import View

# The papers' black, blue, red and green, in the shades of the Okabe-Ito palette.
BLACK, BLUE, RED, GREEN, GREY = "#000000", "#0072B2", "#D5400A", "#009E73", "#666666"
MODULE_COLOURS = {"Single": BLACK, "Sum": BLUE, "Comp": RED}


def tinted(view: View, image: Image.Image) -> Image.Image:
    """A copy of the view's picture, of any size, with the true mask and the answer's on it."""
    for mask, colour in ((view.true_mask, GREEN), (view.answer_mask, RED)):
        if mask is not None:
            opacity = Image.fromarray(mask.astype(np.uint8) * 130).resize(image.size)
            image = Image.composite(Image.new("RGB", image.size, colour), image, opacity)
    return image


def arrow_ends(context: np.ndarray, result: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the middle of one box towards the middle of the other, short of hiding a small one."""
    start, end = (context[:2] + context[2:]) / 2, (result[:2] + result[2:]) / 2
    way = np.abs(end - start) + 1e-6
    leave, enter = (min(0.3, ((box[2:] - box[:2]) / 2 / way).min()) for box in (context, result))
    return start + leave * (end - start), end - enter * (end - start)


def placed_tags(view: View, texts: dict[int, str], point: float) -> list[tuple[str, np.ndarray]]:
    """Each region's text with its x, y, width and height, at the first corner of the region's box
    where it covers no other. `point` is a typographic point, in the photo's pixels."""
    placed: list[tuple[str, np.ndarray]] = []
    for region, text in texts.items():
        size = np.array([5.6 * len(text) + 3, 11.5]) * point
        (x1, y1, x2, y2), (width, height) = view.boxes[region], size
        xs, ys = (x1, x2 - width, x1 - width, x2), (y1 - height, y2, y1, y2 - height, y2 + height)
        for corner in product(xs, ys):
            at = np.clip(corner, 0, np.maximum(view.image.size - size, 0))
            covered = ((at < o[:2] + o[2:]).all() and (at + size > o[:2]).all() for _, o in placed)
            if not any(covered):
                placed.append((text, np.concatenate([at, size])))
                break
    return placed
