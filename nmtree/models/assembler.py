"""Choosing Sum or Comp for each node that is neither leaf nor root (Eq. 6, 15 and 16)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from nmtree.models.batch import Batch

RULE_DEPENDENCIES = ("acl", "prep")  # what the paper's hand-crafted rule makes a Comp


def gumbel_noise(like: Tensor) -> Tensor:
    return -torch.empty_like(like).exponential_().clamp_min(1e-20).log()


def choose(logits: Tensor, temperature: float, training: bool) -> Tensor:
    """From logits (n, 2) to 1 for Comp and 0 for Sum."""
    if not training:
        return logits.argmax(1).to(logits.dtype)  # Eq. 6
    logits = logits + gumbel_noise(logits)
    soft = (logits / temperature).softmax(1)[:, 1]  # Eq. 16, for the gradient
    return logits.argmax(1) + (soft - soft.detach())  # Eq. 15, for the value


class Assembler(nn.Module):
    """`policy` is "learned", or for an ablation "sum", "comp" or "rule"."""

    def __init__(self, policy: str, input_size: int, temperature: float) -> None:
        super().__init__()
        self.policy, self.temperature = policy, temperature
        if policy == "learned":
            self.fc = nn.Linear(input_size, 2)

    def forward(self, e: Tensor, rows: Tensor, h: Tensor, batch: Batch) -> Tensor:
        """For each of `batch.inner`, 1 for Comp and 0 for Sum. `e[rows]` are the embeddings."""
        inner = batch.send(batch.inner)
        if self.policy == "rule":
            return batch.send(
                np.isin(batch.data.label[batch.nodes[batch.inner]], RULE_DEPENDENCIES)
            ).to(e.dtype)
        if self.policy != "learned":
            return e.new_full((len(inner),), float(self.policy == "comp"))
        for_e, for_h = self.fc.weight.split([e.shape[1], h.shape[1]], dim=1)
        logits = linear(e, for_e, self.fc.bias).index_select(0, rows) + linear(h, for_h)
        return choose(logits.index_select(0, inner).to(e.dtype), self.temperature, self.training)
