"""Which region each node of the paper's NMTree stands for, given its answer.

Bottom-up, "a triangle" fits every triangle, and Eq. 12 averages them. To tell which one the answer
relies on, Eq. 13 is tried with each of them alone. This reads a pass, and is no part of the model.
"""

import torch
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.nmtree import Comp
from nmtree.models.output import COMP

_MOST_CONTEXTS = 16  # the likeliest of a Comp's; the others have next to no weight


def beliefs(comp: Comp, found: dict[str, Tensor], answer: Tensor, batch: Batch) -> Tensor:
    """(N, K), for a batch of one expression, from its `Internals` and its regions' scores."""
    x, inner = found["x"], batch.inner.tolist()
    contexts = found["context"].view(-1, len(x))
    beta, regions = contexts[inner].topk(min(len(x), _MOST_CONTEXTS))
    if inner:
        y = comp.language(batch, found["e"], found["h"])
        (terms,) = comp.pair.terms(x, y, batch.with_regions(batch.inner), [len(inner)])
        alone = torch.eye(len(x)).to(x)[regions.T].flatten(1)
        tried = torch.stack([comp.pair(each, terms).view(-1, len(x)) for each in alone], 2)
    below = {-1: answer.softmax(0)}  # what the children of each node stand for
    for node, parent in enumerate(batch.parent):  # parents come first
        below[node] = below[parent]
        if found["module"][node] == COMP:
            row = inner.index(node)
            chances = below[parent] @ (tried[row] + beta[row].log()).softmax(1)
            below[node] = x.new_zeros(len(x)).index_add(0, regions[row], chances)
    return torch.stack([below[parent] for parent in batch.parent])
