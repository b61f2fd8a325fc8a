"""The one training loop. It resumes from its last finished epoch, to the same weights."""

import math
import time
from collections.abc import Iterator
from copy import deepcopy
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nmtree.config import TrainConfig
from nmtree.errors import InputError
from nmtree.models.batch import Batch, Examples
from nmtree.models.inputs import RegionEncoder
from nmtree.models.loss import decide, losses
from nmtree.preparation.prepared import Prepared
from nmtree.runtime.device import default_device
from nmtree.runtime.parallel import progress
from nmtree.training.checkpoint import Checkpoint, load_state, save_state
from nmtree.training.step import Stepper, in_pieces

_EVALUATION_IMAGES = 128


def batches(
    data: Examples,
    rows: np.ndarray,
    images: int,
    device: torch.device,
    rng: np.random.Generator | None = None,
) -> Iterator[Batch]:
    """The expressions `rows`, `images` images at a time, in a random order if `rng` is given."""
    distinct, image = np.unique(data.image[rows], return_inverse=True)
    number = (rng.permutation(len(distinct))[image] if rng else image) // images
    order = np.argsort(number, kind="stable")
    for part in np.split(rows[order], np.cumsum(np.bincount(number))[:-1]):
        if len(part):
            yield Batch(data, part, device)


def evaluation_batches(data: Examples, rows: np.ndarray, device: torch.device) -> Iterator[Batch]:
    for batch in batches(data, rows, _EVALUATION_IMAGES, device):
        yield from in_pieces(batch)


def learning_rate(config: TrainConfig, step: int, per_epoch: int, total: int) -> float:
    if config.schedule == "step":
        every = config.decay_steps or config.decay_epochs * per_epoch
        return config.learning_rate * config.decay ** (step // every)
    done = (step + 0.5) / total  # one cycle: up for a fifth of the run, and down for the rest
    return config.learning_rate * min(done / 0.2, (1 - done) / 0.8)


@torch.no_grad()
def standardize(model: nn.Module, data: Examples, rows: np.ndarray, device: torch.device) -> None:
    """Set the mean and deviation of the visual features from a sample of training images."""
    encoders = [m for m in model.modules() if isinstance(m, RegionEncoder)]
    encoders = [encoder for encoder in encoders if encoder.standardize and len(encoder.mean)]
    if encoders and data.features:
        sample = next(batches(data, rows, 1000, device, np.random.default_rng(0)))
        features = data.features(sample.regions)[:, encoders[0].shared :].float()
        deviation, mean = torch.std_mean(features, 0, correction=0)
        for encoder in encoders:  # scaled so that they do not drown out the location
            encoder.mean.copy_(mean)
            encoder.deviation.copy_((deviation + deviation.mean() + 1e-6) * len(mean) ** 0.5 / 8)


@torch.no_grad()
def _validate(
    model: nn.Module, data: Examples, rows: np.ndarray, device: torch.device
) -> dict[str, float]:
    model.eval()
    loss = correct = 0.0
    for batch in evaluation_batches(data, rows, device):
        output = model(batch)
        loss += float(losses(output, batch).sum())
        correct += float((decide(output, batch)[0] == batch.targets).sum())
    return {"val_loss": loss / len(rows), "val_accuracy": 100 * correct / len(rows)}


def _usable(prepared: Prepared, split: str) -> np.ndarray:
    rows = prepared.rows(split)
    rows = rows[prepared.arrays.target[rows] >= 0]
    if not len(rows):
        raise InputError(
            f"{prepared.about.dataset} has no {split} expression whose target is among the "
            "candidates. Training needs train and val rows, on different photos."
        )
    return rows


def _progress_line(entry: dict[str, float], epochs: int) -> str:
    left = timedelta(seconds=round(entry["seconds"] * (epochs - entry["epoch"])))
    return (
        f"epoch {entry['epoch']} of {epochs}: loss {entry['train_loss']:.3f}, "
        f"validation accuracy {entry['val_accuracy']:.1f}%, {left} left"
    )


def _saved_state(path: Path) -> dict[str, Any] | None:
    try:
        return load_state(path)
    except InputError:  # missing or cut short: the run starts from its beginning
        return None


def train(
    checkpoint: Checkpoint,
    prepared: Prepared,
    config: TrainConfig,
    seed: int,
    state_file: Path,
    fresh: bool = True,
    label: str = "",
) -> list[dict[str, float]]:
    """Train in place, and leave the weights of the best epoch on validation. Returns the curve.

    If the model is not `fresh`, the weights it came with compete too, as epoch 0.
    """
    device = default_device()
    model, data = checkpoint.model.to(device), prepared.examples(checkpoint.vocabularies, device)
    rows = _usable(prepared, "train")
    val_rows = _usable(prepared, "dev" if "dev" in prepared.about.splits else "val")
    strong = checkpoint.config.supervision == "strong"
    if strong and (data.object[rows] < 0).any():
        raise InputError(f"Strong supervision needs objects; {prepared.about.dataset} has none.")
    step = Stepper(model, config, device, strong)
    per_epoch = math.ceil(len(np.unique(data.image[rows])) / config.images_per_step)
    total = config.max_steps or config.epochs * per_epoch
    epochs = math.ceil(total / per_epoch)

    def merit(entry: dict[str, float]) -> tuple[float, float]:
        return 0 if config.trained_part else entry["val_accuracy"], -entry["val_loss"]

    history: list[dict[str, float]] = []
    if fresh:
        standardize(model, data, rows, device)
    else:
        history.append({"epoch": 0, **_validate(model, data, val_rows, device)})
    best = deepcopy(model.state_dict())
    if state := _saved_state(state_file):
        model.load_state_dict(state["model"])
        step.optimizer.load_state_dict(state["optimizer"])
        history, best = state["history"], state["best"]
        print(f"  {label} resumes after epoch {history[-1]['epoch']} of {epochs}", flush=True)

    for epoch in range(int(history[-1]["epoch"]) if history else 0, epochs):
        began, rng = time.perf_counter(), np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        model.train(not config.trained_part)
        numbers = range(epoch * per_epoch, min(total, (epoch + 1) * per_epoch))
        steps = zip(numbers, batches(data, rows, config.images_per_step, device, rng), strict=False)
        loss = torch.zeros((), device=device)
        for number, batch in progress(steps, f"epoch {epoch + 1}", len(numbers)):
            loss += step(batch, learning_rate(config, number, per_epoch, total))
        entry = {"epoch": epoch + 1, "train_loss": float(loss) / len(numbers)}
        if not math.isfinite(entry["train_loss"]):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate.")
        entry |= _validate(model, data, val_rows, device)
        if all(merit(entry) > merit(earlier) for earlier in history):
            best = deepcopy(model.state_dict())
        history.append(entry | {"seconds": time.perf_counter() - began})
        weights = {"model": model.state_dict(), "best": best}
        save_state(
            state_file, weights | {"optimizer": step.optimizer.state_dict(), "history": history}
        )
        print(f"  {label} {_progress_line(history[-1], epochs)}", flush=True)
    model.load_state_dict(best)
    model.eval()
    return history
