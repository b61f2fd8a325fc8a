"""Doing a study's work: preparing its data, then training and evaluating each job."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nmtree import config, methods, provenance
from nmtree import train as loop
from nmtree.checkpoint import Checkpoint
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import predict
from nmtree.experiment.plan import Job, keyed, unprepared
from nmtree.experiment.run import is_whole, write_record
from nmtree.files import write_csv
from nmtree.metrics import measure
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.runtime import machine, rank, require_gpu, share, threads


def missing_data(jobs: list[Job]) -> InputError | None:
    """The error that names the command which fetches what the jobs lack, if they lack any."""
    if specs := unprepared(jobs):
        from nmtree.prepare import sources  # a prepared file trains without its libraries

        wanted, root, photos = sources.missing(specs)
        if wanted:
            return names.missing_data(wanted, root, photos)
    return None


def is_finished(job: Job) -> bool:
    return all(map(is_whole, [job.folder / "run.json", *job.evaluation_records]))


def ready(jobs: list[Job], needs_gpu: bool = False) -> list[Job]:
    """The jobs with their keys, once it is sure that their data and their device are there."""
    if error := missing_data(jobs):
        raise error
    jobs = [*keyed(jobs)]
    if needs_gpu and not all(map(is_finished, jobs)):
        require_gpu()
    return jobs


def prepare(jobs: list[Job]) -> pd.DataFrame:
    """Returns the size of each split of each file, with the notes on them in `attrs`."""
    specs = [*{spec.key: spec for job in jobs for spec in job.specs}.values()]
    turn = rank() * len(specs) // int(os.environ.get("WORLD_SIZE", "1"))
    summary, notes = [], [note for job in jobs for note in job.notes]
    for spec in specs[turn:] + specs[:turn]:  # ranks start on different files
        path = spec.path()
        if not spec.perturbation:
            prepared = Prepared.load(path)
            summary += [row | {"file": path.name} for row in prepared.summary()]
            notes += prepared.notes
    sizes = pd.DataFrame(summary)
    sizes.attrs["notes"] = [*dict.fromkeys(notes)]
    return sizes


def train(jobs: list[Job], force: bool = False) -> None:
    """Make the run of every job that has none; with `force`, of every job."""
    waiting, began = [job for job in jobs if force or not is_finished(job)], time.time()
    for job in share(waiting, lambda job: job.folder / "lock"):
        folder = job.folder
        if force:
            for name in "run.json", "state.pt":
                (folder / name).unlink(missing_ok=True)
        if is_finished(job):  # by another process
            continue
        with threads(job.settings.train.threads):
            print(f"Running {job.label} on {machine()}", flush=True)
            if not is_whole(folder / "run.json"):
                _fit(job, folder)
            for spec, record in zip(job.evaluations, job.evaluation_records, strict=True):
                if not is_whole(record):
                    _evaluate(job, spec, record)
        done = sum((each.folder / "run.json").exists() for each in waiting)
        if minutes := (time.time() - began) / 60 * (len(waiting) / done - 1):
            print(f"{done} of {len(waiting)} runs done; about {minutes:.0f} min left", flush=True)


def starting_point(job: Job, prepared: Prepared) -> Checkpoint:
    if job.start:
        return Checkpoint.load(job.start).with_settings(job.settings.model)
    return Checkpoint.new(job.method, job.settings, prepared)


def _departures(job: Job, features: str) -> list[str]:
    """From its paper's settings, where they bear on a figure."""
    unused = set(config.NO_DEPARTURE)
    if not config.is_cnn(features):
        unused.add("photo_side")
    if features != config.ONE_PASS:
        unused |= {"shared_size", "training_photos"}
    if not any(spec.regions == "det" for spec in job.evaluations):
        unused.add("detector_side")
    values = {item for part in job.settings for item in vars(part).items()}
    differing = sorted(values - methods.get(job.method).paper_values.items())
    return [f"{name} = {names.short(str(own))}" for name, own in differing if name not in unused]


def _fit(job: Job, folder: Path) -> None:
    for stale in folder.glob("*.json"):  # evaluations of the weights that are replaced
        stale.unlink()
    prepared = job.training.load()
    torch.manual_seed(job.seed)
    checkpoint = starting_point(job, prepared)
    checkpoint.check_fits(prepared)
    if job.start:
        checkpoint.on_unknown_labels(prepared.spelt("category").tolist(), prepared.dataset)
    elif prepared.features == config.ONE_PASS and not names.is_prepared(job.dataset):
        from nmtree.prepare.head import fitted_head  # a prepared file trains without its libraries

        checkpoint.predictor = fitted_head(job.training)
    history, began, declared = [], time.process_time(), checkpoint.declared
    state, weights = folder / "state.pt", folder / "checkpoint.pt"
    if job.trains:
        history = loop.train(
            checkpoint, prepared, job.settings.train, job.seed, state, not job.start, job.label
        )
    checkpoint.save(weights)
    write_record(
        folder / "run.json",
        weights,
        method=job.method,
        variant=job.variant,
        label=methods.label(job.method, job.variant, checkpoint.config),
        evidence="" if job.method == "siglip" else declared.preprocessing.label,  # its name says so
        seed=job.seed,
        dataset=job.dataset if job.joint else prepared.dataset,
        features=prepared.features,
        backbone=job.backbone,
        notes=[*job.notes, *prepared.notes],
        settings={name: vars(part) for name, part in job.settings._asdict().items()},
        departures=_departures(job, prepared.features) if job.trains else [],
        data_hash=prepared.hash,
        n_train=len(prepared.rows("train")) - prepared.repeated if job.trains else 0,
        n_train_official=prepared.official.get("train"),
        start=job.start and str(job.start),
        history=history,
        machine=machine(),
        cpu_seconds=time.process_time() - began,
        code=declared.code(),
        **provenance.now(),
    )
    state.unlink(missing_ok=True)


def _evaluate(job: Job, spec: Spec, record: Path) -> None:
    prepared, checkpoint = spec.load(), Checkpoint.load(record.parent)
    kind, notes = prepared.perturbation or prepared.regions, prepared.notes
    if job.start and kind != "det":
        labels = prepared.spelt("category").tolist()
        notes += filter(None, [checkpoint.on_unknown_labels(labels, prepared.dataset)])
    splits = [split for split in prepared.splits if split not in job.unreported]
    rows, assembly = predict(checkpoint, prepared, splits)
    is_absent = rows.true_x1.isna()
    if is_absent.any() and names.is_file(spec.dataset) and not names.is_prepared(spec.dataset):
        # A table's row without a target is right if the model finds nothing there.
        found = rows.prediction[is_absent] >= 0
        if finds := checkpoint.declared.finds:
            found = finds(checkpoint, spec, found.index.tolist())
        rows.loc[is_absent, "correct"] = np.logical_not(found)
        rows["kind"] = np.where(is_absent, "no_target", "with_target")
    files = record.with_suffix(".csv"), record.with_suffix(".modules.csv")
    write_csv(rows, files[0])
    if len(assembly) and kind in ("gt", "gt_boxes"):
        write_csv(assembly, files[1])
    on_photos = prepared.dataset in names.REFER and prepared.features == config.ONE_PASS
    metrics = measure(rows, prepared, pooled=on_photos or not job.trains)
    write_record(record, *files, dataset=prepared.dataset, kind=kind, notes=notes, metrics=metrics)
