"""From a finished pass of NMTree+ to its explanation."""

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.models.output import SUM, Internals
from nmtree.plus.modules import Relate
from nmtree.plus.pairs import contexts_of
from nmtree.plus.state import Pass


def _top_down(comp: Relate, state: Pass, answer: Tensor) -> Tensor:
    """Which region each phrase stands for, given the whole expression.

    A link, and the object of a Sum, stand for their noun's region. A Comp holds p(j | i), so its
    object gets the context that the answer relies on; under a negation, its own best.
    """
    phrases, batch = state.phrases, state.phrases.batch
    belief = nn.functional.pad(
        batch.candidates.softmax(answer), (0, len(state.passed) - len(answer))
    )
    for depth in range(phrases.depth.max() + 1):
        for kind in (
            ~phrases.is_noun & (phrases.depth == depth),
            phrases.is_noun & (phrases.depth == depth + 1),
        ):
            own = np.flatnonzero(kind)
            belief[phrases.entries(own)] = state.of(belief, phrases.parent[own])
        objects = phrases.group(phrases.is_object & (phrases.depth == depth + 1))
        if len(objects.phrases):
            above, passed = phrases.parent[objects.phrases], state.of(state.passed, objects.phrases)
            z, subject = state.rows(state.z, above), state.of(belief, objects.phrases)
            pieces = [
                contexts_of(subject, comp.joint(z, state.projected, passed, pairs), pairs)
                for pairs in state.geometry.pairs(objects.regions)
            ]
            is_negated = objects.regions.by_row(batch.send(phrases.is_negated[above]))
            context = objects.regions.softmax(passed).where(is_negated, torch.cat(pieces))
            is_comp = objects.regions.by_row(state.rows(state.is_comp, above))
            belief[phrases.entries(objects.phrases)] = torch.lerp(subject, context, is_comp)
    return belief


@torch.no_grad()
def internals_of(comp: Relate, state: Pass, answer: Tensor) -> Internals:
    """By node. A phrase's head has its scores; its other words add none of their own."""
    phrases, batch = state.phrases, state.phrases.batch
    at_heads = batch.send(batch.node_regions.entries(phrases.heads))

    def by_node(values: Tensor) -> Tensor:
        return values.new_zeros(len(batch.node_regions.columns)).index_copy(0, at_heads, values)

    module = state.z.new_zeros(len(batch.nodes))
    module[phrases.heads[phrases.inner]] = SUM + state.rows(state.is_comp, phrases.inner)
    return Internals(
        y=state.rows(state.z, phrases.of_node),
        module=module,
        single=by_node(state.single + state.category + state.prior),
        scores=by_node(torch.cat([answer, state.passed[len(answer) :]])),
        context=by_node(state.beta),
        belief=state.of(_top_down(comp, state, answer), phrases.of_node),
        appearance=by_node(state.appearance),
        close_up=by_node(state.close_up),
        members=by_node(state.members),
    )
