"""Runs on disk: a folder each, with its record, checkpoint and predictions.

A run is named by a hash of its data's content, its settings, its seed and this stage's version.
The commit is recorded, but is no part of that key.
"""

import functools
import json
import platform
import subprocess
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nmtree import __version__
from nmtree._device import default_device
from nmtree._files import atomic, digest, file_digest, read_json, work_dir, write_text
from nmtree._parallel import lock
from nmtree.config import changed
from nmtree.data.names import LEARNING
from nmtree.errors import check_format
from nmtree.experiment import evaluate
from nmtree.experiment.checkpoint import Checkpoint
from nmtree.experiment.plan import Job
from nmtree.experiment.prepared import Prepared
from nmtree.experiment.train import threads, train
from nmtree.vision.labeller import Labeller

FORMAT = 1  # of run.json and of the evaluations beside it
VERSION = 1  # of training; raise it when the same settings would give other weights
EVALUATION_VERSION = 1
_POOR_PERCENTILE = 5


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record}, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    check_format(record.get("format") if isinstance(record, dict) else None, FORMAT, path)
    return record


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""

    def inert(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    safe = frame.rename(columns=inert)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(inert)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False)


def read_csv(path: Path) -> pd.DataFrame:
    texts = dict.fromkeys(("image", "expression", "word", "tag"), str)
    frame = pd.read_csv(path, dtype=texts, keep_default_na=False)
    for column in set(texts) & set(frame):
        frame[column] = frame[column].str.replace(r"^'(?=\s*[=+\-@])", "", regex=True)
    return frame


@functools.cache
def _provenance() -> dict[str, Any]:
    checkout, commit = Path(__file__).parents[2], None
    with suppress(OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            commit = subprocess.check_output(
                command, cwd=checkout, text=True, stderr=subprocess.DEVNULL
            ).strip()
    versions = {"python": platform.python_version(), "nmtree": __version__}
    for package in ("torch", "numpy", "h5py", "pandas", "spacy", "timm", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"commit": commit, "versions": versions}


def _calibrate(checkpoint: Checkpoint, prepared: Prepared) -> None:
    """A match is poor if it is less like the expression than nearly all true regions are."""
    data = prepared.examples(checkpoint.vocabularies, torch.device("cpu"))
    rows = prepared.rows("train", "val")
    rows = rows[data.target[rows] >= 0]
    true = data.whole[data.whole_start[rows] + data.target[rows]]
    checkpoint.poor_match = float(np.percentile(true, _POOR_PERCENTILE))


def fit(job: Job, prepared: Prepared, start: Path | None, labeller: Labeller | None) -> Path:
    """The job's run folder, trained unless a finished run has the same key."""
    _, model, config = job.settings
    origin = start and file_digest(start)
    key = digest(VERSION, job.method, prepared.hash, changed(model, config), job.seed, origin)
    folder = work_dir() / "runs" / f"{job.label}-{key[:8]}"
    with lock(folder / "lock"), threads(config.threads):
        if (folder / "run.json").exists():
            return folder
        torch.manual_seed(job.seed)
        if start:
            checkpoint = Checkpoint.load(start).with_appearance(model.appearance)
        else:
            checkpoint = Checkpoint.new(job.method, job.settings, prepared)
        checkpoint.check_fits(prepared)
        checkpoint.labeller = labeller or checkpoint.labeller
        history, began = [], time.process_time()
        if job.trains:
            history = train(checkpoint, prepared, config, job.seed, folder / "state.pt", not start)
            if model.appearance != "none" and checkpoint.poor_match is None:
                _calibrate(checkpoint, prepared)
        checkpoint.save(folder / "checkpoint.pt")
        record = {"method": job.method, "variant": job.variant, "seed": job.seed}
        record |= {name: prepared.about[name] for name in ("dataset", "features", "notes")}
        record |= {
            "settings": {name: asdict(part) for name, part in job.settings._asdict().items()},
            "data_hash": prepared.hash,
            "n_train": len(prepared.rows("train")) * job.trains,
            "n_train_official": prepared.about["official"].get("train"),
            "start": start and str(start),
            "device": default_device().type,
            "cpu_seconds": time.process_time() - began,
            "history": history,
        }
        write_record(folder / "run.json", record | _provenance())
        (folder / "state.pt").unlink(missing_ok=True)
    return folder


def assess(job: Job, folder: Path, prepared: Prepared) -> str:
    """Predict and measure, unless that is done. Returns the evaluation's name within the run."""
    about = prepared.about
    splits = [split for split in about["splits"] if split not in LEARNING or not job.trains]
    kind = about["probe"] or about["regions"]
    key = digest(EVALUATION_VERSION, prepared.hash, about["images"], about["texts"], about["notes"])
    name = f"{about['dataset']}-{kind}-{key[:8]}"
    if not (folder / f"{name}.json").exists():
        with threads(job.settings.train.threads):
            checkpoint = Checkpoint.load(folder)
            predictions, assembly = evaluate.predict(checkpoint, prepared, splits)
        write_csv(predictions, folder / f"{name}.csv")
        if len(assembly) and kind in ("gt", "gt_boxes"):
            write_csv(assembly, folder / f"{name}.modules.csv")
        metrics = evaluate.measure(predictions, about, pooled=job.joint or not job.trains)
        record = {"dataset": about["dataset"], "kind": kind, "notes": about["notes"]}
        write_record(folder / f"{name}.json", record | {"metrics": metrics})
    return name


@dataclass(frozen=True)
class Run:
    """A finished job: its folder, and its evaluations there."""

    job: Job
    folder: Path
    names: tuple[str, ...]

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        return read_record(self.folder / "run.json")

    @functools.cached_property
    def evaluations(self) -> dict[str, dict[str, Any]]:
        return {name: read_record(self.folder / f"{name}.json") for name in self.names}

    @property
    def features(self) -> str:
        if self.job.method == "siglip":
            return "siglip"
        return self.record["features"] + "+siglip" * (self.job.settings.model.appearance != "none")

    def table(self, dataset: str, kind: str = "", part: str = "") -> pd.DataFrame | None:
        """The predictions of one evaluation, or with `part=".modules"` its Sum and Comp nodes."""
        for name, evaluation in self.evaluations.items():
            path = self.folder / f"{name}{part}.csv"
            if evaluation["dataset"] == dataset and kind in ("", evaluation["kind"]):
                return read_csv(path) if path.exists() else None
        return None

    def notes(self) -> list[str]:
        """What its figures must be read with, about the data it learned from and was tested on."""
        tested = [note for found in self.evaluations.values() for note in found["notes"]]
        return list(dict.fromkeys(self.record["notes"] + tested))

    def metrics(self) -> list[dict[str, Any]]:
        own: dict[str, Any] = {
            "method": self.job.method,
            "variant": self.job.variant,
            "features": self.features,
        }
        own |= {"seed": self.job.seed, "run": self.folder.name}
        return [own | row for found in self.evaluations.values() for row in found["metrics"]]
