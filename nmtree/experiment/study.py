"""A profile at work: the one object that notebooks and commands drive."""

import copy
import glob
import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import nn

from nmtree import methods as registry
from nmtree import profiles
from nmtree.checkpoint import Checkpoint, locate
from nmtree.config import parse_settings
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.evaluate import BOX, predict
from nmtree.experiment import runner
from nmtree.experiment.answers import judged
from nmtree.experiment.measurements import Measurements
from nmtree.experiment.plan import Job, Spec, default_profile, keyed, plan
from nmtree.experiment.questions import questions
from nmtree.experiment.run import ASSEMBLY, PREDICTIONS, Run, joined, with_numeric_ids
from nmtree.files import digest, results_dir, work_dir
from nmtree.prepared import Prepared
from nmtree.runtime import default_device
from nmtree.train import Loader, standardize

if TYPE_CHECKING:
    from nmtree.explain.example import Example

_LONGEST_NAME = 60  # letters of a folder's name, before its hash


def _seed_count(seeds: object) -> int:
    if not str(seeds).isdecimal():
        raise InputError(f"seeds must be a whole number, not {seeds!r}.")
    return int(str(seeds))


def _distinct(spell: Any, given: Any) -> list[str]:
    """One name or several, each as `spell` has it."""
    return [*dict.fromkeys(map(spell, [given] if isinstance(given, str | Path) else given))]


class Study:
    """The runs of a profile, or the part of them that the arguments select.

    Args:
        profile: the name of one, or a .toml file; by default, the smallest that suits `dataset`.
        dataset: a name, a DataFrame, or the path of a table or prepared file; by default, the
            profile's.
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
        dataset: str | Path | pd.DataFrame = "",
        method: str = "",
        data: str | Path = "",
        seeds: int = 0,
        weights: str | Path = "",
        settings: dict[str, Any] | list[str] | str = "",
        results: str | Path = "",
    ) -> None:
        if isinstance(dataset, pd.DataFrame):
            from nmtree.data.table import from_frame  # training does without its libraries

            dataset = from_frame(dataset)
        dataset = names.canonical(dataset) if dataset else ""
        method = registry.canonical(method) if method else ""
        root = data or os.environ.get("NMTREE_DATA")
        self.root = Path(str(root)).expanduser().absolute() if root else None
        self.seeds = _seed_count(seeds)
        self.weights = locate(str(weights)) if weights else None
        self.settings = parse_settings(settings or "")
        self.selected = False  # whether it came from `select`
        self._profile = profiles.load(str(profile or default_profile(dataset))).path
        self._datasets = [dataset] if dataset else None
        self._methods = [method] if method else None
        self._is_one_method = bool(method or weights)
        if weights and not dataset:
            raise InputError("Name the dataset to use these weights on.")
        if not self.datasets:
            raise InputError(f"The profile {self.profile.name} names no datasets.")

        # The optional datasets that the profile's saved results have, and this data root lacks.
        folder, self._lacking = results_dir(results), set[str]()
        absent = set(self.profile.optional) - set(self.datasets)
        if absent and self.root and not dataset and self.has_data():
            saved = Measurements.load(folder / self.profile.name)
            self._lacking = absent & set(saved.metrics.dataset)
        self.name = Path(self.profile.name, self._subfolder(dataset, method))
        self.results = folder / self.name  #: where its tables and figures go

    def _subfolder(self, dataset: str, method: str) -> str:
        """The one rule for a folder's name: all that differs from the profile, or nothing.

        Where the name cannot spell all of it, a hash of it follows.
        """
        shipped = {locate(name): name.replace(":", "-") for name in registry.SHIPPED}
        start = shipped.get(self.weights, str(self.weights)) if self.weights else ""
        words = [Path(dataset).stem, method, start and f"from-{Path(start).stem}"]
        words += [re.sub(r"[^\w.+=]+", "_", change.replace(" = ", "=")) for change in self.changes]
        name = "-".join(filter(None, words))
        if not (self.changes or names.is_file(dataset) or names.is_file(start)):
            return name
        own_profile = self.profile.is_built_in or str(self._profile)
        key = digest(name, dataset, start, own_profile, self.settings)
        return f"{name[:_LONGEST_NAME]}-{key[:8]}"

    @property
    def profile(self) -> profiles.Profile:
        """As its file now reads."""
        return profiles.load(self._profile)

    @property
    def plan(self) -> "Study":
        """What is to be run, which is the study itself."""
        return self

    @property
    def changes(self) -> list[str]:
        """How its runs differ from those of the profile as written."""
        profile, settings = self.profile, sorted(self.settings.items())
        found = [f"{name} = {names.short(str(value))}" for name, value in settings]
        if self.seeds and (self.seeds != profile.seeds or profile.one_seed):
            found.append(f"seeds = {self.seeds}")
        if profile.name.lower() in profiles.BUILT_IN and not profile.is_built_in:
            found.append(f"own {profile.path.name}")
        return found + [f"no {name}" for name in sorted(self._lacking)]

    def __repr__(self) -> str:
        datasets = ", ".join(map(names.short, self.datasets)) or "no dataset"
        return f"Study of {self.profile.name} on {datasets}: {len(self.jobs())} runs"

    @property
    def is_named(self) -> bool:
        """Whether its datasets, or its one method, were asked for by name."""
        return self._datasets is not None or self._is_one_method

    @property
    def methods(self) -> list[str]:
        if self._methods is not None:
            return list(self._methods)
        if self.weights:
            return [Checkpoint.load(self.weights).method]
        return list(filter(registry.is_available, self.profile.methods))

    @property
    def datasets(self) -> list[str]:
        if self._datasets is not None:
            return list(self._datasets)
        from nmtree.data.catalog import Dataset  # a prepared file trains without the readers

        profile = self.profile
        return profile.datasets + [n for n in profile.optional if Dataset(n, self.root).present()]

    @property
    def further_runs(self) -> list[profiles.Row]:
        """The profile's ablations and the like, unless the study is of one named method."""
        runs = [] if self._is_one_method else self.profile.runs
        if self._methods is None:
            return runs
        return [
            run for run in runs if run.method in self._methods and run.variant != registry.ASIDE
        ]

    def select(
        self,
        methods: Iterable[str] | None = None,
        datasets: Iterable[str | Path] | None = None,
        seeds: int | None = None,
    ) -> "Study":
        """A study of these methods, datasets and first seeds, with the same results folder.

        It shares its runs with this one. A method need not be among the profile's.
        """
        part = copy.copy(self)
        part.selected = True
        if methods is not None:
            part._methods = _distinct(registry.canonical, methods)
        if datasets is not None:
            part._datasets = _distinct(names.canonical, datasets)
        if seeds is not None:
            part.seeds = _seed_count(seeds)
        return part

    def jobs(self) -> list[Job]:
        """The runs that it asks for, finished or not."""
        return plan(self)

    def has_data(self) -> bool:
        """Whether all that the runs read is there. If not, `train` says how to get it."""
        return not runner.missing_data(self.jobs())

    def prepare(self) -> pd.DataFrame:
        """Prepare all that the runs need and is missing. Returns each split's size."""
        return runner.prepare(runner.ready(self.jobs(), self.profile.needs_gpu))

    def example(self, i: int = 0) -> "Example":
        """The first dataset's `i`th expression, as models meet it: picture, regions and tree."""
        from nmtree.experiment.gallery import Gallery  # training does without its libraries

        gallery = Gallery(self._evaluated()[0][1])
        if not 0 <= i < len(gallery.prepared.texts):
            raise InputError(f"This study has no expression {i}.")
        return gallery.example(i)

    def train(self, force: bool = False) -> pd.DataFrame:
        """Train and evaluate each unfinished run, or with `force` all. Returns their `metrics`."""
        runner.train(runner.ready(self.jobs(), self.profile.needs_gpu), force)
        return self.metrics()

    def runs(self) -> list[Run]:
        """The finished runs: those whose settings, data, code and files are as they were."""
        finished, left_out = [], []
        for job in keyed(self.jobs()):
            if runner.is_finished(job):
                finished.append(Run(job.folder, job))
            elif any(work_dir().glob(f"runs/{glob.escape(job.label)}-*")):
                left_out.append(job.label)
        if left_out:
            warnings.warn(
                f"Left out until train() makes them anew: {', '.join(left_out)}. Their code, "
                "settings or data have changed, or a file is missing or cut short.",
                stacklevel=2,
            )
        return finished

    def _own(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A joint run is evaluated on several datasets, of which a selection may want fewer."""
        datasets = self.datasets
        if self.selected and datasets != self.profile.datasets and {*datasets} <= {*names.NAMES}:
            return frame[frame.dataset.isin(datasets)].reset_index(drop=True)
        return frame

    def predictions(self, perturbed: bool = False) -> pd.DataFrame:
        """A row for each finished run, expression and kind of regions; see `Run.predictions`."""
        columns = [*PREDICTIONS, "perturbation"] if perturbed else PREDICTIONS
        return self._own(joined([run.predictions(perturbed) for run in self.runs()], columns))

    def assembly(self) -> pd.DataFrame:
        """A row for each finished run and inner node: its word, its tag, and Sum or Comp."""
        return self._own(joined([run.assembly() for run in self.runs()], ASSEMBLY))

    def measurements(self) -> Measurements:
        """The finished runs' metrics, with the notes that a table prints under them."""
        found, planned = Measurements.of(self.runs()), len(self.jobs())
        changes = [*self.changes, "a selection of its runs"] if self.selected else self.changes
        if len(found.runs) < planned:
            changes.append(f"only {len(found.runs)} of {planned} runs")
        return replace(found, metrics=self._own(found.metrics), changes=changes)

    def metrics(self) -> pd.DataFrame:
        """A row for each finished run and measurement, as in `metrics.csv`."""
        return self.measurements().metrics

    def curves(self) -> pd.DataFrame:
        """Loss and validation accuracy after each epoch of each finished run."""
        return joined([run.curve() for run in self.runs()], [])

    def checkpoints(self) -> list[Path]:
        """Of each finished run, for `weights=` here and in `nmtree.ground`."""
        return [run.folder / "checkpoint.pt" for run in self.runs()]

    def _evaluated(self) -> list[tuple[Job, Spec]]:
        """For each dataset: the first job that is evaluated on it, and its first evaluation."""
        first, datasets = {}, self.datasets
        for job in sorted(self.jobs(), key=lambda job: job.joint):
            for spec in job.evaluations:
                if spec.dataset not in first and {spec.dataset, job.dataset} & {*datasets}:
                    first[spec.dataset] = job, spec
        if not first:
            raise InputError("This study has no run, and so no expressions.")
        return [*first.values()]

    def _questions(self) -> list[pd.DataFrame]:
        """The expressions of all its datasets, and the candidates."""
        tables = zip(*(questions(*each) for each in self._evaluated()), strict=True)
        return [pd.concat(parts, ignore_index=True) for parts in tables]

    def expressions(self) -> pd.DataFrame:
        """What another model must answer: a row for each evaluation expression."""
        return self._questions()[0].drop(columns="regions")

    def candidates(self) -> pd.DataFrame:
        """A row for each annotated region of the images of `expressions`."""
        return self._questions()[1]

    def score(
        self,
        answers: pd.DataFrame | str | Path,
        method: str,
        split: str = "",
        box_format: str | None = None,
        box_unit: str | None = None,
    ) -> pd.DataFrame:
        """Another model's boxes as rows of `predictions`. One is right at an IoU of 0.5.

        Args:
            answers: a DataFrame or a file, with `expression_id` and a box; and if there are
                several of them, `dataset` and `seed`. A missing answer is a miss.
            method: its name in the rows.
            split: score this one alone.
            box_format: xyxy, xywh, cxcywh or yxyx; by default, what the columns' names say.
            box_unit: pixels (the default), fraction or thousandths.
        """
        if not isinstance(method, str) or not method.strip():
            raise InputError('Name the method, as in study.score(answers, "mine").')
        asked, _ = self._questions()
        splits = [*asked.split.unique()]
        wanted = asked.split.isin(names.split_names(split, splits) if split else splits)
        rows = judged(asked, answers, wanted, box_format, box_unit)
        rows["run"] = method + "-seed" + rows.seed.astype(str)
        rows = rows.assign(method=method, variant="", features="", category="", example=-1)
        return joined([rows.drop(columns=["width", "height"])], PREDICTIONS)

    def _start(self) -> tuple[Job, Prepared, Checkpoint]:
        """Its one job, with that job's training data and untrained model."""
        if len(self.methods) != 1 or len(self.datasets) != 1:
            raise InputError("This needs one method and one dataset. Name them, or use select().")
        job, _ = self._evaluated()[0]
        prepared = job.training.load()
        return job, prepared, runner.starting_point(job, prepared)

    def new_model(self) -> nn.Module:
        """The study's one method, sized for its one dataset: untrained, or with its `weights`."""
        (job, prepared, checkpoint), device = self._start(), default_device()
        model = checkpoint.model.to(device)
        if not job.start:
            data = prepared.for_model(checkpoint.vocabularies, device)
            standardize(model, data, prepared.rows("train"))
        return model.train()

    def loader(self, split: str) -> Loader:
        """The `Batch`es of a split, for `new_model`. Going through them is one epoch.

        An evaluation split has the regions that the study's runs are first scored on.
        """
        with torch.random.fork_rng([]):
            job, prepared, checkpoint = self._start()
        splits = names.split_names(split, prepared.splits)
        if splits[0] not in names.LEARNING and not job.joint:
            prepared = job.evaluations[0].load()
        rows = prepared.rows(*splits)
        return Loader(
            prepared.for_model(checkpoint.vocabularies, default_device()),
            rows[prepared.target[rows] >= 0],
            job.settings.train.images_per_step,
            shuffles=splits == ["train"],
        )

    def answers(self, model: nn.Module) -> pd.DataFrame:
        """The boxes that a `new_model` picks for `expressions`, as `score` takes them."""
        if not isinstance(model, nn.Module):
            raise InputError(f"Give a torch module, not {type(model).__name__}.")
        with torch.random.fork_rng([]):
            *_, checkpoint = self._start()
        checkpoint.model, was_training, frames = model, model.training, []
        for job, spec in self._evaluated():
            prepared = spec.load()
            splits = [split for split in prepared.splits if split not in job.unreported]
            rows, _ = predict(checkpoint, prepared, splits)
            frames.append(with_numeric_ids(rows).assign(dataset=prepared.dataset))
        model.train(was_training)
        return pd.concat(frames, ignore_index=True)[["dataset", "expression_id", *BOX]]

    def figure_folder(self, dataset: str = "") -> Path:
        """Where figures go. Those of a dataset's own photos and words stay out of `results`."""
        if not dataset or dataset in names.GENERATED:
            return self.results / "figures"
        return work_dir() / "figures" / self.name
