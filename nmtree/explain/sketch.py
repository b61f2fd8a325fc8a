"""A picture for every scene, also for one that has no photo."""

import numpy as np
from PIL import Image, ImageDraw

from nmtree.data.photos import pixels
from nmtree.data.records import Scene, box_iou


def picture(scene: Scene) -> Image.Image:
    """The scene's pixels; without a photo, its boxes and their categories."""
    if scene.picture:
        return pixels(scene)
    image = Image.new("RGB", (scene.width, scene.height), "white")
    draw, size = ImageDraw.Draw(image), max(8, max(image.size) // 30)
    boxes, written = scene.regions.boxes, np.zeros((0, 4))
    for number in np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(1)):  # large ones are named first
        box, name = boxes[number].tolist(), scene.regions.categories[number]
        draw.rectangle(box, outline="grey", width=2)
        corner = box[0] + 4, box[1] + 2
        room = np.array([draw.textbbox(corner, name, font_size=size)])
        if name and not box_iou(room, written).any():
            draw.text(corner, name, "black", font_size=size)
            written = np.concatenate([written, room])
    return image
