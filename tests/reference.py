"""NMTree read plainly from the paper: one tree, one node and one equation at a time.

It borrows a model's parameters and none of its code. The tests hold the batched path to it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nmtree.models.batch import Batch
from nmtree.models.nmtree import RULE_DEPENDENCIES, State, gumbel_noise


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


def ground(model: Any, alone: Batch, noise: dict[int, Tensor]) -> Tensor:
    """Scores (K,) for a batch of one expression. Nodes bear their numbers in the dataset."""
    data, x, nodes = alone.data, model.regions(alone), sorted(alone.nodes)
    children = {t: [j for j in nodes if data.parent[j] == t - nodes[0]] for t in nodes}
    tables = {model.words: data.word, model.tags: data.tag, model.dependencies: data.dependency}
    root, policy = alone.nodes[0], model.assembler.policy
    e, h = {}, {}

    def encode(t: int, above: list[State]) -> State:
        e[t] = torch.cat([table.weight[ids[t]] for table, ids in tables.items()])  # Eq. 3
        down = _lstm_step(model.lstm.down, e[t], above)
        up = _lstm_step(model.lstm.up, e[t], [encode(j, [down]) for j in children[t]])  # Eq. 4
        h[t] = torch.cat([up[1], down[1]])  # Eq. 5
        return up

    def subtree(t: int) -> list[int]:
        return [t] + [i for j in children[t] for i in subtree(j)]

    def language(fc: Any, t: int) -> Tensor:
        alpha = fc(torch.stack([h[i] for i in subtree(t)]))[:, 0].softmax(0)
        return alpha @ torch.stack([e[i] for i in subtree(t)])  # Eq. 7

    def is_comp(t: int) -> Any:
        if policy != "learned":
            return policy == "comp" or data.spelt("dependency", t) in RULE_DEPENDENCIES
        logits = model.assembler.fc(torch.cat([e[t], h[t]]))
        if not model.training:
            return logits.argmax()  # Eq. 6
        soft = ((logits + noise[t]) / model.assembler.temperature).softmax(0)  # Eq. 16
        return soft.argmax() + soft[1] - soft[1].detach()  # Eq. 15

    def run(t: int) -> Any:
        total = sum(map(run, children[t]))  # Eq. 11
        single = score(model.single, x, language(model.attend_single, t)) + total  # Eq. 10
        if t == root or not children[t]:
            return single
        if policy == "sum":
            return total
        beta, y = single.softmax(0), language(model.comp.attend, t)  # Eq. 12
        comp = score(model.comp.pair, torch.cat([x, (beta @ x).expand_as(x)], 1), y)  # Eq. 13
        return total + is_comp(t) * (comp - total)

    encode(root, [])
    return run(root)


def ground_batch(model: Any, batch: Batch) -> list[Tensor]:
    """`ground` for each expression, with the Gumbel noise that the model would draw."""
    drawn = gumbel_noise(model.words.weight.new_zeros(len(batch.inner), 2))
    noise = dict(zip(batch.nodes[batch.inner], drawn, strict=True))
    singly = batch.expressions[:, None]
    return [ground(model, Batch(batch.data, row, batch.device), noise) for row in singly]
