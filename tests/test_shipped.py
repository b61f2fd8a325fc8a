"""The shipped weights on real photos. With `-s`, these print the model card's figures.

`questions.csv` is model-labelled. Each row has a photo of COCO val2017, an expression, and its
answer: a category, and which of its objects counting from the left.
"""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nmtree
from nmtree.checkpoint import locate
from nmtree.data.records import box_iou
from nmtree.plus import exam

pytestmark = pytest.mark.slow


@pytest.fixture
def refcocos(real_root):
    if not (real_root / "refcocos").is_dir():
        pytest.skip("needs RefCOCOS: refcocos/ in NMTREE_DATA, laid out as a user's table")
    return real_root / "refcocos"


@pytest.fixture
def val2017(real_root):
    if not (real_root / "coco" / "actions.csv").exists():
        pytest.skip("needs COCO val2017 with its keypoints, and coco/actions.csv, in NMTREE_DATA")
    return real_root / "coco"


def corners(x, y, w, h):
    return [x, y, x + w, y + h]


def is_right(grounding, box):
    return grounding.box is not None and box_iou(np.array([grounding.box]), np.array([box])) >= 0.5


def objects_from_left(instances, photo):
    names = {category["id"]: category["name"] for category in instances["categories"]}
    found = [
        (corners(*each["bbox"]), names[each["category_id"]])
        for each in instances["annotations"]
        if each["image_id"] == photo and not each.get("iscrowd")
    ]
    return zip(*sorted(found, key=lambda each: each[0][0] + each[0][2]), strict=True)


def test_freely_worded_questions(refcocos):
    instances = json.loads((refcocos / "instances.json").read_text())
    answers = []
    for row in pd.read_csv(Path(__file__).with_name("questions.csv")).itertuples():
        boxes, labels = objects_from_left(instances, row.photo)
        kind = [box for box, label in zip(boxes, labels, strict=True) if label == row.category]
        ways = {
            "labels": {"boxes": boxes, "labels": labels},
            "boxes": {"boxes": boxes},
            "pixels": {},
        }
        photo = refcocos / "images" / f"{row.photo:012d}.jpg"
        right = {
            way: bool(
                is_right(nmtree.ground(photo, row.expression, **given), kind[row.from_left - 1])
            )
            for way, given in ways.items()
        }
        answers.append(pd.Series(right, name=row.expression))
    table = pd.DataFrame(answers)
    print(table[~table.all(axis=1)].to_string(), table.sum(), f"of {len(table)}", sep="\n")
    assert (table.mean() >= 0.7).all()


def test_expressions_of_several_steps_from_pixels_alone(refcocos):
    right = [
        is_right(
            nmtree.ground(refcocos / "images" / row.image, row.expression),
            corners(row.x, row.y, row.w, row.h),
        )
        for row in pd.read_csv(refcocos / "expressions.csv").itertuples()
    ]
    print(f"{sum(map(bool, right))} of {len(right)}")
    assert sum(map(bool, right)) >= 0.33 * len(right)


def test_a_face_holds_its_owners_nose(val2017):
    """Of the leftmost or rightmost person, on photos of several that nothing was fitted on."""
    people = defaultdict(list)
    keypoints = json.loads((val2017 / "annotations" / "person_keypoints_val2017.json").read_text())
    for each in keypoints["annotations"]:
        people[str(each["image_id"])].append(each)
    right = []
    for scene, _ in exam._captioned(val2017.parent, exam.TEST):
        row = sorted(people[scene.id], key=lambda each: 2 * each["bbox"][0] + each["bbox"][2])
        asked = {"the leftmost person's face": 0, "the head of the rightmost person": -1}
        for text, place in asked.items() if len(row) > 1 else ():
            (x, y, shown), height = row[place]["keypoints"][:3], row[place]["bbox"][3]
            if shown == 2 and height > 80:
                g = nmtree.ground(scene.picture.open(), text)
                x1, y1, x2, y2 = g.box
                right.append(g.found and x1 <= x <= x2 and y1 <= y <= y2)
    print(f"{sum(right)} of {len(right)}")
    assert sum(right) >= 0.7 * len(right)


@pytest.mark.parametrize("method", ["nmtree", "cmn"])
def test_the_papers_weights(refcocos, method):
    assert locate(f"shipped:{method}").stat().st_size <= 5e6
    instances = json.loads((refcocos / "instances.json").read_text())
    boxes, labels = objects_from_left(instances, 252219)
    people = [number for number, label in enumerate(labels) if label == "person"]
    texts = ["the person on the left", "the person on the right"]
    photo = refcocos / "images" / "000000252219.jpg"
    found = nmtree.ground(photo, texts, boxes=boxes, weights=f"shipped:{method}")
    assert [each.index for each in found] == [people[0], people[-1]]
    assert found[0].trace.method == method
