"""Which runs a profile asks for, and what each is trained and evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from nmtree import methods
from nmtree.checkpoint import Checkpoint
from nmtree.config import ADJUSTABLE, ONE_PASS, Settings, overlaid
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.language import DEPENDENCY
from nmtree.methods import Row
from nmtree.prepare.spec import PERTURBATIONS, Spec
from nmtree.prepared import Prepared
from nmtree.profiles import Profile

# CMN's own datasets have the rows of its tables; every other dataset has the profile's methods.
_CMN_ROWS = {
    "shapes": [Row("cmn_loc"), Row("cmn")],
    "visual_genome": [
        Row(method, variant, {"supervision": variant})
        for method in ("cmn_loc", "cmn")
        for variant in ("weak", "strong")
    ],
    "visual7w": [Row("cmn_loc"), Row("cmn_parser"), Row("cmn")],
}
_PERTURBED = ("chain", "nmtree", "cmn", *methods.OURS)


@dataclass(frozen=True)
class Job:
    """A run that is yet to be made, or found."""

    method: str
    variant: str
    settings: Settings
    training: Spec
    evaluations: tuple[Spec, ...]
    start: Path | None = None  # the weights it begins from
    backbone: bool = False  # it repeats another job with other features, for Table 2
    seed: int = 0

    @property
    def dataset(self) -> str:
        return self.training.dataset

    @property
    def specs(self) -> tuple[Spec, ...]:
        return self.training, *self.evaluations

    @property
    def joint(self) -> bool:
        return self.dataset in names.JOINTS

    @property
    def trains(self) -> bool:
        return bool(self.settings.train.epochs or self.settings.train.max_steps)

    @property
    def label(self) -> str:
        parts = names.short(self.dataset), self.method, self.variant, f"seed{self.seed}"
        return "-".join(part for part in parts if part)

    def repeated(self, number: int) -> "Job":
        """With the `number`th seed of its study. A seed gives the same run in any study."""
        train = self.settings.train
        return replace(
            self,
            seed=train.first_seed + number,
            settings=self.settings._replace(train=replace(train, first_seed=0)),
        )


def default_profile(dataset: str) -> str:
    """The smallest profile that suits a dataset."""
    if names.is_prepared(dataset):
        about = Prepared.load(Path(dataset))
        if about.dataset in names.REFER:
            return {"layout": "layout", "res50": "photos", ONE_PASS: "photos"}.get(
                about.features, "paper"
            )
        return default_profile(about.dataset) if about.dataset in names.NAMES else "photos"
    if not dataset or dataset in names.GENERATED:
        return "demo"
    if dataset in (*names.REFER, names.RELATIONS):
        return "layout"
    return (
        "photos" if names.is_file(dataset) or dataset in (names.SMALL, *names.JOINTS) else "paper"
    )


@dataclass(frozen=True)
class Plan:
    """A profile, and what was chosen of it. None stands for the profile's own choice."""

    profile: Profile
    root: Path | None
    named_datasets: tuple[str, ...] | None
    named_methods: tuple[str, ...] | None
    named_seeds: int | None
    weights: Path | None
    settings: dict[str, Any]  # they win over the profile's
    # Whether one named method also runs on CMN's datasets, whose tables have no row for it.
    everywhere: bool = True

    @property
    def datasets(self) -> list[str]:
        if self.named_datasets is not None:
            return list(self.named_datasets)
        from nmtree.data.catalog import Dataset  # a prepared file trains without the readers

        present = [name for name in self.profile.optional if Dataset(name, self.root).present()]
        return [*self.profile.datasets, *present]

    @property
    def methods(self) -> list[str]:
        if self.named_methods is not None:
            return list(self.named_methods)
        if self.weights:
            return [Checkpoint.load(self.weights).method]
        return list(filter(methods.is_available, self.profile.methods))

    @property
    def _chosen(self) -> dict[str, Any]:
        return overlaid({}, self.settings)

    def jobs(self) -> list[Job]:
        """Seed by seed, so that an interrupted profile has whole tables."""
        datasets = self.datasets
        for first, second in combinations(datasets, 2):
            if first != second and names.short(first) == names.short(second):
                raise InputError(f"{first} and {second} would share a name in tables. Rename one.")
        if self.weights:
            planned = [(job.method, job) for name in datasets for job in self._tuning(name)]
        else:
            planned = [pair for name in datasets for pair in self._new(name)]
        # Each job with the method that asked for it. Joint runs are the longest, and come first.
        planned = sorted(dict.fromkeys(planned), key=lambda pair: not pair[1].joint)
        once = [] if self.named_seeds else self.profile.one_seed
        return [
            job.repeated(number)
            for number in range(self.named_seeds or self.profile.seeds)
            for owner, job in planned
            if number == 0 or not (owner in once or job.method in once)
        ]

    def _settings(self, row: Row, dataset: str) -> Settings:
        values = self.profile.values(row.method, dataset)
        for changes in (methods.get(row.method).settings, row.settings):
            values = overlaid(values, changes)
        untrained = {} if row.trains else {"epochs": 0, "max_steps": 0}
        return Settings.of(values | self._chosen | untrained)

    def _spec(self, method: str, dataset: str, settings: Settings) -> Spec:
        regions = "choices" if dataset == "visual7w" else "gt"
        reading = methods.configured(method, settings.model).preprocessing
        return Spec(dataset, self.root, settings.data, regions, reading)

    def _on_photos(self, spec: Spec) -> list[Spec]:
        """With true categories and predicted ones; for people's expressions, with detections."""
        kinds = ["gt", "gt_boxes"] if spec.config.features == ONE_PASS else ["gt"]
        if self.profile.detected and spec.dataset != names.RELATIONS:
            kinds.append("det")
        return [replace(spec, training=False, regions=kind) for kind in kinds]

    def _job(self, method: str, variant: str, dataset: str, settings: Settings) -> Job:
        """Evaluated on its own dataset: true boxes first, then detections and perturbations."""
        spec = self._spec(method, dataset, settings)
        evaluations = [spec]
        if spec.photos_are_optional and dataset in names.ON_COCO:
            evaluations = [replace(spec, training=False, regions=r) for r in ("gt_boxes", "gt")]
        further = replace(evaluations[0], training=False)
        if dataset in (*names.REFER, "nested_shapes") and self.profile.detected:
            from nmtree.prepare import sources  # a prepared file trains without it

            if sources.can_detect(spec):
                evaluations.append(replace(further, regions="det"))
        has_claims = dataset in (*names.REFER, names.RELATIONS, "nested_shapes")
        if has_claims and method in _PERTURBED and not spec.preprocessing.evidence:
            any_tree = (
                spec.preprocessing.parser == DEPENDENCY
            )  # other trees have rules of their own
            kinds = [kind for kind in PERTURBATIONS if any_tree or kind != "random_trees"]
            evaluations += [replace(further, perturbation=kind) for kind in kinds]
        return Job(method, variant, settings, spec, tuple(evaluations))

    def _has_photos_of(self, name: str) -> bool:
        from nmtree.data.catalog import Dataset  # a prepared file trains without the readers

        return Dataset(name, self.root).present() and bool(Dataset(name, self.root).photos())

    def _joint_job(self, row: Row, known_as: str) -> Job:
        """It is evaluated on the parts of `known_as`, on the photos that are there."""
        settings = self._settings(row, known_as)
        shared = replace(row, settings=row.settings | row.prepared_with)
        training = self._spec(
            row.method, row.trained_on or known_as, self._settings(shared, known_as)
        )
        parts = [*names.JOINED, *([names.RELATIONS] if known_as == names.JOINT else [])]
        if known_as == names.JOINT and self._has_photos_of(names.SMALL):
            parts.append(names.SMALL)
        evaluations = [
            spec
            for dataset in parts
            for spec in self._on_photos(replace(training, dataset=dataset))
        ]
        return Job(row.method, row.variant, settings, training, tuple(evaluations))

    def _rows(self, method: str, dataset: str) -> Sequence[Row]:
        """What one method trains for one dataset."""
        is_alone, runs = len(self.methods) == 1, methods.get(method).runs
        if dataset in _CMN_ROWS:
            own = [row for row in _CMN_ROWS[dataset] if row.method == method]
            if own or not (is_alone and self.everywhere):
                return own
        rows = runs(dataset, self.profile.joint, not is_alone) if runs else None
        return [Row(method)] if rows is None else rows

    def _jobs_of(self, row: Row, dataset: str, known_as: str) -> list[Job]:
        if row.trained_on or dataset in names.JOINTS:
            return [self._joint_job(row, names.JOINT if row.trained_on else dataset)]
        settings = self._settings(row, known_as)
        planned = [self._job(row.method, row.variant, dataset, settings)]
        if row.method == "nmtree" and dataset in names.REFER:
            for features in self.profile.backbones:
                other = settings._replace(data=replace(settings.data, features=features))
                if other != settings:
                    job = self._job(row.method, row.variant, dataset, other)
                    planned.append(replace(job, backbone=True))
        return planned

    def _new(self, dataset: str) -> list[tuple[str, Job]]:
        """The jobs that train anew for one dataset, each with the method that asks for it."""
        known_as = dataset
        if names.is_prepared(dataset):  # it has its dataset's settings and CMN's rows for it
            content = Prepared.load(Path(dataset)).dataset
            known_as = content if content in names.NAMES else dataset
        return [
            (method, job)
            for method in self.methods
            for row in self._rows(method, known_as if known_as in _CMN_ROWS else dataset)
            for job in self._jobs_of(row, dataset, known_as)
        ]

    def _tuning(self, dataset: str) -> list[Job]:
        """The given weights, fine-tuned or only evaluated."""
        assert self.weights is not None
        start = Checkpoint.load(self.weights)
        if not self.methods:
            return []
        if others := set(self.methods) - {start.method}:
            raise InputError(f"{self.weights} holds {start.method}, not {min(others)}.")
        if fixed := set(self.settings) & {*vars(start.config), *start.data} - ADJUSTABLE:
            raise InputError(f"{min(fixed)} cannot be changed: it is fixed by {self.weights}.")
        values = self.profile.values(start.method, dataset, tuning=True)
        settings = Settings.of(values | vars(start.config) | start.data | self._chosen)
        variant = "tuned" if settings.train.epochs or settings.train.max_steps else "given"
        job = self._job(start.method, variant, dataset, settings)
        specs = list(job.specs)
        has_own_trees = job.training.preprocessing.parser != DEPENDENCY
        if has_own_trees and job.training.photos_are_optional and dataset in names.ON_COCO:
            specs[1:] = self._on_photos(job.training)
        specs = [replace(spec, predictor=start.predictor) for spec in specs]
        if not job.trains and not names.is_file(dataset):
            specs = [replace(spec, training=False) for spec in specs]
        return [replace(job, training=specs[0], evaluations=tuple(specs[1:]), start=self.weights)]
