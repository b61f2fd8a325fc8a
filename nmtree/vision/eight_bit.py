"""Transformer layers in 8-bit integers, for CPUs that are fast at those and lack bfloat16.

Each token has a scale of its own. With one for the whole input, as in PyTorch's dynamic
quantization, a few huge tokens leave no digits for the others.
"""

import functools
from copy import deepcopy

import torch
from torch import Tensor, nn

_LARGEST = 127


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Integers (N, D), and the scale (N, 1) of each row."""
    largest = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True))
    scale = largest.clamp_min(1e-12) / _LARGEST
    return (rows / scale).round_().to(torch.int8), scale


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        (self.weight, self.scale), self.bias = _rounded(layer.weight.data), layer.bias.data

    def forward(self, x: Tensor) -> Tensor:
        rows, scale = _rounded(x.flatten(0, -2))
        products = torch._int_mm(rows, self.weight.T).float().mul_(scale)
        return torch.addcmul(self.bias, products, self.scale.T, out=products).unflatten(
            0, x.shape[:-1]
        )


@functools.lru_cache(maxsize=4)
def faster[T: nn.Module](tower: T) -> T:
    """A copy of a frozen tower with its encoder in 8 bits, where that is faster; else the tower."""
    weight = [*tower.parameters()][-1]
    if not (weight.is_cpu and weight.dtype == torch.float32 and torch.cpu._is_vnni_supported()):
        return tower
    shared: dict[int, object] = {id(each): each for each in tower.parameters()}
    layers = (each for each in tower.get_submodule("encoder").modules())
    shared |= {id(each): _Linear(each) for each in layers if isinstance(each, nn.Linear)}
    return deepcopy(tower, shared)
