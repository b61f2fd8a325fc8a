"""One training step: forward, backward, and the optimizer's update."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.config import TrainConfig
from nmtree.errors import InputError
from nmtree.models.batch import Batch
from nmtree.models.loss import losses

_SMALL = 50_000  # numbers; a parameter with fewer costs the optimizer more in calls than in work
_MOST_PAIRS = 6_000_000  # words x regions x regions in one pass; RefCOCO's batches have a tenth


def in_pieces(batch: Batch) -> Iterator[Batch]:
    """A batch of crowded photos a few expressions at a time, so that its memory is bounded."""
    data, rows = batch.data, np.sort(batch.expressions)
    pairs = data.node_count[rows] * data.region_count[data.image[rows]].astype(np.int64) ** 2
    piece = (np.cumsum(pairs) - pairs) // _MOST_PAIRS
    if not piece[-1]:
        yield batch
        return
    for own in np.split(rows, np.flatnonzero(np.diff(piece)) + 1):
        yield Batch(data, own, batch.device)


class _Bundle:
    """Parameters that the optimizer sees as one tensor. Several become views of it."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self.parameters = parameters
        self.tensor: Tensor = parameters[0]
        if len(parameters) > 1:
            self.tensor = nn.utils.parameters_to_vector(parameters).detach()
            nn.utils.vector_to_parameters(self.tensor, parameters)

    def take(self, gradients: list[Tensor]) -> None:
        if len(gradients) > 1:
            self.tensor.grad = torch.cat([gradient.reshape(-1) for gradient in gradients])
        else:
            self.tensor.grad = gradients[0].contiguous()


def _bundles(model: nn.Module, weight_decay: float) -> dict[float, list[_Bundle]]:
    """By weight decay, which is for weight matrices, but not for word vectors or biases."""
    tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    # cuDNN keeps an LSTM's weights in a buffer of its own.
    recurrent = {p for m in model.modules() if isinstance(m, nn.RNNBase) for p in m.parameters()}
    bundles, small = defaultdict(list), defaultdict(list)
    for parameter in model.parameters():
        decay = weight_decay if parameter.ndim > 1 and parameter not in tables else 0.0
        if parameter.requires_grad:
            if parameter.numel() < _SMALL and parameter not in recurrent:
                small[decay].append(parameter)
            else:
                bundles[decay].append(_Bundle([parameter]))
    for decay, parameters in small.items():
        bundles[decay].append(_Bundle(parameters))
    return bundles


def _uses_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bfloat16"
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class Stepper:
    """A training step. Nothing in it waits for the device."""

    def __init__(
        self, model: nn.Module, config: TrainConfig, device: torch.device, strong: bool = False
    ) -> None:
        self.model, self.config, self.strong = model, config, strong
        self.half = _uses_bfloat16(config, device) and not getattr(model, "needs_float32", False)
        if part := config.trained_part:
            for name, parameter in model.named_parameters():
                parameter.requires_grad_(name.startswith(part))
        by_decay = _bundles(model, config.weight_decay)
        if not by_decay:
            raise InputError(f"This model has no {part or 'trainable'} weights, so none can learn.")
        self._bundles = [bundle for bundles in by_decay.values() for bundle in bundles]
        self._parameters = [p for bundle in self._bundles for p in bundle.parameters]
        groups = [
            {"params": [bundle.tensor for bundle in bundles], "weight_decay": decay}
            for decay, bundles in by_decay.items()
        ]
        rate, fused = config.learning_rate, device.type != "meta"
        self.optimizer = (
            torch.optim.SGD(groups, rate, config.momentum, fused=fused)
            if config.optimizer == "sgd"
            else torch.optim.Adam(groups, rate, (config.momentum, 0.999), fused=fused)
        )

    def _gradients(self, loss: Tensor) -> Sequence[Tensor]:
        """A parameter that the loss did not use has a gradient of zero, as fused SGD needs."""
        return torch.autograd.grad(loss, self._parameters, materialize_grads=True)

    def update(self, loss: Tensor, rate: float) -> None:
        self._apply(iter(self._gradients(loss)), rate)

    def _apply(self, gradients: Iterator[Tensor], rate: float) -> None:
        for bundle in self._bundles:
            bundle.take([next(gradients) for _ in bundle.parameters])
        if self.config.clip_norm:
            tensors = [bundle.tensor for bundle in self._bundles]
            nn.utils.clip_grad_norm_(tensors, self.config.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        for bundle in self._bundles:
            bundle.tensor.grad = None

    @torch.enable_grad()
    def __call__(self, batch: Batch, rate: float) -> Tensor:
        kind = "cuda" if batch.device.type == "cuda" else "cpu"
        parts, total = [], list[Tensor]()
        for piece in in_pieces(batch):
            with torch.autocast(kind, torch.bfloat16, enabled=self.half):
                output = self.model(piece)
                parts.append(losses(output, piece, self.strong).sum() / len(batch))
            side = 0 if output.side_loss is None else output.side_loss * len(piece) / len(batch)
            own = self._gradients(parts[-1] + side)
            total = [a + b for a, b in zip(total, own, strict=True)] if total else list(own)
            parts[-1] = parts[-1].detach()
        self._apply(iter(total), rate)
        return torch.stack(parts).sum()
