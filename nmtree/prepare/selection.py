"""The scenes of a spec as a model will meet them: which expressions, and which candidates."""

from dataclasses import replace

from nmtree.config import BY_SENTENCE
from nmtree.data import family, names
from nmtree.data.records import Expression, Scene, Source
from nmtree.errors import InputError
from nmtree.prepare import candidates, sources
from nmtree.prepare.head import training_photos
from nmtree.prepare.spec import Spec

_MOST_COPIES = 3


def _evaluated(scene: Scene) -> tuple[Expression, ...]:
    return tuple(e for e in scene.expressions if e.split not in names.LEARNING)


def _mix_categories(chosen: Source, most_copies: int) -> None:
    """A model learns from true categories, and on photos mostly from predicted ones.

    Where few images have a photo, those come up to `most_copies` times an epoch.
    """
    pictured = sum(scene.picture is not None for scene in chosen.scenes)
    copies = min(most_copies, max(1, round(len(chosen.scenes) / pictured / 4)))
    scenes, annotated = [], []
    for number, scene in enumerate(chosen.scenes):
        trains = all(e.split == "train" for e in scene.expressions)
        for copy in range(copies if scene.picture and trains else 1):
            is_true = not scene.picture or (trains and (number + copy) % _MOST_COPIES == 0)
            scenes.append(scene if is_true else scene.without_categories())
            annotated.append(scene)
            chosen.repeated += len(scene.expressions) if copy else 0
    chosen.scenes, chosen.annotated = scenes, annotated
    times = "once" if copies == 1 else f"{copies} times"
    chosen.notes.append(
        "Trained on all images, with pixels where there is a photo. Such an image comes "
        f"{times} an epoch, two times in three with predicted categories; the rest have true ones."
    )


def annotated(spec: Spec) -> Source:
    """The scenes with their true regions, for which no network is needed."""
    source, *others = (each.read() for each in sources.learned_from(spec))
    scenes, notes = source.scenes, list(source.notes)
    if not spec.training:
        scenes = [replace(s, expressions=_evaluated(s)) for s in scenes if _evaluated(s)]
    elif others:
        pooled = [scene for scene in family.training_scenes([source, *others]) if scene.picture]
        images = {scene.id for scene in pooled}
        scenes = pooled + [scene for scene in scenes if scene.id not in images]
        notes.append(
            "Also trained on RefCOCO's and RefCOCO+'s expressions, on the images that have a photo "
            "and that none of the three evaluates on."
        )
    elif spec.dataset == "refcocog_google":  # which splits objects, and not images
        count = sum(len(s.expressions) - len(_evaluated(s) or s.expressions) for s in scenes)
        fate = "kept, as in the paper"
        if spec.config.disjoint_images:
            scenes = [replace(s, expressions=_evaluated(s) or s.expressions) for s in scenes]
            fate = "left out"
        notes.append(f"{count:,} training expressions are on images of val, and are {fate}.")
    if not scenes:
        raise InputError(f"{spec.dataset} has no expression to evaluate on.")
    if spec.config.training_photos and spec.photos_are_optional:
        # Only the training images that the region head learns from keep their photos.
        kept = {scene.id for scene in training_photos(spec)}
        scenes = [s if s.id in kept or _evaluated(s) else replace(s, picture=None) for s in scenes]
    if sources.uses_photos(spec):
        photographed: list = [scene for scene in scenes if scene.picture]
        lacking = len(scenes) - len(photographed)
        if not photographed or (lacking and spec.config.all_photos):
            command = names.download_command(names.parts(spec.dataset), spec.root, photos=True)
            raise InputError(
                f"{lacking:,} of the {len(scenes):,} photos of {spec.dataset} are missing. "
                f"Get them with: {command}"
            )
        if spec.training and spec.regions == "gt" and spec.dataset not in names.GENERATED:
            scaled = sum(s.picture.size() != (s.width, s.height) for s in photographed)
            notes.append(
                f"{len(photographed):,} of {len(scenes):,} photos were found; "
                f"{scaled:,} were scaled to the size of their annotation."
            )
        scenes = scenes if spec.photos_are_optional else photographed
    return replace(source, scenes=scenes, annotated=scenes, regions=spec.regions, notes=notes)


def select(spec: Spec) -> Source:
    chosen, is_table = annotated(spec), names.is_file(spec.dataset)
    listed, setting = sources.dataset(spec).candidates, spec.config.candidates
    # A table that has one box a photo gives no choice, so the detector proposes the rest.
    gives_no_choice = not listed and all(len(scene.regions) <= 1 for scene in chosen.scenes)
    if is_table and (setting == "detector" or (setting == "auto" and gives_no_choice)):
        chosen.regions = "det"
    elif is_table:
        origin = f"the boxes in {listed.name}" if listed else "the table's boxes on each photo"
        chosen.notes.append(f"Candidates are {origin}.")
    if chosen.regions in ("det", "choices"):
        candidates.detect(chosen, spec)
    alone = [len(s.regions) == 1 for s in chosen.scenes for _ in _evaluated(s)]
    if is_table and any(alone):
        chosen.notes.append(
            f"{sum(alone):,} of {len(alone):,} evaluation expressions have only one candidate, "
            "so their accuracy says nothing about a model."
        )
    if spec.regions == "gt_boxes":
        chosen.scenes = [scene.without_categories() for scene in chosen.scenes]
    elif (
        chosen.regions == "gt" and spec.photos_are_optional and spec.training and not spec.predictor
    ):
        # In a shared space little is learned from photos, and repeating them gets them memorised.
        _mix_categories(chosen, 1 if spec.config.shared_size else _MOST_COPIES)
    elif spec.config.features in BY_SENTENCE:  # so each expression has its own copy of its image
        chosen.scenes, chosen.annotated = (
            [replace(scene, expressions=(e,)) for scene in scenes for e in scene.expressions]
            for scenes in (chosen.scenes, chosen.annotated)
        )
    return chosen
