"""`--dry-run`: the runs of a study, and the data and disk that they need."""

from nmtree.config import BY_SENTENCE, ONE_PASS
from nmtree.data import names
from nmtree.data.download import PHOTO_BYTES
from nmtree.experiment import Study, runner
from nmtree.experiment.plan import Job, keyed, unprepared
from nmtree.prepare import sources

_FEATURE_SIZES = {"vgg16": 4608, "siglip": 768, ONE_PASS: 6 * 768, "layout": 0, "pixels": 0}
_CNN_SIZE = 3072
_GLOVE_BYTES = 2.2e9
_PROPOSALS = 300  # for each photo of Visual7W, from a file, as in CMN's paper


def _disk(jobs: list[Job]) -> str:
    photos, features = {}, dict[tuple, int]()
    for spec in unprepared(jobs):
        name, kind = spec.dataset, spec.config.features
        if name in names.GENERATED or names.is_file(name):
            continue
        if names.parts(name)[0] in names.REFER:  # they have most photos in common
            name = names.JOINT_PEOPLE
        images, regions = sources.Dataset(name).entry.size
        if spec.regions == "choices" and sources.detection_file(spec):
            regions += _PROPOSALS
        if kind in BY_SENTENCE and (file := sources.feature_file(spec)):
            features[file, kind] = file.stat().st_size // 2
        else:
            size = 2 * images * regions * _FEATURE_SIZES.get(kind, _CNN_SIZE)
            features[name, kind] = max(size, features.get((name, kind), 0))
        if sources.uses_photos(spec):
            photos[name] = images
    count, models = sum(photos.values()), [job.settings.model for job in jobs]
    vectors = _GLOVE_BYTES * any(job.settings.data.vectors == "glove" for job in jobs)
    checkpoints = sum(4 * (10_000 * m.word_size + 30 * m.hidden_size**2) for m in models)
    return (
        f"Disk, roughly, beside the annotations: {(vectors + count * PHOTO_BYTES) / 1e9:.1f} GB of "
        f"word vectors and {count:,} photos, {sum(features.values()) / 1e9:.1f} GB of features and "
        f"{checkpoints / 1e9:.1f} GB of checkpoints."
    )


def dry_run(study: Study) -> None:
    jobs = [*keyed(study.jobs())]
    absent = [name for name in study.profile.optional if name not in study.datasets]
    skipped = [] if study.is_named else study.select(datasets=absent).jobs()
    print(study)
    for job in jobs + skipped:
        state = "finished" if runner.is_finished(job) else "to run"
        if job.dataset in absent:
            state = "skipped: optional, and its data is missing"
        train = job.settings.train
        length = f"{train.max_steps:,} steps" if train.max_steps else f"{train.epochs} epochs"
        print(f"  {job.label:<58} {job.settings.data.features:<10} {length:<14} {state}")
    notes = dict.fromkeys(note for job in jobs for note in job.notes)
    print(*notes, runner.missing_data(jobs) or "The data is all there.", _disk(jobs), sep="\n")
