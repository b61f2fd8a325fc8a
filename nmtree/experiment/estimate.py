"""`--dry-run`: the runs of a study, and the data, time and disk that they need."""

import timeit
from dataclasses import replace

import torch

from nmtree.config import ONE_PASS
from nmtree.data import names, refer
from nmtree.data.download import PHOTO_BYTES
from nmtree.experiment.cache import RunCache
from nmtree.experiment.plan import Job, Plan
from nmtree.experiment.timing import training_seconds
from nmtree.prepare import fallback, sources
from nmtree.prepare.spec import Spec
from nmtree.runtime import default_device, device_name, threads, usable_cores
from nmtree.vision.hub import has_fast_bfloat16

# Photos, and regions a photo, of the complete datasets. The RefCOCO datasets share 30,956 photos.
_SIZES = {"coco": (30_956, 10), "visual_genome": (87_398, 35), "visual7w": (25_733, 30)}
_FEATURE_SIZES = {"vgg16": 4608, "siglip": 768, ONE_PASS: 6 * 768, "layout": 0, "pixels": 0}
_CNN_SIZE = 3072
_GLOVE_BYTES = 2.2e9
# In GFLOP: a picture through SigLIP 2, and a photo through DETR and through SAM.
_PICTURE, _DETECTION, _MASKS = 36, 70, 2000
_EFFICIENCY = 0.75  # the part of a large product's rate that the networks reach
_EVALUATED = 0.2  # the share of the photos that a split evaluates on


def _features(job: Job) -> str:
    """Of "A or B", the one that the run would have."""
    first, _, other = sources.with_mattnet(job.training)[0].config.features.partition(" or ")
    return other if other and fallback.has_failed(job.settings.data.features) else first


def _line(job: Job, state: str) -> str:
    train = job.settings.train
    length = f"{train.max_steps:,} steps" if train.max_steps else f"{train.epochs} epochs"
    return f"  {job.label:<58} {_features(job):<18} {length:<14} {state}"


def _family(job: Job) -> str:
    return "coco" if names.parts(job.dataset)[0] in names.REFER else job.dataset


def _core_rate(half: bool) -> float:
    """GFLOP a second that a network gets from one core of this machine."""
    dtype = torch.bfloat16 if half and has_fast_bfloat16(torch.device("cpu")) else torch.float32
    square = torch.ones(768, 768, dtype=dtype)
    with threads(1):
        seconds = min(timeit.repeat(lambda: square @ square, number=1, repeat=8))
    return _EFFICIENCY * 2 * 768**3 / seconds / 1e9


def _evidence_cost(photos: int, specs: list[Spec]) -> tuple[float, float]:
    """GFLOP and bytes. The specs share their caches, so the dearest one counts."""
    return 0, 0


def _time(jobs: list[Job], plan: Plan) -> list[str]:
    """Of the one-pass profiles on a CPU, where nearly all of it goes by the number of photos."""
    own = [job for job in jobs if job.settings.data.features == ONE_PASS and _family(job) == "coco"]
    if not own or default_device().type != "cpu":
        return []
    specs, tiles = [spec for job in own for spec in job.specs], own[0].settings.data.tiles
    pictures = _PICTURE * (1 + tiles**2 if tiles > 1 else 1)
    detection = _DETECTION if any(spec.regions == "det" for spec in specs) else 0
    cores, rate, half_rate = min(2, usable_cores()), _core_rate(half=False), _core_rate(half=True)

    def hours(photos: int) -> float:
        half = pictures * photos + _evidence_cost(photos, specs)[0]
        return (half / half_rate + detection * _EVALUATED * photos / rate) / cores / 3600

    whole, here = _SIZES["coco"][0], len(refer.find_photos("", plan.root)) if plan.root else 0
    encoding = f"{hours(whole):.1f} hours to encode all {whole:,} photos"
    if 0 < here < whole:
        encoding += f", or {hours(here):.1f} for the {here:,} that are here"
    return [
        f"Time, roughly, on {cores} cores of this machine: {encoding}; "
        f"and {_MASKS / rate / cores:.0f} s for each evaluation photo that has true masks."
    ]


def _needs(jobs: list[Job]) -> list[str]:
    specs = [spec for job in jobs for spec in job.specs]
    pictured = {_family(job) for job in jobs if any(map(sources.uses_photos, job.specs))}
    photos = sum(_SIZES[family][0] for family in pictured & set(_SIZES))
    features = {(_family(job), _features(job)) for job in jobs}
    stored = sum(
        2 * _SIZES[family][0] * _SIZES[family][1] * _FEATURE_SIZES.get(name, _CNN_SIZE)
        for family, name in features
        if family in _SIZES
    )
    models = [job.settings.model for job in jobs]
    stored += round(_evidence_cost(photos, specs)[1])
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
    seconds = {
        job: training_seconds(job, _FEATURE_SIZES.get(_features(job), _CNN_SIZE))
        for job in jobs
        if not cache.finished(job)
    }
    states = {job: f"to run, {own / 3600:.2f} hours" for job, own in seconds.items()}
    lines = [_line(job, states.get(job, "finished")) for job in jobs]
    if seconds:
        with threads(jobs[0].settings.train.threads):
            where = device_name()
        lines.append(
            f"Training takes about {sum(seconds.values()) / 3600:.1f} hours in one process, by a "
            f"few timed steps on {where}. Processes (--jobs) share that."
        )
    if any(
        job.settings.data.features.startswith("mattnet or") and _features(job) != "mattnet"
        for job in jobs
    ):
        lines.append("MAttNet's features were not found; docs/data.md says where they come from.")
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
    return "\n".join([*lines, *_needs(jobs), *_time(jobs, plan)])
