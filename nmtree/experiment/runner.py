"""Doing a study's work: preparing its data, then training and evaluating each job."""

import os
import time
from dataclasses import asdict
from datetime import UTC, datetime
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
from nmtree.experiment.plan import Fingerprints, Job, fingerprints
from nmtree.experiment.records import Evaluation, Record, sizes_of
from nmtree.files import write_csv
from nmtree.metrics import measure
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.runtime import default_device, machine, rank, share, threads


def missing_data(jobs: list[Job]) -> str:
    """The command that fetches what the jobs lack; empty if they lack nothing."""
    specs = [spec for job in jobs for spec in job.specs if not names.is_prepared(spec.dataset)]
    if not specs:
        return ""
    from nmtree.prepare import sources  # a prepared file trains without its libraries

    return sources.missing(specs)


def with_data(jobs: list[Job]) -> list[Job]:
    """The jobs, once it is sure that their data is there."""
    if command := missing_data(jobs):
        root = jobs[0].training.root
        where = f"under {root}" if root else "because neither --data nor NMTREE_DATA is set"
        raise InputError(f"Data is missing {where}. Get it with: {command}")
    return jobs


def is_finished(job: Job, data: Fingerprints) -> bool:
    if not all(spec in data for spec in job.specs):
        return False
    folder = job.folder(data)
    evaluations = (folder / f"{name}.json" for name in job.evaluation_names(data))
    return Record.is_whole(folder / "run.json") and all(map(Evaluation.is_whole, evaluations))


def prepare(jobs: list[Job]) -> pd.DataFrame:
    """Returns the size of each split of each file, with the notes on them in `attrs`."""
    data = fingerprints(jobs)
    specs = list({data[spec]: spec for job in jobs for spec in job.specs}.values())
    turn = rank() * len(specs) // int(os.environ.get("WORLD_SIZE", "1"))
    summary, notes = [], [note for job in jobs for note in job.notes]
    for spec in specs[turn:] + specs[:turn]:  # ranks start on different files
        path = spec.path()
        if not spec.perturbation:
            prepared = Prepared.load(path)
            summary += [row | {"file": path.name} for row in prepared.summary()]
            notes += prepared.notes
    sizes = pd.DataFrame(summary)
    sizes.attrs["notes"] = list(dict.fromkeys(notes))
    return sizes


def train(jobs: list[Job], force: bool = False) -> None:
    """Make the run of every job that has none; with `force`, of every job."""
    data, began = fingerprints(jobs), time.time()
    waiting = [job for job in jobs if force or not is_finished(job, data)]
    for job in share(waiting, lambda job: job.folder(data) / "lock"):
        if not force and is_finished(job, data):  # by another process
            continue
        folder = job.folder(data)
        with threads(job.settings.train.threads):
            print(f"Running {job.label} on {machine()}", flush=True)
            if force:
                (folder / "state.pt").unlink(missing_ok=True)
            if force or not Record.is_whole(folder / "run.json"):
                _fit(job, folder)
            for spec, name in zip(job.evaluations, job.evaluation_names(data), strict=True):
                if not Evaluation.is_whole(folder / f"{name}.json"):
                    _evaluate(job, spec, folder, name)
        done = sum((each.folder(data) / "run.json").exists() for each in waiting)
        if done < len(waiting):
            minutes = (time.time() - began) / done * (len(waiting) - done) / 60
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
    paper = methods.get(job.method).paper_values
    values = {name: value for part in job.settings for name, value in asdict(part).items()}
    differing = sorted(name for name in values.keys() - unused if values[name] != paper[name])
    return [f"{name} = {names.short(str(values[name]))}" for name in differing]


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
    history, began, state = [], time.process_time(), folder / "state.pt"
    if job.trains:
        history = loop.train(
            checkpoint, prepared, job.settings.train, job.seed, state, not job.start, job.label
        )
    checkpoint.save(folder / "checkpoint.pt")
    Record(
        method=job.method,
        variant=job.variant,
        label=methods.label(job.method, job.variant, checkpoint.config),
        seed=job.seed,
        dataset=job.dataset if job.joint else prepared.dataset,
        features=prepared.features,
        backbone=job.backbone,
        notes=[*job.notes, *prepared.notes],
        settings={name: asdict(part) for name, part in job.settings._asdict().items()},
        departures=_departures(job, prepared.features) if job.trains else [],
        data_hash=prepared.hash,
        n_train=len(prepared.rows("train")) - prepared.repeated if job.trains else 0,
        n_train_official=prepared.official.get("train"),
        start=str(job.start) if job.start else None,
        history=history,
        device=default_device().type,
        machine=machine(),
        cpu_seconds=time.process_time() - began,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        command=provenance.command(),
        commit=provenance.commit(),
        versions=provenance.versions(),
        code=checkpoint.declared.code(),
        sizes=sizes_of(folder / "checkpoint.pt"),
    ).save(folder / "run.json")
    state.unlink(missing_ok=True)


def _judge_absent(predictions: pd.DataFrame, checkpoint: Checkpoint, spec: Spec) -> None:
    """A table's row without a target is right if the model finds nothing there."""
    rows = predictions.index[predictions.true_x1.isna()]
    if len(rows) and names.is_file(spec.dataset) and not names.is_prepared(spec.dataset):
        found = predictions.prediction[rows] >= 0
        if finds := checkpoint.declared.finds:
            found = pd.Series(finds(checkpoint, spec, rows.tolist()), rows)
        predictions.loc[rows, "correct"] = ~found
        predictions["kind"] = np.where(predictions.true_x1.isna(), "no_target", "with_target")


def _evaluate(job: Job, spec: Spec, folder: Path, name: str) -> None:
    prepared, checkpoint = spec.load(), Checkpoint.load(folder)
    kind, notes = prepared.perturbation or prepared.regions, list(prepared.notes)
    if job.start and kind != "det":
        labels = prepared.spelt("category").tolist()
        notes += filter(None, [checkpoint.on_unknown_labels(labels, prepared.dataset)])
    splits = [split for split in prepared.splits if split not in names.LEARNING or not job.trains]
    predictions, assembly = predict(checkpoint, prepared, splits)
    _judge_absent(predictions, checkpoint, spec)
    write_csv(predictions, folder / f"{name}.csv")
    if len(assembly) and kind in ("gt", "gt_boxes"):
        write_csv(assembly, folder / f"{name}.modules.csv")
    on_photos = prepared.dataset in names.REFER and prepared.features == config.ONE_PASS
    Evaluation(
        dataset=prepared.dataset,
        kind=kind,
        notes=notes,
        metrics=measure(predictions, prepared, pooled=on_photos or not job.trains),
        sizes=sizes_of(folder / f"{name}.csv", folder / f"{name}.modules.csv"),
    ).save(folder / f"{name}.json")
