"""A profile at work: the one object that notebooks and commands drive."""

import copy
import functools
import numbers
import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nmtree import methods as registry
from nmtree import profiles
from nmtree.checkpoint import locate
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment import runner
from nmtree.experiment.cache import RunCache, prepared_path
from nmtree.experiment.measurements import Measurements, holds_full_run
from nmtree.experiment.own_loop import Loader, OwnLoop
from nmtree.experiment.plan import Job, Plan, default_profile
from nmtree.experiment.questions import ASKED, Questions, questions_of, scored
from nmtree.experiment.run import ASSEMBLY, PREDICTIONS, Run, joined
from nmtree.files import digest, project_dir, stamp, work_dir

if TYPE_CHECKING:
    from torch import nn

    from nmtree.explain.example import Example


def _seed_count(seeds: object) -> int | None:
    if isinstance(seeds, bool) or not isinstance(seeds, numbers.Integral) or int(seeds) < 0:
        raise InputError(f"seeds must be a whole number, not {seeds!r}.")
    return int(seeds) or None


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path) else list(given)


@functools.lru_cache(maxsize=1)
def _own_loop(job: Job, dataset: str, _stamp: object) -> OwnLoop:
    """A loop asks for its loader every epoch."""
    return OwnLoop(job, dataset)


class Study:
    """The runs of a profile, or the part of them that the arguments select.

    Args:
        profile: "demo", "layout", "photos", "paper_layout", "paper" or a .toml file; by default,
            the smallest that suits `dataset`.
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
        self._plan = Plan(
            profile=profiles.load(profile or default_profile(dataset)),
            root=Path(str(root)).expanduser().absolute() if root else None,
            named_datasets=(dataset,) if dataset else None,
            named_methods=(method,) if method else None,
            named_seeds=_seed_count(seeds),
            weights=locate(weights) if weights else None,
            settings=profiles.parse_settings(settings or ""),
        )
        if weights and not dataset:
            raise InputError("Name the dataset to use these weights on.")
        if not (dataset or self._plan.profile.datasets):
            raise InputError(f"The profile {self._plan.profile.name} names no datasets.")
        self._selected = False

        part = "-".join(filter(None, [Path(dataset).stem, method, self._origin()]))
        self.name = Path(self._plan.profile.name, part)
        folder = Path(results or project_dir() / "results").expanduser().absolute()
        if not part and self.changes and holds_full_run(folder / self.name):
            self.name /= f"changed-{digest(self.changes)[:6]}"
        #: Where tables and figures go. A part of a profile gets a folder of its own, and so does a
        #: changed profile where it would replace the results of the unchanged one.
        self.results = folder / self.name

    def _origin(self) -> str:
        """What sets apart the folders of a study from scratch, and of each from given weights."""
        if (weights := self._plan.weights) is None:
            return ""
        shipped = {locate(name): name.replace(":", "-") for name in registry.SHIPPED}
        name = shipped.get(weights) or f"{weights.stem}-{digest(str(weights))[:6]}"
        return f"{'with' if self._plan.settings.get('epochs') == 0 else 'from'}-{name}"

    @property
    def plan(self) -> Plan:
        """With the profile as its file now reads."""
        return replace(self._plan, profile=profiles.load(self._plan.profile.path))

    @property
    def changes(self) -> list[str]:
        """What sets it apart from the full run of the profile whose name it bears."""
        plan, profile = self._plan, self._plan.profile
        found = [f"{name} = {names.short(str(value))}" for name, value in plan.settings.items()]
        if plan.named_seeds and (plan.named_seeds != profile.seeds or profile.one_seed):
            found.append(f"seeds = {plan.named_seeds}")
        if profile.name.lower() in profiles.BUILT_IN and not profile.is_built_in:
            found.append(f"a {profile.path.name} of one's own")
        return found

    def __repr__(self) -> str:
        datasets = ", ".join(map(names.short, self.datasets)) or "no dataset"
        return f"Study of {self.plan.profile.name} on {datasets}: {len(self._jobs())} runs"

    @property
    def methods(self) -> list[str]:
        return self.plan.methods

    @property
    def datasets(self) -> list[str]:
        return self.plan.datasets

    def select(
        self,
        methods: Iterable[str] | None = None,
        datasets: Iterable[str | Path] | None = None,
        seeds: int | None = None,
    ) -> "Study":
        """A study of these methods, datasets and first seeds, with the same results folder.

        It shares its runs with this one. A method need not be among the profile's.
        """
        plan = self.plan
        if methods is not None:
            chosen = dict.fromkeys(map(registry.canonical, _listed(methods)))
            named = plan.named_datasets is not None or datasets is not None
            everywhere = named or (plan.everywhere and list(chosen) == plan.methods)
            plan = replace(plan, named_methods=tuple(chosen), everywhere=everywhere)
        if datasets is not None:
            chosen = dict.fromkeys(map(names.canonical, _listed(datasets)))
            plan = replace(plan, named_datasets=tuple(chosen))
        if seeds is not None:
            plan = replace(plan, named_seeds=_seed_count(seeds))
        part = copy.copy(self)
        part._plan, part._selected = plan, True
        return part

    def _jobs(self) -> list[Job]:
        """A method's runs may bring baselines of their own, which a selection has to name."""
        jobs, chosen = self.plan.jobs(), self.methods
        return [job for job in jobs if job.method in chosen] if self._selected else jobs

    def has_data(self) -> bool:
        """Whether all that the runs read is there. If not, `train` says how to get it."""
        return runner.has_data(self._jobs())

    def prepare(self) -> pd.DataFrame:
        """Prepare all that the runs need and is missing. Returns each split's size."""
        return runner.prepare(self._jobs())

    def example(self, i: int = 0) -> "Example":
        """The first dataset's `i`th expression, as models meet it: picture, regions and tree."""
        from nmtree.experiment.gallery import Gallery  # training does without its libraries

        jobs = sorted(self._jobs(), key=lambda job: job.joint)[:1]
        runner.require_data(jobs)
        gallery = Gallery(jobs[0].evaluations[0]) if jobs else None
        if gallery is None or not 0 <= i < len(gallery.prepared.texts):
            raise InputError(f"This study has no expression {i}.")
        return gallery.example(i)

    def train(self, force: bool = False) -> pd.DataFrame:
        """Train and evaluate every run that is not finished, or with `force` every run.

        A run whose model's code has changed since is not finished. Returns their `metrics`.
        """
        runner.train(self._jobs(), force, self.plan.profile.needs_gpu)
        return self.metrics()

    def runs(self) -> list[Run]:
        """The finished runs."""
        cache, finished, left_out = RunCache(), [], []
        for job in self._jobs():
            if pointer := cache.finished(job):
                finished.append(Run(pointer.folder, pointer.evaluations, job))
            elif cache.is_outdated(job):
                left_out.append(f"{job.label} (made by other model code)")
            elif cache.is_damaged(job):
                left_out.append(f"{job.label} (a file is missing or cut short)")
        if left_out:
            warnings.warn(
                f"Left out until train() remakes them: {', '.join(left_out)}.", stacklevel=2
            )
        return finished

    def _own(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A joint run is evaluated on three datasets, of which a selection may want fewer."""
        if not self._selected or any(map(names.is_file, self.datasets)):
            return frame
        return frame[frame.dataset.isin(self.datasets)].reset_index(drop=True)

    def predictions(self, perturbed: bool = False) -> pd.DataFrame:
        """A row for each finished run, expression and kind of regions; see `Run.predictions`."""
        columns = [*PREDICTIONS, "perturbation"] if perturbed else PREDICTIONS
        return self._own(joined([run.predictions(perturbed) for run in self.runs()], columns))

    def assembly(self) -> pd.DataFrame:
        """A row for each finished run and inner node: its word, its tag, and Sum or Comp."""
        return self._own(joined([run.assembly() for run in self.runs()], ASSEMBLY))

    def measurements(self) -> Measurements:
        """The finished runs' metrics, with the notes that a table prints under them."""
        found, planned = Measurements.of(self.runs()), len(self._jobs())
        changes = [*self.changes, "a selection of its runs"] if self._selected else self.changes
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
        runner.require_data(self._jobs())
        return questions_of(self._jobs(), self.datasets)

    def expressions(self) -> pd.DataFrame:
        """What another model must answer: a row for each evaluation expression."""
        frames = [each.expressions()[ASKED] for each in self._questions()]
        return pd.concat(frames, ignore_index=True)

    def candidates(self) -> pd.DataFrame:
        """A row for each annotated region of the images of `expressions`."""
        return pd.concat([each.candidates() for each in self._questions()], ignore_index=True)

    def score(
        self, answers: pd.DataFrame | str | Path, method: str, split: str = ""
    ) -> pd.DataFrame:
        """Another model's boxes as rows of `predictions`. One is right at an IoU of 0.5.

        Args:
            answers: a DataFrame or a file, with `expression_id`, `x1`, `y1`, `x2` and `y2`; and if
                there are several of them, `dataset` and `seed`. A missing answer is a miss.
            method: its name in the rows.
            split: score this one alone.
        """
        return scored(self._questions(), answers, method, split)

    def _own_loop(self) -> OwnLoop:
        jobs = self._jobs()
        if len(self.methods) != 1 or len(self.datasets) != 1 or not jobs:
            raise InputError(
                f"This needs a study of one method and one dataset, not of {len(self.methods)} and "
                f"{len(self.datasets)}. Name them, or use select()."
            )
        runner.require_data(jobs[:1])
        return _own_loop(jobs[0], self.datasets[0], stamp(prepared_path(jobs[0].training)))

    def new_model(self) -> "nn.Module":
        """The study's one method, sized for its one dataset: untrained, or with its `weights`."""
        return self._own_loop().new_model()

    def loader(self, split: str) -> Loader:
        """The `Batch`es of a split, for `new_model`. Going through them is one epoch."""
        return self._own_loop().loader(split)

    def answers(self, model: "nn.Module") -> pd.DataFrame:
        """The boxes that a `new_model` picks for `expressions`, as `score` takes them."""
        return self._own_loop().answers(model)

    def figure_folder(self, dataset: str = "") -> Path:
        """Where figures go. Those of a dataset's own photos and words stay out of `results`."""
        if not dataset or dataset in names.GENERATED:
            return self.results / "figures"
        return work_dir() / "figures" / self.name
