"""Crops of a noun's rivals, and the second opinion on categories."""

import numpy as np
import pytest
import torch
from test_confidence import tree_of

import nmtree
import tiny_data
from nmtree.config import DataConfig
from nmtree.data.records import Regions, Scene
from nmtree.plus import candidates, close_up, open_vocabulary
from nmtree.plus.close_up import MOST_RIVALS, described_nouns
from nmtree.plus.encoders import MemoryStore
from nmtree.plus.geometry import depth_cues
from nmtree.plus.photos import Loaded
from nmtree.vision.encoders import Encoders

SMALL = [[8 * n, 4, 8 * n + 6, 12] for n in range(10)]
LARGE = [[0, 0, 40, 60], [50, 0, 90, 60]]


@pytest.fixture
def cropped(monkeypatch):
    """The regions whose crops were asked for."""
    asked, real = set(), close_up.crops

    def vectors(name, wanted, encoders):
        asked.update(region for _, region in wanted)
        return real(name, wanted, encoders)

    monkeypatch.setattr(close_up, "crops", vectors)
    return asked


@pytest.mark.parametrize(
    ("text", "nouns"),
    [
        ("the second cup from the left", []),
        ("the cup left of the dog", []),
        ("the umpire", ["umpire"]),
        ("the person not wearing a hat", ["person"]),
        ("the cup next to the brown dog", ["dog"]),
        ("the red cup held by the man in a white shirt", ["cup", "man"]),
    ],
)
def test_only_words_on_looks_ask_for_crops(text, nouns):
    tree = tree_of(text)
    assert [tree.words[node] for node in described_nouns(tree)] == nouns


def test_close_ups_are_bounded_and_show_in_the_trace(plus_weights, cropped):
    given = {"boxes": SMALL, "labels": ["dog"] * 10, "weights": plus_weights}
    g = nmtree.ground(tiny_data.photo(1), "the spotted dog", **given)
    added = np.array(g.trace.nodes[1].close_up)
    assert 1 < len(cropped) <= MOST_RIVALS and set(np.flatnonzero(added)) == cropped
    assert added.sum() == pytest.approx(0, abs=0.02) and "Looked closer" in g.explain()


@pytest.mark.parametrize(
    ("boxes", "labels"), [(SMALL[:3], ["dog", "car", "car"]), (LARGE, ["dog", "dog"])]
)
def test_one_of_a_kind_and_large_labelled_things_pay_nothing(plus_weights, cropped, boxes, labels):
    given = {"boxes": boxes, "labels": labels, "weights": plus_weights}
    g = nmtree.ground(tiny_data.photo(1), "the spotted dog", **given)
    assert not cropped and not any(node.close_up for node in g.trace.nodes)


def test_the_open_detector_overrules_a_doubtful_category(hub, monkeypatch, cropped):
    """It sees an umbrella in the second box, and nothing in the third, which gets a crop."""
    boxes = np.array([[0, 0, 48, 64], [0, 0, 48, 16], [60, 8, 90, 30]], np.float32)
    scene = Scene("", 96, 64, Regions(boxes, ("",) * 3), picture=Loaded(tiny_data.photo(2)))
    found = scene.relative_boxes[:2], 5 * np.eye(2) - 6
    monkeypatch.setattr(open_vocabulary, "scored", lambda *_: found)
    fitted = {close_up.QUERIES: np.eye(2), "name_vectors": np.zeros((2, 16))}
    fitted["mean"] = np.zeros(32)
    config = DataConfig(region_encoder=hub["region_encoder"], open_detector=hub["open_detector"])
    first = np.array([[0.9, 0.1], [0.9, 0.1], [0.52, 0.48]])
    (second,) = close_up.corrected([scene], [first], config, Encoders(MemoryStore), fitted)
    assert second.argmax(1).tolist() == [0, 1, 0] and cropped == {2}


def test_the_nearer_of_two_things_stands_lower():
    far, near = torch.tensor([[0.4, 0.2, 0.5, 0.4], [0.3, 0.2, 0.6, 0.8]])
    foot, _, in_line, covers = depth_cues(far, near)
    assert foot > 0.9 and in_line == pytest.approx(1) and covers > 0.9
    assert depth_cues(near, far)[0] == -foot


@pytest.mark.parametrize(
    ("text", "logit", "share"),
    [("the piano", -6, 0), ("piano", -3, 0.38), ("piano", 0, 0.03), ("the pinao", -3, 0.38)],
)
def test_a_noun_may_mean_a_detected_box_unless_it_is_exact_or_its_proposal_sure(text, logit, share):
    scene = Scene("", 96, 64, Regions(np.array(LARGE[:1], np.float32), ("person",)))
    proposals = np.array(LARGE[1:], np.float32), np.array([logit], np.float32)
    scene, allowed = candidates.with_proposals(scene, tree_of(text), False, lambda *_: proposals)
    assert scene.regions.proposed == (1,) and allowed[0] == pytest.approx([share, 1], abs=0.01)


@pytest.mark.parametrize(("text", "shares"), [("red hat", [0, 1]), ("the red hat", [0, 0, 1])])
def test_without_an_article_a_worn_thing_means_its_wearer(text, shares):
    people = Regions(np.array([[0, 0, 40, 64], [50, 0, 90, 64]], np.float32), ("person",) * 2)
    hat = np.array([[60, 0, 80, 10]], np.float32), np.array([3], np.float32)
    tree, scene = tree_of(text), Scene("", 96, 64, people)
    _, allowed = candidates.with_proposals(scene, tree, False, lambda *_: hat)
    assert allowed[tree.root] == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize(
    ("text", "logit", "names"),
    [
        ("piano", -6, ()),
        ("the pinao", -6, ()),
        ("the man next to the piano", 0, ("piano",)),
        ("the man carrying a piano", 0, ()),
    ],
)
def test_boxes_are_proposed_for_a_head_noun_or_a_landmark_that_is_seen(text, logit, names):
    scene = Scene("", 96, 64, Regions(np.array(LARGE[:1], np.float32), ("person",)))
    proposals = np.array(LARGE[1:], np.float32), np.array([logit], np.float32)
    scene, _ = candidates.with_proposals(scene, tree_of(text), False, lambda *_: proposals)
    assert scene.regions.categories[1:] == names
