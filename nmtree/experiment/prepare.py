"""Preparing a dataset: read it, choose its regions, parse it, describe its regions, store it."""

import functools
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nmtree._files import digest, stamp, work_dir
from nmtree._store import Store
from nmtree.data import names
from nmtree.data.catalog import Dataset
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.experiment import candidates, encode
from nmtree.experiment.prepared import Prepared
from nmtree.experiment.spec import Spec
from nmtree.language import parse, vocabulary
from nmtree.vision import features, mattnet
from nmtree.vision.cached import Passes
from nmtree.vision.labeller import Labeller, fit_labeller

VERSION = 1  # of this stage, readers and generators included


def dataset(spec: Spec) -> Dataset:
    config, listed = spec.config, None
    if names.is_file(spec.dataset) and config.candidates not in ("table", "detector"):
        table = Path(spec.dataset)
        beside = [table.with_suffix(".json"), table.with_name("instances.json")]
        listed = next((path for path in beside if path.is_file()), None)
        if config.candidates != "auto":
            listed = _existing(config.candidates, "candidates (auto, table, detector or a file)")
    scenes = config.scenes if spec.dataset in names.GENERATED else 0
    scenes = config.held_out_photos if spec.dataset in (names.JOINT, names.HELD_OUT) else scenes
    return Dataset(spec.dataset, spec.root, scenes, listed)


def _existing(path: str | Path, setting: str) -> Path:
    if not Path(path).is_file():
        raise InputError(f"The setting {setting} names {path}, which does not exist.")
    return Path(path)


def _resolved(spec: Spec) -> tuple[Spec, dict[str, Path]]:
    """Settle "mattnet or ...": its files are used if they are there, with their detections."""
    first, _, other = spec.config.features.partition(" or ")
    if first != "mattnet":
        return spec, {}
    files = mattnet.locate(spec.root, spec.dataset)
    if not files and not other:
        raise InputError(f"Cannot find MAttNet's features for {spec.dataset} under {spec.root}.")
    detector = str(files.get("masks.json") or files.get("dets.json") or spec.config.detector)
    config = replace(spec.config, features=first if files else other, detector=detector)
    return replace(spec, config=config), files


def uses_photos(spec: Spec) -> bool:
    config = _resolved(spec)[0].config
    detecting = spec.regions in ("det", "choices") and not config.detector.lower().endswith(".json")
    return config.features not in ("layout", "mattnet") or spec.appearance or detecting


def vector_file(spec: Spec) -> Path | None:
    if spec.config.vectors == "spacy":
        return None
    if spec.config.vectors != "glove":
        return _existing(spec.config.vectors, "vectors (glove, spacy or a file)")
    if path := vocabulary.locate_glove(spec.root):
        return path
    command = names.download_command(("glove",), spec.root, photos=False)
    raise InputError(f"Cannot find GloVe. Get it with: {command}")


def missing(specs: list[Spec]) -> tuple[list[str], bool]:
    """What `nmtree download` would have to fetch, and whether with photos."""
    wanted: list[str] = []
    photos = False
    for spec in {(s.dataset, s.config.vectors, uses_photos(s)): s for s in specs}.values():
        if spec.dataset not in names.GENERATED and not names.is_file(spec.dataset):
            source = dataset(spec)
            if not source.present() or (uses_photos(spec) and not source.photos()):
                wanted += names.parts(spec.dataset)
                photos |= uses_photos(spec)
        if spec.config.vectors == "glove" and not vocabulary.locate_glove(spec.root):
            wanted.append("glove")
    return sorted(set(wanted)), photos


def require(specs: list[Spec]) -> None:
    wanted, photos = missing(specs)
    if wanted:
        root = specs[0].root
        where = f"under {root}" if root else "because neither --data nor NMTREE_DATA is set"
        command = names.download_command(tuple(wanted), root, photos)
        raise InputError(f"Data is missing {where}. Get it with: {command}")


def fingerprint(spec: Spec) -> str:
    """Changes when the spec, its input files or this stage do."""
    source = dataset(spec).fingerprint(uses_photos(spec))
    spec, files = _resolved(spec)
    paths = [*files.values(), vector_file(spec)]
    if spec.regions in ("det", "choices") and spec.config.detector.lower().endswith(".json"):
        paths.append(_existing(spec.config.detector, "detector"))
    stamps = [stamp(path) for path in paths if path]
    return digest(VERSION, parse.version(), spec.digest(), source, stamps)


@dataclass
class Selection:
    """The scenes of a spec as a model will meet them."""

    scenes: list[Scene]
    regions: str
    official: dict[str, int]
    notes: list[str]
    truth: dict[str, np.ndarray] = field(default_factory=dict)


def _photographed(scenes: list[Scene], spec: Spec, notes: list[str]) -> list[Scene]:
    kept = [scene for scene in scenes if scene.picture]
    if not kept or (spec.config.all_photos and len(kept) < len(scenes)):
        raise InputError(
            f"{len(scenes) - len(kept):,} of the {len(scenes):,} photos of {spec.dataset} are "
            f"missing. Get them with: {dataset(spec).download_command(photos=True)}"
        )
    files = [(s.picture, (s.width, s.height)) for s in kept if isinstance(s.picture, PhotoFile)]
    if files and spec.regions == "gt" and spec.training:
        scaled = sum(photo.size() != size for photo, size in files)
        notes.append(
            f"{len(kept):,} of {len(scenes):,} photos were found; "
            f"{scaled:,} were scaled to the size of their annotation."
        )
    return kept


def select(spec: Spec, passes: Passes) -> Selection:
    spec, source = _resolved(spec)[0], dataset(spec).read()
    config, scenes = spec.config, source.scenes
    result = Selection([], spec.regions, source.official, list(source.notes))
    if not spec.training:
        said = [tuple(e for e in s.expressions if e.split not in names.LEARNING) for s in scenes]
        scenes = [replace(s, expressions=e) for s, e in zip(scenes, said, strict=True) if e]
    if not scenes:
        raise InputError(f"{spec.dataset} has no expression to evaluate on.")
    if uses_photos(spec):
        scenes = _photographed(scenes, spec, result.notes)
    if names.is_file(spec.dataset):
        listed, alone = dataset(spec).candidates, all(len(s.regions) == 1 for s in scenes)
        if config.candidates == "detector" or (
            config.candidates == "auto" and alone and not listed
        ):
            result.regions = "det"
        else:
            origin = f"the boxes in {listed.name}" if listed else "the table's boxes on each photo"
            result.notes.append(f"Candidates are {origin}.")

    if result.regions in ("det", "choices"):
        found, origin = candidates.detect(scenes, config, source.categories, passes)
        if result.regions == "det":
            result.truth = candidates.truth_arrays(scenes, found)
            result.notes.append(f"Detected candidates come from {origin}.")
        else:
            result.notes.append(
                f"Object candidates come from {origin}; the paper had 300 of an RPN."
            )
        change = candidates.on_detections if result.truth else candidates.with_proposals
        scenes = list(map(change, scenes, found))
    if spec.regions == "gt_boxes":
        blank = [replace(s.regions, labels=("",) * len(s.regions)) for s in scenes]
        scenes = [replace(s, regions=r) for s, r in zip(scenes, blank, strict=True)]
    if spec.labeller:
        scenes, predicted = encode.with_labels(scenes, spec.labeller, config.image_text, passes)
        if predicted and result.regions == "gt":
            result.regions = "gt_boxes"
            result.notes.append(f"{predicted:,} missing or unknown labels were predicted.")
    result.scenes = scenes
    return result


def _describe(spec: Spec, chosen: Selection, passes: Passes) -> tuple[str, features.Features]:
    spec, files = _resolved(spec)
    name, _, fallback = spec.config.features.partition(" or ")
    if name == "mattnet":
        return name, mattnet.import_features(files, chosen.scenes, chosen.regions == "det")
    try:
        return name, features.describe(name, spec.config, chosen.scenes, passes)
    except InputError as error:
        if not fallback:
            raise
        chosen.notes.append(f"{name} could not be loaded, so the features are {fallback}.")
        print(error, chosen.notes[-1], file=sys.stderr)
        return fallback, features.describe(fallback, spec.config, chosen.scenes, passes)


def _build(spec: Spec) -> Prepared:
    passes = Passes()
    chosen = select(spec, passes)
    name, described = _describe(spec, chosen, passes)
    trees = encode.parse_scenes(chosen.scenes, passes, spec.probe)
    prepared = encode.encode(chosen.scenes, trees, described)
    prepared.arrays |= chosen.truth
    if spec.appearance:
        prepared.arrays |= encode.likenesses(chosen.scenes, trees, spec.config.image_text, passes)
    if spec.training:
        words, file = prepared.about["symbols"]["word"], vector_file(spec)
        vectors = vocabulary.glove_vectors(file, words) if file else vocabulary.spacy_vectors(words)
        prepared.arrays["vectors"] = vectors.astype(np.float16)
    prepared.about |= {
        "dataset": names.short(spec.dataset),
        "features": name,
        "regions": chosen.regions,
        "probe": spec.probe,
        "official": chosen.official,
        "notes": chosen.notes,
    }
    return prepared


def prepare(spec: Spec) -> Path:
    """The spec's prepared file, made if it is missing. Ranks that call this share the work."""
    parts = Path(spec.dataset).stem, spec.probe or spec.regions, fingerprint(spec)[:10]
    path = work_dir() / "prepared" / f"{'-'.join(parts)}.h5"
    if not path.exists():
        _build(spec).save(path)
    return path


def labeller(held_out: Spec) -> Labeller:
    """A classifier of crops into the dataset's categories, fitted on its held-out photos."""
    return _labeller(held_out, fingerprint(held_out), work_dir())


@functools.cache
def _labeller(spec: Spec, key: str, _work: Path) -> Labeller:
    passes, model, source = Passes(), spec.config.image_text, dataset(spec).read()
    categories = sorted(source.categories.values())

    def fit(_: object) -> list[np.ndarray]:
        store, keys = passes.crops(model, source.scenes)
        prompts = passes.texts(model, [f"a photo of a {name}" for name in categories])
        labels = [label for scene in source.scenes for label in scene.regions.labels]
        return [fit_labeller(categories, prompts, np.concatenate(store.read(keys)), labels)]

    fitted = Store.named("labeller", 1, model)
    fitted.fill({key: None}, fit)
    return Labeller(tuple(categories), fitted.read([key])[0])
