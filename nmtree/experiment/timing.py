"""How long a job would train on this device, from a few timed steps on random trees."""

import functools
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from nmtree import methods
from nmtree.config import ONE_PASS, DataConfig, Settings
from nmtree.data import names
from nmtree.data.catalog import Dataset
from nmtree.experiment.plan import Job
from nmtree.models.batch import Batch
from nmtree.models.inputs import Sizes
from nmtree.models.synthetic import forest
from nmtree.prepared import Prepared
from nmtree.preprocessing import Preprocessing
from nmtree.runtime import default_device, threads
from nmtree.train import Stepper
from nmtree.vision.region_head import COMPONENTS

# The training images of the complete datasets, and about how many words each has said of it.
_SIZES = {
    "refcoco": (16_994, 24),
    "refcoco+": (16_992, 24),
    "refcocog": (21_899, 26),
    "refcocog_google": (24_698, 25),
    "coco_relations": (17_000, 22),
    "refcoco_people": (18_000, 48),
    "coco_small": (260, 110),
    "refcoco_relations": (18_000, 72),
    "refcoco_joint": (18_000, 72),
    "visual_genome": (77_398, 70),
    "visual7w": (12_881, 50),
}
_WORDS_OF_A_DRAWING = {"shapes": 6, "nested_shapes": 10}
_TRAINING_SHARE = 0.8  # of generated scenes
_MOST_PRODUCTS = 16 * 1024**2  # images x hidden size squared, in a step that a CPU is timed on
_STAND_IN = 2.0  # a model on other trees cannot read random ones, and counts as this many NMTrees


@functools.cache
def _size(dataset: str, root: Path | None, scenes: int) -> tuple[float, float]:
    """Training images, and words an image: as they are, where that is quick to read."""
    if dataset in names.GENERATED:
        return _TRAINING_SHARE * scenes, _WORDS_OF_A_DRAWING[dataset]
    if names.is_prepared(dataset):
        arrays, rows = (found := Prepared.load(Path(dataset))), found.rows("train")
        images = max(1, len(np.unique(arrays.image[rows])))
        return images, arrays.node_count[rows].sum() / images
    if names.is_file(dataset) or (dataset in names.REFER and Dataset(dataset, root).present()):
        scenes_read = Dataset(dataset, root).read().scenes
        texts = [[e.text for e in s.expressions if e.split == "train"] for s in scenes_read]
        images = max(1, sum(map(bool, texts)))
        return images, sum(len(text.split()) for own in texts for text in own) / images
    return _SIZES[dataset]


@functools.cache
def _step(builder: methods.Builder, settings: Settings, features: int) -> tuple[float, float]:
    """The seconds of a step: those that any takes, and those for each of its words."""
    _, config, training = settings
    device, images = default_device(), training.images_per_step
    if device.type == "cpu":
        images = min(images, math.ceil(_MOST_PRODUCTS / config.hidden_size**2))
    rng, found = np.random.default_rng(0), []
    model = builder(Sizes(2000, 40, 40, 5, features), config).to(device).train()
    step = Stepper(model, training, device)
    for count in (1, 1, max(4, images), max(4, images)):
        data, table = forest(rng, count), torch.randn(75 * count, features).numpy()
        data = replace(
            data,
            feature_table=table,
            feature_row=np.arange(len(table)),
            feature_size=features,
            device=device,
        )
        data.word_looks = np.ones((2000, config.shared_size), np.float32)
        began = time.perf_counter()
        float(step(Batch(data, np.arange(len(data.image)), device), 1e-3))
        found.append((time.perf_counter() - began, len(data.word)))
    (small, few), (large, many) = found[1], found[3]  # the others warm up
    each_word = max(0, large - small) / max(1, many - few)
    return max(0, small - few * each_word), each_word


def training_seconds(job: Job, features: int) -> float:
    """Without preparing the data and evaluating. `features` is their size."""
    data, config, training = job.settings
    if not job.trains:
        return 0
    method, factor = methods.configured(job.method, config), 1.0
    if method.preprocessing != Preprocessing():
        method, factor = methods.get("nmtree"), _STAND_IN
    shared = config.shared_size if data.features == ONE_PASS else 0
    features = (shared or COMPONENTS) + 1 if data.features == ONE_PASS else features
    timed = Settings(
        DataConfig(), replace(config, shared_size=shared), replace(training, only_appearance=False)
    )
    with threads(training.threads), torch.random.fork_rng([]):
        any_step, each_word = _step(method.builder, timed, features)
    images, words = _size(job.dataset, job.training.root, data.scenes)
    in_a_step = min(images, training.images_per_step)
    steps = training.max_steps or training.epochs * math.ceil(images / in_a_step)
    return factor * steps * (any_step + each_word * words * in_a_step)
