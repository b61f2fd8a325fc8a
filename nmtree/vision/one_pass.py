"""Region vectors from one pass of SigLIP 2 over a photo, however many boxes it has.

The model reads the whole photo and, if asked, tiles of it for the small things. A region's vector
is the model's own pooling head, with its attention held to the patches that the box covers, so it
lies in the space of the model's texts.

A region has six views. It is pooled with the head's own attention, evenly, and evenly without the
patches that smaller boxes cover; each on the whole photo, and again on its tiles.

Letters: K regions, P patches, V views, D features.
"""

from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import linear, normalize, pad

from nmtree.errors import InputError
from nmtree.vision import image_text

# A patch counts by a power of its share inside the box. Without tiles, the second three views are
# of the whole photo too, and hold to the box less tightly.
_TIGHT, _LOOSE = 2.0, 1.0
_DISCOUNT = 0.9  # of a patch that a smaller box covers


def _model(name: str) -> tuple[Any, Any]:
    """The network for pictures, whose head stays in single precision; and its processor."""
    model, processor = image_text.load(name, half=True)
    if not hasattr(getattr(model.vision_model, "head", None), "probe"):
        raise InputError(f"{name} has no attention-pooling head, as SigLIP's models do.")
    model.vision_model.head.float()
    return model.vision_model, processor


def quick_grids(name: str, pictures: list[Image.Image]) -> Tensor:
    """The patch tokens (pictures, n, n, D), without the pooling that takes a third of the time."""
    network, processor = _model(name)
    pixels = processor(images=pictures, return_tensors="pt").pixel_values
    patches = network.embeddings(pixels.to(network.device, network.dtype))
    tokens = network.post_layernorm(network.encoder(patches).last_hidden_state).float()
    return tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1))


def patch_grids(name: str, image: Image.Image, tiles: int) -> tuple[Tensor, Tensor]:
    """The patch tokens (n, n, D) of the whole photo, and of its `tiles` x `tiles` tiles, joined."""
    across, down = (
        pairwise([k * max(n, tiles) // tiles for k in range(tiles + 1)]) for n in image.size
    )
    parts = [image.crop((x1, y1, x2, y2)) for (y1, y2), (x1, x2) in product(down, across)]
    grids = quick_grids(name, [image, *parts] if tiles > 1 else parts)
    joined = grids[-len(parts) :].unflatten(0, (tiles, tiles)).transpose(1, 2)
    return grids[0], joined.flatten(2, 3).flatten(0, 1)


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
    covered = pad(cover[order].cummax(0).values, (0, 0, 1, 0))
    return cover * (1 - _DISCOUNT * covered[torch.searchsorted(rising, area)])


def _pool(head: Any, grid: Tensor, boxes: Tensor, power: float) -> Tensor:
    """(K, 3, D), from one grid of tokens."""
    attention, tokens = head.attention, grid.flatten(0, 1)
    weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    query, keys, values = (
        each.unflatten(1, (attention.num_heads, -1))
        for each in map(linear, (head.probe[0], tokens, tokens), weights, biases)
    )
    logits = (query * keys).sum(2).T / attention.head_dim**0.5  # (heads, P)
    cover = _cover(boxes, len(grid))
    views = []
    for own_logits, share in ((1, cover), (0, cover), (0, _without_smaller_boxes(cover))):
        held = own_logits * logits + power * (share[:, None] + 1e-12).log()
        views.append(torch.einsum("khp,phd->khd", held.softmax(2), values).flatten(1))
    pooled = attention.out_proj(torch.stack(views, dim=1))
    return normalize(pooled + head.mlp(head.layernorm(pooled)), dim=2)


def pool(name: str, grids: tuple[Tensor, Tensor], boxes: np.ndarray) -> np.ndarray:
    """Unit vectors (K, V, D) for `boxes` in fractions of the photo, in half precision as cached."""
    head, (whole, tiled) = _model(name)[0].head, grids
    corners = whole.new_tensor(boxes)
    second_power = _TIGHT if len(tiled) > len(whole) else _LOOSE
    views = [_pool(head, whole, corners, _TIGHT), _pool(head, tiled, corners, second_power)]
    return torch.cat(views, 1).half().cpu().numpy()
