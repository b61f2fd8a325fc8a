"""`--dry-run`: the runs of a study, and the data and disk that they need."""

from dataclasses import replace

from nmtree.data import names
from nmtree.data.download import PHOTO_BYTES
from nmtree.experiment.cache import RunCache
from nmtree.experiment.plan import Job, Plan
from nmtree.preparation import sources

# Photos, and regions a photo, of the complete datasets. The RefCOCO datasets share 30,956 photos.
_SIZES = {"coco": (30_956, 10), "visual_genome": (87_398, 35), "visual7w": (25_733, 30)}
_FEATURE_SIZES = {"vgg16": 4608, "siglip": 768, "layout": 0, "pixels": 0}
_GLOVE_BYTES = 2.2e9


def _line(job: Job, state: str) -> str:
    data, _, train = job.settings
    length = f"{train.max_steps:,} steps" if train.max_steps else f"{train.epochs} epochs"
    return f"  {job.label:<58} {data.features:<18} {length:<14} {state}"


def _family(job: Job) -> str:
    return "coco" if names.parts(job.dataset)[0] in names.REFER else job.dataset


def _needs(jobs: list[Job]) -> list[str]:
    specs = [spec for job in jobs for spec in job.specs]
    pictured = {_family(job) for job in jobs if any(map(sources.uses_photos, job.specs))}
    photos = sum(_SIZES[family][0] for family in pictured & set(_SIZES))
    features = {(_family(job), job.settings.data.features.split()[-1]) for job in jobs}
    stored = sum(
        2 * _SIZES[family][0] * _SIZES[family][1] * _FEATURE_SIZES.get(name, 3072)
        for family, name in features
        if family in _SIZES
    )
    models = [job.settings.model for job in jobs]
    checkpoints = sum(4 * (10_000 * m.word_size + 30 * m.hidden_size**2) for m in models)
    data = sorted({part for spec in specs for part in names.parts(names.short(spec.dataset))})
    downloads = float(photos * PHOTO_BYTES)
    if any(spec.config.vectors == "glove" for spec in specs):
        data.append("GloVe")
        downloads += _GLOVE_BYTES
    if photos:
        data.append(f"{photos:,} photos")
    return [
        f"Data: {', '.join(data)}",
        f"Disk, roughly, beside the annotations: {downloads / 1e9:.1f} GB of photos and vectors, "
        f"{stored / 1e9:.1f} GB of features and {checkpoints / 1e9:.1f} GB of checkpoints.",
    ]


def dry_run(plan: Plan) -> str:
    jobs, cache = plan.jobs(), RunCache()
    lines = [_line(job, "finished" if cache.finished(job) else "to run") for job in jobs]
    absent = [name for name in plan.profile.optional if name not in plan.datasets]
    if absent and plan.named_datasets is None:
        lines += [_line(job, "skipped") for job in replace(plan, named_datasets=(*absent,)).jobs()]
        lines.append(f"Optional, and skipped while missing: {', '.join(absent)}")
    wanted, with_photos = sources.missing(spec for job in jobs for spec in job.specs)
    if wanted:
        command = names.download_command(tuple(wanted), plan.root, with_photos)
        lines.append(f"Missing. Get it with: {command}")
    else:
        lines.append("The annotations are all there.")
    return "\n".join([*lines, *_needs(jobs)])
