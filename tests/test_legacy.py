"""Release 1.0's model: exact Comp, appearance and the top-down pass, against plain readings."""

import numpy as np
import pytest
import torch

import reference
from nmtree.language import SUBJECT
from nmtree.models.batch import Batch
from nmtree.models.output import COMP, SUM
from nmtree.plus.geometry import pair_geometry
from nmtree.stored import CROPS
from synthetic import forest
from test_models import CLOSE, CPU, build, gradients, rows_of, whole, with_crops


def with_appearance(method, **changes):
    model = build(method, appearance="phrases", **changes)
    for weight, value in zip(model.appearance.parameters(), (0.7, 1.3, 0.4, -0.6), strict=True):
        weight.data.fill_(value)
    return model


def appearance_terms(model, data, row):
    """(K,) for the whole expression, and (N, K) for each node's phrase."""
    first, last = data.node_start[row], data.node_start[row + 1]
    source, count = data.evidence[CROPS], data.region_count[data.image[row]]
    cosines = torch.tensor(source.values[:, 0])
    of_whole = cosines[source.of_expressions[row] :][:count]
    phrases = cosines[source.of_nodes[first] :][: count * (last - first)]
    own = model.appearance
    weights = [own.subject if role == SUBJECT else own.context for role in data.role[first:last]]
    return 20 * own.whole * of_whole, 20 * torch.stack(weights)[:, None] * phrases.view(
        last - first, -1
    )


def plain_tree(model, data, row):
    """The answer's scores, and each node's belief. Only the encoders are taken from the model."""
    batch = Batch(data, np.array([row]), CPU)
    inside = model(batch, trace=True).internals
    x, boxes = inside.x, batch.location[:, :4].double()
    e, h, module = (values[batch.place] for values in (inside.e, inside.h, inside.module))
    parents = data.parent[data.node_start[row] : data.node_start[row + 1]].tolist()
    of_whole, phrases = appearance_terms(model, data, row)
    context_given_subject, beliefs = {}, {}

    def children(t):
        return [j for j, parent in enumerate(parents) if parent == t]

    def subtree(t):
        return [t, *(i for j in children(t) for i in subtree(j))]

    def language(fc, t):
        return fc(h[subtree(t)])[:, 0].softmax(0) @ e[subtree(t)]

    def up(t):
        total = sum(map(up, children(t)), torch.zeros(len(x)))
        single = reference.score(model.single, x, language(model.attend_single, t)) + total
        if module[t] != COMP:
            return phrases[t] + (total if module[t] == SUM else single)
        beta, y, comp = single.softmax(0), language(model.comp.attend, t), model.comp
        geometry = torch.stack([pair_geometry(box.expand_as(boxes), boxes) for box in boxes])
        joint = (comp.geometry(geometry) @ comp.relation(y)).exp() * beta
        context_given_subject[t] = joint / joint.sum(1, keepdim=True)
        average = reference.score(comp.pair, torch.cat([x, (beta @ x).expand_as(x)], 1), y)
        return phrases[t] + average + joint.sum(1).log()

    def down(t, belief):
        beliefs[t] = belief
        for j in children(t):
            down(j, belief @ context_given_subject[t] if module[t] == COMP else belief)

    scores = model.appearance.structure * up(parents.index(-1)) + of_whole
    down(parents.index(-1), scores.softmax(0))
    return (
        scores,
        torch.stack([beliefs[t] for t in range(len(parents))]),
        len(context_given_subject),
    )


@pytest.mark.parametrize("seed", range(2))
def test_scores_gradients_and_beliefs_equal_a_plain_reading(seed):
    data = with_crops(forest(np.random.default_rng(seed), 2, np.array([6]), np.array([14, 1])))
    model, batch = with_appearance("nmtree", exact_comp=True), whole(data)
    model.assembler.fc.bias.data.zero_()
    output = model(batch, trace=True)
    scores, beliefs, comps = zip(
        *(plain_tree(model, data, r) for r in batch.expressions), strict=True
    )
    assert 0 < sum(comps) < len(batch.inner)
    close = {"rtol": 1e-5, "atol": 1e-5}  # the similarities are single precision
    torch.testing.assert_close(output.scores, torch.cat(scores), **close)
    torch.testing.assert_close(
        gradients(model, output.scores), gradients(model, torch.cat(scores)), rtol=1e-4, atol=1e-4
    )
    by_node = output.internals.belief.split(batch.node_regions.counts.tolist())
    found = torch.cat([by_node[place] for place in batch.place])
    torch.testing.assert_close(found, torch.cat([each.flatten() for each in beliefs]), **close)


def test_chain_gets_the_same_appearance_terms():
    data, model, plain = (
        with_crops(forest(np.random.default_rng(2), 2)),
        with_appearance("chain"),
        build("chain"),
    )
    batch = whole(data)
    before = rows_of(plain(batch).scores, batch)
    for row, scores in rows_of(model(batch).scores, batch).items():
        of_whole, phrases = appearance_terms(model, data, row)
        wanted = model.appearance.structure * (before[row] + phrases.sum(0)) + of_whole
        torch.testing.assert_close(scores, wanted, **CLOSE | {"atol": 1e-5})


def test_pair_geometry_of_two_boxes():
    first, second = torch.tensor([[0, 0, 0.2, 0.4]]), torch.tensor([[0.1, 0, 0.5, 0.4]])
    wanted = [0.4, 0, 0.4, 0, np.arcsinh(0.4 / 0.6), 0, np.log(2), 0, 0.5, 0.25]
    assert pair_geometry(first, second)[0].tolist() == pytest.approx(wanted, abs=1e-6)
