"""Which runs a study asks for, what each is trained and evaluated on, and the key that names it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmtree import __version__, methods
from nmtree.checkpoint import Checkpoint, locate
from nmtree.config import FROM_FILES, ONE_PASS, Settings, overlaid
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.files import digest, file_digest, work_dir
from nmtree.language import DEPENDENCY
from nmtree.prepare.spec import PERTURBATIONS, Spec
from nmtree.prepared import Prepared
from nmtree.profiles import Profile

if TYPE_CHECKING:
    from nmtree.experiment.study import Study

# CMN's own datasets have the rows of its tables; every other dataset has the profile's methods.
_CMN_ROWS = {
    "shapes": ("cmn_loc", "cmn"),
    "visual_genome": ("cmn_loc", "cmn"),
    "visual7w": ("cmn_loc", "cmn_parser", "cmn"),
}
_PERTURBED = ("chain", "nmtree", "cmn", *methods.OURS)

type Fingerprints = dict[Spec, str]


@dataclass(frozen=True)
class Job:
    """One run to make, or to find."""

    method: str
    variant: str
    dataset: str  # that it learns from
    settings: Settings
    training: Spec
    evaluations: tuple[Spec, ...]
    start: Path | None = None  # the weights that it begins from
    backbone: bool = False  # it repeats another job with other features, for Table 2
    notes: tuple[str, ...] = ()
    seed: int = 0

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
        return "-".join(filter(None, parts))

    def folder(self, data: Fingerprints) -> Path:
        """Named by the run's key: all its settings, its seed, data, starting weights and code."""
        key = digest(
            asdict(self.settings.model),
            asdict(self.settings.train) | {"first_seed": self.seed},
            data[self.training],  # which covers the settings of the data
            self.start and file_digest(self.start),
            methods.configured(self.method, self.settings.model).code(),
        )
        return work_dir() / "runs" / f"{self.label}-{key[:10]}"

    def evaluation_names(self, data: Fingerprints) -> list[str]:
        """Of its evaluations' files, within that folder."""
        return [
            f"{Path(spec.dataset).stem}-{spec.perturbation or spec.regions}-"
            + digest(data[spec], __version__)[:8]
            for spec in self.evaluations
        ]


def fingerprints(jobs: Iterable[Job]) -> Fingerprints:
    """Of all that the jobs read, where it is there. Each file is looked at once."""
    specs = {spec for job in jobs for spec in job.specs}
    found = {spec: file_digest(spec.path()) for spec in specs if names.is_prepared(spec.dataset)}
    if unprepared := specs - set(found):
        from nmtree.prepare import sources  # a prepared file trains without its libraries

        found |= sources.fingerprints(unprepared)
    return found


def default_profile(dataset: str) -> str:
    """The smallest profile that suits a dataset."""
    if names.is_prepared(dataset):
        prepared = Prepared.load(Path(dataset))
        if prepared.dataset in names.REFER:
            by_features = {"layout": "layout", "res50": "photos", ONE_PASS: "photos"}
            return by_features.get(prepared.features, "paper")
        return default_profile(prepared.dataset) if prepared.dataset in names.NAMES else "photos"
    if not dataset or dataset in names.GENERATED:
        return "demo"
    if dataset in (*names.REFER, names.RELATIONS):
        return "layout"
    return "photos" if names.is_file(dataset) or dataset in names.ON_COCO else "paper"


def plan(study: "Study") -> list[Job]:
    """Seed by seed, so that an interrupted profile has whole tables."""
    profile, datasets = study.profile, study.datasets
    for first, second in combinations(datasets, 2):
        if first != second and names.short(first) == names.short(second):
            raise InputError(f"{first} and {second} would share a name in tables. Rename one.")
    asked: list[dict[str, Any]] = []
    for dataset in datasets:
        for run in _runs(study, profile, dataset):
            run = run | {"dataset": run.get("trained_on", dataset)}
            if run not in asked:  # a joint run serves several datasets
                asked.append(run)
    jobs = [_job(study, profile, **run) for run in asked]
    jobs.sort(key=lambda job: not job.joint)  # the longest first
    once = [] if study.seeds else profile.one_seed
    return [
        replace(job, seed=job.settings.train.first_seed + number)
        for number in range(study.seeds or profile.seeds)
        for job in jobs
        if number == 0 or job.method not in once
    ]


def _known_as(dataset: str) -> str:
    """A prepared file has the settings and the rows of the dataset that it holds."""
    content = Prepared.load(Path(dataset)).dataset if names.is_prepared(dataset) else dataset
    return content if content in names.NAMES else dataset


def _runs(study: "Study", profile: Profile, dataset: str) -> Iterator[dict[str, Any]]:
    """The runs for one dataset, each as the arguments of `_job`."""
    chosen = study.methods
    if study.weights:
        yield from ({"method": method, "weights": study.weights} for method in chosen)
        return
    known_as = _known_as(dataset)
    is_in_joint = dataset in names.ON_COCO and dataset != "refcocog_google"
    is_insisted_on = len(chosen) == 1 and (study.is_named or chosen == profile.methods)
    for method in map(methods.get, chosen):
        run: dict[str, Any] = {"method": method.name}
        if known_as in _CMN_ROWS and method.name not in _CMN_ROWS[known_as] and not is_insisted_on:
            continue
        if known_as == "visual_genome" and method.name in _CMN_ROWS[known_as]:
            for supervision in ("weak", "strong"):
                if supervision == study.settings.get("supervision", supervision):
                    yield run | {"variant": supervision, "settings": {"supervision": supervision}}
        elif (
            method.joint and dataset in names.ON_COCO and (profile.joint or dataset in names.JOINTS)
        ):
            if is_in_joint:
                yield run | {"trained_on": dataset if dataset in names.JOINTS else names.JOINT}
        else:
            yield run
        if method.name == "nmtree" and dataset in names.REFER:
            yield from (run | {"backbone": features} for features in profile.backbones)
        yield from (run | {"variant": name, "settings": own} for name, own in method.runs.items())
    for run in study.further_runs:
        if is_in_joint if "trained_on" in run else known_as not in _CMN_ROWS:
            yield run


def _job(
    study: "Study",
    profile: Profile,
    dataset: str,
    method: str,
    variant: str = "",
    settings: dict[str, Any] | None = None,
    trained_on: str = "",
    prepared_with: dict[str, Any] | None = None,
    weights: str | Path = "",
    backbone: str = "",
) -> Job:
    start = Checkpoint.load(weights) if weights else None
    fixed = _fixed_by(start, weights, method, study.settings) if start else {}
    known_as = names.JOINT if trained_on else dataset if start else _known_as(dataset)
    values, own = profile.values(method, known_as, tuning=bool(start)), settings or {}
    for changes in (methods.get(method).settings, own, fixed, study.settings):
        values = overlaid(values, changes)
    if own.get("epochs") == 0:  # a row that is not trained stays so
        values |= {"epochs": 0, "max_steps": 0}
    values["features"] = backbone or values["features"]
    chosen, trains = Settings.of(values), bool(values["epochs"] or values["max_steps"])
    declared = methods.configured(method, chosen.model)
    if declared.retired and (trains or not (start and start.declared.retired)):
        raise InputError(
            f"With these settings or weights, {method} is release 1.0's extension of the papers' "
            "model (exact_comp, or appearance without phrases). Its files can be evaluated, with "
            "epochs=0, but it no longer trains. Use the method nmtree_plus."
        )

    inputs = Settings.of(values | (prepared_with or {}))
    spec = Spec(
        dataset,
        study.root,
        chosen.data,
        regions="choices" if dataset == "visual7w" else "gt",
        preprocessing=methods.configured(method, inputs.model).preprocessing,
        predictor=start.predictor if start else None,
    )
    notes: list[str] = []
    spec, is_joint = _settled(spec, notes), dataset in names.JOINTS
    evaluations = [
        evaluation
        for part in (_parts(spec, bool(trained_on)) if is_joint else [spec])
        for evaluation in _evaluations(
            part, profile.detected, method in _PERTURBED and not is_joint, notes
        )
    ]
    if not trains and (start or trained_on) and not names.is_file(dataset):
        evaluations = [replace(each, training=False) for each in evaluations]
        spec = evaluations[0] if start else spec
    if start and not variant:
        variant = "tuned" if trains else "given"
    chosen = chosen._replace(data=spec.config)
    path = locate(weights) if weights else None
    return Job(
        method, variant, dataset, chosen, spec, tuple(evaluations), path, bool(backbone), (*notes,)
    )


def _fixed_by(
    start: Checkpoint, weights: str | Path, method: str, asked: dict[str, Any]
) -> dict[str, Any]:
    """The settings that given weights bring. Only `appearance` may be changed."""
    fixed = asdict(start.config) | start.data
    if method != start.method:
        raise InputError(f"{weights} holds {start.method}, not {method}.")
    if refused := set(asked) & set(fixed) - {"appearance"}:
        raise InputError(f"{min(refused)} cannot be changed: it is fixed by {weights}.")
    return fixed


def _settled(spec: Spec, notes: list[str]) -> Spec:
    """With the features and the detections that are at hand."""
    if names.is_prepared(spec.dataset):
        return spec
    from nmtree.prepare import sources  # a prepared file trains without its libraries

    config = sources.settled(spec.config, spec.dataset, spec.root)
    wanted = spec.config.features.split(" or ")
    lacking = " and ".join(wanted[: wanted.index(config.features)])
    if lacking and (wanted[0] not in FROM_FILES or spec.dataset in names.REFER):
        notes.append(f"The features {lacking} could not be had, so they are {config.features}.")
    return replace(spec, config=config)


def _parts(spec: Spec, with_generated: bool) -> list[Spec]:
    """A joint run is evaluated on each of its datasets, on the photos that are there."""
    from nmtree.data.catalog import Dataset  # a prepared file trains without the readers

    parts = list(names.JOINED)
    if with_generated:
        parts.append(names.RELATIONS)
        if Dataset(names.SMALL, spec.root).present() and Dataset(names.SMALL, spec.root).photos():
            parts.append(names.SMALL)
    return [_settled(replace(spec, dataset=part, training=False), []) for part in parts]


def _evaluations(spec: Spec, detected: bool, perturbed: bool, notes: list[str]) -> list[Spec]:
    """True boxes first, then detections, then perturbed expressions."""
    found = [spec]
    if spec.config.features == ONE_PASS and spec.dataset in names.ON_COCO:
        found = [replace(spec, training=False, regions=kind) for kind in ("gt_boxes", "gt")]
    further = replace(found[0], training=False)
    if detected and spec.dataset in (*names.REFER, names.SMALL, "nested_shapes"):
        from nmtree.prepare import sources  # a prepared file trains without its libraries

        if sources.can_detect(spec):
            found.append(replace(further, regions="det"))
        else:
            notes.append("MAttNet's dets.json or its det_feats are missing: no detected boxes.")
    has_claims = spec.dataset in (*names.REFER, names.RELATIONS, "nested_shapes")
    if perturbed and has_claims and not spec.preprocessing.evidence:
        any_tree = spec.preprocessing.parser == DEPENDENCY  # other trees have rules of their own
        kinds = [kind for kind in PERTURBATIONS if any_tree or kind != "random_trees"]
        found += [replace(further, perturbation=kind) for kind in kinds]
    return found
