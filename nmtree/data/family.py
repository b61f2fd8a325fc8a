"""The RefCOCO datasets together. They share images, and split them in different ways."""

from collections.abc import Iterable
from dataclasses import replace

from nmtree.data import names
from nmtree.data.catalog import Dataset, read_family
from nmtree.data.records import Scene, Source
from nmtree.files import digest


def evaluated_images(sources: Iterable[Source]) -> set[str]:
    scenes = (scene for source in sources for scene in source.scenes)
    return {s.id for s in scenes if any(e.split not in names.LEARNING for e in s.expressions)}


def training_scenes(sources: list[Source]) -> list[Scene]:
    """Each image that none of them evaluates on, with all its expressions, in a fixed shuffle."""
    evaluated = evaluated_images(sources)
    merged: dict[tuple[str, bytes], Scene] = {}
    for scene in (scene for source in sources for scene in source.scenes):
        if scene.id not in evaluated:
            key = scene.id, scene.regions.boxes.tobytes()
            earlier = merged[key].expressions if key in merged else ()
            merged[key] = replace(scene, expressions=earlier + scene.expressions)
    return sorted(merged.values(), key=lambda scene: digest(scene.id))


def join(sources: list[Source], held_out_photos: int) -> Source:
    """One training set of all. No choice may rest on an evaluation split, so `val` is made of
    training images: one in fifty, and the first `held_out_photos` that have a photo."""
    scenes = training_scenes(sources)
    pictured = [scene for scene in scenes if scene.picture]
    first = pictured[: min(held_out_photos, len(pictured) // 4)]
    held = {scene.id for scene in first + scenes[: max(1, len(scenes) // 50)]}
    note = (
        "Trained on RefCOCO, RefCOCO+ and RefCOCOg together, without the "
        f"{len(evaluated_images(sources)):,} images that any of them evaluates on."
    )
    scenes = [scene.moved("val") if scene.id in held else scene for scene in scenes]
    return Source(scenes, notes=[note], categories=sources[0].categories)


def read(dataset: Dataset) -> Source:
    found = read_family(dataset.root)
    sources = [found[name] for name in names.JOINED]
    if dataset.name == names.JOINT_PEOPLE:
        return join(sources, dataset.scenes)
    from nmtree.data import relations  # its cache loads torch

    return relations.generate(sources, evaluated_images(found.values()))
