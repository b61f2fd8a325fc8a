"""`nmtree_released` against what the authors' own code gave, which `released_model.json` holds."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from nmtree import methods
from nmtree.config import ModelConfig, Settings
from nmtree.models import Batch, Sizes, losses
from nmtree.models.output import COMP
from nmtree.train import Stepper
from synthetic import forest
from test_models import CPU, build, whole

CASES = json.loads(Path(__file__).with_name("released_model.json").read_text())
EXAMPLES = CASES["examples"]
LOCATION = 5  # numbers that our regions have before their features; they get no weight here


def loaded():
    theirs = {name: torch.tensor(values) for name, values in CASES["weights"].items()}
    tables = [theirs[f"{name}.weight"] for name in ("words", "tags", "dependencies")]
    features, hidden = theirs["single.embed.weight"].shape[1], len(theirs["up.sum.u_f.weight"])
    config = ModelConfig(tables[0].shape[1], tables[1].shape[1], hidden, neighbours=False)
    model = methods.get("nmtree_released").builder(Sizes(*map(len, tables), 0, features), config)

    for name in [name for name in theirs if ".u_" in name and name.endswith(".bias")]:
        theirs[name.replace(".u_", ".w_")] += theirs.pop(name)
    heads = [theirs.pop(f"attend.{head}.weight") for head in ("subject", "object", "relation")]
    theirs["attend.weight"] = torch.cat(heads)
    for name in ("single.embed.weight", "pair.embed.weight"):
        theirs[name] = torch.cat(
            [pad(w, (LOCATION, 0)) for w in theirs[name].split(features, 1)], 1
        )
    missing, left = model.load_state_dict(theirs, strict=False)
    assert set(missing) == {"regions.mean", "regions.deviation"}
    assert all(name.endswith(".bias") for name in left)  # those that no softmax sees
    return model.eval()


def dataset():
    def joined(key):
        return np.concatenate([example[key] for example in EXAMPLES])

    counts, none = (
        np.array([len(each["regions"]) for each in EXAMPLES]),
        np.zeros(len(EXAMPLES), int),
    )
    return replace(
        forest(np.random.default_rng(0), len(EXAMPLES), counts),
        image=np.arange(len(EXAMPLES)),
        target=none,
        choices=np.zeros((len(EXAMPLES), 0), int),
        node_count=np.array([len(example["words"]) for example in EXAMPLES]),
        word=joined("words"),
        tag=joined("tags"),
        dependency=joined("dependencies"),
        parent=joined("parents"),
        feature_table=joined("regions").astype(np.float32),
        feature_row=np.arange(counts.sum()),
    )


@pytest.mark.parametrize("together", [True, False])
def test_scores_equal_the_authors(together):
    model, rows = loaded(), np.arange(len(EXAMPLES))
    assert len(rows)
    for some in [rows] if together else rows[:, None]:
        batch = Batch(dataset(), some, CPU)
        found = batch.candidates.log_softmax(model(batch).scores)
        wanted = np.concatenate([EXAMPLES[row]["log_probabilities"] for row in batch.expressions])
        assert found.tolist() == pytest.approx(wanted.tolist(), abs=1e-4)


def test_the_trace_shows_the_authors_draws():
    batch = whole(dataset())
    inside = loaded()(batch, trace=True).internals
    drawn = np.concatenate([example["is_comp"] for example in EXAMPLES])[batch.nodes]
    acts = (drawn == 1) & ~batch.data.is_leaf[batch.nodes]
    assert (inside.module == COMP).tolist() == acts.tolist()
    assert batch.node_regions.sum(inside.context).tolist() == pytest.approx(acts * 1.0, abs=1e-5)


def test_the_authors_loss_and_clipping():
    """With plain SGD at a rate of 1, a step is the gradient itself."""
    recipe = Settings.of(methods.get("nmtree_released").paper_values).train
    recipe = replace(recipe, optimizer="sgd", momentum=0.0)
    batch = Batch(forest(np.random.default_rng(0), 3), np.array([0, 1, 2, 3, 7, 14, 15]), CPU)
    model = build("nmtree_released")
    each, image = losses(model(batch), batch), batch.data.image[batch.expressions]
    loss = sum(each[image == number].mean() for number in range(3))
    before = model.single.embed.weight.detach().clone()
    (gradient,) = torch.autograd.grad(loss, model.single.embed.weight)
    assert gradient.abs().min() < 0.1 < gradient.abs().max()
    Stepper(model, recipe, CPU)(batch, 1.0)
    torch.testing.assert_close(before - model.single.embed.weight, gradient.clamp(-0.1, 0.1))
