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

from nmtree import methods as registry
from nmtree import profiles
from nmtree.checkpoint import Checkpoint, locate
from nmtree.config import parse_settings
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment import own_loop, runner
from nmtree.experiment.measurements import Measurements
from nmtree.experiment.plan import Job, default_profile, fingerprints, plan
from nmtree.experiment.questions import Questions, questions_of, scored
from nmtree.experiment.run import ASSEMBLY, PREDICTIONS, Run, joined
from nmtree.files import digest, results_dir, work_dir
from nmtree.runtime import require_gpu

if TYPE_CHECKING:
    from torch import nn

    from nmtree.explain.example import Example

_LONGEST_NAME = 60  # letters of a folder's name, before its hash


def _seed_count(seeds: object) -> int:
    if not str(seeds).isdecimal():
        raise InputError(f"seeds must be a whole number, not {seeds!r}.")
    return int(str(seeds))


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path) else list(given)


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

        folder = results_dir(results)
        self._lacking = self._saved_but_missing(folder / self.profile.name)
        self.name = Path(self.profile.name, self._subfolder(dataset, method))
        self.results = folder / self.name  #: where its tables and figures go

    def _saved_but_missing(self, folder: Path) -> list[str]:
        """The optional datasets that the profile's saved results have, and this data root lacks."""
        absent = set(self.profile.optional) - set(self.datasets)
        if self._datasets or not (absent and self.root and self.has_data()):
            return []
        return sorted(absent & set(Measurements.load(folder).metrics.dataset))

    def _subfolder(self, dataset: str, method: str) -> str:
        """The one rule for a folder's name: all that differs from the profile, or nothing.

        Where the name cannot spell all of it, a hash of it follows.
        """
        words, unspelt = [Path(dataset).stem, method], self.changes
        shipped = {locate(name): name.replace(":", "-") for name in registry.SHIPPED}
        if self.weights:
            words += ["from", shipped.get(self.weights, self.weights.stem)]
        words += [re.sub(r"[^\w.+=]+", "_", change.replace(" = ", "=")) for change in unspelt]
        unspelt += [str(value) for _, value in sorted(self.settings.items())]
        if names.is_file(dataset):
            unspelt.append(dataset)
        if self.weights and self.weights not in shipped:
            unspelt.append(str(self.weights))
        if self.profile.name in profiles.BUILT_IN and not self.profile.is_built_in:
            unspelt.append(str(self._profile))
        name = "-".join(filter(None, words))
        return f"{name[:_LONGEST_NAME]}-{digest(unspelt)[:8]}" if unspelt else name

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
        return found + [f"no {name}" for name in self._lacking]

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
    def further_runs(self) -> list[dict[str, Any]]:
        """The profile's ablations and the like, unless the study is of one named method."""
        runs = [] if self._is_one_method else self.profile.runs
        return [run for run in runs if self._methods is None or run["method"] in self._methods]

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
            part._methods = list(dict.fromkeys(map(registry.canonical, _listed(methods))))
        if datasets is not None:
            part._datasets = list(dict.fromkeys(map(names.canonical, _listed(datasets))))
        if seeds is not None:
            part.seeds = _seed_count(seeds)
        return part

    def jobs(self) -> list[Job]:
        """The runs that it asks for, finished or not."""
        return plan(self)

    def has_data(self) -> bool:
        """Whether all that the runs read is there. If not, `train` says how to get it."""
        return not runner.missing_data(self.jobs())

    def _work(self) -> list[Job]:
        jobs = runner.with_data(self.jobs())
        if self.profile.needs_gpu:
            data = fingerprints(jobs)
            if not all(runner.is_finished(job, data) for job in jobs):
                require_gpu()
        return jobs

    def prepare(self) -> pd.DataFrame:
        """Prepare all that the runs need and is missing. Returns each split's size."""
        return runner.prepare(self._work())

    def example(self, i: int = 0) -> "Example":
        """The first dataset's `i`th expression, as models meet it: picture, regions and tree."""
        from nmtree.experiment.gallery import Gallery  # training does without its libraries

        jobs = runner.with_data(sorted(self.jobs(), key=lambda job: job.joint)[:1])
        gallery = Gallery(jobs[0].evaluations[0]) if jobs else None
        if gallery is None or not 0 <= i < len(gallery.prepared.texts):
            raise InputError(f"This study has no expression {i}.")
        return gallery.example(i)

    def train(self, force: bool = False) -> pd.DataFrame:
        """Train and evaluate each unfinished run, or with `force` all. Returns their `metrics`."""
        runner.train(self._work(), force)
        return self.metrics()

    def runs(self) -> list[Run]:
        """The finished runs: those whose settings, data, code and files are as they were."""
        jobs = self.jobs()
        data, finished, left_out = fingerprints(jobs), [], []
        for job in jobs:
            if runner.is_finished(job, data):
                finished.append(Run(job.folder(data), job.evaluation_names(data), job))
            elif any((work_dir() / "runs").glob(f"{glob.escape(job.label)}-*")):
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
        if not self.selected or datasets == self.profile.datasets:
            return frame
        if any(names.is_file(name) or name in names.JOINTS for name in datasets):
            return frame
        return frame[frame.dataset.isin(datasets)].reset_index(drop=True)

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

    def _questions(self) -> list[Questions]:
        return questions_of(runner.with_data(self.jobs()), self.datasets)

    def expressions(self) -> pd.DataFrame:
        """What another model must answer: a row for each evaluation expression."""
        return pd.concat([each.expressions for each in self._questions()], ignore_index=True)

    def candidates(self) -> pd.DataFrame:
        """A row for each annotated region of the images of `expressions`."""
        return pd.concat([each.candidates for each in self._questions()], ignore_index=True)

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
        return scored(self._questions(), answers, method, split, box_format, box_unit)

    def _only_job(self) -> Job:
        jobs = self.jobs()[:1]
        if len(self.methods) != 1 or len(self.datasets) != 1 or not jobs:
            raise InputError(
                f"This needs a study of one method and one dataset, not of {len(self.methods)} and "
                f"{len(self.datasets)}. Name them, or use select()."
            )
        return runner.with_data(jobs)[0]

    def new_model(self) -> "nn.Module":
        """The study's one method, sized for its one dataset: untrained, or with its `weights`."""
        return own_loop.new_model(self._only_job())

    def loader(self, split: str) -> own_loop.Loader:
        """The `Batch`es of a split, for `new_model`. Going through them is one epoch."""
        return own_loop.loader(self._only_job(), split)

    def answers(self, model: "nn.Module") -> pd.DataFrame:
        """The boxes that a `new_model` picks for `expressions`, as `score` takes them."""
        return own_loop.answers(self._only_job(), self.datasets[0], model)

    def figure_folder(self, dataset: str = "") -> Path:
        """Where figures go. Those of a dataset's own photos and words stay out of `results`."""
        if not dataset or dataset in names.GENERATED:
            return self.results / "figures"
        return work_dir() / "figures" / self.name
