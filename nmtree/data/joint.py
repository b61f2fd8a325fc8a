"""What NMTree+ learns from: the RefCOCO datasets together, and photos held out of them."""

from dataclasses import replace
from random import Random

import numpy as np

from nmtree.data.records import Expression, Scene, Source
from nmtree.runtime.files import digest

_TEMPLATES = 3  # an image, beside its fourteen or so real expressions


def _relations(box: np.ndarray, other: np.ndarray) -> list[str]:
    apart = {
        "left of": box[2] <= other[0],
        "to the right of": box[0] >= other[2],
        "above": box[3] <= other[1],
        "under": box[1] >= other[3],
    }
    depth = "behind" if box[3] < other[3] else "in front of"
    return [depth, "next to", "near", *([name for name in apart if apart[name]] or ["on", "with"])]


def _with_templates(scene: Scene) -> Scene:
    """Adds "the cup" and "the cup next to the cat", for objects that are alone of their category.

    RefCOCO's referents are large and have a rival of their kind. A model that meets no others
    passes over the one small cup that a user asks for.
    """
    rng, categories, boxes = Random(scene.id), scene.regions.categories, scene.regions.boxes
    alone, expressions = (
        [n for n, label in enumerate(categories) if categories.count(label) == 1],
        [],
    )
    for target in rng.sample(alone, min(_TEMPLATES, len(alone))):
        text, other = f"the {categories[target]}", rng.randrange(len(categories))
        if other != target and rng.random() < 0.7:
            text += (
                f" {rng.choice(_relations(boxes[target], boxes[other]))} the {categories[other]}"
            )
        expressions.append(Expression(text, "train", target))
    return replace(scene, expressions=(*scene.expressions, *expressions))


def join(sources: list[Source], held_out_photos: int) -> Source:
    """The training expressions of several datasets, less every image that any evaluates on.

    `val` is made of training images, so that no choice rests on an evaluation split: one in
    twenty-five, and the first `held_out_photos` that have a photo, in the order of a hash.
    """
    scenes = [scene for source in sources for scene in source.scenes]
    evaluated = {s.id for s in scenes if any(e.split != "train" for e in s.expressions)}
    merged: dict[tuple[str, bytes], Scene] = {}
    for scene in scenes:
        if scene.id not in evaluated:
            key = scene.id, scene.regions.boxes.tobytes()
            earlier = merged[key].expressions if key in merged else ()
            merged[key] = replace(scene, expressions=earlier + scene.expressions)
    ordered = sorted(merged.values(), key=lambda scene: digest(scene.id))
    held = {scene.id for scene in ordered[: max(1, len(ordered) // 25)]}
    held |= set([scene.id for scene in ordered if scene.picture][:held_out_photos])
    note = (
        "Trained on RefCOCO, RefCOCO+ and RefCOCOg together, without the "
        f"{len(evaluated):,} images that any of them evaluates on, and on up to "
        f"{_TEMPLATES} expressions an image that are generated from its boxes."
    )
    ordered = [
        scene.moved("val") if scene.id in held else _with_templates(scene) for scene in ordered
    ]
    return Source(ordered, notes=[note], categories=sources[0].categories)


def held_out(joined: Source, photos: int) -> Source:
    """The photos that `join` kept from training: three in four to fit on, the rest to choose on."""
    scenes = [scene for scene in joined.scenes if scene.picture][:photos]
    note = f"Appearance weights are fitted on {len(scenes)} held-out training photos."
    fitted = [scene if n % 4 == 0 else scene.moved("train") for n, scene in enumerate(scenes)]
    return Source(fitted, notes=[*joined.notes, note], categories=joined.categories)
