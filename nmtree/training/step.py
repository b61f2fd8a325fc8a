"""One training step: forward, backward, and the optimizer's update."""

import torch
from torch import Tensor, nn

from nmtree.config import TrainConfig
from nmtree.errors import InputError
from nmtree.models.batch import Batch
from nmtree.models.loss import losses


class Stepper:
    """A training step. Nothing in it waits for the device."""

    def __init__(
        self, model: nn.Module, config: TrainConfig, device: torch.device, strong: bool = False
    ) -> None:
        self.model, self.config, self.strong = model, config, strong
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name.startswith("appearance") or not config.only_appearance)
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        if not self.parameters:
            raise InputError("only_appearance is set, but the appearance switch is off.")
        tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
        decayed = {p for p in self.parameters if p.ndim > 1 and p not in tables}
        groups = [
            {
                "params": [p for p in self.parameters if (p in decayed) == kind],
                "weight_decay": decay,
            }
            for kind, decay in ((True, config.weight_decay), (False, 0.0))
        ]
        rate, fused = config.learning_rate, device.type != "meta"
        self.optimizer = (
            torch.optim.SGD(groups, rate, config.momentum, fused=fused)
            if config.optimizer == "sgd"
            else torch.optim.Adam(groups, rate, (config.momentum, 0.999), fused=fused)
        )
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.half = config.precision == "bfloat16" or (config.precision == "auto" and native)

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        kind = "cuda" if batch.device.type == "cuda" else "cpu"
        with torch.autocast(kind, torch.bfloat16, enabled=self.half):
            loss = losses(self.model(batch), batch, self.strong).mean()
        self.optimizer.zero_grad()
        loss.backward()
        if self.config.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm)
        self.optimizer.step()
        return loss.detach()
