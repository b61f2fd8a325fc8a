"""Region features from any timm CNN."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nmtree.errors import InputError
from nmtree.vision.hub import timm_model

_STRIDE = 16
_POOLED = 14  # what the last stage receives from a 224-pixel image


def _input(model: Any, images: list[Image.Image]) -> Tensor:
    from torchvision.transforms.functional import normalize, to_tensor  # slow to load

    batch = torch.stack([to_tensor(image) for image in images])
    batch = normalize(batch, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return batch.to(next(model.parameters()).device, memory_format=torch.channels_last)


def region_features(name: str, side: int, image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """One pass over the photo, RoIAlign at stride 16, then the network's own last stage.

    The photo's shorter side becomes `side`. Returns (K, D): the pooled input of the last stage
    beside its output, which are `pool5` and `fc7` in MAttNet's terms, in half precision.
    """
    from torchvision.ops import roi_align  # slow to load

    model = timm_model(name)
    stages = [s for s in getattr(model, "feature_info", []) if s["reduction"] == _STRIDE]
    if not stages or model.feature_info[-1]["reduction"] == _STRIDE:
        raise InputError(f"{name} is not a CNN with a last stage after stride {_STRIDE}.")
    scale = min(side / min(image.size), side * 5 / 3 / max(image.size))
    width, height = (max(2 * _STRIDE, round(length * scale)) for length in image.size)
    scaled = torch.tensor(boxes * ([width / image.width, height / image.height] * 2))
    pooled = []

    def swap_in_regions(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
        regions = roi_align(output.contiguous(), [scaled.to(output)], _POOLED, 1 / _STRIDE, 2, True)
        pooled.append(regions.mean((2, 3)))
        return regions.contiguous(memory_format=torch.channels_last)

    with model.get_submodule(stages[-1]["module"]).register_forward_hook(swap_in_regions):
        last = model.forward_features(_input(model, [image.resize((width, height))]))
    return torch.hstack([*pooled, model.forward_head(last, pre_logits=True)]).half().cpu().numpy()


def crop_features(name: str, crops: Iterable[Image.Image]) -> np.ndarray:
    """Each crop through the whole network, as in CMN's shapes experiment. Returns (K, D)."""
    model = timm_model(name)
    size = model.pretrained_cfg["input_size"][1:]
    batch = _input(model, [image.resize(size) for image in crops])
    return model.forward_head(model.forward_features(batch), pre_logits=True).cpu().numpy()
