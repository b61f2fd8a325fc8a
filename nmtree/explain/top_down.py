"""Which region each node of the paper's NMTree stands for, given its answer.

Bottom-up, "a triangle" fits every triangle, and Eq. 12 averages them. To tell which one the answer
relies on, Eq. 13 is tried with each of them alone. This reads a pass, and is no part of the model.
"""

import torch
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.nmtree import Comp
from nmtree.models.output import COMP, Internals

_MOST_CONTEXTS = 16  # the likeliest of a Comp's; the others have next to no weight


@torch.no_grad()
def beliefs(comp: Comp, inside: Internals, answer: Tensor, batch: Batch) -> Tensor | None:
    """On `node_regions`, for a batch of one expression whose regions have the scores `answer`."""
    x, e, h, module, context = inside.x, inside.e, inside.h, inside.module, inside.context
    if x is None or e is None or h is None or module is None or context is None:
        return None
    inner, tried = batch.inner.tolist(), []
    beta, regions = context.view(len(e), -1)[inner].topk(min(len(x), _MOST_CONTEXTS), dim=1)
    if inner:
        (terms,) = comp.pair.terms(
            x, comp.language(batch, e, h), batch.with_regions(batch.inner), [len(inner)]
        )
        for region in regions.T:
            alone = torch.nn.functional.one_hot(region, len(x)).to(x.dtype)
            tried.append(comp.pair(alone.flatten(), terms).view(len(inner), -1))
    own: list[Tensor] = []
    handed_down: list[Tensor] = []
    for node, parent in enumerate(batch.parent):  # parents come first
        own.append(answer.softmax(0) if parent < 0 else handed_down[parent])
        handed_down.append(own[-1])
        if module[node] == COMP:
            row = inner.index(node)
            joint = torch.stack([each[row] for each in tried], 1) + beta[row].log()  # (K, tried)
            handed_down[-1] = x.new_zeros(len(x)).index_add(
                0, regions[row], own[-1] @ joint.softmax(1)
            )
    return torch.cat(own)
