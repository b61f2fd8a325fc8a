"""The files that a spec reads: where they are, whether they are there, and whether they changed."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from nmtree import language
from nmtree.config import ONE_PASS
from nmtree.data import glove, names
from nmtree.data.catalog import Dataset
from nmtree.errors import InputError
from nmtree.files import digest, stamp
from nmtree.prepare import fallback
from nmtree.prepare.spec import Spec
from nmtree.vision import mattnet
from nmtree.vision.hub import revision

VERSION = 4  # of preparation, readers and generators included

# `Dataset.fingerprint`, which looks at every photo, or a cache of it for many specs.
type OfFiles = Callable[[Dataset, bool], str]


def _existing(path: str | Path, setting: str) -> Path:
    if not Path(path).is_file():
        raise InputError(f"The setting {setting} names {path}, which does not exist.")
    return Path(path)


def json_beside(dataset: str) -> Path | None:
    table = Path(dataset)
    beside = [table.with_suffix(".json"), table.with_name("instances.json")]
    return next((path for path in beside if path.is_file() and names.is_file(dataset)), None)


def _candidate_file(spec: Spec) -> Path | None:
    """The COCO JSON that lists a table's candidates."""
    choice = spec.config.candidates
    if not names.is_file(spec.dataset) or choice in ("table", "detector"):
        return None
    if choice != "auto":
        return _existing(choice, "candidates (auto, table, detector or a file)")
    return json_beside(spec.dataset)


def dataset(spec: Spec) -> Dataset:
    scenes = 0
    if spec.dataset in names.GENERATED:
        scenes = spec.config.scenes
    elif spec.dataset in names.JOINTS:
        scenes = spec.config.held_out_photos
    return Dataset(spec.dataset, spec.root, scenes, _candidate_file(spec))


def with_mattnet(spec: Spec) -> tuple[Spec, dict[str, Path]]:
    """Settle "mattnet or ...": its files are used if they are there, with their detections."""
    first, _, other = spec.config.features.partition(" or ")
    if first != "mattnet":
        return spec, {}
    files = mattnet.locate(spec.root, spec.dataset)
    files = files if "ann_feats.h5" in files else {}
    if not files and not other:
        raise InputError(f"Cannot find MAttNet's features for {spec.dataset} under {spec.root}.")
    detector = str(files.get("masks.json") or files.get("dets.json") or spec.config.detector)
    config = replace(spec.config, features=first if files else other, detector=detector)
    return replace(spec, config=config), files


def can_detect(spec: Spec) -> bool:
    """MAttNet's features of detected boxes exist only as a file, for its own detections."""
    if not spec.config.features.startswith("mattnet"):
        return True
    files = mattnet.locate(spec.root, spec.dataset)
    return "ann_feats.h5" not in files or (
        "det_feats.h5" in files and bool({"dets.json", "masks.json"} & set(files))
    )


def detection_file(spec: Spec) -> Path | None:
    may_detect = spec.regions in ("det", "choices") or (
        names.is_file(spec.dataset) and spec.config.candidates in ("auto", "detector")
    )
    if may_detect and spec.config.detector.lower().endswith(".json"):
        return _existing(spec.config.detector, "detector")
    return None


def uses_photos(spec: Spec) -> bool:
    spec = with_mattnet(spec)[0]
    detecting = spec.regions in ("det", "choices") and not detection_file(spec)
    looking = bool(spec.preprocessing.networks(spec.config))
    return spec.config.features not in ("layout", "mattnet") or looking or detecting


def vector_file(spec: Spec) -> Path | None:
    if spec.config.vectors == "spacy":
        return None
    if spec.config.vectors != "glove":
        return _existing(spec.config.vectors, "vectors (glove, spacy or a file)")
    if path := glove.locate(spec.root):
        return path
    command = names.download_command(("glove",), spec.root, photos=False)
    raise InputError(f"Cannot find GloVe. Get it with: {command}")


@functools.lru_cache(maxsize=16)
def photo_counts(source: Dataset, _fingerprint: str = "") -> tuple[int, int]:
    """How many of a dataset's images have a photo, and how many images it has."""
    scenes = source.read().scenes
    return sum(scene.picture is not None for scene in scenes), len(scenes)


def _lacks_photos(source: Dataset, spec: Spec) -> bool:
    if not source.photos():
        return True
    if not spec.config.all_photos:
        return False
    found, needed = photo_counts(source, source.fingerprint(with_photos=True))
    return found < needed


def missing(specs: Iterable[Spec]) -> tuple[list[str], bool]:
    """What `nmtree download` would have to fetch, and whether with photos."""
    wanted: set[str] = set()
    photos = False
    for spec in set(specs):
        if spec.dataset not in names.GENERATED and not names.is_file(spec.dataset):
            source = dataset(spec)
            if not source.present() or (uses_photos(spec) and _lacks_photos(source, spec)):
                wanted.update(names.parts(spec.dataset))
                photos |= uses_photos(spec)
        if spec.config.vectors == "glove" and not glove.locate(spec.root):
            wanted.add("glove")
    return sorted(wanted), photos


def require(specs: list[Spec]) -> None:
    """Fail before any work is done, with one command that gets all that is missing."""
    wanted, photos = missing(specs)
    if wanted:
        root = specs[0].root
        where = f"under {root}" if root else "because neither --data nor NMTREE_DATA is set"
        command = names.download_command(tuple(wanted), root, photos)
        raise InputError(f"Data is missing {where}. Get it with: {command}")


def pretrained_models(spec: Spec) -> list[str]:
    config, found = spec.config, spec.preprocessing.networks(spec.config)
    if config.features == ONE_PASS:
        found.append(config.region_encoder)
    if spec.regions in ("det", "choices") and not detection_file(spec):
        found.append(config.detector)
    return found


def shares_refcocos_head(spec: Spec) -> bool:
    """coco_small does if a RefCOCO dataset is there, which has many more photos."""
    if spec.dataset == names.SMALL:
        return any(Dataset(name, spec.root).present() for name in names.REFER)
    return spec.dataset in names.ON_COCO


def head_fingerprint(spec: Spec, of_files: OfFiles = Dataset.fingerprint) -> str:
    """Of the photos that a region head is fitted on: the RefCOCO datasets', or its own."""
    found = [dataset(spec)]
    if shares_refcocos_head(spec):
        found = [each for name in names.REFER if (each := Dataset(name, spec.root)).present()]
    files = [of_files(each, True) for each in found]
    reading = spec.preprocessing.parser, spec.preprocessing.version, language.version()
    config = spec.config
    settings = config.tiles, bool(config.shared_size), config.training_photos
    return digest(files, revision(config.region_encoder), settings, reading)


def fingerprint(spec: Spec, of_files: OfFiles = Dataset.fingerprint) -> str:
    """Changes when the spec, its input files or this stage do."""
    source = of_files(dataset(spec), uses_photos(spec) or bool(spec.preprocessing.evidence))
    spec, files = with_mattnet(spec)
    paths = [*files.values(), vector_file(spec), detection_file(spec)]
    stamps = [stamp(path) for path in paths if path]
    fits_head = spec.config.features == ONE_PASS and spec.predictor is None
    models = [revision(name) for name in pretrained_models(spec)]
    further = (
        head_fingerprint(spec, of_files) if fits_head else None,
        models,
        fallback.has_failed(spec.config.features),
    )
    return digest(VERSION, language.spacy_vector_source(), spec.digest(), source, stamps, further)
