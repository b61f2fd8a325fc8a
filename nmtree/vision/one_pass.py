"""Region vectors from one pass of SigLIP 2 over a photo, however many boxes it has.

The model reads the whole photo and, if asked, tiles of it for the small things. A region's vector
is the model's own pooling head, with its attention held to the patches that the box covers, so it
lies in the space of the model's texts.

Letters: K regions, P patches, V views, D features.
"""

import functools
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from nmtree.errors import InputError
from nmtree.vision import image_text

# Three ways to pool: with the head's own attention, evenly, and evenly without the patches that
# smaller boxes cover. Each is done on the whole photo, and again on its tiles.
VIEWS = 6
# A patch counts by a power of its share inside the box. Without tiles, the second three views are
# of the whole photo too, and hold to the box less tightly.
_TIGHT, _LOOSE = 2.0, 1.0
_DISCOUNT = 0.9  # of a patch that a smaller box covers


def _model(name: str) -> tuple[Any, Any]:
    model, processor = image_text.load(name, half=True)
    if not hasattr(getattr(model.vision_model, "head", None), "probe"):
        raise InputError(f"{name} has no attention-pooling head, as SigLIP's models do.")
    return model, processor


@functools.cache
def _head(name: str) -> Any:
    return deepcopy(_model(name)[0].vision_model.head).float()


@torch.inference_mode()
def quick_grids(name: str, pictures: list[Image.Image]) -> Tensor:
    """The patch tokens (pictures, n, n, D), without the pooling that takes a third of the time."""
    model, processor = _model(name)
    network = model.vision_model
    pixels = processor(images=pictures, return_tensors="pt").pixel_values
    patches = network.embeddings(pixels.to(network.device, network.dtype))
    tokens = network.post_layernorm(network.encoder(patches).last_hidden_state).float()
    return tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1))


def patch_grids(name: str, image: Image.Image, tiles: int) -> tuple[Tensor, Tensor]:
    """The patch tokens (n, n, D) of the whole photo, and of its `tiles` x `tiles` tiles, joined."""
    width, height = max(image.width, tiles), max(image.height, tiles)
    pictures = [image]
    for row, column in np.ndindex(tiles, tiles) if tiles > 1 else ():
        left, right = column * width // tiles, (column + 1) * width // tiles
        top, bottom = row * height // tiles, (row + 1) * height // tiles
        pictures.append(image.crop((left, top, right, bottom)))
    grids = quick_grids(name, pictures)
    whole, side = grids[0], grids.shape[1]
    if tiles == 1:
        return whole, whole
    joined = grids[1:].view(tiles, tiles, side, side, -1).transpose(1, 2)
    return whole, joined.reshape(tiles * side, tiles * side, -1)


def _cover(boxes: Tensor, side: int) -> Tensor:
    """(K, P): the share of each patch inside each box. `boxes` are fractions of the photo."""
    edges = torch.linspace(0, 1, side + 1, device=boxes.device)
    inside = boxes[:, 2:, None].minimum(edges[1:]) - boxes[:, :2, None].maximum(edges[:-1])
    across, down = (side * inside.clamp_min(0)).unbind(1)
    return (down[:, :, None] * across[:, None]).flatten(1)


def _without_smaller_boxes(cover: Tensor) -> Tensor:
    """A person's box holds their bag too. This takes the bag's patches nearly out of it."""
    area = cover.sum(1)
    rising, order = area.sort()
    covered = torch.cat([torch.zeros_like(cover[:1]), cover[order].cummax(0).values])
    return cover * (1 - _DISCOUNT * covered[torch.searchsorted(rising, area)])


def _pool(head: Any, grid: Tensor, boxes: Tensor, power: float) -> Tensor:
    """(K, 3, D), from one grid of tokens."""
    attention, tokens = head.attention, grid.flatten(0, 1)
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    query, keys, values = (
        torch.addmm(bias, inputs, weight.T).unflatten(1, (attention.num_heads, -1))
        for inputs, weight, bias in zip(
            (head.probe[0], tokens, tokens), weights, biases, strict=True
        )
    )
    logits = (query * keys).sum(2).T / attention.head_dim**0.5  # (heads, P)
    cover = _cover(boxes, len(grid))
    views = []
    for own_logits, share in ((1, cover), (0, cover), (0, _without_smaller_boxes(cover))):
        held = own_logits * logits + power * (share[:, None] + 1e-12).log()
        views.append(torch.einsum("khp,phd->khd", held.softmax(2), values).flatten(1))
    pooled = attention.out_proj(torch.stack(views, dim=1))
    return normalize(pooled + head.mlp(head.layernorm(pooled)), dim=2)


@torch.inference_mode()
def pool(name: str, grids: tuple[Tensor, Tensor], boxes: np.ndarray) -> np.ndarray:
    """Unit vectors (K, V, D) for `boxes` in fractions of the photo, in half precision as cached."""
    corners = torch.tensor(boxes, dtype=torch.float32, device=grids[0].device)
    head, (whole, tiled) = _head(name), grids
    second_power = _TIGHT if len(tiled) > len(whole) else _LOOSE
    views = [_pool(head, whole, corners, _TIGHT), _pool(head, tiled, corners, second_power)]
    return torch.cat(views, dim=1).half().cpu().numpy()
