"""`--dry-run`: the runs of a study, and the data and disk that they need."""

from nmtree.config import BY_SENTENCE, ONE_PASS
from nmtree.data import names
from nmtree.data.catalog import Dataset
from nmtree.data.download import PHOTO_BYTES
from nmtree.experiment import Study, runner
from nmtree.experiment.plan import Job, keyed, unprepared
from nmtree.prepare import sources

_FEATURE_SIZES = {"vgg16": 4608, "siglip": 768, ONE_PASS: 6 * 768, "layout": 0, "pixels": 0}
_CNN_SIZE = 3072
_GLOVE_BYTES = 2.2e9
_PROPOSALS = 300  # for each photo of Visual7W, from a file, as in CMN's paper


def _line(job: Job, state: str) -> str:
    train = job.settings.train
    length = f"{train.max_steps:,} steps" if train.max_steps else f"{train.epochs} epochs"
    return f"  {job.label:<58} {job.settings.data.features:<10} {length:<14} {state}"


def _disk(jobs: list[Job]) -> str:
    photos: dict = {}
    features: dict = {}
    for spec in unprepared(jobs):
        if spec.dataset not in names.GENERATED and not names.is_file(spec.dataset):
            images, regions = sources.dataset(spec).entry.size
            if spec.regions == "choices" and sources.detection_file(spec):
                regions += _PROPOSALS
            shared = spec.dataset
            if names.parts(shared)[0] in names.REFER:  # they have most photos in common
                shared = names.JOINT_PEOPLE
                images, regions = Dataset(shared).entry.size
            size = 2 * images * regions * _FEATURE_SIZES.get(spec.config.features, _CNN_SIZE)
            key = shared, spec.config.features
            if spec.config.features in BY_SENTENCE and (file := sources.feature_file(spec)):
                key, size = (spec.dataset, file.name), file.stat().st_size // 2
            features[key] = max(size, features.get(key, 0))
            if sources.uses_photos(spec):
                photos[shared] = max(images, photos.get(shared, 0))
    downloads = sum(photos.values()) * PHOTO_BYTES
    downloads += _GLOVE_BYTES * any(job.settings.data.vectors == "glove" for job in jobs)
    models = [job.settings.model for job in jobs]
    checkpoints = sum(4 * (10_000 * m.word_size + 30 * m.hidden_size**2) for m in models)
    return (
        f"Disk, roughly, beside the annotations: {downloads / 1e9:.1f} GB of word vectors and "
        f"{sum(photos.values()):,} photos, {sum(features.values()) / 1e9:.1f} GB of features and "
        f"{checkpoints / 1e9:.1f} GB of checkpoints."
    )


def dry_run(study: Study) -> str:
    jobs = keyed(study.jobs())
    lines = [_line(job, "finished" if runner.is_finished(job) else "to run") for job in jobs]
    absent = [name for name in study.profile.optional if name not in study.datasets]
    if absent and not study.is_named:
        lines += [_line(job, "skipped") for job in study.select(datasets=absent).jobs()]
        lines.append(f"Optional, and skipped while missing: {', '.join(absent)}")
    lines += dict.fromkeys(note for job in jobs for note in job.notes)
    command = runner.missing_data(jobs)
    lines.append(f"Missing. Get it with: {command}" if command else "The data is all there.")
    return "\n".join([*lines, _disk(jobs)])
