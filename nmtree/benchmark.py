"""`nmtree benchmark`: whole training steps at the paper's size, against two yardsticks."""

import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nmtree import config as settings_
from nmtree import profiles
from nmtree.checkpoint import Checkpoint
from nmtree.config import DEFAULTS, ModelConfig, Settings, TrainConfig
from nmtree.data.catalog import Dataset
from nmtree.models import reference
from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import NMTree
from nmtree.models.synthetic import forest
from nmtree.prepare.build import prepare
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.runtime import default_device, threads
from nmtree.train import Stepper, batches

FEATURES = 3072
FURTHER = "ground_seconds_per_further_expression"


def flops(batch: Batch, config: ModelConfig, region_size: int) -> int:
    """Multiplications and additions that one training step needs, with none for padding.

    Only products are counted, and each once: like nodes share their W e, a leaf has no U h, a
    parent's U h serves all its children, and fc(x) serves all expressions of an image. The backward
    pass costs twice the forward one, or once where the input is a frozen feature.
    """
    e, h, a = config.embedding_size, config.hidden_size, config.attention_size
    nodes, parents, inner = len(batch.nodes), len(batch.non_leaves), len(batch.inner)
    edges, distinct = (
        nodes - len(batch),
        nodes if config.dropout else len(np.unique(batch.data.node_key[batch.nodes])),
    )
    up = 4 * e * h * distinct + h * h * (3 * parents + edges)
    down = 4 * e * h * distinct + h * h * 4 * parents
    attention = (2 * h + 1) * a * (nodes + edges) + (e + 2 * h) * 2 * inner
    with_regions = batch.node_regions.counts
    scores = e * int(2 * with_regions.sum() + 4 * with_regions[batch.inner].sum())
    regions = 3 * region_size * e * len(batch.regions)
    return 2 * (3 * (up + down + attention + scores) + 2 * regions)


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


def _matmul_rate(device: torch.device, half: bool) -> float:
    """The best of several large square products, in operations a second."""
    size = 8192 if device.type == "cuda" else 3072
    a = torch.randn(size, size, device=device, dtype=torch.bfloat16 if half else torch.float32)
    out = torch.empty_like(a)
    return 2 * size**3 / min(seconds_of(lambda: torch.mm(a, a, out=out), device) for _ in range(5))


def _examples(root: Path | None, images: int, device: torch.device) -> tuple[Prepared, str]:
    """Real trees and boxes where RefCOCO is there. The features' values are random either way."""
    if Dataset("refcoco", root).present():
        config = Settings.of(profiles.load("layout").values("nmtree", "refcoco")).data
        prepared = Prepared.load(prepare(Spec("refcoco", root, config)))
        data, trees = prepared.for_model(prepared.vocabularies(), device), "refcoco"
    else:
        data, trees = forest(np.random.default_rng(0), images), "generated"
    return _with_features(data, device), trees


def _with_features(data: Prepared, device: torch.device) -> Prepared:
    table = torch.randn(20_000, FEATURES).half().numpy()
    rows = np.arange(len(data.location)) % len(table)
    return replace(
        data, feature_table=table, feature_row=rows, feature_size=FEATURES, device=device
    )


def _scaling(config: ModelConfig, training: TrainConfig, device: torch.device) -> dict[str, float]:
    """The time of a step over that of an ordinary one, and the same ratio of their operations."""
    size = training.images_per_step
    shapes: dict[str, dict[str, Any]] = {
        "ordinary": {"images": size},
        "ten_times_the_expressions": {"images": 10 * size},
        "a_photo_of_300_regions": {"images": size, "regions": np.array([300])},
        "an_expression_of_100_words": {"images": size, "lengths": np.array([100])},
        "its_photo_alone": {"images": 1, "lengths": np.array([100])},
    }
    model = NMTree(Sizes(2000, 40, 40, 0, FEATURES), config).to(device)
    step = Stepper(model, training, device)

    def cost(shape: dict[str, Any]) -> np.ndarray:
        data = _with_features(forest(np.random.default_rng(0), **shape), device)
        build = partial(Batch, data, np.arange(len(data.image)), device)
        seconds = min(seconds_of(lambda: step(build(), 1e-3), device) for _ in range(3))
        return np.array([seconds, flops(build(), config, model.regions.size)])

    ordinary = cost(shapes.pop("ordinary"))
    return {
        f"{kind}_factor_for_{name}": round(float(ratio), 2)
        for name, shape in shapes.items()
        for kind, ratio in zip(("time", "flop"), cost(shape) / ordinary, strict=True)
    }


def _reference_step(step: Stepper, batch: Batch) -> None:
    scores = reference.ground_batch(step.model, batch, sample=True)
    each = [-own.log_softmax(0)[target] for own, target in zip(scores, batch.targets, strict=True)]
    step.update(torch.stack(each).sum(), 1e-3)


def _operator_calls(step: Stepper, batch: Batch) -> int:
    """Of one step, nested ones included."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step(batch, 1e-3)
    return sum(event.name.startswith("aten::") for event in profile.events())


def _compact(steps: int, device: torch.device) -> dict[str, float]:
    """The demo's NMTree on `nested_shapes`, with the demo's one thread."""
    values = profiles.load("demo").values("nmtree", "nested_shapes") | {"scenes": 500}
    settings = Settings.of(values)
    prepared = Prepared.load(prepare(Spec("nested_shapes", None, settings.data)))
    checkpoint = Checkpoint.new("nmtree", settings, prepared)
    examples, size = (
        prepared.for_model(checkpoint.vocabularies, device),
        settings.train.images_per_step,
    )
    step = Stepper(checkpoint.model.to(device).train(), settings.train, device)
    rng, counts = np.random.default_rng(0), []

    def new_batch() -> Batch:
        return next(batches(examples, prepared.rows("train"), size, device, rng))

    def work() -> None:
        counts.append(len(batch := new_batch()))
        step(batch, 1e-3)

    with threads(settings.train.threads):
        calls = _operator_calls(step, new_batch())
        seconds = [seconds_of(work, device) for _ in range(5 * steps)]
    return {
        "compact_expressions_per_second": round(float(np.median(np.divide(counts, seconds))), 1),
        "compact_operator_calls_per_step": calls,
    }


def _latency(root: Path | None) -> dict[str, float | str | None]:
    from nmtree.plus.latency import latency

    return latency(root)


def _peak_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak / 1e3


def benchmark(
    data: str | Path = "",
    steps: int = 8,
    settings: dict[str, Any] | list[str] | str = "",
    latency: bool = True,
    scaling: bool = False,
) -> dict[str, Any]:
    """Time `steps` training steps of NMTree, batch building and optimizer included."""
    _, config, training = Settings.of(DEFAULTS | settings_.parse_settings(settings))
    root, device = data or os.environ.get("NMTREE_DATA"), default_device()
    size = training.images_per_step
    examples, trees = _examples(Path(root).absolute() if root else None, size * (steps + 2), device)
    words, tags, dependencies = (
        int(i.max()) + 1 for i in (examples.word, examples.tag, examples.dependency)
    )
    sizes = Sizes(words, tags, dependencies, 0, FEATURES)
    model = NMTree(sizes, config).to(device)
    step, rows = Stepper(model, training, device), np.arange(len(examples.image))

    def stream(start: int, stop: int) -> Any:
        return islice(batches(examples, rows, size, device, np.random.default_rng(0)), start, stop)

    def run(work: Callable[[Batch], object], start: int, stop: int) -> float:
        return seconds_of(lambda: all(work(b) is not None for b in stream(start, stop)), device)

    with threads(training.threads):
        run(lambda batch: step(batch, 1e-3), 0, 2)  # to warm up
        seconds = run(lambda batch: step(batch, 1e-3), 2, steps + 2)
        memory, peak = _peak_memory(device), _matmul_rate(device, step.half)
        few = Batch(examples, next(stream(0, 1)).expressions[:: size // 4 + 1], device)
        plain = seconds_of(lambda: _reference_step(step, few), device)
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=step.half):
            inference = run(model.eval(), 2, steps + 2)
        model.train()
        calls = _operator_calls(step, next(stream(0, 1)))
        factors = _scaling(config, training, device) if scaling else {}
    counts = [(len(b), flops(b, config, model.regions.size)) for b in stream(2, steps + 2)]
    expressions, operations = map(sum, zip(*counts, strict=True))
    cpu = f"{platform.machine()} CPU, {training.threads or torch.get_num_threads()} threads"
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "precision": "bfloat16" if step.half else "float32",
        "trees": trees,
        "expressions_per_second": round(expressions / seconds, 1),
        "reference_expressions_per_second": round(len(few) / plain, 1),
        "inference_expressions_per_second": round(expressions / inference, 1),
        "flop_per_expression": round(operations / expressions),
        "matmul_gflop_per_second": round(peak / 1e9, 1),
        "fraction_of_matmul_peak": round(operations / seconds / peak, 3),
        "peak_memory_mb": round(memory),
        "operator_calls_per_step": calls,
        **_compact(steps, device),
        **(_latency(Path(root) if root else None) if latency else {FURTHER: None}),
        **factors,
    }
