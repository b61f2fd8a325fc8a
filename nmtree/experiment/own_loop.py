"""The parts of one job, for a training loop of one's own: its batches, its model, its answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import nn

from nmtree.checkpoint import Checkpoint
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import BOX, predict
from nmtree.experiment.cache import load_prepared
from nmtree.experiment.plan import Job
from nmtree.experiment.run import with_numeric_ids
from nmtree.models.batch import Batch
from nmtree.prepared import Prepared
from nmtree.runtime import default_device
from nmtree.train import batches, standardize


@dataclass(frozen=True, eq=False)
class Loader:
    """Going through it is one epoch. Torch's seed decides the order of the training split."""

    _data: Prepared
    _rows: np.ndarray
    _images: int
    _shuffles: bool

    def __len__(self) -> int:
        return math.ceil(len(np.unique(self._data.image[self._rows])) / self._images)

    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(int(torch.randint(2**62, ()))) if self._shuffles else None
        return batches(self._data, self._rows, self._images, default_device(), rng)

    def __repr__(self) -> str:
        return f"{len(self._rows):,} expressions in {len(self):,} batches"


class OwnLoop:
    def __init__(self, job: Job, dataset: str) -> None:
        self.job, self.dataset, self.prepared = job, dataset, load_prepared(job.training)

    def _checkpoint(self) -> Checkpoint:
        job = self.job
        if job.start:
            return Checkpoint.load(job.start).with_settings(job.settings.model)
        return Checkpoint.new(job.method, job.settings, self.prepared)

    @cached_property
    def _blank(self) -> Checkpoint:
        """For its vocabularies."""
        with torch.random.fork_rng([]):
            return self._checkpoint()

    @cached_property
    def _data(self) -> Prepared:
        return self.prepared.for_model(self._blank.vocabularies, default_device())

    def new_model(self) -> nn.Module:
        model = self._checkpoint().model.to(default_device())
        if not self.job.start:
            standardize(model, self._data, self.prepared.rows("train"), default_device())
        return model.train()

    def loader(self, split: str) -> Loader:
        """An evaluation split has the regions that the study's runs are first scored on."""
        prepared, data = self.prepared, self._data
        splits = names.split_names(split, prepared.splits)
        first = self.job.evaluations[0]
        if splits[0] not in names.LEARNING and first != self.job.training and not self.job.joint:
            prepared = load_prepared(first)
            data = prepared.for_model(self._blank.vocabularies, default_device())
        rows = prepared.rows(*splits)
        images = self.job.settings.train.images_per_step
        return Loader(data, rows[data.target[rows] >= 0], images, splits == ["train"])

    def answers(self, model: nn.Module) -> pd.DataFrame:
        if not isinstance(model, nn.Module):
            raise InputError(f"Give a torch module, not {type(model).__name__}.")
        first = {spec.dataset: spec for spec in reversed(self.job.evaluations)}
        if self.dataset in first:  # a joint run is evaluated on other datasets too
            first = {self.dataset: first[self.dataset]}
        every_split = names.is_file(self.dataset) and not self.job.trains
        was_training, frames, self._blank.model = model.training, [], model
        for prepared in map(load_prepared, first.values()):
            splits = [s for s in prepared.splits if every_split or s not in names.LEARNING]
            rows = predict(self._blank, prepared, splits)[0].astype({"expression_id": str})
            frames.append(with_numeric_ids(rows).assign(dataset=prepared.dataset))
        model.train(was_training)
        return pd.concat(frames, ignore_index=True)[["dataset", "expression_id", *BOX]]
