"""`coco_relations`: expressions generated from the true boxes and categories of real images.

Training uses only images that no RefCOCO dataset evaluates on. Validation uses their val images,
and the three test splits their test images.
"""

from collections import defaultdict
from dataclasses import astuple, replace
from random import Random

from nmtree.data.nouns import WORDS
from nmtree.data.records import VERSION, Expression, Scene, Source
from nmtree.data.relations import wording
from nmtree.data.relations.descriptions import Describer, Description
from nmtree.files import digest
from nmtree.store import Store, pack, unpack

KINDS = WORDS["tries"]
_AN_IMAGE = {"train": 4, "test": 3}  # expressions; two in the other splits


def expressions_of(scene: Scene, split: str) -> list[Expression]:
    rng = Random(f"coco_relations/{scene.id}/{split}")
    describer, count = Describer(scene, rng), _AN_IMAGE.get(split, 2)
    found: dict[Description, str] = {}
    kinds = ["deep"] * count
    if split != "test_deep":
        kinds = rng.choices([*KINDS], [*KINDS.values()], k=2 * count)
    for kind in kinds:
        if len(found) < count and (thing := describer.describe(kind)):
            found[thing] = kind
    if split == "train":  # the plain kinds; see `generate`
        if rng.random() < 0.5 and (thing := describer.anchor()):
            found[thing] = "category"
        if rng.random() < 0.5 and (thing := describer.describe("adjacent")) and thing.relation:
            found[Description(thing.box, thing.relation._replace(directly=False))] = "implied"
    expressions = []
    for thing, kind in found.items():
        text, context, starts = wording.worded(thing, rng, unseen=split == "test_wording")
        expressions.append(Expression(text, split, thing.box.region, context, starts, kind=kind))
    return expressions


def generate(sources: list[Source], kept_out: set[str], plain: bool = False) -> Source:
    """From the images of the RefCOCO datasets. Those in `kept_out` are never trained on.

    `plain` adds training expressions such as "the cup". RefCOCO hardly ever refers to a small
    object that is alone of its kind, but users do. It also adds "the cup left of the dog" where
    several are, since people then mean the nearest.
    """
    copies = defaultdict(list)
    for source in sources:
        for scene in source.scenes:
            copies[scene.id].append(scene)
    tasks = {}
    for key, own in sorted(copies.items()):
        scene, used_in = own[0], {e.split for each in own for e in each.expressions}
        splits = ["val" if "val" in used_in else "train"]
        if used_in & {"test", "testA", "testB"}:
            splits = ["test", "test_wording", "test_deep"]
        if "train" not in splits or key not in kept_out:
            regions = scene.regions
            seen = regions.boxes.tobytes(), regions.categories, regions.crowds
            tasks[digest(key, splits, scene.width, scene.height, *seen)] = scene, splits

    def compute(part: list) -> list:
        return [
            pack([astuple(e) for split in splits for e in expressions_of(scene, split)])
            for scene, splits in part
        ]

    store = Store.named("coco_relations", VERSION, WORDS)
    store.fill(tasks, compute, chunk=2048)
    generated = []
    for key, row in store.read_by_key([*tasks]).items():
        if expressions := tuple(
            Expression(text, split, target, tuple(context), tuple(starts), kind=kind)
            for text, split, target, context, starts, *_, kind in unpack(row)
            if plain or kind not in ("category", "implied")
        ):
            generated.append(replace(tasks[key][0], expressions=expressions))
    note = "Generated from the true boxes and categories of COCO images; no person wrote them."
    return Source(generated, notes=[note], categories=sources[0].categories)
