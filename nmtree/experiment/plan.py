"""Which runs a study asks for, what each is trained and evaluated on, and the key that names it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nmtree import __version__, methods
from nmtree.checkpoint import Checkpoint, locate
from nmtree.config import FROM_FILES, ONE_PASS, Settings, overlaid
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.files import digest, file_digest, work_dir
from nmtree.language import DEPENDENCY
from nmtree.prepare.spec import PERTURBATIONS, Spec
from nmtree.prepared import Prepared
from nmtree.profiles import Profile, Row

if TYPE_CHECKING:
    from nmtree.experiment.study import Study

# CMN's own datasets have the rows of its tables; every other dataset has the profile's methods.
_CMN_ROWS = {
    "shapes": ("cmn_loc", "cmn"),
    "visual_genome": ("cmn_loc", "cmn"),
    "visual7w": ("cmn_loc", "cmn_parser", "cmn"),
}
_PERTURBED = ("chain", "nmtree", "cmn", *methods.OURS)


class Job(NamedTuple):
    """One run to make, or to find."""

    method: str
    variant: str
    dataset: str  # that it learns from
    settings: Settings
    trains: bool
    training: Spec
    evaluations: list[Spec]
    start: Path | None  # the weights that it begins from
    backbone: bool  # it repeats another job with other features, for Table 2
    notes: list[str]
    seed: int = 0

    @property
    def specs(self) -> list[Spec]:
        return [self.training, *self.evaluations]

    @property
    def joint(self) -> bool:
        return self.dataset in names.JOINTS

    @property
    def unreported(self) -> tuple[str, ...]:
        """The splits that are not evaluated. A file that nothing trains on has none."""
        return () if names.is_file(self.dataset) and not self.trains else names.LEARNING

    @property
    def label(self) -> str:
        parts = names.short(self.dataset), self.method, self.variant, f"seed{self.seed}"
        return "-".join(filter(None, parts))

    @property
    def folder(self) -> Path:
        """Named by the run's key: all its settings, its seed, data, starting weights and code."""
        key = digest(
            vars(self.settings.model),
            vars(self.settings.train) | {"first_seed": self.seed},
            self.training.key,  # which covers the settings of the data
            self.start and file_digest(self.start),
            methods.configured(self.method, self.settings.model).code(),
        )
        return work_dir() / "runs" / f"{self.label}-{key[:10]}"

    @property
    def evaluation_records(self) -> list[Path]:
        folder = self.folder
        return [
            folder / f"{spec.label}-{digest(spec.key, __version__)[:8]}.json"
            for spec in self.evaluations
        ]


def unprepared(jobs: list[Job]) -> set[Spec]:
    """What the jobs read, unless they were given a prepared file."""
    return {spec for job in jobs for spec in job.specs if not names.is_prepared(spec.dataset)}


def keyed(jobs: list[Job]) -> Iterator[Job]:
    """With the fingerprints of their data, which name their folders. A file is looked at once."""
    found = {j.training: file_digest(Path(j.dataset)) for j in jobs if names.is_prepared(j.dataset)}
    if specs := unprepared(jobs):
        from nmtree.prepare import sources  # a prepared file trains without its libraries

        found |= sources.fingerprints(specs)
    for job in jobs:
        training, *evaluations = (replace(spec, key=found.get(spec, "")) for spec in job.specs)
        yield job._replace(training=training, evaluations=evaluations)


def default_profile(dataset: str) -> str:
    """The smallest profile that suits a dataset."""
    known_as = _known_as(dataset)
    if known_as in names.REFER and known_as != dataset:
        by_features = {"layout": "layout", "res50": "photos", ONE_PASS: "photos"}
        return by_features.get(Prepared.load(Path(dataset)).features, "paper")
    if known_as in ("", *names.GENERATED):
        return "demo"
    if known_as in (*names.REFER, names.RELATIONS):
        return "layout"
    return "paper" if known_as in _CMN_ROWS else "photos"


def _known_as(dataset: str) -> str:
    """A prepared file has the settings and the rows of the dataset that it holds."""
    content = Prepared.load(Path(dataset)).dataset if names.is_prepared(dataset) else dataset
    return content if content in names.NAMES else dataset


def plan(study: "Study") -> list[Job]:
    """Seed by seed, so that an interrupted profile has whole tables."""
    profile, datasets = study.profile, study.datasets
    if len({*map(names.short, datasets)}) < len({*datasets}):
        raise InputError(f"Two of {datasets} would share a name in tables. Rename one.")
    asked = []
    for dataset in datasets:
        is_in_joint = dataset in names.ON_COCO and dataset != "refcocog_google"
        for row in _rows(study, profile, dataset):
            run = row.trained_on or dataset, row  # a joint run serves several datasets
            if run not in asked and (is_in_joint or not row.trained_on):
                asked.append(run)
    jobs = [_job(study, profile, *run) for run in asked]
    jobs.sort(key=lambda job: not job.joint)  # the longest first
    return [
        job._replace(seed=job.settings.train.first_seed + number)
        for number in range(study.seeds or profile.seeds)
        for job in jobs
        if number == 0 or study.seeds or job.method not in profile.one_seed
    ]


def _rows(study: "Study", profile: Profile, dataset: str) -> Iterator[Row]:
    chosen, known_as = study.methods, _known_as(dataset)
    if study.weights:
        yield from (Row(name, weights=study.weights) for name in chosen)
        return
    usual = _CMN_ROWS.get(known_as, chosen)
    is_insisted_on = len(chosen) == 1 and (study.is_named or chosen == profile.methods)
    for name in chosen:
        if name not in usual and not is_insisted_on:
            continue
        method = methods.get(name)
        if known_as == "visual_genome" and name in usual:
            for supervision in ("weak", "strong"):
                if supervision == study.settings.get("supervision", supervision):
                    yield Row(name, supervision, {"supervision": supervision})
        elif method.joint and dataset in names.JOINTS:
            yield Row(name, trained_on=dataset)
        elif method.joint and profile.joint and dataset in names.ON_COCO:
            yield Row(name, trained_on=names.JOINT)
        else:
            yield Row(name)
        if name == "nmtree" and dataset in names.REFER:
            yield from (Row(name, backbone=features) for features in profile.backbones)
        yield from (Row(name, *further) for further in method.runs.items())
    if known_as not in _CMN_ROWS:
        for row in study.further_runs:
            if dataset in row.datasets or not row.datasets:
                yield row._replace(datasets=[])


def _job(study: "Study", profile: Profile, dataset: str, row: Row) -> Job:
    method, variant = row.method, row.variant
    start, fixed, path = None, {}, None
    known_as = _known_as(dataset)
    if row.weights:
        path, known_as = locate(row.weights), dataset
        start = Checkpoint.load(path)
        fixed = vars(start.config) | start.data  # of which only `appearance` may be changed
        if method != start.method:
            raise InputError(f"{path} holds {start.method}, not {method}.")
        if refused := set(study.settings) & set(fixed) - {"appearance"}:
            raise InputError(f"{min(refused)} cannot be changed: it is fixed by {path}.")
    values = profile.values(method, names.JOINT if row.trained_on else known_as, bool(start))
    for changes in (methods.get(method).settings, row.settings, fixed, study.settings):
        values = overlaid(values, changes)
    if row.settings.get("epochs") == 0:  # a row that is not trained stays so
        values = overlaid(values, {"epochs": 0})
    values["features"] = row.backbone or values["features"]
    settings, trains = Settings.of(values), bool(values["epochs"] or values["max_steps"])
    is_retired = methods.configured(method, settings.model).retired
    if is_retired and (trains or not (start and start.declared.retired)):
        raise InputError(
            f"With these settings or weights, {method} is release 1.0's extension of the papers' "
            "model (exact_comp, or appearance without phrases). Its files can be evaluated, with "
            "epochs=0, but it no longer trains. Use the method nmtree_plus."
        )
    if start and not variant:
        variant = "tuned" if trains else "given"

    reader = methods.configured(method, Settings.of(values | row.prepared_with).model)
    regions = "choices" if dataset == "visual7w" else "gt"
    predictor = start.predictor if start else None
    spec = Spec(dataset, study.root, settings.data, regions, reader.preprocessing, predictor)
    evaluations, notes = [spec], list[str]()
    if not names.is_prepared(dataset):
        spec, evaluations = _at_hand(spec, row, profile.detected, notes)
    if not trains and (start or row.trained_on) and not names.is_file(dataset):
        evaluations = [replace(each, training=False) for each in evaluations]
        spec = evaluations[0] if start else spec
    settings, is_backbone = settings._replace(data=spec.config), bool(row.backbone)
    return Job(
        method, variant, dataset, settings, trains, spec, evaluations, path, is_backbone, notes
    )


def _at_hand(spec: Spec, row: Row, detected: bool, notes: list[str]) -> tuple[Spec, list[Spec]]:
    """The spec with the features and detections that can be had, and its evaluations.

    Those have true boxes first, then detections, then perturbed expressions.
    """
    from nmtree.prepare import sources  # a prepared file trains without its libraries

    wanted, spec = spec.config.features.split(" or "), sources.settled(spec)
    features = spec.config.features
    lacking = " and ".join(wanted[: wanted.index(features)])
    if lacking and (wanted[0] not in FROM_FILES or spec.dataset in names.REFER):
        notes.append(f"The features {lacking} could not be had, so they are {features}.")

    parts, evaluations = [spec], []
    if spec.dataset in names.JOINTS:  # each of its datasets, on the photos that are there
        joined = [*names.JOINED]
        if row.trained_on:
            from nmtree.plus.datasets import of_our_own

            joined += of_our_own(spec.root)
        parts = [sources.settled(replace(spec, dataset=name, training=False)) for name in joined]
    for part in parts:
        first, further = part, replace(part, training=False)
        if features == ONE_PASS and part.dataset in names.ON_COCO:
            first, further = further, replace(further, regions="gt_boxes")
            evaluations.append(further)
        evaluations.append(first)
        if detected and part.dataset in (*names.REFER, names.SMALL, "nested_shapes"):
            if sources.can_detect(part):
                evaluations.append(replace(further, regions="det"))
            else:
                notes.append("MAttNet's dets.json or its det_feats are missing: no detected boxes.")
    has_claims = spec.dataset in (*names.REFER, names.RELATIONS, "nested_shapes")
    if has_claims and row.method in _PERTURBED and not spec.preprocessing.evidence:
        any_tree = spec.preprocessing.parser == DEPENDENCY  # other trees have rules of their own
        kinds = [kind for kind in PERTURBATIONS if any_tree or kind != "random_trees"]
        evaluations += [replace(further, perturbation=kind) for kind in kinds]
    return spec, evaluations
