"""`ground` names the words that it did not use, and says how sure it is."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import nmtree
import tiny_data
from nmtree import report
from nmtree.cli import main
from nmtree.data.catalog import read_family
from nmtree.language import normalise, pipeline
from nmtree.plus import calibration, confidence, exam, rules
from nmtree.plus.confidence import Logistic
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.phrases import ordinal
from nmtree.plus.stores import MemoryStore
from nmtree.plus.unread import unused_words
from test_ground import BOXES, PHOTO

CUPS = [[8 * n, 5, 8 * n + 6, 40] for n in range(12)]


def tree_of(text):
    return parse_phrases([text], MemoryStore)[0]


@pytest.fixture
def ground(plus_weights, hub):
    return partial(nmtree.ground, PHOTO, weights=plus_weights, detector=hub["detector"])


def refuting(monkeypatch, *checks):
    """The tiny networks see nothing, so the test says which claims are false."""
    models = confidence.shipped()
    forced = {name: Logistic(bias=-9 if name in checks else 9) for name in calibration._TOLERANCES}
    monkeypatch.setattr(confidence, "shipped", lambda: models | forced)


MEANING = ["man", "dog", "cups", "hat", "red", "left", "holding", "sitting", "near", "not", "three"]
MEANING += ["without", "second", "every", "except", "between"]
GLUE = ["the", "a", "and", "or", ",", ".", "that", "is", "are", "'s", "of", "on", "i"]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(MEANING + GLUE), min_size=1, max_size=12))
def test_a_word_is_in_the_tree_or_is_named(words):
    tree = tree_of(text := " ".join(words))
    accounted = [*tree.words, *unused_words(text, tree)]
    assert all(accounted.count(word) == words.count(word) for word in MEANING)


@pytest.mark.slow
def test_so_it_is_in_all_of_refcoco(real_root):
    """Only words that ask, such as "find" or "please", may go without notice."""
    scenes = (scene for source in read_family(real_root).values() for scene in source.scenes)
    texts = sorted({expression.text for scene in scenes for expression in scene.expressions})
    silent = set()
    for text, tree in zip(texts, parse_phrases(texts), strict=True):
        tokens = pipeline().make_doc(normalise(text))
        if lost := {
            t.text for t in tokens if t.idx not in tree.starts and t.is_alpha and not t.is_stop
        }:
            silent |= lost - set(unused_words(text, tree))
    asking = """hey hi ok okay find locate select pick identify highlight mark segment detect choose
    bring hand pass look looking point click tell help know want need like thanks thank located
    image photo picture m d s"""
    assert silent <= set(asking.split())


@pytest.mark.parametrize(
    ("text", "wanted", "joint"),
    [
        ("the dog and the baby", ["the dog", "the baby"], "and"),
        ("dog, bowl, bottle", ["the dog", "the bowl", "the bottle"], "and"),
        ("dog . bowl .", ["the dog", "the bowl"], "and"),
        ("piano, guitar", ["the piano", "the guitar"], "and"),
        ("a cup, a fork, and a red bowl", ["a cup", "the fork", "the red bowl"], "and"),
        ("the dog on the left and two cats", ["the dog on the left", "the two cats"], "and"),
        ("dog or horse", ["the dog", "the horse"], "or"),
        ("everyone but the boy and the dog", ["everyone", "the boy", "the dog"], "except"),
        ("my dog & my cat", ["my dog", "the cat"], "and"),
        ("all cars except the left one", ["all cars except the left one"], "and"),
        ("the orange and white cat", ["the orange and white cat"], "and"),
        ("the man. A dog is next to him", ["the man. A dog is next to him"], "and"),
        ("man, red tie", ["man, red tie"], "and"),
        ("man, red shirt", ["man, red shirt"], "and"),
        ("blue shirt and jeans", ["blue shirt and jeans"], "and"),
        ("the black and white dog", ["the black and white dog"], "and"),
        ("the cup between the dog and the cat", ["the cup between the dog and the cat"], "and"),
    ],
)
def test_what_is_a_list(text, wanted, joint):
    assert rules.listed(text, tree_of(text)) == (wanted, joint)


def test_a_list_gives_each_thing_and_names_the_missing(ground, monkeypatch):
    refuting(monkeypatch, "category")
    ask = partial(ground, boxes=BOXES, labels=["dog", "person", "car"])
    both = ask("the car and the dog")
    assert both.indices == (2, 0) and both.text == "the car and the dog"
    assert both.confidence == pytest.approx(np.prod(both.confidences))
    assert both.scores == pytest.approx([0.5, 0, 0.5], abs=0.01) and "Found 2" in both.to_html()
    one = ask("bus, car")
    assert one.indices == (2,) and "no bus" in one.warning
    assert ask("bus or car").indices == ask("car or bus").indices == (2,)
    assert not ask("bus or cat").found
    others = ground("all cars except the car on the left", boxes=BOXES, labels=["car"] * 3)
    left = ground("the car on the left", boxes=BOXES, labels=["car"] * 3)
    assert set(others.indices) == {0, 1, 2} - {left.index}


@pytest.mark.parametrize("text", ["the non-red car", "the 21st century car"])
def test_a_denied_colour_and_an_ordinal_in_a_name_are_no_claims(ground, monkeypatch, text):
    refuting(monkeypatch, "colour")
    assert ground(text, boxes=BOXES, labels=["car"] * 3).found
    assert not ground("the red car", boxes=BOXES, labels=["car"] * 3).found


def test_numbers_past_ten(ground):
    assert ordinal(tree_of("the eleventh cup").words[0]) == ordinal("11th") == 10
    ask = partial(ground, boxes=CUPS, labels=["car"] * 12)
    assert len(ask("the eleven cars").indices) == 11
    assert "Only 12 of 21" in ask("twenty-one cars").warning
    beyond = ask("the fourteenth car from the left")
    assert not beyond.found and "counts to 14" in beyond.warning


def test_all_of_one_colour_is_one_thing(ground):
    assert len(ground("all black dog", boxes=BOXES, labels=["dog"] * 3).indices) == 1


@pytest.mark.parametrize("text", ["every person", "each person", "everyone", "all the people"])
def test_all_of_a_kind(ground, text):
    found = ground(text, boxes=BOXES, labels=["person", "car", "person"])
    assert sorted(found.indices) == [0, 2] and min(found.confidences) > 0.9


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("the litle gril", "does not know: litle, gril"),
        ("la persona a la izquierda", "izquierda"),
        ("\u5de6\u8fb9\u7684\u4eba", "does not know"),
        ("???", "has no words"),
        ("This is a kitchen. Where is the dog?", "not used: a kitchen"),
    ],
)
def test_words_that_did_not_count_are_named(ground, text, named):
    found = ground(text, boxes=BOXES, labels=["dog", "person", "car"])
    assert named in found.warning and named in found.explain()
    assert found.confidence <= 0.5 or "not used" in named


def test_a_box_that_was_proposed_for_an_absent_thing_does_not_bear_its_name(ground, monkeypatch):
    monkeypatch.setattr(rules, "_SAME_OBJECT", 2.0)
    refuting(monkeypatch)
    there = ground("the piano")
    assert there.index in there.proposed and there.labels[there.index] == "piano"
    assert "proposed for" in there.explain()
    refuting(monkeypatch, "thing")
    absent = ground("the piano")
    assert not absent.found and absent.confidences == () and "piano" not in absent.labels


def test_every_output_has_the_confidence(ground, plus_weights, hub, tmp_path, capsys, monkeypatch):
    refuting(monkeypatch)
    found = ground("the dog")
    shown = f"Confidence: {min(found.confidence, 0.99):.0%}"
    assert shown in found.explain() and shown in found.to_html()
    assert json.loads(found.to_json())["confidences"] == [found.confidence]
    photo = str(tiny_data.save(tmp_path / "1.png", PHOTO))
    command = [
        "ground",
        photo,
        "the dog",
        "--weights",
        str(plus_weights),
        "--detector",
        hub["detector"],
    ]
    assert main(command) == 0 and f"confidence={found.confidence:.2f}" in capsys.readouterr().out
    main([*command, "-o", str(tmp_path / "out.csv")])
    assert pd.read_csv(tmp_path / "out.csv").confidence[0] == round(found.confidence, 4)
    main([*command, "--format", "coco-dataset"])
    (box,) = json.loads(capsys.readouterr().out)["annotations"]
    assert box["score"] == box["attributes"]["confidence"] == round(found.confidence, 4)


def test_the_fit_finds_the_weights_that_made_the_data(tmp_path):
    rng = np.random.default_rng(0)
    signs = rng.normal(3, 2, 4000)
    sample = [({"sign": x, "constant": 1}, rng.random() < expit(1.5 * x - 4)) for x in signs]
    model = calibration.fit_logistic("test", sample)
    assert (model.weights, model.bias) == (
        {"sign": pytest.approx(1.5, 0.1)},
        pytest.approx(-4, 0.1),
    )
    model = calibration._with_threshold(model, sample, 0.01, 0.05)
    alarms = [model(values) < model.threshold for values, is_true in sample if is_true]
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.002)


@pytest.mark.slow
def test_no_photo_is_both_fitted_and_tested_on(real_root):
    if not (real_root / "coco" / "val2017").is_dir():
        pytest.skip("needs COCO val2017 in NMTREE_DATA")
    fitted, tested = (
        {s.scene.id for s in exam.sheets(real_root, p)} for p in (exam.FIT, exam.TEST)
    )
    assert len(fitted) > 100 and len(tested) > 100 and not fitted & tested


def test_the_exam_counts_a_right_box_that_is_not_found_as_a_miss(photos_study, monkeypatch):
    (run,) = photos_study.select(["nmtree_plus"]).runs()
    refuting(monkeypatch, *calibration._TOLERANCES)
    answers = run.probe(photos=3)
    present = answers[answers.kind == "present category"]
    assert len(present) and not present.found.any() and not present.right.any()
    assert "Said not found" in report.lay_out_probes(answers).text
    assert "Said not found" in report.lay_out_probes(answers.iloc[:, :7]).text  # as 1.1 gave them
    assert len(report.plot_reliability(answers).axes) == 2
