"""Finding candidate regions, and their masks, in pixels."""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from nmtree.data.records import Regions, clipped
from nmtree.vision import masks
from nmtree.vision.hub import hub_model

# MAttNet keeps scores from 0.65, and lowers that until a photo has a box. We stop at 0.3, so that a
# blank photo has none.
_SURE, _LEAST = 0.65, 0.3


def detect(name: str, image: Image.Image, side: int, overlap: float) -> Regions:
    """Boxes and labels from a Hugging Face detector, on the photo with shorter side `side`.

    A box goes if its IoU with a surer one of its category is over `overlap`.
    """
    from torchvision.ops import batched_nms  # slow to load

    model, processor = hub_model(name, "AutoModelForObjectDetection", "AutoImageProcessor")
    size = {"shortest_edge": side, "longest_edge": side * 5 // 3}
    resizing = {"size": size} if processor.size.get("shortest_edge") else {}
    inputs = processor(images=image, return_tensors="pt", **resizing).to(model.device)
    # Convolutions are nearly twice as fast with the channels last.
    inputs["pixel_values"] = inputs.pixel_values.to(memory_format=torch.channels_last)
    (found,) = processor.post_process_object_detection(
        model(**inputs), threshold=_LEAST, target_sizes=[image.size[::-1]]
    )
    boxes, scores, labels = (found[name].cpu() for name in ("boxes", "scores", "labels"))
    order = batched_nms(boxes, scores, labels, overlap)
    keep = order[: max(1, (scores[order] >= _SURE).sum())]
    names = tuple(map(model.config.id2label.get, labels[keep].tolist()))
    corners = clipped(boxes[keep].numpy(), *image.size)
    return Regions(corners, names, scores=tuple(scores[keep].tolist()))


def segment(name: str, image: Image.Image, boxes: np.ndarray) -> list[masks.RunLengths]:
    """SAM's mask for each box."""
    model, processor = hub_model(name, "SamModel", "SamProcessor")
    inputs = processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt")
    embedding = model.get_image_embeddings(inputs.pixel_values.to(model.device))
    found = []
    for prompts in inputs.input_boxes.float().to(model.device).split(4, dim=1):
        output = model(image_embeddings=embedding, input_boxes=prompts, multimask_output=False)
        (full,) = processor.post_process_masks(
            output.pred_masks.cpu(), inputs.original_sizes, inputs.reshaped_input_sizes
        )
        found += [masks.encode(mask[0].numpy()) for mask in full]
    return found


def find_shapes(image: Image.Image) -> Regions:
    """The connected patches that differ from the top left pixel, for drawn scenes."""
    values = np.asarray(image)
    patches, _ = ndimage.label((values != values[0, 0]).any(2))
    spans = ndimage.find_objects(patches)
    boxes = np.array([[x.start, y.start, x.stop, y.stop] for y, x in spans], np.float32)
    found = tuple(masks.encode(patches == number + 1) for number in range(len(spans)))
    return Regions(boxes.reshape(-1, 4), ("",) * len(spans), masks=found)
