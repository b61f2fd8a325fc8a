"""Parts inside their owners, and panoramas in windows."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from test_confidence import refuting

import nmtree
import tiny_data
from nmtree.data.records import Regions
from nmtree.plus import compound, decision, encoders
from nmtree.plus.compound import Part
from nmtree.plus.inference import Grounder
from nmtree.plus.method import merged
from nmtree.vision import detectors
from nmtree.vision.encoders import Encoders


def detecting(monkeypatch, regions):
    monkeypatch.setattr(Encoders, "detections", lambda *_: [regions])


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("The boy\u2019s face.", Part("face", "the boy", "", False)),
        ("the left hand of the man in red", Part("hand", "the man in red", "left", False)),
        ("the man on the left's head", Part("head", "the man on the left", "", False)),
        ("the man's red hat near the dog", Part("red hat", "the man near the dog", "", False)),
        ("find the feet of the two men", Part("foot", "the two men", "", True)),
        ("the girls' faces", Part("face", "the girls", "", True)),
        ("the man holding the boy's hand", None),
        ("the man near the head of the horse", None),
        ("the left hand of the picture", None),
        ("a head of broccoli", None),
        ("the girl's dog", None),
    ],
)
def test_what_asks_for_a_part(text, part):
    assert compound.part_of(text) == part


def test_a_part_lies_inside_its_owner(plus_weights, monkeypatch):
    refuting(monkeypatch)
    owners = Regions(np.array([[0, 0, 30, 60], [40, 0, 90, 60]], np.float32), ("person", "horse"))
    faces = np.array([[50, 5, 70, 25], [0, 0, 30, 60], [10, 5, 20, 15]], np.float32)
    logits = np.array([3.0, 2.0, 0.0], np.float32)  # the horse's is surest, then the whole boy
    detecting(monkeypatch, owners)
    monkeypatch.setattr(Grounder, "_search", lambda *_: (faces, logits))
    photo = Image.new("RGB", (90, 60), "white")
    boy, g = nmtree.ground(photo, ["the boy", "the boy's face"], weights=plus_weights)
    assert g.box == (10, 5, 20, 15) and g.labels[g.index] == "face" and g.text == "the boy's face"
    assert g.indices == (g.trace.index,) and g.confidence < boy.confidence
    logits[2] = -9
    g = nmtree.ground(photo, "the boy's face", weights=plus_weights)
    assert not g.found and "no face shows on the boy" in g.warning


@pytest.mark.parametrize("size", [(640, 480), (900, 300), (901, 300), (427, 3840), (20000, 3)])
def test_windows_overlap_and_cover_the_picture(size):
    windows, axis = encoders.windows(*size), int(size[1] > size[0])
    assert (len(windows) == 1) == (max(size) <= 3 * min(size)) and len(windows) <= 8
    assert windows[0, :2].tolist() == [0, 0] and windows[-1, 2:].tolist() == list(size)
    assert (windows[1:, axis] < windows[:-1, axis + 2]).all()


def test_a_thing_in_several_windows_is_found_once(plus_weights, hub, monkeypatch):
    def detect(name, image, side, thresholds):
        boxes = detectors.find_shapes(image).boxes
        return Regions(boxes, ("dog",) * len(boxes), scores=(0.9,) * len(boxes))

    monkeypatch.setattr(detectors, "detect", detect)
    photo = Image.new("RGB", (600, 60), "white")
    things = [(20, 10, 40, 30), (85, 10, 100, 30), (150, 20, 420, 50), (570, 10, 590, 30)]
    for box in things:
        photo.paste("black", box)
    g = nmtree.ground(photo, "the dog", weights=plus_weights, detector=hub["detector"])
    assert sorted(map(tuple, g.boxes.tolist())) == things


def test_what_an_owner_may_lack_needs_more_evidence(plus_weights, monkeypatch):
    refuting(monkeypatch)
    owner = Regions(np.array([[0, 0, 30, 60]], np.float32), ("person",))
    faint = np.array([[10, 5, 20, 15]], np.float32), np.array([-4.0], np.float32)
    detecting(monkeypatch, owner)
    monkeypatch.setattr(Grounder, "_search", lambda *_: faint)
    photo = Image.new("RGB", (90, 60), "white")
    head, hat = nmtree.ground(photo, ["the boy's head", "the boy's hat"], weights=plus_weights)
    assert head.found and not hat.found


@pytest.mark.parametrize(("owner", "face"), [("person", 0), ("dog", 1)])
def test_a_persons_face_is_rather_at_the_top_of_their_box(plus_weights, monkeypatch, owner, face):
    refuting(monkeypatch)
    faces = np.array([[15, 0, 25, 10], [0, 30, 10, 40]], np.float32)
    found = Regions(np.array([[0, 0, 40, 60]], np.float32), (owner,))
    detecting(monkeypatch, found)
    monkeypatch.setattr(Grounder, "_search", lambda *_: (faces, np.array([-2, -1], np.float32)))
    g = nmtree.ground(Image.new("RGB", (90, 60)), f"the {owner}'s face", weights=plus_weights)
    assert g.box == tuple(faces[face])


def test_the_man_is_not_found_only_if_nobody_looks_like_one(plus_weights, monkeypatch):
    """The stand-in networks read how much of a man someone is off this list."""
    leads = [9.0, -9.0]
    monkeypatch.setattr(decision, "_lead", lambda *_: -1)
    monkeypatch.setattr(decision, "person_type", lambda _, n, types: {"close_lead": leads[n]})
    given = {"boxes": [[0, 0, 30, 60], [40, 0, 90, 60]], "labels": ["person"] * 2}
    ask = partial(nmtree.ground, Image.new("RGB", (90, 60)), **given, weights=plus_weights)
    sure = ask("the man")
    assert sure.found and sure.warning is None and ask("the men").indices == (0,)
    leads[0] = -0.5
    assert ask("the man").found and ask("the man").confidence < sure.confidence
    leads[0] = -9.0
    assert "no man" in ask("the man").warning and not ask("the man").found


def test_merged_detections_keep_the_ids_that_mattnets_features_are_found_by():
    boxes = np.array([[0, 0, 9, 9], [0, 0, 9, 9], [20, 20, 30, 30]], np.float32)
    assert merged(Regions(boxes, ("cup", "bowl", "cup"), (7, 8, 9))).ids == (7, 9)


def test_an_answer_of_another_type_than_asked_has_little_confidence(plus_weights, monkeypatch):
    """Somebody here may be a man, so he is found; but the model chose somebody else."""
    given = {"boxes": [[0, 0, 30, 60], [40, 0, 90, 60]], "labels": ["person"] * 2}
    ask = partial(nmtree.ground, tiny_data.photo(1), "the man", **given, weights=plus_weights)
    monkeypatch.setattr(decision, "_lead", lambda *_: 3.0)
    sure = ask()

    def chosen(question, views, _):
        return -3.0 if (views == question.views[sure.index]).all() else 3.0

    monkeypatch.setattr(decision, "_lead", chosen)
    monkeypatch.setattr(decision, "person_type", lambda *_: {"lead": -3, "close_lead": -3})
    assert ask().indices == sure.indices and ask().confidence < sure.confidence / 10
