"""The GPU's path against the CPU's. They need a GPU, and skip without one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nmtree import methods
from nmtree.config import TrainConfig
from nmtree.models.output import losses
from nmtree.train import Stepper
from synthetic import forest
from test_models import CPU, build, gradients, whole, with_stored_features

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda")
TRAINED = [method for method in methods.BUILT_IN if method != "nmtree_plus"]


@pytest.fixture(autouse=True)
def given_root():
    """In place of the fixture that hides the GPU from the other tests."""


@pytest.mark.parametrize("method", methods.BUILT_IN)
def test_scores_and_gradients_equal_the_cpus(method):
    data, found = forest(np.random.default_rng(0), 6), []
    for device in (CPU, GPU):
        model = build(method, region_mlp=8, position_waves=2).to(device)
        for module in model.modules():  # cuDNN's backward pass needs it
            module.training = isinstance(module, torch.nn.LSTM)
        scores = model(whole(data, device)).scores
        found.append([values.cpu() for values in (scores, *gradients(model, scores))])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", ["chain", "cmn", "cmn_loc"])
def test_small_gradients_reach_an_lstm_under_autocast(method):
    batch = whole(forest(np.random.default_rng(1), 32), GPU)
    model = build(method).float().to(GPU).train()
    with torch.autocast("cuda", torch.bfloat16):
        loss = losses(model(batch), batch).mean()
    (1e-7 * loss).backward()
    lstm = next(module for module in model.modules() if isinstance(module, torch.nn.LSTM))
    assert (lstm.weight_ih_l0.grad != 0).all()


@pytest.mark.parametrize("method", TRAINED)
def test_a_step_never_waits_for_the_device(method):
    data = forest(np.random.default_rng(3), 8)
    config = TrainConfig(clip_norm=10.0, clip_value=0.1, loss_per_image=True)
    step = Stepper(build(method).float().to(GPU).train(), config, GPU)
    step(whole(data, GPU), 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step(whole(data, GPU), 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_stored_features_reach_the_device(tmp_path):
    data, wanted = with_stored_features(tmp_path)
    found = replace(data, device=GPU).visual(np.arange(len(wanted)))
    assert found.is_cuda and torch.equal(found.cpu(), wanted)


@pytest.mark.parametrize("method", TRAINED)
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_training_in_bfloat16_lowers_the_loss(method, optimizer):
    batch = whole(forest(np.random.default_rng(2), 8), GPU)
    step = Stepper(build(method).float().to(GPU).train(), TrainConfig(optimizer=optimizer), GPU)
    found = [float(step(batch, 2e-2)) for _ in range(30)]
    assert found[-1] < found[0]
