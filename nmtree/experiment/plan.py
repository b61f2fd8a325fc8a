"""Which runs a profile asks for, and what each is trained and evaluated on."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from nmtree import methods
from nmtree.config import ONE_PASS, Settings, overlaid
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.plus import recipe
from nmtree.preparation.prepared import Prepared
from nmtree.preparation.spec import PERTURBATIONS, Spec
from nmtree.profiles import Profile
from nmtree.training.checkpoint import Checkpoint

# CMN's own datasets have the rows of its tables; every other dataset has the profile's methods.
_CMN_ROWS = {
    "shapes": [("cmn_loc", ""), ("cmn", "")],
    "visual_genome": [(m, v) for m in ("cmn_loc", "cmn") for v in ("weak", "strong")],
    "visual7w": [("cmn_loc", ""), ("cmn_parser", ""), ("cmn", "")],
}
_PERTURBED = ("chain", "nmtree", "nmtree_plus", "cmn")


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
        about = Prepared.load(Path(dataset)).about
        if about.dataset in names.REFER:
            return {"layout": "layout", "res50": "photos", ONE_PASS: "photos"}.get(
                about.features, "paper"
            )
        return default_profile(about.dataset) if about.dataset in names.NAMES else "photos"
    if not dataset or dataset in names.GENERATED:
        return "demo"
    if dataset in (*names.REFER, names.RELATIONS):
        return "layout"
    return "photos" if names.is_file(dataset) else "paper"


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
        return [Checkpoint.load(self.weights).method] if self.weights else self.profile.methods

    @property
    def _chosen(self) -> dict[str, Any]:
        return overlaid({}, self.settings)

    def jobs(self) -> list[Job]:
        """Seed by seed, so that an interrupted profile has whole tables."""
        planned, datasets = [], self.datasets
        for first, second in combinations(datasets, 2):
            if first != second and names.short(first) == names.short(second):
                raise InputError(f"{first} and {second} would share a name in tables. Rename one.")
        if self.weights:
            planned += [job for name in datasets for job in self._tuning(name)]
        else:
            planned += self._joint(datasets)
            planned += [job for name in datasets for job in self._separate(name)]
        once = [] if self.named_seeds else self.profile.one_seed
        return [
            job.repeated(number)
            for number in range(self.named_seeds or self.profile.seeds)
            for job in dict.fromkeys(planned)
            if number == 0 or not (job.method in once or (job.joint and "nmtree_plus" in once))
        ]

    def _settings(self, method: str, dataset: str, variant: dict[str, Any]) -> Settings:
        values = self.profile.values(method, dataset) | methods.get(method).settings
        return Settings.of(values | variant | self._chosen)

    def _spec(self, dataset: str, settings: Settings) -> Spec:
        return Spec(
            dataset,
            self.root,
            settings.data,
            regions="choices" if dataset == "visual7w" else "gt",
            appearance=settings.model.appearance != "none",
            phrases=settings.model.phrases,
        )

    def _on_photos(self, spec: Spec) -> list[Spec]:
        """With true categories and predicted ones; for people's expressions, with detections."""
        kinds = ["gt", "gt_boxes"] if spec.config.features == ONE_PASS else ["gt"]
        if self.profile.detected and spec.dataset != names.RELATIONS:
            kinds.append("det")
        return [replace(spec, training=False, regions=kind) for kind in kinds]

    def _job(self, method: str, variant: str, dataset: str, settings: Settings) -> Job:
        """Evaluated on its own dataset: true boxes first, then detections and perturbations."""
        spec = self._spec(dataset, settings)
        evaluations = [spec]
        if spec.photos_are_optional and dataset in names.ON_COCO:
            evaluations = [replace(spec, training=False, regions="gt_boxes")]
        further = replace(evaluations[0], training=False)
        if dataset in (*names.REFER, "nested_shapes") and self.profile.detected:
            from nmtree.preparation import sources  # a prepared file trains without it

            if sources.can_detect(spec):
                evaluations.append(replace(further, regions="det"))
        has_claims = dataset in (*names.REFER, names.RELATIONS, "nested_shapes")
        if has_claims and method in _PERTURBED and not spec.appearance:
            kinds = [kind for kind in PERTURBATIONS if not spec.phrases or kind != "random_trees"]
            evaluations += [replace(further, perturbation=kind) for kind in kinds]
        return Job(method, variant, settings, spec, tuple(evaluations))

    def _rows(self, dataset: str) -> list[tuple[str, str]]:
        """The methods and variants that are trained on one dataset."""
        rows = [(method, "") for method in self.methods]
        if dataset not in _CMN_ROWS:
            return rows
        own = [row for row in _CMN_ROWS[dataset] if row[0] in self.methods]
        return rows if not own and len(rows) == 1 and self.everywhere else own

    def _separate(self, dataset: str) -> list[Job]:
        known_as = dataset
        if names.is_prepared(dataset):
            content = Prepared.load(Path(dataset)).about.dataset
            known_as = content if content in names.NAMES else dataset
        planned = []
        for method, variant in self._rows(known_as):
            if method == "nmtree_plus" and self.profile.joint and dataset in names.ON_COCO:
                continue
            settings = self._settings(method, known_as, {"supervision": variant} if variant else {})
            planned.append(self._job(method, variant, dataset, settings))
            if method == "nmtree" and dataset in names.REFER:
                for features in self.profile.backbones:
                    other = settings._replace(data=replace(settings.data, features=features))
                    if other != settings:
                        job = self._job(method, variant, dataset, other)
                        planned.append(replace(job, backbone=True))
        return planned

    def _joint(self, datasets: list[str]) -> list[Job]:
        """NMTree+ on the RefCOCO datasets together; beside other methods, with its ablations."""
        chosen = self.methods
        if not (
            self.profile.joint
            and "nmtree_plus" in chosen
            and {*datasets} & {*names.JOINED, names.RELATIONS}
        ):
            return []
        rows = recipe.ABLATIONS if len(chosen) > 1 else (recipe.MAIN,)
        return [self._ablation(row) for row in rows]

    def _ablation(self, row: recipe.Ablation) -> Job:
        """It is evaluated on all that it learned from, on the photos that are there."""
        values = self.profile.values(row.method, names.JOINT) | recipe.SETTINGS | row.settings
        untrained = {"epochs": 0, "max_steps": 0} if row.method == "siglip" else {}
        settings = Settings.of(values | self._chosen | untrained)
        # The rows share their files; a model without appearance just leaves the evidence unread.
        evidence = Settings.of(values | {"appearance": "phrases"} | self._chosen)
        evaluations = [
            spec
            for dataset in (*names.JOINED, names.RELATIONS)
            for spec in self._on_photos(self._spec(dataset, evidence))
        ]
        training = self._spec(row.dataset, evidence)
        return Job(row.method, row.variant, settings, training, tuple(evaluations))

    def _tuning(self, dataset: str) -> list[Job]:
        """The given weights, fine-tuned or only evaluated."""
        assert self.weights is not None
        start = Checkpoint.load(self.weights)
        if not self.methods:
            return []
        if others := set(self.methods) - {start.method}:
            raise InputError(f"{self.weights} holds {start.method}, not {min(others)}.")
        if fixed := set(self.settings) & {*vars(start.config), *start.data} - {"appearance"}:
            raise InputError(f"{min(fixed)} cannot be changed: it is fixed by {self.weights}.")
        values = self.profile.values(start.method, dataset, tuning=True)
        settings = Settings.of(values | vars(start.config) | start.data | self._chosen)
        variant = "tuned" if settings.train.epochs or settings.train.max_steps else "given"
        job = self._job(start.method, variant, dataset, settings)
        specs = list(job.specs)
        if start.config.phrases and job.training.photos_are_optional and dataset in names.ON_COCO:
            specs[1:] = self._on_photos(job.training)
        specs = [replace(spec, predictor=start.predictor) for spec in specs]
        if not job.trains and not names.is_file(dataset):
            specs = [replace(spec, training=False) for spec in specs]
        return [replace(job, training=specs[0], evaluations=tuple(specs[1:]), start=self.weights)]
