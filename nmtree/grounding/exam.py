"""The questions that `ground` is calibrated on, and those that it is measured on.

The two share no photo, and the shipped weights learned from neither.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from nmtree.data import names, table
from nmtree.data.archives import DataFile
from nmtree.data.catalog import read_family
from nmtree.data.coco import read_instances
from nmtree.data.photos import PhotoFile
from nmtree.data.records import Scene
from nmtree.data.relations import expressions_of
from nmtree.errors import InputError
from nmtree.grounding import questions
from nmtree.grounding.questions import Probe
from nmtree.runtime.files import digest, expecting, read_json

FIT, TEST = "fit", "test"
REFCOCO, COCO, REFCOCOS = "RefCOCO photos", "COCO val2017", "RefCOCOS"
PEOPLES, GENERATED = "people's expressions", "generated relations"
_COCO_PHOTOS = {FIT: 160, TEST: 100}
_MOST_REFCOCO_PHOTOS = 200
_EXPRESSIONS = 5  # of people, on each photo


@dataclass(frozen=True)
class Sheet:
    """A photo with its questions, each beside the regions to ask it on: det, gt or gt_boxes."""

    data: str
    scene: Scene
    asked: list[tuple[str, Probe]]


def _peoples(scene: Scene, most: int) -> list[Probe]:
    drawn = Random(scene.id).sample(scene.expressions, min(most, len(scene.expressions)))
    return [Probe(PEOPLES, each.text, (each.target,) if each.target >= 0 else ()) for each in drawn]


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
        said = _peoples(scene, _EXPRESSIONS)
        generated = [p for p in questions.for_presence(scene, categories) if not p.present]
        asked = [("det", probe) for probe in (*said, *generated, questions.garbled(said[0]))]
        for regions, some in (("gt", said[:2]), ("gt_boxes", said[-2:])):
            asked += [(regions, probe) for probe in (*some, *generated[:1])]
        yield Sheet(REFCOCO, scene, asked + _plurals(scene, "gt", "gt_boxes"))


def _captioned(root: Path, part: str) -> list[tuple[Scene, list[str]]]:
    folder = root / "coco" / "annotations"
    if not all((folder / f"{name}_val2017.json").exists() for name in ("instances", "captions")):
        return []
    captions = defaultdict(list)
    with expecting("COCO's captions", path := folder / "captions_val2017.json"):
        for entry in read_json(path)["annotations"]:
            captions[str(entry["image_id"])].append(entry["caption"])
    scenes = []
    for key, (entry, regions) in read_instances(
        DataFile(folder / "instances_val2017.json")
    ).images.items():
        if (photo := root / "coco" / "val2017" / entry["file_name"]).exists():
            scenes.append(
                Scene(key, entry["width"], entry["height"], regions, (), PhotoFile(photo, False))
            )
    half = sorted(scenes, key=lambda scene: digest(scene.id))[part == TEST :: 2]
    return [(scene, captions[scene.id]) for scene in half[: _COCO_PHOTOS[part]]]


def _of_coco(root: Path, part: str) -> Iterator[Sheet]:
    """Photos that the detector never saw."""
    photos = _captioned(root, part)
    categories = [name for scene, _ in photos for name in sorted(set(scene.regions.categories))]
    others = sorted({noun for _, captions in photos for noun in questions.named_in(captions)})
    for scene, captions in photos:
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
        yield Sheet(COCO, scene, asked + _plurals(scene, "det", "gt"))


def _of_refcocos(root: Path) -> Iterator[Sheet]:
    """People's expressions of several steps, where the root has them as a table."""
    if (path := root / "refcocos" / "expressions.csv").exists():
        for scene in table.read(path, None).scenes:
            yield Sheet(
                REFCOCOS, scene, [("det", p) for p in _peoples(scene, len(scene.expressions))]
            )


def sheets(root: Path, part: str) -> list[Sheet]:
    """`part` is FIT, which needs RefCOCO and val2017, or TEST, which takes what the root has."""
    of_coco, of_refcoco = list(_of_coco(root, part)), list(_of_refcoco(root, part))
    if not of_refcoco:
        raise InputError(f"Get RefCOCO's photos: nmtree download refcoco --photos --data {root}")
    if part == TEST:
        return [*of_coco, *of_refcoco, *_of_refcocos(root)]
    if not of_coco:
        raise InputError(
            "This needs COCO's instances_val2017.json and captions_val2017.json in "
            f"{root / 'coco' / 'annotations'}, and their photos in {root / 'coco' / 'val2017'}."
        )
    return [*of_coco, *of_refcoco]
