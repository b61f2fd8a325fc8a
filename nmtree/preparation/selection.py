"""The scenes of a spec as a model will meet them: which expressions, and which candidates."""

from dataclasses import dataclass, replace

from nmtree.data import names
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Scene, Source
from nmtree.errors import InputError
from nmtree.preparation import candidates, categories, sources
from nmtree.preparation.spec import Spec
from nmtree.vision.encoders import Encoders


@dataclass
class Selection:
    scenes: list[Scene]
    annotated: list[Scene]  # the same, with their true boxes and categories
    regions: str
    official: dict[str, int]
    notes: list[str]
    overlaps: candidates.Overlaps | None = None  # of detections with the truth


def _evaluation_only(scenes: list[Scene]) -> list[Scene]:
    kept = []
    for scene in scenes:
        if expressions := tuple(e for e in scene.expressions if e.split not in names.LEARNING):
            kept.append(replace(scene, expressions=expressions))
    return kept


def _photographed(scenes: list[Scene], spec: Spec, notes: list[str]) -> list[Scene]:
    kept = [scene for scene in scenes if scene.picture]
    if not kept or (spec.config.all_photos and len(kept) < len(scenes)):
        raise InputError(
            f"{len(scenes) - len(kept):,} of the {len(scenes):,} photos of {spec.dataset} are "
            f"missing. Get them with: {sources.dataset(spec).download_command(photos=True)}"
        )
    files = [(s.picture, (s.width, s.height)) for s in kept if isinstance(s.picture, PhotoFile)]
    if files and spec.regions == "gt" and spec.training:
        scaled = sum(photo.size() != size for photo, size in files)
        notes.append(
            f"{len(kept):,} of {len(scenes):,} photos were found; "
            f"{scaled:,} were scaled to the size of their annotation."
        )
    return kept


def _choose_for_table(chosen: Selection, spec: Spec) -> None:
    """A table that has one box a photo gives no choice, so the detector proposes the rest."""
    listed, setting = sources.dataset(spec).candidates, spec.config.candidates
    alone = all(len(scene.regions) == 1 for scene in chosen.scenes)
    if setting == "detector" or (setting == "auto" and alone and not listed):
        chosen.regions = "det"
    else:
        origin = f"the boxes in {listed.name}" if listed else "the table's boxes on each photo"
        chosen.notes.append(f"Candidates are {origin}.")


def _detect(chosen: Selection, spec: Spec, source: Source, encoders: Encoders) -> None:
    found, origin = candidates.detect(chosen.scenes, spec.config, source.categories, encoders)
    if chosen.regions == "det":
        chosen.overlaps = candidates.overlaps(chosen.scenes, found)
        chosen.scenes = list(map(candidates.on_detections, chosen.scenes, found))
        chosen.notes.append(f"Detected candidates come from {origin}.")
    else:
        chosen.scenes = list(map(candidates.with_proposals, chosen.scenes, found))
        chosen.notes.append(f"Object candidates come from {origin}; the paper had 300 of an RPN.")


def select(spec: Spec, encoders: Encoders) -> Selection:
    spec, source = sources.with_mattnet(spec)[0], sources.dataset(spec).read()
    scenes = source.scenes if spec.training else _evaluation_only(source.scenes)
    notes = list(source.notes)
    if not scenes:
        raise InputError(f"{spec.dataset} has no expression to evaluate on.")
    if sources.uses_photos(spec):
        scenes = _photographed(scenes, spec, notes)
    chosen = Selection(scenes, scenes, spec.regions, source.official, notes)
    if names.is_file(spec.dataset):
        _choose_for_table(chosen, spec)
    if chosen.regions in ("det", "choices"):
        _detect(chosen, spec, source, encoders)
    if spec.regions == "gt_boxes":
        chosen.scenes = [scene.without_categories() for scene in chosen.scenes]
    if predictor := categories.predictor(spec):
        chosen.scenes, predicted = categories.complete(
            chosen.scenes, predictor, spec.config.image_text, encoders
        )
        if predicted and chosen.regions == "gt":
            chosen.regions = "gt_boxes"
            notes.append(f"{predicted:,} missing or unknown labels were predicted.")
    return chosen
