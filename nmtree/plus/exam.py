"""The questions that `ground` is calibrated on, and those that it is measured on.

The two share no photo, and the shipped weights learned from neither.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from nmtree.data import names
from nmtree.data.catalog import Dataset, read_family
from nmtree.data.records import Scene
from nmtree.data.relations import expressions_of
from nmtree.errors import InputError
from nmtree.files import digest, expecting
from nmtree.plus import coco_small, questions
from nmtree.plus.questions import Probe

FIT, TEST = "fit", "test"
REFCOCO, COCO, REFCOCOS, V_COCO = "RefCOCO photos", "COCO val2017", "RefCOCOS", "V-COCO"
# The kinds of question that have exactly one answer.
PEOPLES, GENERATED = "people's expressions", "generated relations"
WRITTEN, ACTIONS = "model-written expressions", "actions"
WITH_ONE_ANSWER = (PEOPLES, GENERATED, WRITTEN, ACTIONS)
_MOST_REFCOCO_PHOTOS = 125
_EXPRESSIONS = 5  # on each photo


@dataclass(frozen=True)
class Sheet:
    """A photo with its questions, each beside the regions to ask it on: det, gt or gt_boxes."""

    data: str
    scene: Scene
    asked: list[tuple[str, Probe]]


def _drawn(scene: Scene, kind: str, most: int | None = None) -> list[Probe]:
    drawn = Random(scene.id).sample(scene.expressions, len(scene.expressions))[:most]
    return [Probe(kind, each.text, (each.target,) if each.target >= 0 else ()) for each in drawn]


def _plurals(scene: Scene, *kinds: str) -> list[tuple[str, Probe]]:
    return [(regions, probe) for probe in questions.for_plurals(scene) for regions in kinds]


def _of_refcoco(root: Path, part: str) -> Iterator[Sheet]:
    """The val splits' photos to fit on, and the test splits' to test on."""
    family, merged = read_family(root), dict[str, Scene]()
    splits = defaultdict[str, set[str]](set)
    for scene in (
        scene for name in names.JOINED if name in family for scene in family[name].scenes
    ):
        own = tuple(each for each in scene.expressions if each.split not in names.LEARNING)
        splits[scene.id] |= {each.split for each in own}
        first = merged.setdefault(scene.id, replace(scene, expressions=())) if own else scene
        if own and first.regions.boxes.tobytes() == scene.regions.boxes.tobytes():
            merged[scene.id] = replace(first, expressions=first.expressions + own)
    scenes = [
        s for s in merged.values() if s.picture and (splits[s.id] == {"val"}) == (part == FIT)
    ]
    categories = [name for scene in scenes for name in sorted(set(scene.regions.categories))]
    for scene in sorted(scenes, key=lambda scene: digest(scene.id))[:_MOST_REFCOCO_PHOTOS]:
        said = _drawn(scene, PEOPLES, _EXPRESSIONS)
        generated = [p for p in questions.for_presence(scene, categories) if not p.present]
        asked = [("det", probe) for probe in (*said, *generated, questions.garbled(said[0]))]
        for regions, some in (("gt", said[:2]), ("gt_boxes", said[-2:])):
            asked += [(regions, probe) for probe in (*some, *generated[:1])]
        yield Sheet(REFCOCO, scene, asked + _plurals(scene, "gt", "gt_boxes"))


def _captioned(root: Path, part: str) -> list[tuple[Scene, list[str]]]:
    """coco_small's val photos to fit on, and its test photos to test on."""
    instances, said = (coco_small.annotations(root, kind) for kind in ("instances", "captions"))
    if not (instances and said):
        return []
    captions = defaultdict(list)
    with expecting("COCO's captions", said):
        for entry in said.json()["annotations"]:
            captions[str(entry["image_id"])].append(entry["caption"])
    split, scenes = "val" if part == FIT else "test", Dataset(names.SMALL, root).read().scenes
    return [(s, captions[s.id]) for s in scenes if s.picture and s.expressions[0].split == split]


def _of_coco(root: Path, part: str) -> Iterator[Sheet]:
    """Photos that the detector never saw."""
    photos = _captioned(root, part)
    categories = [name for scene, _ in photos for name in sorted(set(scene.regions.categories))]
    others = sorted({noun for _, captions in photos for noun in questions.named_in(captions)})
    for described, captions in photos:
        written = _drawn(described, WRITTEN, _EXPRESSIONS if part == FIT else None)
        scene = replace(described, expressions=())
        simple = [
            *questions.for_presence(scene, categories, captions),
            *questions.for_other_nouns(scene, captions, others),
        ]
        hard = [
            Probe(GENERATED, each.text, (each.target,))
            for split in ("val", "test_deep")
            for each in expressions_of(scene, split)
        ]
        asked = [("det", probe) for probe in (*simple, *hard, *questions.past_the_last(scene))]
        absent = [probe for probe in simple if not probe.present]
        for regions, own in (("gt", hard[1:2]), ("gt_boxes", hard[:1])):
            drawn = Random(scene.id + regions).sample(absent, min(1, len(absent)))
            asked += [(regions, probe) for probe in (*own, *drawn)]
        asked += [("det", probe) for probe in written]
        asked += [("gt", probe) for probe in written[:1]] + [("gt_boxes", p) for p in written[-1:]]
        yield Sheet(COCO, scene, asked + _plurals(scene, "det", "gt"))


def _of_a_table(path: Path, data: str, kind: str) -> Iterator[Sheet]:
    for scene in Dataset(str(path.absolute())).read().scenes if path.exists() else ():
        yield Sheet(data, scene, [("det", probe) for probe in _drawn(scene, kind)])


def sheets(root: Path, part: str) -> list[Sheet]:
    """`part` is FIT, which needs RefCOCO and val2017, or TEST, which takes what the root has."""
    of_coco, of_refcoco = list(_of_coco(root, part)), list(_of_refcoco(root, part))
    if not of_refcoco:
        raise InputError(f"Get RefCOCO's photos: nmtree download refcoco --photos --data {root}")
    if part == TEST:
        steps = _of_a_table(root / "refcocos" / "expressions.csv", REFCOCOS, PEOPLES)
        actions = _of_a_table(root / "coco" / "actions.csv", V_COCO, ACTIONS)
        return [*of_coco, *of_refcoco, *steps, *actions]
    if not of_coco:
        command = names.download_command((names.SMALL,), root, photos=True)
        raise InputError(
            f"This needs photos and captions of COCO val2017. Get them with: {command}"
        )
    return [*of_coco, *of_refcoco]
