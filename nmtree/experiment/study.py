"""A profile at work: the one object that notebooks and commands drive."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from nmtree import config, profiles
from nmtree._files import digest, file_digest, project_dir, work_dir
from nmtree._parallel import rank, share
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment import plan, runs
from nmtree.experiment.checkpoint import Checkpoint, locate
from nmtree.experiment.plan import Job
from nmtree.experiment.prepared import Prepared
from nmtree.experiment.runs import Run
from nmtree.experiment.spec import Spec

COLUMNS = [
    *("method", "variant", "dataset", "split", "regions", "features", "metric", "value"),
    *("ci_low", "ci_high", "n", "n_images", "seed", "run", "n_official"),
]


def _preparing() -> Any:
    """Imported on demand: a prepared file trains without the libraries that prepared it."""
    from nmtree.experiment import prepare

    return prepare


def _default_profile(dataset: str) -> str:
    if names.is_prepared(dataset):
        about = Prepared.load(Path(dataset)).about
        if about["dataset"] not in names.REFER:
            return (
                _default_profile(about["dataset"]) if about["dataset"] in names.NAMES else "photos"
            )
        return {"layout": "layout", "res50": "photos"}.get(about["features"], "paper")
    if not dataset or dataset in names.GENERATED:
        return "demo"
    return "layout" if dataset in names.REFER else "photos" if names.is_file(dataset) else "paper"


class Study:
    """The runs of a profile, or the part of them that the arguments select.

    Args:
        profile: "demo", "layout", "photos", "paper" or a .toml file; by default, the smallest
            that suits `dataset`.
        dataset: a name, or the path of a table or prepared file; by default, the profile's.
        method: one method; by default, the profile's.
        data: the data root; by default `NMTREE_DATA`.
        seeds: how many times to repeat each run; by default, the profile's number.
        weights: "shipped", a checkpoint or a run's folder, to start from.
        settings: changes to the profile, as a dict or as "epochs=3; dropout=0.1".
        results: the folder that holds each profile's results; by default `results`.
    """

    def __init__(
        self,
        profile: str | Path = "",
        dataset: str | Path = "",
        method: str = "",
        data: str | Path = "",
        seeds: int = 0,
        weights: str | Path = "",
        settings: dict[str, Any] | list[str] | str = "",
        results: str | Path = "",
    ) -> None:
        self._dataset = names.canonical(dataset) if dataset else ""
        self._profile = profiles.load(profile or _default_profile(self._dataset))
        self._methods = [config.method_name(method)] if method else []
        root = data or os.environ.get("NMTREE_DATA")
        self._root = Path(str(root)).expanduser().absolute() if root else None
        if type(seeds) is not int or seeds < 0:
            raise InputError(f"seeds must be a whole number, not {seeds!r}.")
        self._seeds = seeds or self._profile.seeds
        self._weights = locate(weights) if weights else None
        self._chosen = profiles.parse_settings(settings or "")
        self._marks: dict[str, str] = {}
        if self._weights and not self._dataset:
            raise InputError("Name the dataset to use these weights on.")
        if not (self._dataset or self._profile.datasets):
            raise InputError(f"The profile {self._profile.name} names no datasets.")

        part = "-".join([Path(self._dataset).stem, *self._methods]).strip("-")
        self._name = Path(self._profile.name, part)
        #: Where tables and figures go. A part of a profile gets a folder of its own.
        self.results = Path(results or project_dir() / "results").expanduser().absolute()
        self.results /= self._name

    def __repr__(self) -> str:
        datasets = ", ".join(map(names.short, self._datasets))
        return f"Study of {self._profile.name} on {datasets}: {len(self._jobs)} runs"

    def has_data(self) -> bool:
        """Whether all that the runs read is there. If not, `train` says how to get it."""
        return names.is_prepared(self._dataset) or not _preparing().missing(self._all_specs())[0]

    def prepare(self) -> pd.DataFrame:
        """Prepare all that the runs need and is missing. Returns each split's size."""
        self._check()
        specs = {s.digest(): s for job in self._jobs for s in self._specs(job, labelled=True)}
        ordered, summary = list(specs.values()), []
        turn = rank() * len(ordered) // int(os.environ.get("WORLD_SIZE", "1"))
        for spec in ordered[turn:] + ordered[:turn]:  # ranks start on different files
            path = self._path(spec)
            if not spec.probe:
                summary += [row | {"file": path.name} for row in Prepared.load(path).summary()]
        return pd.DataFrame(summary)

    def train(self) -> pd.DataFrame:
        """Train and evaluate every run that is not finished. Returns their `metrics`."""
        self._check()
        for job in share(self._jobs, lambda job: self._pointer(job).with_suffix(".lock")):
            if self._finished(job) is None:
                print(f"Running {job.label}", flush=True)
                self._execute(job)
        return self.metrics()

    def metrics(self) -> pd.DataFrame:
        """A row for each finished run and measurement, as in `metrics.csv`."""
        frame = pd.DataFrame([row for run in self._runs() for row in run.metrics()], None, COLUMNS)
        return frame.astype({"ci_low": float, "ci_high": float, "n_official": "Int64"}).round(3)

    def curves(self) -> pd.DataFrame:
        """Loss and validation accuracy after each epoch of each finished run."""
        rows = [
            {
                name: run.record[name]
                for name in ("dataset", "method", "variant", "features", "seed")
            }
            | epoch
            for run in self._runs()
            for epoch in run.record["history"]
        ]
        return pd.DataFrame(rows)

    def checkpoints(self) -> list[Path]:
        """Of each finished run, for `weights=` here and in `nmtree.ground`."""
        return [run.folder / "checkpoint.pt" for run in self._runs()]

    @cached_property
    def _datasets(self) -> list[str]:
        if self._dataset:
            return [self._dataset]
        optional = self._profile.optional
        present = [d for d in optional if _preparing().Dataset(d, self._root).present()]
        return [*self._profile.datasets, *present]

    @cached_property
    def _jobs(self) -> list[Job]:
        if self._weights:
            return [self._tuning(self._weights, seed) for seed in range(self._seeds)]
        methods, profile = self._methods or self._profile.methods, self._profile
        if not names.is_prepared(self._dataset):
            return plan.jobs(profile, self._datasets, methods, self._seeds, self._chosen)
        about = Prepared.load(Path(self._dataset)).about
        named = about["dataset"] if about["dataset"] in names.NAMES else self._dataset
        plain = replace(profile, joint=False, backbones=[])
        jobs = plan.jobs(plain, [named], methods, self._seeds, self._chosen)
        return [replace(job, dataset=self._dataset) for job in jobs]

    def _tuning(self, weights: Path, seed: int) -> Job:
        start = Checkpoint.load(weights)
        if self._methods not in ([], [start.method]):
            raise InputError(f"{weights} holds {start.method}, not {self._methods[0]}.")
        if fixed := set(self._chosen) & {*vars(start.config), *start.data} - {"appearance"}:
            raise InputError(f"{min(fixed)} cannot be changed: it is fixed by {weights}.")
        values = self._profile.values(start.method, self._dataset, tuning=True)
        settings = config.Settings.of(values | vars(start.config) | start.data | self._chosen)
        variant = "tuned" if settings.train.epochs else "given"
        return Job(start.method, variant, self._dataset, seed, settings, weights)

    def _specs(self, job: Job, labelled: bool = False) -> list[Spec]:
        """What the job trains on, then what it is evaluated on."""
        first = plan.training_spec(job, self._root)
        rest = plan.evaluation_specs(job, self._root, self._profile.detected)
        if isinstance(job.start, Path) and not job.trains and not names.is_file(job.dataset):
            first, *rest = (replace(spec, training=False) for spec in [first, *rest])
        if labelled and job.joint:
            held_out = replace(first, dataset=names.HELD_OUT, appearance=True)
            labeller = _preparing().labeller(held_out)
            rest = [replace(spec, labeller=labeller) for spec in rest]
        elif labelled and isinstance(job.start, Path):
            labeller = Checkpoint.load(job.start).labeller
            first, *rest = (replace(spec, labeller=labeller) for spec in [first, *rest])
        return [first, *rest]

    def _all_specs(self) -> list[Spec]:
        return [spec for job in self._jobs for spec in self._specs(job)]

    def _mark(self, spec: Spec) -> str:
        if names.is_prepared(spec.dataset):
            return Prepared.load(Path(spec.dataset)).hash
        if spec.digest() not in self._marks:
            self._marks[spec.digest()] = _preparing().fingerprint(spec)
        return self._marks[spec.digest()]

    def _check(self) -> None:
        """Fail before any work is done, with one command that gets all that is missing."""
        if not names.is_prepared(self._dataset):
            _preparing().require(self._all_specs())

    def _path(self, spec: Spec) -> Path:
        if names.is_prepared(spec.dataset):
            return Path(spec.dataset)
        return _preparing().prepare(spec)

    def _load(self, spec: Spec) -> Prepared:
        return Prepared.load(self._path(spec))

    def _pointer(self, job: Job) -> Path:
        """A small file that names the job's run, so that finding it needs no prepared data."""
        start: object = job.start and (
            self._pointer(job.start).name if isinstance(job.start, Job) else file_digest(job.start)
        )
        marks = [self._mark(spec) for spec in self._specs(job)]
        settings = config.changed(*job.settings)
        key = digest(runs.VERSION, runs.EVALUATION_VERSION, job.label, settings, marks, start)
        return work_dir() / "jobs" / f"{key}.json"

    def _finished(self, job: Job) -> Run | None:
        try:
            pointer = self._pointer(job)
        except InputError:  # its data is missing
            return None
        if not pointer.exists():
            return None
        record = runs.read_record(pointer)
        run = Run(job, work_dir() / "runs" / record["run"], tuple(record["evaluations"]))
        files = ["run.json", "checkpoint.pt", *(f"{name}.json" for name in run.names)]
        return run if all((run.folder / file).exists() for file in files) else None

    def _runs(self) -> list[Run]:
        return [run for job in self._jobs if (run := self._finished(job))]

    def _runs_of(self, *methods: str) -> list[Run]:
        """Their main forms, in the order of `methods`."""
        runs = [run for run in self._runs() if run.job.variant in ("", "weak", "given", "tuned")]
        return [run for method in methods for run in runs if run.job.method == method]

    def _fit(self, job: Job) -> Path:
        start = self._fit(job.start) / "checkpoint.pt" if isinstance(job.start, Job) else job.start
        first, evaluated, *_ = self._specs(job, labelled=True)
        return runs.fit(job, self._load(first), start, evaluated.labeller)

    def _execute(self, job: Job) -> None:
        folder, specs = self._fit(job), self._specs(job, labelled=True)[1:]
        evaluations = [runs.assess(job, folder, self._load(spec)) for spec in specs]
        runs.write_record(self._pointer(job), {"run": folder.name, "evaluations": evaluations})
