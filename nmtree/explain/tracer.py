"""From a model's pass over one expression to its `Trace`, or to its tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nmtree.checkpoint import Checkpoint, check_finite
from nmtree.errors import InputError
from nmtree.models.batch import Batch
from nmtree.models.nmtree import Comp
from nmtree.models.output import COMP, MODULES, Output, answer_scores, decide
from nmtree.models.trace import SEQUENCE, TREE, Node, Trace
from nmtree.prepared import Prepared
from nmtree.runtime import default_device

_BY_REGION = {"scores", "context", "belief", "appearance", "members", "close_up"}  # in a `Node`
_MOST_CONTEXTS = 16  # the likeliest of a Comp's; the others have next to no weight

type _Tensors = dict[str, Tensor]


def _beliefs(comp: Comp, found: _Tensors, answer: Tensor, batch: Batch) -> Tensor:
    """(N, K): which region each node of the paper's NMTree stands for, given its answer.

    Bottom-up, "a triangle" fits every triangle, and Eq. 12 averages them. To tell which one the
    answer relies on, Eq. 13 is tried with each alone. This is no part of the model.
    """
    x, inner = found["x"], batch.inner.tolist()
    contexts = found["context"].view(-1, len(x))
    beta, regions = contexts[inner].topk(min(len(x), _MOST_CONTEXTS))
    if inner:
        (terms,) = comp.prepare(batch, x, found["e"], found["h"], [len(inner)])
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


class Tracer:
    """A model on a prepared dataset, one expression at a time."""

    def __init__(self, checkpoint: Checkpoint, prepared: Prepared) -> None:
        checkpoint.check_fits(prepared)
        self.checkpoint, self.prepared = checkpoint, prepared
        self._data = prepared.for_model(checkpoint.vocabularies, default_device())

    @torch.no_grad()
    def _forward(self, row: int, flip: Sequence[int] = ()) -> tuple[Batch, Output, _Tensors]:
        """The ordinary pass, with the nodes `flip` given their other module. The tensors are its
        `Internals` on the CPU, with a row for each word in the order of the words."""
        batch = Batch(self._data, np.array([row]), default_device())
        model = self.checkpoint.model.to(batch.device).eval()
        output, comp = model(batch, trace=True), getattr(model, "comp", None)
        if flip:
            modules = output.internals.module if comp else None
            inner = [] if modules is None else modules[batch.place].nonzero()[:, 0].tolist()
            if wrong := set(flip) - set(inner):
                raise InputError(f"Node {min(wrong)} cannot be flipped: only a Sum or a Comp can.")
            marked = np.isin(np.arange(len(batch.place)), batch.place[list(flip)])
            output = model(batch, trace=True, flip=batch.send(marked))
        inside = output.internals
        found = {name: value for name, value in vars(inside).items() if isinstance(value, Tensor)}
        if isinstance(comp, Comp) and "belief" not in found and {"x", "e", "h"} <= found.keys():
            found["belief"] = _beliefs(comp, found, answer_scores(output, batch), batch)
        for name, values in inside.attention.items():
            found[name if name == "attention" else f"attention_{name}"] = values
        for name in found.keys() - {"x"}:
            is_scalar = name.startswith(("module", "attention"))
            rows = found[name] if is_scalar else found[name].view(len(batch.place), -1)
            found[name] = rows[batch.place]
        return batch, output, {name: values.float().cpu() for name, values in found.items()}

    def tensors(self, row: int) -> _Tensors:
        """All that the pass computes, by the names of `Internals`, and the scores as "answer"."""
        batch, output, found = self._forward(row)
        more = output.internals.terms | {"answer": output.scores}
        if output.pair_scores is not None:
            more["pair_scores"] = output.pair_scores.view(batch.is_choice.sum(), -1)
        return found | {name: values.float().cpu() for name, values in more.items()}

    def trace(self, row: int, flip: Sequence[int] = ()) -> Trace:
        batch, output, found = self._forward(row, flip)
        check_finite(output)
        for name in found.keys() & {"scores", "appearance"}:
            found[name] = found[name].double().softmax(1)
        kind, tree, nodes = self.checkpoint.declared.trace, self.prepared.tree(row), []
        for number, phrase in enumerate(kind.phrases_of(tree)):
            place = batch.place[number]
            own = {name: found[name][number].tolist() for name in found.keys() & _BY_REGION}
            module = MODULES[int(found["module"][number])] if "module" in found else None
            applies = {"appearance": phrase, "context": module == "Comp"}
            node = Node(
                tree.words[number],
                tree.tags[number],
                tree.dependencies[number],
                tree.parents[number],
                module,
                phrase=phrase or None,
                attention={n: float(each[place]) for n, each in output.internals.attention.items()},
                known=bool(self._data.word[batch.nodes[place]]),
                **{name: each for name, each in own.items() if applies.get(name, any(each))},
            )
            nodes.append(node)
        (best,), (other,) = decide(output, batch)
        maps = output.internals.terms
        if output.pair_scores is not None:  # CMN's s_obj, as its Eq. 2 gives s_subj
            by_object, order = batch.subject_object.transposed
            maps["paired object"] = by_object.max(output.pair_scores[order])
        return kind(
            method=self.checkpoint.method,
            text=self.prepared.texts[row],
            nodes=nodes,
            scores=answer_scores(output, batch).double().softmax(0).tolist(),
            index=int(best),
            object=int(other) if other >= 0 else None,
            maps={name: each.softmax(0).tolist() for name, each in maps.items()},
            model=type(self.checkpoint.model).__name__,
            structure=TREE if "module" in found else SEQUENCE,
        )
