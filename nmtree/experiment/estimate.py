"""`--dry-run`: the runs of a study, and the data and disk that they need."""

from copy import copy

from nmtree.data import names
from nmtree.data.download import PHOTO_BYTES
from nmtree.experiment import prepare
from nmtree.experiment.study import Study

# Photos, and regions a photo, of the complete datasets. The RefCOCO datasets share 30,956 photos.
_SIZES = {"coco": (30_956, 10), "visual_genome": (87_398, 35), "visual7w": (25_733, 30)}
_FEATURE_SIZES = {"vgg16": 4608, "siglip": 768, "layout": 0, "pixels": 0}
_GLOVE_BYTES = 2.2e9


def dry_run(study: Study) -> str:
    absent = [] if study._dataset else sorted(set(study._profile.optional) - set(study._datasets))
    study = copy(study)
    study._datasets = [*study._datasets, *absent]
    vars(study).pop("_jobs", None)
    lines, checkpoints, features = [], 0.0, {}
    for job in study._jobs:
        data, model, train = job.settings
        length = f"{train.max_steps:,} steps" if train.max_steps else f"{train.epochs} epochs"
        state = "finished" if study._finished(job) else "to run"
        state = "skipped" if job.dataset in absent else state
        lines.append(f"  {job.label:<58} {data.features:<18} {length:<14} {state}")
        checkpoints += 4 * (10_000 * model.word_size + 30 * model.hidden_size**2)
        family = "coco" if names.parts(job.dataset)[0] in names.REFER else job.dataset
        features[family, data.features.split()[-1]] = _SIZES.get(family, (0, 0))

    specs = study._all_specs()
    wanted, with_photos = prepare.missing(specs)
    pictured = any(map(prepare.uses_photos, specs))
    photos = (
        sum({family: count for (family, _), (count, _) in features.items()}.values()) * pictured
    )
    stored = sum(
        2 * n * k * _FEATURE_SIZES.get(name, 3072) for (_, name), (n, k) in features.items()
    )
    glove = any(spec.config.vectors == "glove" for spec in specs)
    needs = sorted({part for spec in specs for part in names.parts(names.short(spec.dataset))})
    command = names.download_command(tuple(wanted), study._root, with_photos)
    return "\n".join(
        [
            f"{study}",
            *lines,
            f"Data: {', '.join(needs + ['GloVe'] * glove + [f'{photos:,} photos'] * pictured)}",
            f"Missing. Get it with: {command}" if wanted else "The annotations are all there.",
            *[f"Optional, and skipped while missing: {', '.join(absent)}"] * bool(absent),
            "Disk, roughly, beside the annotations: "
            f"{(photos * PHOTO_BYTES + glove * _GLOVE_BYTES) / 1e9:.1f} GB of photos and vectors, "
            f"{stored / 1e9:.1f} GB of features and {checkpoints / 1e9:.1f} GB of checkpoints.",
        ]
    )
