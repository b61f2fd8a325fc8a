"""Finding what `work/` already holds for a job: its prepared files, and its finished run."""

import functools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from nmtree import config, methods
from nmtree.checkpoint import Checkpoint
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment.plan import Job
from nmtree.experiment.records import Evaluation, Record, Stored, is_whole
from nmtree.files import digest, file_digest, stamp, work_dir
from nmtree.fingerprint import code_fingerprint
from nmtree.models.batch import Batch
from nmtree.models.loss import losses
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.runtime import threads

TRAINING_VERSION = 1  # raise it when the same model and settings would give other weights
EVALUATION_VERSION = 2
_PROBED = 64  # expressions, on which a registered method shows what it computes
_CPU = torch.device("cpu")


def prepared_path(spec: Spec) -> Path:
    """The spec's prepared file, made if it is missing."""
    if names.is_prepared(spec.dataset):
        return Path(spec.dataset)
    from nmtree.prepare.build import prepare  # a prepared file trains without its libraries

    return prepare(spec)


@functools.lru_cache(maxsize=2)
def _opened(path: Path, _stamp: object) -> tuple[Prepared, dict[str, list[str]], Prepared]:
    prepared = Prepared.load(path)
    vocabularies = prepared.vocabularies()
    return prepared, vocabularies, prepared.for_model(vocabularies, _CPU)


@contextmanager
def _seeded() -> Iterator[None]:
    """Every generator that a model may draw from. They go on afterwards from where they were."""
    pythons, numpys = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        try:
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)


def _behaviour(job: Job, path: Path) -> str:
    """A hash of the scores and gradients of the job's model, newly built, on one fixed batch."""
    prepared, vocabularies, data = _opened(path, stamp(path))
    rows = ((data.target >= 0) & (data.region_count[data.image] > 0)).nonzero()[0][:_PROBED]
    if not len(rows):
        return ""
    features, size = {"features": prepared.features}, prepared.feature_size
    settings = replace(job.settings.model, shared_size=prepared.shared_size)
    with _seeded(), torch.enable_grad(), threads(1):
        model = Checkpoint(job.method, settings, vocabularies, size, features).model
        output = model.train()(batch := Batch(data, rows, _CPU))
        loss = losses(output, batch).mean() + (0 if output.side_loss is None else output.side_loss)
        if loss.requires_grad:
            loss.backward()
    found = [output.scores, *(each.grad for each in model.parameters() if each.grad is not None)]
    return digest(*(values.detach().double().numpy().tobytes() for values in found))


@dataclass(frozen=True, kw_only=True)
class Pointer(Stored):
    """Names a job's run, so that finding it needs no prepared data."""

    run: str
    evaluations: list[str]
    code: str = ""

    @property
    def folder(self) -> Path:
        return work_dir() / "runs" / self.run


class RunCache:
    """It looks at each input file and each model's code once, so make a new one for each task."""

    def __init__(self) -> None:
        self._data: dict[Spec, str] = {}
        self._behaviour: dict[Job, str] = {}
        self._of_code = functools.cache(lambda own: code_fingerprint(own, Batch, Prepared, losses))
        self._of_files = functools.cache(lambda dataset, photos: dataset.fingerprint(photos))

    def _data_fingerprint(self, spec: Spec) -> str:
        if names.is_prepared(spec.dataset):
            return file_digest(Path(spec.dataset))
        from nmtree.prepare.sources import fingerprint

        return fingerprint(spec, self._of_files)

    def code(self, job: Job) -> str:
        """Of the job's model: its code, and the values that the code reads.

        A registered method's were read when it was registered. Any of them may have changed since,
        so what its untrained model computes counts too.
        """
        method, key = methods.configured(job.method, job.settings.model), replace(job, seed=0)
        if method.code:
            if key not in self._behaviour:
                self._behaviour[key] = _behaviour(job, prepared_path(job.training))
            return digest(method.code, self._of_code(None), self._behaviour[key])
        return self._of_code(method.builder)

    def pointer_path(self, job: Job) -> Path:
        start = job.start and file_digest(job.start)
        for spec in job.specs:
            if spec not in self._data:
                self._data[spec] = self._data_fingerprint(spec)
        data, settings = [self._data[spec] for spec in job.specs], config.changed(*job.settings)
        key = digest(TRAINING_VERSION, EVALUATION_VERSION, job.label, settings, data, start)
        return work_dir() / "jobs" / f"{key}.json"

    def _pointer(self, job: Job) -> Pointer | None:
        try:
            path = self.pointer_path(job)
        except InputError:  # its data is missing
            return None
        return Pointer.load(path) if is_whole(Pointer, path) else None

    def is_outdated(self, job: Job) -> bool:
        """Whether the job has a run, but one that other code of its model made."""
        pointer = self._pointer(job)
        return pointer is not None and pointer.code != self.code(job)

    def is_damaged(self, job: Job) -> bool:
        """Whether the job had a run, of which a file was deleted or cut short since."""
        pointer = self._pointer(job)
        if pointer is None:
            return False
        paths = [pointer.folder / f"{name}.json" for name in pointer.evaluations]
        evaluated = all(is_whole(Evaluation, path) for path in paths)
        return not (evaluated and is_whole(Record, pointer.folder / "run.json"))

    def finished(self, job: Job) -> Pointer | None:
        return None if self.is_outdated(job) or self.is_damaged(job) else self._pointer(job)


def load_prepared(spec: Spec) -> Prepared:
    return Prepared.load(prepared_path(spec))
