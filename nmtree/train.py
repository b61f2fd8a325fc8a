"""The one training loop. It resumes from its last finished epoch, to the same weights."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nmtree.checkpoint import Checkpoint, load_state, save_state
from nmtree.config import TrainConfig
from nmtree.errors import InputError
from nmtree.models.batch import Batch
from nmtree.models.inputs import RegionEncoder
from nmtree.models.output import decide, losses
from nmtree.prepared import Prepared
from nmtree.runtime import default_device, progress

_EVALUATION_IMAGES = 128
_MOST_PAIRS = 6_000_000  # words x regions x regions in one pass; RefCOCO's batches have a tenth


def in_pieces(batch: Batch) -> Iterator[Batch]:
    """A batch of crowded photos a few expressions at a time, so that its memory is bounded."""
    data, rows = batch.data, np.sort(batch.expressions)
    pairs = data.node_count[rows] * data.region_count[data.image[rows]].astype(np.int64) ** 2
    piece = (np.cumsum(pairs) - pairs) // _MOST_PAIRS
    if not piece[-1]:
        yield batch
        return
    for own in np.split(rows, np.flatnonzero(np.diff(piece)) + 1):
        yield Batch(data, own, batch.device)


class Stepper:
    """A training step. Nothing in it waits for the device."""

    def __init__(
        self, model: nn.Module, config: TrainConfig, device: torch.device, strong: bool = False
    ) -> None:
        self.model, self.config, self.strong = model, config, strong
        is_fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.half = is_fast if config.precision == "auto" else config.precision == "bfloat16"
        self.half &= not getattr(model, "needs_float32", False)
        if config.only_appearance:
            for name, parameter in model.named_parameters():
                parameter.requires_grad_(name.startswith("appearance"))
        self.trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not self.trained:
            raise InputError("No weight of this model can learn. Is only_appearance set?")
        # Weight decay is for weight matrices, and not for word vectors or biases.
        tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
        matrices = [p for p in self.trained if p.ndim > 1 and p not in tables]
        others = [p for p in self.trained if p.ndim < 2 or p in tables]
        groups: list[dict] = [
            {"params": matrices, "weight_decay": config.weight_decay},
            {"params": others},
        ]
        fused = device.type != "meta"
        self.optimizer = (
            torch.optim.SGD(groups, momentum=config.momentum, fused=fused)
            if config.optimizer == "sgd"
            else torch.optim.Adam(groups, betas=(config.momentum, 0.999), fused=fused)
        )

    @torch.enable_grad()
    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """Returns the mean of the expressions' losses."""
        config, image = self.config, batch.data.photo
        total = torch.zeros((), device=batch.device)
        for piece in in_pieces(batch):
            with torch.autocast("cuda" if total.is_cuda else "cpu", torch.bfloat16, self.half):
                output = self.model(piece)
                each = losses(output, piece, self.strong)
            loss = each.sum() / len(batch)
            total += loss.detach()
            if config.loss_per_image:
                counts = np.bincount(image[batch.expressions])[image[piece.expressions]]
                loss = (each / piece.send(counts)).sum()
            if output.side_loss is not None:
                loss = loss + output.side_loss * len(piece) / len(batch)
            loss.backward()
        for parameter in self.trained:  # fused SGD needs a gradient for each
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        if config.clip_norm:
            nn.utils.clip_grad_norm_(self.trained, config.clip_norm)
        if config.clip_value:
            nn.utils.clip_grad_value_(self.trained, config.clip_value)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.model.zero_grad()
        return total


def batches(
    data: Prepared,
    rows: np.ndarray,
    images: int,
    device: torch.device,
    rng: np.random.Generator | None = None,
) -> Iterator[Batch]:
    """The expressions `rows`, `images` images at a time, in a random order if `rng` is given."""
    distinct, image = np.unique(data.photo[rows], return_inverse=True)
    number = (rng.permutation(len(distinct))[image] if rng else image) // images
    order = np.argsort(number, kind="stable")
    for part in np.split(rows[order], np.cumsum(np.bincount(number))[:-1]):
        if len(part):
            yield Batch(data, part, device)


@dataclass(eq=False)
class Loader:
    """Going through it is one epoch. Torch's seed decides the order of the training split."""

    data: Prepared
    rows: np.ndarray
    images_per_step: int
    shuffles: bool

    def __len__(self) -> int:
        return math.ceil(len({*self.data.photo[self.rows]}) / self.images_per_step)

    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(int(torch.randint(2**62, ()))) if self.shuffles else None
        return batches(self.data, self.rows, self.images_per_step, default_device(), rng)

    def __repr__(self) -> str:
        return f"{len(self.rows):,} expressions in {len(self):,} batches"


def evaluation_batches(data: Prepared, rows: np.ndarray) -> Iterator[Batch]:
    for batch in batches(data, rows, _EVALUATION_IMAGES, data.device):
        yield from in_pieces(batch)


def learning_rate(config: TrainConfig, step: int, per_epoch: int, total: int) -> float:
    if config.schedule == "step":
        every = config.decay_steps or config.decay_epochs * per_epoch
        return config.learning_rate * config.decay ** (step // every)
    done = (step + 0.5) / total  # one cycle: up for a fifth of the run, and down for the rest
    return config.learning_rate * min(done / 0.2, (1 - done) / 0.8)


def standardize(model: nn.Module, data: Prepared, rows: np.ndarray) -> None:
    """Set the mean and deviation of the visual features from a sample of training images."""
    for encoder in model.modules():
        if isinstance(encoder, RegionEncoder) and encoder.standardize and len(encoder.mean):
            sample = next(batches(data, rows, 1000, data.device, np.random.default_rng(0)))
            features = data.visual(sample.regions)[:, encoder.shared :].float()
            deviation, encoder.mean = torch.std_mean(features, 0, correction=0)
            scale = len(deviation) ** 0.5 / 8  # so that they do not drown out the location
            encoder.deviation = (deviation + deviation.mean() + 1e-6) * scale


@torch.no_grad()
def _validate(model: nn.Module, data: Prepared, rows: np.ndarray) -> dict[str, float]:
    model.eval()
    loss = correct = 0.0
    for batch in evaluation_batches(data, rows):
        output = model(batch)
        loss += float(losses(output, batch).sum())
        correct += float((decide(output, batch)[0] == batch.targets).sum())
    return {"val_loss": loss / len(rows), "val_accuracy": 100 * correct / len(rows)}


def _usable(prepared: Prepared, split: str) -> np.ndarray:
    rows = prepared.rows(split)
    rows = rows[prepared.target[rows] >= 0]
    if not len(rows):
        raise InputError(
            f"{prepared.dataset} has no {split} expression whose target is among the "
            "candidates. Training needs train and val rows, on different photos."
        )
    return rows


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
    model, data = checkpoint.model.to(device), prepared.for_model(checkpoint.vocabularies, device)
    rows = _usable(prepared, "train")
    val_rows = _usable(prepared, "dev" if "dev" in prepared.splits else "val")
    strong = checkpoint.config.supervision == "strong"
    if strong and (data.object[rows] < 0).any():
        raise InputError(f"Strong supervision needs objects; {prepared.dataset} has none.")
    step = Stepper(model, config, device, strong)
    per_epoch = math.ceil(len(np.unique(data.photo[rows])) / config.images_per_step)
    per_epoch = min(per_epoch, config.steps_per_epoch or per_epoch)
    total = config.max_steps or config.epochs * per_epoch
    epochs = math.ceil(total / per_epoch)

    def merit(entry: dict[str, float]) -> tuple[float, float]:
        return 0 if config.only_appearance else entry["val_accuracy"], -entry["val_loss"]

    history: list[dict[str, float]] = []
    if fresh:
        standardize(model, data, rows)
    else:
        history.append({"epoch": 0, **_validate(model, data, val_rows)})
    best = deepcopy(model.state_dict())
    with suppress(InputError):  # missing or cut short: the run starts from its beginning
        state = load_state(state_file)
        model.load_state_dict(state["model"])
        step.optimizer.load_state_dict(state["optimizer"])
        history, best = state["history"], state["best"]
        print(f"  {label} resumes after epoch {history[-1]['epoch']} of {epochs}", flush=True)

    for epoch in range(int(history[-1]["epoch"]) if history else 0, epochs):
        began, rng = time.perf_counter(), np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        model.train(not config.only_appearance)
        numbers = range(epoch * per_epoch, min(total, (epoch + 1) * per_epoch))
        steps = zip(numbers, batches(data, rows, config.images_per_step, device, rng), strict=False)
        loss = torch.zeros((), device=device)
        for number, batch in progress(steps, f"epoch {epoch + 1}", len(numbers)):
            loss += step(batch, learning_rate(config, number, per_epoch, total))
        entry = {"epoch": epoch + 1, "train_loss": float(loss) / len(numbers)}
        if not math.isfinite(entry["train_loss"]):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate.")
        entry |= _validate(model, data, val_rows)
        if all(merit(entry) > merit(earlier) for earlier in history):
            best = deepcopy(model.state_dict())
        history.append(entry | {"seconds": time.perf_counter() - began})
        state = {"model": model.state_dict(), "optimizer": step.optimizer.state_dict()}
        save_state(state_file, state | {"best": best, "history": history})
        left = timedelta(seconds=round(history[-1]["seconds"] * (epochs - epoch - 1)))
        print(
            f"  {label} epoch {epoch + 1} of {epochs}: loss {entry['train_loss']:.3f}, "
            f"validation accuracy {entry['val_accuracy']:.1f}%, {left} left",
            flush=True,
        )
    model.load_state_dict(best)
    model.eval()
    return history
