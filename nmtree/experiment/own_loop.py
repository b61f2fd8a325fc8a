"""The parts of one job, for a training loop of one's own: its batches, its model, its answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn

from nmtree.checkpoint import Checkpoint
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import BOX, predict
from nmtree.experiment.plan import Job
from nmtree.experiment.run import with_numeric_ids
from nmtree.experiment.runner import starting_point
from nmtree.models import Batch
from nmtree.prepared import Prepared
from nmtree.runtime import default_device
from nmtree.train import batches, standardize


@dataclass(frozen=True, eq=False)
class Loader:
    """Going through it is one epoch. Torch's seed decides the order of the training split."""

    data: Prepared
    rows: np.ndarray
    images_per_step: int
    shuffles: bool

    def __len__(self) -> int:
        return math.ceil(len(np.unique(self.data.photo[self.rows])) / self.images_per_step)

    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(int(torch.randint(2**62, ()))) if self.shuffles else None
        return batches(self.data, self.rows, self.images_per_step, default_device(), rng)

    def __repr__(self) -> str:
        return f"{len(self.rows):,} expressions in {len(self):,} batches"


def new_model(job: Job) -> nn.Module:
    prepared, device = job.training.load(), default_device()
    checkpoint = starting_point(job, prepared)
    model = checkpoint.model.to(device)
    if not job.start:
        data = prepared.for_model(checkpoint.vocabularies, device)
        standardize(model, data, prepared.rows("train"), device)
    return model.train()


def loader(job: Job, split: str) -> Loader:
    """An evaluation split has the regions that the study's runs are first scored on."""
    prepared = job.training.load()
    vocabularies = Checkpoint.load(job.start).vocabularies if job.start else prepared.vocabularies()
    splits = names.split_names(split, prepared.splits)
    if splits[0] not in names.LEARNING and not job.joint:
        prepared = job.evaluations[0].load()
    rows = prepared.rows(*splits)
    return Loader(
        prepared.for_model(vocabularies, default_device()),
        rows[prepared.target[rows] >= 0],
        job.settings.train.images_per_step,
        shuffles=splits == ["train"],
    )


def answers(job: Job, dataset: str, model: nn.Module) -> pd.DataFrame:
    if not isinstance(model, nn.Module):
        raise InputError(f"Give a torch module, not {type(model).__name__}.")
    first = {spec.dataset: spec for spec in reversed(job.evaluations)}
    if dataset in first:  # a joint run is evaluated on other datasets too
        first = {dataset: first[dataset]}
    with torch.random.fork_rng([]):
        checkpoint = starting_point(job, job.training.load())
    checkpoint.model, was_training = model, model.training
    every_split, frames = names.is_file(dataset) and not job.trains, []
    for spec in first.values():
        prepared = spec.load()
        splits = [name for name in prepared.splits if every_split or name not in names.LEARNING]
        rows = predict(checkpoint, prepared, splits)[0].astype({"expression_id": str})
        frames.append(with_numeric_ids(rows).assign(dataset=prepared.dataset))
    model.train(was_training)
    return pd.concat(frames, ignore_index=True)[["dataset", "expression_id", *BOX]]
