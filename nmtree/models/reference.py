"""NMTree read plainly from the paper: one tree, one node and one equation at a time.

It borrows a model's parameters and none of its code. The tests hold the batched path to it, and
the benchmark times it; nothing else runs it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nmtree.models.batch import Batch
from nmtree.models.nmtree import RULE_DEPENDENCIES, gumbel_noise

type State = tuple[Tensor, Tensor]


def _lstm_step(gates: Any, e: Tensor, children: list[State]) -> State:
    h_sum = sum((h for _, h in children), e.new_zeros(gates.u_f.in_features))  # Eq. 18
    i, o, u = (gates.w_iou(e) + gates.u_iou(h_sum)).chunk(3)  # Eq. 19 to 21
    c = i.sigmoid() * u.tanh()
    for c_child, h_child in children:
        c = c + (gates.w_f(e) + gates.u_f(h_child)).sigmoid() * c_child  # Eq. 22, 23
    return c, o.sigmoid() * c.tanh()  # Eq. 24


def score(function: Any, x: Tensor, y: Tensor) -> Tensor:
    """Eq. 8 and 9."""
    return function.scale * function.out(normalize(function.embed(x) * y, dim=-1))[..., 0]


def ground(
    model: Any,
    x: Tensor,
    ids: Tensor,
    parents: list[int],
    rule: list[bool],
    noise: Tensor | None = None,
) -> Tensor:
    """Scores (K,) for regions `x` (K, D) and one tree, whose nodes' three `ids` are (N, 3).

    With Gumbel `noise` (N, 2) the assembly is the one of training.
    """
    nodes, root = range(len(parents)), parents.index(-1)
    children = [[j for j in nodes if parents[j] == t] for t in nodes]
    e = torch.cat([model.words(ids[:, 0]), model.tags(ids[:, 1]), model.dependencies(ids[:, 2])], 1)
    one_hot = torch.eye(2).to(e)
    up: dict[int, State] = {}
    down: dict[int, State] = {}

    def encode(t: int, above: list[State]) -> State:
        down[t] = _lstm_step(model.lstm.down, e[t], above)
        up[t] = _lstm_step(model.lstm.up, e[t], [encode(j, [down[t]]) for j in children[t]])
        return up[t]

    encode(root, [])
    h = torch.stack([torch.cat([up[t][1], down[t][1]]) for t in nodes])  # Eq. 5

    def subtree(t: int) -> list[int]:
        return [t] + [i for j in children[t] for i in subtree(j)]

    def language(fc: Any, t: int) -> Tensor:
        return fc(h[subtree(t)])[:, 0].softmax(0) @ e[subtree(t)]  # Eq. 7

    def assemble(t: int) -> Tensor:
        policy = model.assembler.policy
        if policy != "learned":
            return one_hot[int(rule[t] if policy == "rule" else policy == "comp")]
        logits = model.assembler.fc(torch.cat([e[t], h[t]]))
        if noise is None:
            return one_hot[logits.argmax()]  # Eq. 6
        soft = ((logits + noise[t]) / model.assembler.temperature).softmax(0)  # Eq. 16
        return one_hot[soft.argmax()] + soft - soft.detach()  # Eq. 15

    def run(t: int) -> Tensor:
        total = sum((run(j) for j in children[t]), x.new_zeros(len(x)))  # Eq. 11
        single = score(model.single, x, language(model.attend_single, t)) + total  # Eq. 10
        if t == root or not children[t]:
            return single
        if model.assembler.policy == "sum":
            return total
        beta, y = single.softmax(0), language(model.comp.attend, t)  # Eq. 12
        comp = score(model.comp.pair, torch.cat([x, (beta @ x).expand_as(x)], 1), y)  # Eq. 13
        z = assemble(t)
        return z[0] * total + z[1] * comp

    return run(root)


def ground_batch(model: Any, batch: Batch, sample: bool = False) -> Iterator[Tensor]:
    """`ground` for each expression. With `sample`, it draws the noise that the model would."""
    data, noise = batch.data, None
    if sample:
        noise = model.words.weight.new_zeros(len(data.word), 2)
        noise[batch.nodes[batch.inner]] = gumbel_noise(noise[: len(batch.inner)])
    for row in batch.expressions:
        alone = Batch(data, np.array([row]), batch.device)
        nodes = slice(data.node_start[row], data.node_start[row + 1])
        ids = np.stack([data.word[nodes], data.tag[nodes], data.dependency[nodes]], axis=1)
        parents = data.parent[nodes].tolist()
        rule = [label in RULE_DEPENDENCIES for label in data.label[nodes]]
        own_noise = None if noise is None else noise[nodes]
        yield ground(model, model.regions(alone), batch.send(ids), parents, rule, own_noise)
