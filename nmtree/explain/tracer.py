"""From a model's pass over one expression to its `Trace`, or to its tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmtree.checkpoint import Checkpoint, check_finite
from nmtree.errors import InputError
from nmtree.explain.top_down import beliefs
from nmtree.language import Tree
from nmtree.models.batch import Batch
from nmtree.models.nmtree import Comp
from nmtree.models.output import MODULES, Internals, Output, answer_scores, decide
from nmtree.models.trace import SEQUENCE, TREE, Node, Trace
from nmtree.prepared import Prepared
from nmtree.runtime import default_device


@torch.no_grad()
def _forward(checkpoint: Checkpoint, batch: Batch, flip: Sequence[int] = ()) -> Output:
    """The ordinary pass over one expression, with the nodes `flip` given their other module."""
    model = checkpoint.model.to(batch.device).eval()
    if not flip:
        return model(batch, trace=True)
    modules = model(batch, trace=True).internals.module if getattr(model, "comp", None) else None
    inner = [] if modules is None else modules[batch.place].nonzero()[:, 0].tolist()
    if wrong := set(flip) - set(inner):
        raise InputError(f"Node {min(wrong)} cannot be flipped: only a Sum or a Comp can.")
    marked = np.isin(np.arange(len(batch.place)), batch.place[list(flip)])
    return model(batch, trace=True, flip=batch.send(marked))


def _in_word_order(inside: Internals, batch: Batch) -> Internals:
    """One expression's internals on the CPU, with what lies on `node_regions` as (N, K)."""

    def by_node(values: Tensor | None) -> Any:
        return None if values is None else values.float().cpu()[batch.place]

    def by_node_and_region(values: Tensor | None) -> Any:
        return None if values is None else by_node(values.view(len(batch.place), -1))

    return Internals(
        x=None if inside.x is None else inside.x.float().cpu(),
        e=by_node(inside.e),
        h=by_node(inside.h),
        y=by_node(inside.y),
        module=by_node(inside.module),
        attention={name: by_node(values) for name, values in inside.attention.items()},
        single=by_node_and_region(inside.single),
        scores=by_node_and_region(inside.scores),
        context=by_node_and_region(inside.context),
        belief=by_node_and_region(inside.belief),
        appearance=by_node_and_region(inside.appearance),
        close_up=by_node_and_region(inside.close_up),
        members=by_node_and_region(inside.members),
        terms={name: values.float().cpu() for name, values in inside.terms.items()},
    )


def _node(tree: Tree, number: int, inside: Internals, phrase: str, known: bool) -> Node:
    def probabilities(scores: Tensor | None) -> list[float] | None:
        return None if scores is None else scores[number].double().softmax(0).tolist()

    module = None if inside.module is None else MODULES[int(inside.module[number])]
    members = None if inside.members is None else inside.members[number].tolist()
    close_up = None if inside.close_up is None else inside.close_up[number].tolist()
    context = inside.context if module == "Comp" else None
    return Node(
        word=tree.words[number],
        tag=tree.tags[number],
        label=tree.dependencies[number],
        parent=tree.parents[number],
        module=module,
        scores=probabilities(inside.scores),
        context=None if context is None else context[number].tolist(),
        belief=None if inside.belief is None else inside.belief[number].tolist(),
        phrase=phrase or None,
        appearance=probabilities(inside.appearance) if phrase else None,
        attention={name: float(values[number]) for name, values in inside.attention.items()},
        members=members if members and any(members) else None,
        known=known,
        close_up=close_up if close_up and any(close_up) else None,
    )


class Tracer:
    """A model on a prepared dataset, one expression at a time."""

    def __init__(self, checkpoint: Checkpoint, prepared: Prepared) -> None:
        checkpoint.check_fits(prepared)
        self.checkpoint, self.prepared = checkpoint, prepared
        self._data = prepared.for_model(checkpoint.vocabularies, default_device())

    def _batch(self, row: int) -> Batch:
        return Batch(self._data, np.array([row]), default_device())

    def tensors(self, row: int) -> dict[str, Tensor]:
        """All that the pass computes, by the names of `Internals`, and the scores as "answer"."""
        batch = self._batch(row)
        output = _forward(self.checkpoint, batch)
        inside = _in_word_order(output.internals, batch)
        found = {name: value for name, value in vars(inside).items() if isinstance(value, Tensor)}
        for name, values in inside.attention.items():
            found[name if name == "attention" else f"attention_{name}"] = values
        found |= inside.terms
        if output.pair_scores is not None:
            found["pair_scores"] = output.pair_scores.cpu().view(int(batch.is_choice.sum()), -1)
        return found | {"answer": output.scores.float().cpu()}

    def trace(self, row: int, flip: Sequence[int] = ()) -> Trace:
        batch, tree = self._batch(row), self.prepared.tree(row)
        output = _forward(self.checkpoint, batch, flip)
        check_finite(output)
        comp = getattr(self.checkpoint.model, "comp", None)
        if isinstance(comp, Comp) and output.internals.belief is None:
            answer = answer_scores(output, batch)
            output.internals.belief = beliefs(comp, output.internals, answer, batch)
        inside = _in_word_order(output.internals, batch)
        kind = self.checkpoint.declared.trace
        phrases = kind.phrases_of(tree)
        known = (self._data.word[batch.nodes[batch.place]] > 0).tolist()
        (best,), (other,) = decide(output, batch)
        return kind(
            method=self.checkpoint.method,
            text=self.prepared.texts[row],
            nodes=[_node(tree, n, inside, phrase, known[n]) for n, phrase in enumerate(phrases)],
            scores=answer_scores(output, batch).double().softmax(0).tolist(),
            index=int(best),
            object=int(other) if other >= 0 else None,
            maps={name: scores.softmax(0).tolist() for name, scores in inside.terms.items()},
            model=type(self.checkpoint.model).__name__,
            structure=SEQUENCE if inside.module is None else TREE,
        )
