"""`coco_relations`: expressions generated from the true boxes and categories of real images.

Training uses only images that no RefCOCO dataset evaluates on. Validation uses their val images,
and the three test splits their test images.
"""

from collections.abc import Sequence
from dataclasses import astuple, replace
from random import Random
from typing import Any

from nmtree.data.records import VERSION, Expression, Scene, Source
from nmtree.data.relations.descriptions import Describer, Description
from nmtree.data.relations.wording import worded
from nmtree.files import digest
from nmtree.store import Store, pack, unpack

__all__: list[str] = []

# How often each kind of question is tried. Few images allow the rarer ones, so they get more tries.
KINDS = {
    "extreme": 2,
    "size": 1,
    "ordinal": 4,
    "side": 3,
    "closest": 2,
    "farthest": 2,
    "between": 4,
    "next": 2,
    "adjacent": 4,  # the nearest of several on a side
    "with": 2,
    "on": 1,
    "negation": 3,
    "among": 4,  # an extreme, size or ordinal among those in a relation
    "described_anchor": 4,
    "two_hops": 6,
}
_AN_IMAGE = {"train": 4, "val": 2, "test": 3, "test_wording": 2, "test_deep": 2}
# Kinds that serve only to train beside people's expressions; see `generate`.
_PLAIN = ("category", "implied")


def _plain(describer: Describer, rng: Random) -> dict[Description, str]:
    found = {}
    if rng.random() < 0.5 and (thing := describer.describe("category")):
        found[thing] = "category"
    if rng.random() < 0.5 and (thing := describer.describe("adjacent")) and thing.relation:
        found[replace(thing, relation=replace(thing.relation, directly=False))] = "implied"
    return found


def expressions_of(scene: Scene, split: str) -> list[Expression]:
    rng = Random(f"coco_relations/{scene.id}/{split}")
    describer, count = Describer(scene, rng), _AN_IMAGE[split]
    found: dict[Description, str] = {}
    kinds = ["deep"] * count
    if split != "test_deep":
        kinds = rng.choices(list(KINDS), list(KINDS.values()), k=2 * count)
    for kind in kinds:
        if len(found) < count and (thing := describer.describe(kind)):
            found[thing] = kind
    if split == "train":
        found |= _plain(describer, rng)
    expressions = []
    for thing, kind in found.items():
        text, context, starts = worded(thing, rng, unseen=split == "test_wording")
        expressions.append(
            Expression(text, split, thing.region, tuple(context), tuple(starts), kind=kind)
        )
    return expressions


def _splits(used_in: set[str]) -> tuple[str, ...]:
    if used_in & {"test", "testA", "testB"}:
        return "test", "test_wording", "test_deep"
    return ("val",) if "val" in used_in else ("train",)


def generate(sources: Sequence[Source], kept_out: set[str], plain: bool = False) -> Source:
    """From the images of the RefCOCO datasets. Those in `kept_out` are never trained on.

    `plain` adds training expressions such as "the cup". RefCOCO hardly ever refers to a small
    object that is alone of its kind, but users do. It also adds "the cup left of the dog" where
    several are, since people then mean the nearest.
    """
    scenes: dict[str, Scene] = {}
    used_in: dict[str, set[str]] = {}
    for scene in (scene for source in sources for scene in source.scenes):
        scenes.setdefault(scene.id, scene)
        used_in.setdefault(scene.id, set()).update(e.split for e in scene.expressions)
    tasks = {}
    for key, scene in sorted(scenes.items()):
        splits, regions = _splits(used_in[key]), scene.regions
        if splits != ("train",) or key not in kept_out:
            seen = regions.boxes.tobytes(), regions.categories, regions.crowds
            tasks[digest(key, splits, scene.width, scene.height, *seen)] = scene, splits

    def compute(part: list[tuple[Scene, tuple[str, ...]]]) -> list:
        return [
            pack([astuple(e) for split in splits for e in expressions_of(scene, split)])
            for scene, splits in part
        ]

    store = Store.named("coco_relations", VERSION)
    store.fill(tasks, compute, chunk=2048)
    generated = []
    for (scene, _), row in zip(tasks.values(), store.read(list(tasks)), strict=True):
        fields: Any = (
            [tuple(v) if isinstance(v, list) else v for v in each] for each in unpack(row)
        )
        found = (Expression(*each) for each in fields)
        if expressions := tuple(e for e in found if plain or e.kind not in _PLAIN):
            generated.append(replace(scene, expressions=expressions))
    note = "Generated from the true boxes and categories of COCO images; no person wrote them."
    return Source(generated, notes=[note], categories=sources[0].categories)
