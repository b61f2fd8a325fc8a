"""Doing a plan's work: preparing its data, then training and evaluating each job.

A run's folder is named by a hash of its data's content, its model's code, its settings and its
seed. The commit is recorded, but is no part of that key.
"""

import os
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import torch

from nmtree import train as loop
from nmtree.checkpoint import Checkpoint
from nmtree.config import ONE_PASS, changed
from nmtree.data import names
from nmtree.evaluate import predict
from nmtree.experiment import records
from nmtree.experiment.cache import (
    EVALUATION_VERSION,
    TRAINING_VERSION,
    Pointer,
    RunCache,
    load_prepared,
    prepared_path,
)
from nmtree.experiment.plan import Job
from nmtree.experiment.records import Evaluation, Record, is_whole, sizes_of
from nmtree.files import digest, file_digest, work_dir, write_csv
from nmtree.metrics import measure
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.runtime import default_device, device_name, lock, rank, share, threads, why_no_gpu


def _source_specs(jobs: list[Job]) -> list[Spec]:
    return [spec for job in jobs for spec in job.specs if not names.is_prepared(spec.dataset)]


def has_data(jobs: list[Job]) -> bool:
    if not (specs := _source_specs(jobs)):
        return True
    from nmtree.prepare import sources  # a prepared file trains without its libraries

    return not sources.missing(specs)[0]


def require_data(jobs: list[Job]) -> None:
    if specs := _source_specs(jobs):
        from nmtree.prepare import fallback, sources

        sources.require(specs)
        for config in {spec.config.features: spec.config for spec in specs}.values():
            fallback.try_again(config)


def prepare(jobs: list[Job]) -> pd.DataFrame:
    """Returns the size of each split of each file, with the notes on them in `attrs`."""
    require_data(jobs)
    specs = list({spec.digest(): spec for job in jobs for spec in job.specs}.values())
    turn = rank() * len(specs) // int(os.environ.get("WORLD_SIZE", "1"))
    summary, notes = [], []
    for spec in specs[turn:] + specs[:turn]:  # ranks start on different files
        path = prepared_path(spec)
        if not spec.perturbation:
            prepared = Prepared.load(path)
            summary += [row | {"file": path.name} for row in prepared.summary()]
            notes += prepared.notes
    sizes = pd.DataFrame(summary)
    sizes.attrs["notes"] = list(dict.fromkeys(notes))
    return sizes


def _say_time_left(pointers: list[Path], began: float) -> None:
    """At the pace of the runs that any process has finished since."""
    done = sum(path.exists() and path.stat().st_mtime >= began for path in pointers)
    if 0 < done < len(pointers):
        minutes = (time.time() - began) / done * (len(pointers) - done) / 60
        print(f"{done} of {len(pointers)} runs are done; about {minutes:.0f} min left", flush=True)


def train(jobs: list[Job], force: bool = False, needs_gpu: bool = False) -> None:
    """Make the run of every job that has none; with `force`, of every job."""
    require_data(jobs)
    cache = RunCache()
    if needs_gpu and default_device().type == "cpu" and not all(map(cache.finished, jobs)):
        warnings.warn(
            f"This profile is meant for a GPU, but runs on the CPU. {why_no_gpu()}", stacklevel=3
        )
    began, waiting = time.time(), [job for job in jobs if force or not cache.finished(job)]
    for job in share(jobs, lambda job: cache.pointer_path(job).with_suffix(".lock")):
        if force or not cache.finished(job):
            reason = ""
            if cache.is_outdated(job):
                reason = ". It runs again because its model's code has changed"
            elif cache.is_damaged(job):
                reason = ". It runs again because one of its files is missing or cut short"
            with threads(job.settings.train.threads):
                print(f"Running {job.label} on {device_name()}{reason}", flush=True)
            folder = _fit(job, cache, force)
            made = [_evaluate(job, folder, spec) for spec in job.evaluations]
            pointer = Pointer(run=folder.name, evaluations=made, code=cache.code(job))
            pointer.save(cache.pointer_path(job))
            _say_time_left([cache.pointer_path(each) for each in waiting], began)


def _starting_point(job: Job, prepared: Prepared, start: Path | None) -> Checkpoint:
    torch.manual_seed(job.seed)
    if start:
        checkpoint = Checkpoint.load(start).with_settings(job.settings.model)
    else:
        checkpoint = Checkpoint.new(job.method, job.settings, prepared)
    checkpoint.check_fits(prepared)
    if start:
        checkpoint.on_unknown_labels(prepared.spelt("category").tolist(), prepared.dataset)
    if prepared.features == ONE_PASS and not start and not names.is_prepared(job.dataset):
        from nmtree.prepare.head import fitted_head

        checkpoint.predictor = fitted_head(job.training)
    return checkpoint


def _fit(job: Job, cache: RunCache, force: bool = False) -> Path:
    """The job's run folder, trained unless a finished run has the same key."""
    start = job.start
    prepared, code = load_prepared(job.training), cache.code(job)
    _, model, config = job.settings
    origin = start and file_digest(start)
    key = digest(TRAINING_VERSION, code, prepared.hash, changed(model, config), job.seed, origin)
    folder = work_dir() / "runs" / f"{job.label}-{key[:8]}"
    with lock(folder / "lock"), threads(config.threads):
        if is_whole(Record, folder / "run.json") and not force:
            return folder
        for stale in folder.glob("*.json"):  # evaluations of the weights that are replaced
            stale.unlink()
        if force:
            (folder / "state.pt").unlink(missing_ok=True)
        checkpoint = _starting_point(job, prepared, start)
        history, began = [], time.process_time()
        if job.trains:
            state = folder / "state.pt"
            history = loop.train(
                checkpoint, prepared, config, job.seed, state, not start, job.label
            )
        checkpoint.save(folder / "checkpoint.pt")
        record = Record(
            method=job.method,
            variant=job.variant,
            seed=job.seed,
            dataset=prepared.dataset,
            features=prepared.features,
            notes=prepared.notes,
            settings={name: asdict(part) for name, part in job.settings._asdict().items()},
            data_hash=prepared.hash,
            n_train=len(prepared.rows("train")) - prepared.repeated if job.trains else 0,
            n_train_official=prepared.official.get("train"),
            start=str(start) if start else None,
            device=default_device().type,
            cpu_seconds=time.process_time() - began,
            history=history,
            commit=records.commit(),
            versions=records.versions(),
            code=code,
            sizes=sizes_of(folder / "checkpoint.pt"),
        )
        record.save(folder / "run.json")
        (folder / "state.pt").unlink(missing_ok=True)
    return folder


def _judge_absent(predictions: pd.DataFrame, checkpoint: Checkpoint, spec: Spec) -> None:
    """A table's row without a target is right if the model finds nothing there."""
    rows = predictions.index[predictions.true_x1.isna()]
    if len(rows) and names.is_file(spec.dataset) and not names.is_prepared(spec.dataset):
        found = predictions.prediction[rows] >= 0
        if finds := checkpoint.declared.finds:
            found = pd.Series(resolve_name(finds)(checkpoint, spec, rows.tolist()), rows)
        predictions.loc[rows, "correct"] = ~found
        predictions["kind"] = np.where(predictions.true_x1.isna(), "no_target", "with_target")


def _evaluate(job: Job, folder: Path, spec: Spec) -> str:
    """Predict and measure, unless that is done. Returns the evaluation's name within the run."""
    prepared = load_prepared(spec)
    kind = prepared.perturbation or prepared.regions
    key = digest(EVALUATION_VERSION, prepared.hash, prepared.description())
    name = f"{prepared.dataset}-{kind}-{key[:8]}"
    if is_whole(Evaluation, folder / f"{name}.json"):
        return name
    splits = [split for split in prepared.splits if split not in names.LEARNING or not job.trains]
    checkpoint, notes = Checkpoint.load(folder), list(prepared.notes)
    if job.start and kind != "det":
        labels = prepared.spelt("category").tolist()
        notes += filter(None, [checkpoint.on_unknown_labels(labels, prepared.dataset)])
    with threads(job.settings.train.threads):
        predictions, assembly = predict(checkpoint, prepared, splits)
        _judge_absent(predictions, checkpoint, spec)
    write_csv(predictions, folder / f"{name}.csv")
    if len(assembly) and kind in ("gt", "gt_boxes"):
        write_csv(assembly, folder / f"{name}.modules.csv")
    has_one_pass = prepared.dataset in names.REFER and job.settings.data.features == ONE_PASS
    evaluation = Evaluation(
        dataset=prepared.dataset,
        kind=kind,
        notes=notes,
        metrics=measure(predictions, prepared, pooled=has_one_pass or not job.trains),
        sizes=sizes_of(folder / f"{name}.csv", folder / f"{name}.modules.csv"),
    )
    evaluation.save(folder / f"{name}.json")
    return name
