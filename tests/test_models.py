"""The batched models against plain readings of the equations."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import reference
from nmtree import methods
from nmtree.config import ModelConfig, TrainConfig
from nmtree.models import nmtree as equations
from nmtree.models.batch import Batch, Evidence
from nmtree.models.inputs import Sizes
from nmtree.models.output import decide, losses
from nmtree.models.ragged import Ragged, offsets
from nmtree.store import Store
from nmtree.stored import CROPS
from nmtree.train import Stepper, in_pieces
from synthetic import forest

CPU = torch.device("cpu")
METHODS = methods.BUILT_IN
TREES = ["nmtree", "nmtree_no_comp", "nmtree_no_sum", "nmtree_rule"]
CLOSE = {"rtol": 1e-8, "atol": 1e-9}


def build(method, seed=0, **changes):
    torch.manual_seed(seed)
    config = ModelConfig(6, 3, 5, 4, 0.0, score_scale=3.0, exact_comp=method == "nmtree_plus")
    config = replace(config, **changes)
    builder = methods.configured(method, config).builder
    return builder(Sizes(2000, 40, 40, 5, 0), config).double().eval()


def with_crops(data):
    """Random cosines, for release 1.0's appearance switch."""
    rng, regions = np.random.default_rng(0), data.region_count[data.image]
    starts = offsets(np.r_[regions, regions.repeat(data.node_count)])
    cosines = rng.normal(0, 0.03, (starts[-1], 1)).astype(np.float32)
    of_expressions, of_nodes = np.split(starts[:-1], [len(regions)])
    return replace(data, evidence={CROPS: Evidence(cosines, of_nodes, of_expressions)})


def with_stored_features(folder):
    """A dataset of 200 images whose features lie in a store, and those features end to end."""
    rng = np.random.default_rng(0)
    data, store = forest(rng, 200), Store(folder)
    by_key = {f"{rng.random()}": rng.random((n, 3)).astype(np.half) for n in data.region_count}
    store.fill(by_key, lambda part: part)
    data = replace(data, store=store, feature_keys=list(by_key), feature_size=3)
    return data, torch.from_numpy(np.concatenate(list(by_key.values())))


def whole(data, device=CPU):
    return Batch(data, np.arange(len(data.image)), device)


def rows_of(scores, batch):
    parts = scores.split(batch.candidates.counts.tolist())
    return dict(zip(batch.expressions.tolist(), parts, strict=True))


def gradients(model, scores):
    weights = torch.linspace(-1, 2, len(scores), dtype=scores.dtype, device=scores.device).sin()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.autograd.grad(scores @ weights, trained, materialize_grads=True)


@pytest.fixture(params=["small", "large", "gather"])
def kernels(request, monkeypatch):
    """The CPU's kernels for small and for large patterns, and those that a GPU takes."""
    monkeypatch.setattr("nmtree.models.ragged._FEW_ENTRIES", 1 if request.param == "large" else 1e9)
    monkeypatch.setattr(Ragged, "_has_sparse_kernels", lambda _: request.param != "gather")


@pytest.mark.parametrize("method", TREES)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("training", [False, True])
def test_scores_and_gradients_equal_the_recursive_reading(method, seed, training, kernels):
    data = forest(np.random.default_rng(seed), 2, np.array([1 + 3 * seed]), np.array([1, 12]))
    model, batch = build(method, seed).train(training), whole(data)
    torch.manual_seed(1)
    fast = model(batch).scores
    torch.manual_seed(1)
    plain = torch.cat(reference.ground_batch(model, batch))
    torch.testing.assert_close(fast, plain, **CLOSE)
    torch.testing.assert_close(gradients(model, fast), gradients(model, plain), **CLOSE)


@pytest.mark.parametrize("regions", [[6, 6], [3, 9]])
def test_training_with_a_trace_or_without_gives_the_same(regions, kernels):
    """One batch serves both, and so does one graph twice."""
    data = forest(np.random.default_rng(12), 2, np.array(regions), np.array([1, 12]))
    model, batch, found = build("nmtree").train(), whole(data), []
    for trace in (False, True):
        torch.manual_seed(1)
        scores = model(batch, trace).scores
        scores.sum().backward(retain_graph=True)
        found.append((scores, gradients(model, scores)))
    torch.testing.assert_close(*found, **CLOSE)


@pytest.mark.parametrize("room", [0, 1 << 30])
def test_stored_features_are_read_in_pieces(room, tmp_path, monkeypatch):
    """Whether they stay on disk, or fit on the device."""
    data, wanted = with_stored_features(tmp_path)
    read, pieces = data.store.read, []
    monkeypatch.setattr(data.store, "read", lambda keys: pieces.append(len(keys)) or read(keys))
    monkeypatch.setattr("nmtree.prepared._HOST_BYTES", room)
    batch = Batch(data, np.arange(3, len(data.image), 40), CPU)
    assert torch.equal(data.visual(batch.regions), wanted[batch.regions])
    assert max(pieces) <= 64 and sum(pieces) == (200 if room else len(batch.images))


def test_a_crowded_batch_in_pieces_takes_the_same_step(monkeypatch):
    batch, found = whole(forest(np.random.default_rng(0), 3)), []
    for most in (10**9, 500):
        monkeypatch.setattr("nmtree.train._MOST_PAIRS", most)
        model, config = build("nmtree"), TrainConfig(optimizer="sgd", loss_per_image=True)
        found.append([Stepper(model, config, CPU)(batch, 0.1), *model.parameters()])
    assert len(list(in_pieces(batch))) > 3
    torch.testing.assert_close(*found)


def two_steps(batch):
    step = Stepper(build("nmtree").train(), TrainConfig(), CPU)
    return [float(step(batch, 0.1)) for _ in range(2)]


def test_an_edit_to_eq_12_is_what_trains(monkeypatch):
    batch = whole(forest(np.random.default_rng(0), 3))
    before = two_steps(batch)
    monkeypatch.setattr(equations.Comp, "context", lambda _, s, regions: regions.softmax(0 * s))
    assert np.abs(np.subtract(two_steps(batch), before)).min() > 1e-4


def test_an_edit_to_the_tree_lstm_trains_with_its_own_gradient(monkeypatch):
    def cell(iou, kept):
        i, o, u = iou.chunk(3, dim=1)
        return (c := i * u + kept), o.sin() + c

    batch = whole(forest(np.random.default_rng(0), 3))
    before = two_steps(batch)
    monkeypatch.setattr(equations, "cell", cell)
    assert np.abs(np.subtract(two_steps(batch), before)).min() > 1e-4

    model = build("nmtree_no_sum")

    def loss(bias):
        output = torch.func.functional_call(model, {"lstm.up.w_iou.bias": bias}, batch)
        return losses(output, batch).sum()

    assert torch.autograd.gradcheck(loss, model.lstm.up.w_iou.bias.detach().requires_grad_())


@pytest.mark.parametrize("method", METHODS)
def test_batch_mates_change_nothing_however_large(method):
    data = with_crops(forest(np.random.default_rng(0), 3, np.array([120]), np.array([60, 1])))
    model, batch = build(method, appearance="phrases"), whole(data)
    together = rows_of(model(batch).scores, batch)
    for row in (0, 1, 8, 20):
        alone = model(Batch(data, np.array([row]), CPU)).scores
        torch.testing.assert_close(alone, together[row], **CLOSE)


@pytest.mark.parametrize("method", METHODS)
def test_region_order_changes_nothing(method):
    data = forest(np.random.default_rng(1), 1, np.array([9]))
    order = np.random.default_rng(2).permutation(9)
    moved = replace(data, location=data.location[order], category=data.category[order])
    model = build(method, region_mlp=8, position_waves=2)
    before, after = (model(whole(each)).scores.view(-1, 9) for each in (data, moved))
    torch.testing.assert_close(before[:, order], after, **CLOSE)


@pytest.mark.parametrize("method", ["cmn", "cmn_parser"])
@pytest.mark.parametrize("first_object", [0, 4])
def test_cmn_pairs_equal_a_double_loop(method, first_object, kernels):
    data = forest(np.random.default_rng(3), 1, np.array([7]))
    if first_object:
        data = replace(data, first_object=np.array([4]), choices=np.tile(np.arange(4), (7, 1)))
    model, batch = build(method), whole(data)
    queries = [q for q, _ in model.language(model.words(batch.of_nodes(data.word)), batch)]
    x, boxes, score = model.regions(batch), batch.location[:, :5].double(), reference.score
    plain = torch.stack(
        [
            score(model.localize, x[i], subject)
            + score(model.localize, x[j], other)
            + score(model.relate, torch.cat([boxes[i], boxes[j]]), relation)
            for subject, relation, other in zip(*queries, strict=True)
            for i in range(first_object or 7)
            for j in range(first_object, 7)
        ]
    )
    output = model(batch)
    pairs = plain.detach().view(7, first_object or 7, -1)
    torch.testing.assert_close(output.pair_scores, plain, **CLOSE)
    torch.testing.assert_close(output.scores.view(7, 7)[:, : pairs.shape[1]], pairs.amax(2))
    torch.testing.assert_close(
        gradients(model, output.pair_scores), gradients(model, plain), **CLOSE
    )
    subject, other = decide(output, batch)
    assert (
        subject * pairs.shape[2] + other - first_object == pairs.flatten(1).argmax(1).numpy()
    ).all()
    if not first_object:
        truth = torch.tensor(data.target * 7 + data.object)[batch.expressions]
        wanted = torch.nn.functional.cross_entropy(pairs.flatten(1), truth, reduction="none")
        torch.testing.assert_close(losses(output, batch, strong=True), wanted)


def test_chain_equals_a_plain_bilstm():
    data, model = forest(np.random.default_rng(4), 2), build("chain")
    batch = whole(data)
    for row, scores in rows_of(model(batch).scores, batch).items():
        e = model.words(torch.tensor(data.word[data.node_start[row] : data.node_start[row + 1]]))
        y = model.attend(model.lstm(e)[0])[:, 0].softmax(0) @ e
        x = model.regions(Batch(data, np.array([row]), CPU))
        torch.testing.assert_close(scores, reference.score(model.single, x, y), **CLOSE)


def test_the_trace_is_of_the_same_pass_and_beliefs_are_distributions():
    batch, model = whole(forest(np.random.default_rng(5), 3)), build("nmtree_plus")
    output = model(batch, trace=True)
    assert torch.equal(output.scores, model(batch).scores)
    passed = output.internals.scores.split(batch.node_regions.counts.tolist())
    singles = output.internals.single.split(batch.node_regions.counts.tolist())
    for root, answer in enumerate(output.scores.split(batch.candidates.counts.tolist())):
        children = np.flatnonzero(batch.parent == root)
        torch.testing.assert_close(singles[root] + sum(passed[n] for n in children), answer)
    total = batch.node_regions.sum(output.internals.belief)
    torch.testing.assert_close(total, torch.ones_like(total))


def counted_operations(model, batch, monkeypatch):
    """The multiplications and additions that a forward and backward pass really performs."""
    ragged, kernel = [], Ragged._kernel

    def counted(pattern, first, columns):
        ragged.append(2 * len(pattern.columns) * columns.shape[1])
        return kernel(pattern, first, columns)

    dense = FlopCounterMode(display=False)
    with monkeypatch.context() as patch, dense:
        patch.setattr(Ragged, "_kernel", counted)
        losses(model(batch), batch).sum().backward()
    return dense.get_total_flops() + sum(ragged)


@pytest.mark.parametrize("words", [1, 2])
def test_a_batch_without_inner_nodes_trains(words):
    data = forest(np.random.default_rng(13), 1, np.array([4]), np.array([words]))
    batch = Batch(data, np.array([0]), CPU)
    assert not len(batch.inner)
    step = Stepper(build("nmtree").train(), TrainConfig(), CPU)
    assert step(batch, 1e-2) > step(batch, 1e-2)


def test_work_is_the_sum_of_the_shares(monkeypatch):
    """A photo of 300 regions and an expression of 100 words add only their own operations."""
    data = forest(np.random.default_rng(6), 5, np.array([300]), np.array([100]))
    model = build("nmtree", dropout=0.1).train()  # with dropout, no two nodes share any work
    shares = [Batch(data, np.flatnonzero(data.image == image), CPU) for image in range(5)]
    apart = sum(counted_operations(model, share, monkeypatch) for share in shares)
    assert counted_operations(model, whole(data), monkeypatch) == pytest.approx(apart, rel=0.01)


def test_the_benchmark_counts_no_more_operations_than_are_performed(monkeypatch):
    data, config = forest(np.random.default_rng(6), 8), ModelConfig(48, 8, 128, 128)
    model = methods.get("nmtree").builder(Sizes(2000, 40, 40, 500, 0), config).train()
    notebook = Path(__file__).parents[1] / "notebooks" / "benchmark.ipynb"
    for cell in json.loads(notebook.read_text())["cells"]:
        if "flops" in cell["metadata"].get("tags", []):
            exec("".join(cell["source"]), names := {})
    claimed = names["flops"](whole(data), config, model.regions.size)
    assert claimed <= counted_operations(model, whole(data), monkeypatch) < 1.15 * claimed


def plain_lstm(lstm, inputs, reverse=False):
    """The LSTM's equations, one word at a time. Returns each word's state."""
    end = "_l0_reverse" if reverse else "_l0"
    w, u, b, c = (getattr(lstm, n + end) for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    h = cell = inputs.new_zeros(lstm.hidden_size)
    states = []
    for x in inputs.flip(0) if reverse else inputs:
        i, f, g, o = (w @ x + b + u @ h + c).chunk(4)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        h = o.sigmoid() * cell.tanh()
        states.append(h)
    return torch.stack(states[::-1] if reverse else states)


def words_of(model, data, row):
    nodes = slice(data.node_start[row], data.node_start[row + 1])
    return model.words(torch.tensor(data.word[nodes])), data.role[nodes]


def test_cmn_attentions_equal_a_plain_reading():
    """CMN's Eq. 4 to 10."""
    data, model = forest(np.random.default_rng(9), 2), build("cmn")
    batch, language = whole(data), model.language
    queries = [q for q, _ in language(model.words(batch.of_nodes(data.word)), batch)]
    for place, row in enumerate(batch.expressions):
        e, _ = words_of(model, data, row)
        first = torch.cat([plain_lstm(language.first, e, way) for way in (False, True)], 1)
        second = torch.cat([plain_lstm(language.second, first, way) for way in (False, True)], 1)
        for beta, query in zip(language.beta.weight, queries, strict=True):
            attention = (torch.cat([first, second], 1) @ beta).softmax(0)
            torch.testing.assert_close(query[place], attention @ e, **CLOSE)


def test_cmn_with_bounded_attention_equals_a_plain_reading():
    data, model = forest(np.random.default_rng(9), 2), build("cmn", bounded_attention=True)
    batch, language = whole(data), model.language
    queries = [q for q, _ in language(model.words(batch.of_nodes(data.word)), batch)]
    for place, row in enumerate(batch.expressions):
        e, _ = words_of(model, data, row)
        h = torch.cat([plain_lstm(language.first, e, way) for way in (False, True)], 1)
        joined = language.embed(e) * h
        logits = language.beta(joined / joined.norm(dim=1, keepdim=True))
        found = torch.stack([query[place] for query in queries])
        torch.testing.assert_close(found, logits.softmax(0).T @ e, **CLOSE)


def test_cmn_term_weights_start_at_one_and_learn_while_frozen_words_do_not():
    batch = whole(forest(np.random.default_rng(9), 2))
    model = build("cmn", term_weights=True, frozen_words=True)
    torch.testing.assert_close(model(batch).scores, build("cmn")(batch).scores, **CLOSE)
    Stepper(model, TrainConfig(), CPU)(batch, 0.1)
    assert (model.term_weights != 1).all()
    assert torch.equal(model.words.weight, build("cmn").words.weight)


def test_cmn_with_a_parser_reads_each_part_alone():
    data, model = forest(np.random.default_rng(10), 2), build("cmn_parser")
    batch = whole(data)
    queries = [q for q, _ in model.language(model.words(batch.of_nodes(data.word)), batch)]
    for place, row in enumerate(batch.expressions):
        e, roles = words_of(model, data, row)
        for role, (lstm, query) in enumerate(zip(model.language.lstms, queries, strict=True)):
            own = e[roles == role]
            wanted = plain_lstm(lstm, own)[-1] if len(own) else torch.zeros(5).double()
            torch.testing.assert_close(query[place], wanted, **CLOSE)


def test_the_localization_baseline_equals_a_plain_reading():
    data, model = forest(np.random.default_rng(11), 2), build("cmn_loc")
    batch, own = whole(data), model.subject
    for row, scores in rows_of(model(batch).scores, batch).items():
        q = plain_lstm(own.lstm, words_of(own, data, row)[0])[-1]
        x = own.regions(Batch(data, np.array([row]), CPU))
        torch.testing.assert_close(scores, reference.score(own.localize, x, q), **CLOSE)


@pytest.mark.parametrize("method", [*TREES, "nmtree_released"])
def test_a_step_never_reads_from_the_device(method):
    """The meta device has no values, so anything that would wait for one fails."""
    meta = torch.device("meta")
    step = Stepper(build(method).float().to(meta).train(), TrainConfig(), meta)
    assert step(whole(forest(np.random.default_rng(7), 3), meta), 1e-3).device == meta


@pytest.mark.parametrize("method", ["nmtree", "nmtree_released", "cmn"])
def test_bfloat16_stays_close(method, kernels):
    batch, found = whole(forest(np.random.default_rng(8), 8)), []
    for precision in ("float32", "bfloat16"):
        step = Stepper(build(method).float(), TrainConfig(precision=precision), CPU)
        found.append([float(step(batch, 1e-2)) for _ in range(3)])
    assert found[1] == pytest.approx(found[0], rel=0.05)
    assert found[1] != found[0] and found[1][-1] < found[1][0]
