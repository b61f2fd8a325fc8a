"""Transformer layers in 8-bit integers, for x86 CPUs that lack bfloat16.

Each token has a scale of its own. With one for the whole input, as in PyTorch's dynamic
quantization, a few huge tokens leave no digits for the others.
"""

import functools
from copy import deepcopy

import torch
from torch import Tensor, nn

_LARGEST = 127
_ZERO = 128  # of an input, which oneDNN takes unsigned
# Without VNNI, two products are added in 16 bits. Weights of 7 bits cannot overflow those.
_LARGEST_WITHOUT_VNNI = 63


def _rounded(rows: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Integers (N, D), and the scale (N, 1) of each row."""
    largest = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True))
    scale = largest.clamp_min(1e-12) / limit
    return (rows / scale).round_().to(torch.int8), scale


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        limit = _LARGEST if torch.cpu._is_vnni_supported() else _LARGEST_WITHOUT_VNNI
        weight, scale = _rounded(layer.weight.data, limit)
        packed = torch.ops.onednn.qlinear_prepack(weight, None)
        self.weight = packed, scale.flatten(), torch.zeros(len(weight), dtype=torch.long)
        self.bias = layer.bias.data

    def forward(self, x: Tensor) -> Tensor:
        rows, scale = _rounded(x.flatten(0, -2), _LARGEST)
        unsigned = rows.view(torch.uint8).bitwise_xor_(_ZERO), 1.0, _ZERO
        as_floats: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
        products = torch.ops.onednn.qlinear_pointwise(*unsigned, *self.weight, None, *as_floats)
        return torch.addcmul(self.bias, products, scale, out=products).unflatten(0, x.shape[:-1])


@functools.lru_cache(maxsize=4)
def faster[T: nn.Module](tower: T) -> T:
    """A copy of a frozen tower with its encoder in 8 bits, where that is faster; else the tower."""
    weight = [*tower.parameters()][-1]
    is_fast = torch.cpu._is_avx2_supported() and torch.backends.mkldnn.is_available()
    if not (weight.is_cpu and weight.dtype == torch.float32 and is_fast):
        return tower
    shared: dict[int, object] = {id(each): each for each in tower.parameters()}
    layers = (each for each in tower.get_submodule("encoder").modules())
    shared |= {id(each): _Linear(each) for each in layers if isinstance(each, nn.Linear)}
    return deepcopy(tower, shared)
