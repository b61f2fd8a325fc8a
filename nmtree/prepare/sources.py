"""The files that a spec reads: where they are, whether they are there, and whether they changed."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path

from nmtree import language
from nmtree.config import BY_SENTENCE, FROM_FILES, ONE_PASS, PATHS, DataConfig
from nmtree.data import glove, names
from nmtree.data.catalog import Dataset
from nmtree.errors import InputError
from nmtree.files import digest, file_digest
from nmtree.prepare.spec import Spec
from nmtree.vision import features, mattnet
from nmtree.vision.hub import revision

VERSION = 5  # of preparation, readers and generators included


def _existing(path: str, setting: str) -> Path:
    if not Path(path).is_file():
        raise InputError(f"The setting {setting} names {path}, which does not exist.")
    return Path(path)


def json_beside(dataset: str) -> Path | None:
    table = Path(dataset)
    beside = [table.with_suffix(".json"), table.with_name("instances.json")]
    return next((path for path in beside if path.is_file() and names.is_file(dataset)), None)


def dataset(spec: Spec) -> Dataset:
    name, config = spec.dataset, spec.config
    scenes, listed = 0, None
    if name in names.GENERATED:
        scenes = config.scenes
    elif name in names.JOINTS:
        scenes = config.held_out_photos
    elif config.candidates == "auto":
        listed = json_beside(name)
    elif names.is_file(name) and config.candidates not in ("table", "detector"):
        listed = _existing(config.candidates, "candidates (auto, table, detector or a file)")
    return Dataset(name, spec.root, scenes, listed)


def learned_from(spec: Spec) -> list[Dataset]:
    """Its own dataset, and under `joint_training` the others that it borrows expressions from.

    Google's split borrows none, since most of its val lies on the others' training images.
    """
    borrows = spec.config.joint_training and spec.training and spec.dataset == "refcocog"
    others = (Dataset(name, spec.root) for name in ("refcoco", "refcoco+") if borrows)
    return [dataset(spec), *filter(Dataset.present, others)]


def feature_file(spec: Spec) -> Path | None:
    """That of its kind of regions, if its features come from a file and that is there."""
    name, folder = spec.config.features, names.CATALOG["mattnet"].get(spec.dataset)
    if name in BY_SENTENCE and spec.root:
        return next(spec.root.glob(f"feats/{folder}/{name}_{spec.regions}_feats.pth"), None)
    end = "det_feats.h5" if spec.regions == "det" else "ann_feats.h5"
    return mattnet.locate(spec.root, spec.dataset).get(end) if name == "mattnet" else None


def settled(spec: Spec) -> Spec:
    """With the first of the features "A or B" that can be had, and the papers' own detections."""
    wanted = spec.config.features.split(" or ")
    for name in wanted:
        own = replace(spec, config=replace(spec.config, features=name))
        if feature_file(own) or (name != wanted[-1] and features.is_available(name, own.config)):
            break
    else:
        if name in FROM_FILES:
            raise InputError(
                f"Cannot find MAttNet's features, {name}, for {spec.dataset} in {spec.root}."
            )
    files = mattnet.locate(spec.root, spec.dataset)
    detections = files.get("masks.json") or files.get("dets.json")
    if detections and (name in FROM_FILES or own.config.detector == DataConfig.detector):
        return replace(own, config=replace(own.config, detector=str(detections)))
    return own


def can_detect(spec: Spec) -> bool:
    """Features from a file exist only for the detections that they were made with."""
    return spec.config.features not in FROM_FILES or bool(
        feature_file(replace(spec, regions="det")) and spec.config.detector.endswith(".json")
    )


def _may_detect(spec: Spec) -> bool:
    return spec.regions in ("det", "choices") or (
        names.is_file(spec.dataset) and spec.config.candidates in ("auto", "detector")
    )


def detection_file(spec: Spec) -> Path | None:
    if _may_detect(spec) and spec.config.detector.lower().endswith(".json"):
        return _existing(spec.config.detector, "detector")
    return None


def vector_file(spec: Spec) -> Path | None:
    """None for spaCy's vectors, and if GloVe is missing."""
    if spec.config.vectors == "glove":
        return glove.locate(spec.root)
    if spec.config.vectors != "spacy":
        return _existing(spec.config.vectors, "vectors (glove, spacy or a file)")
    return None


def pretrained_models(spec: Spec) -> list[str]:
    config = spec.config
    found = spec.preprocessing.networks(config)
    if config.features.startswith(("siglip", "hf:")):
        found.append(features.repository(config.features, config))
    if spec.regions in ("det", "choices") and not detection_file(spec):
        found.append(config.detector)
    return found


def networks(spec: Spec) -> set[str]:
    """All that its preparation may want from the hub."""
    config = spec.config
    found = {features.repository(config.features, config), *spec.preprocessing.networks(config)}
    if _may_detect(spec) and spec.dataset not in names.GENERATED:
        found |= {config.detector, config.segmenter}
    return {name for name in found if name and not Path(name).expanduser().exists()}


def uses_photos(spec: Spec) -> bool:
    return spec.config.features not in ("layout", *FROM_FILES) or bool(pretrained_models(spec))


def missing(specs: Iterable[Spec]) -> tuple[list[str], Path | None, bool]:
    """What to download, into which data root, and whether with its photos."""
    wanted, photos, root = set[str](), False, None
    for source, needs_photos, all_photos, vectors in {
        (dataset(spec), uses_photos(spec), spec.config.all_photos, spec.config.vectors)
        for spec in specs
    }:
        root = source.root
        if not names.is_file(source.name) and (
            not source.present() or (needs_photos and source.lacks_photos(all_photos))
        ):
            wanted.update(names.parts(source.name))
            photos |= needs_photos
        if vectors == "glove" and not glove.locate(root):
            wanted.add("glove")
    return sorted(wanted), root, photos


def of_the_head(spec: Spec) -> list[Dataset]:
    """Those whose photos a region head is fitted on: on COCO, all the RefCOCO datasets at hand."""
    family = (Dataset(name, spec.root) for name in names.REFER if spec.dataset in names.ON_COCO)
    return [*filter(Dataset.present, family)] or [dataset(spec)]


def head_fingerprint(spec: Spec, of_files: Callable = Dataset.fingerprint) -> str:
    config, steps = spec.config, spec.preprocessing
    return digest(
        [of_files(each, True) for each in of_the_head(spec)],
        [revision(config.region_encoder), config.tiles, config.training_photos],
        [bool(config.shared_size), steps.parser, steps.version, language.version()],
    )


def fingerprints(specs: Iterable[Spec]) -> dict[Spec, str]:
    """Each changes with the spec, its files' content and this stage, but not with their place.

    A spec whose files are missing has none.
    """
    of_files, found = functools.cache(Dataset.fingerprint), {}
    for spec in specs:
        config, steps = spec.config, spec.preprocessing
        if not dataset(spec).present() or (
            config.vectors == "glove" and not glove.locate(spec.root)
        ):
            continue
        files = [vector_file(spec), detection_file(spec), feature_file(spec)]
        if config.features == "mattnet":
            files += mattnet.locate(spec.root, spec.dataset).values()
        file_settings = [name for name in PATHS if names.is_file(getattr(config, name))]
        with_photos = uses_photos(spec) or bool(steps.evidence) or config.joint_training
        fits_head = config.features == ONE_PASS and spec.predictor is None
        found[spec] = digest(
            [VERSION, language.version(), language.spacy_vector_source()],
            [names.short(spec.dataset), spec.regions, spec.training, spec.perturbation],
            asdict(config) | {name: names.short(getattr(config, name)) for name in file_settings},
            [steps.parser, steps.evidence, steps.version],
            *(of_files(each, with_photos) for each in learned_from(spec)),
            [file_digest(path) for path in files if path],
            [revision(name) for name in pretrained_models(spec)],
            head_fingerprint(spec, of_files) if fits_head else None,
            spec.predictor and spec.predictor.digest(),
        )
    return found
