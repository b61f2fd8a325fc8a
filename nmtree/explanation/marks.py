"""What the page and the figures draw alike: colours, masks, and the arrow of a Comp."""

import numpy as np
from PIL import Image

from nmtree.explanation.view import View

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
