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
from nmtree.plus import candidates, compound, decision, exam
from nmtree.plus.compound import tree_of
from nmtree.plus.decision import Claim, Features
from nmtree.plus.grammar import NOUN_HEADS, parse_phrases
from nmtree.plus.nouns import ordinal
from nmtree.plus.tagging import unused_words
from nmtree.plus.words import listed_kind
from test_ground import BOXES, PHOTO

CLAIMS = "head", "label", "context", "colour", "person"
CUPS = [[8 * n, 5, 8 * n + 6, 40] for n in range(12)]


@pytest.fixture
def ground(plus_weights, hub):
    return partial(nmtree.ground, PHOTO, weights=plus_weights, detector=hub["detector"])


def refuting(monkeypatch, *false):
    """The tiny networks see nothing, so the test says which claims are false."""
    models = decision.shipped() | {name: {"bias": -9 if name in false else 9} for name in CLAIMS}
    monkeypatch.setattr(decision, "shipped", lambda: models)


MEANING = ["man", "dog", "cups", "hat", "red", "left", "holding", "sitting", "near", "not", "three"]
MEANING += ["without", "second", "every", "except", "between"]
GLUE = ["the", "a", "and", "or", ",", ".", "that", "is", "are", "'s", "of", "on", "i"]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(MEANING + GLUE), min_size=1, max_size=12))
def test_a_word_is_in_the_tree_or_is_named(words):
    tree = tree_of(text := " ".join(words))
    accounted = [*tree.words, *unused_words(text, tree)]
    assert set(MEANING) & set(words) <= set(accounted)  # a noun that is named again is there once
    assert all(accounted.count(w) == words.count(w) for w in MEANING if listed_kind(w))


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
            lost -= set(unused_words(text, tree))
            labelled = zip(tree.words, tree.dependencies, strict=True)
            if lost & {word for word, label in labelled if label in NOUN_HEADS}:
                lost -= set(tree.words)  # a noun that is named again is there once, with its words
            silent |= lost
    asking = """hey hi ok okay find locate select pick identify highlight mark segment detect choose
    bring hand pass look looking point click tell help know want need like thanks thank located
    image photo picture m d s"""
    assert silent <= set(asking.split())


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("the dog and the baby", "the dog + the baby"),
        ("dog, bowl, bottle", "the dog + the bowl + the bottle"),
        ("dog . bowl .", "the dog + the bowl"),
        ("piano, guitar", "the piano + the guitar"),
        ("a cup, a fork, and a red bowl", "a cup + the fork + the red bowl"),
        ("the dog on the left and two cats", "the dog on the left + the two cats"),
        ("dog or horse", "the dog / the horse"),
        ("dog, cat or horse", "the dog / the cat / the horse"),
        ("the dog and the cat or the horse", "the dog + the cat / the horse"),
        ("the dog or the cat and the horse", "the dog / the cat + the horse"),
        ("my dog & my cat", "my dog + the cat"),
    ],
)
def test_what_is_a_list(text, wanted):
    assert " + ".join(map(" / ".join, compound.listed(text))) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "all cars except the left one",
        "the orange and white cat",
        "the man. A dog is next to him",
        "man, red tie",
        "man, red shirt",
        "blue shirt and jeans",
        "the black and white dog",
        "the cup between the dog and the cat",
    ],
)
def test_what_is_no_list(text):
    assert compound.listed(text) == [[text]] and not compound.excepted(text)


def test_what_is_excepted():
    text = "everyone but the boy and the dog"
    assert compound.excepted(text) == ("everyone", "the boy and the dog")


def test_a_list_gives_each_thing_and_names_the_missing(ground, monkeypatch):
    refuting(monkeypatch, "label")
    ask = partial(ground, boxes=BOXES, labels=["dog", "person", "car"])
    both = ask("the car and the dog")
    assert both.indices == (2, 0) and both.text == "the car and the dog"
    assert both.confidence == pytest.approx(np.prod(both.confidences))
    assert both.scores == pytest.approx([0.5, 0, 0.5], abs=0.01) and "Found 2" in both.to_html()
    one = ask("bus, car")
    assert one.indices == (2,) and "no bus" in one.warning
    assert one.explain().startswith("Partly found") and "Partly found" in one.to_html()
    unclear = ask("the dog and the bus or the car")
    assert unclear.indices == (0, 2) and unclear.explain().startswith("Ambiguous list")
    assert "(the bus or the car)" in unclear.warning and unclear.confidence <= 0.5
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


@pytest.mark.parametrize(
    ("text", "count"), [("bare legs", 1), ("the legs", 1), ("the girls head", 1), ("people", 3)]
)
def test_a_plural_of_parts_points_at_one_person(ground, monkeypatch, text, count):
    refuting(monkeypatch)
    assert len(ground(text, boxes=BOXES, labels=["person"] * 3).indices) == count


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
    monkeypatch.setattr(candidates, "_SAME_OBJECT", 2.0)
    refuting(monkeypatch)
    there = ground("the piano")
    assert there.index in there.proposed and there.labels[there.index] == "piano"
    assert "proposed for" in there.explain()
    refuting(monkeypatch, "head")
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


@given(st.lists(st.floats(-6, 6), max_size=4), st.lists(st.floats(-6, 6), max_size=4))
def test_the_answer_is_the_likeliest(claims, members):
    """So "not found" is never said in the belief that the thing is there."""
    models = dict.fromkeys(["head", "member", "box", "set"], {"bias": 0, "x": 1})
    made = [Claim("head", node, "", {"x": x}) for node, x in enumerate(claims)]
    regions = {region: {"x": x} for region, x in enumerate(members)}
    features = Features(7, "box", {"given": 1}, [], made, regions, {}, 0)
    meant, confidence, doubted = decision.decide(features, models)
    there = np.prod(expit(claims))
    if not meant:
        assert confidence == pytest.approx(1 - there) and confidence > 0.5
        assert expit(doubted.values["x"]) == expit(min(claims))
    else:
        likely = [n for n, x in enumerate(members) if expit(x) > 0.5]
        assert there >= 0.5 and confidence < there
        assert list(meant) == (likely or [np.argmax(expit(members)) if members else 7])


@pytest.mark.parametrize("text", ["a persion on the left", "some kind of car", "a view of a car"])
def test_a_slip_or_a_noun_that_names_no_thing_is_never_missing(ground, monkeypatch, text):
    refuting(monkeypatch, "head", "label")
    assert ground(text, boxes=BOXES, labels=["dog", "person", "car"]).found


def test_a_noun_that_is_named_again_is_the_same_thing(ground):
    texts = ["Look for a car. This car is on the right.", "a car is on the right"]
    again, once = ground(texts, boxes=BOXES, labels=["car"] * 3)
    assert again.scores == pytest.approx(once.scores) and again.warning is None


def test_a_model_that_cannot_judge_presence_says_so(photos_study, hub, tmp_path, capsys):
    photo = str(tiny_data.save(tmp_path / "1.png", PHOTO))
    for method, judges in (("nmtree", False), ("nmtree_plus", True)):
        weights = str(photos_study.select([method]).checkpoints()[0])
        found = nmtree.ground(photo, "the left one", boxes=BOXES, weights=weights)
        assert found.judges_presence == judges == found.explain().startswith("Found")
        main(["ground", photo, "the left one", "--weights", weights, "--detector", hub["detector"]])
        assert ("presence is assumed" in capsys.readouterr().out) != judges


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
    refuting(monkeypatch, *CLAIMS)
    answers = run.probe(photos=3)
    present = answers[answers.kind == "present category"]
    assert len(present) and not present.found.any() and not present.right.any()
    assert "Said not found" in report.lay_out_probes(answers).text
    assert "Said not found" in report.lay_out_probes(answers.iloc[:, :7]).text  # as 1.1 gave them
    assert len(report.plot_reliability(answers).axes) == 2


def test_an_ordinal_counts_only_things_of_its_kind(ground, monkeypatch):
    refuting(monkeypatch)
    assert not ground("the third dog from the left", boxes=CUPS, labels=["car"] * 12).found


def test_labels_rule_a_thing_out_unless_its_name_is_part_of_one(ground, monkeypatch):
    refuting(monkeypatch, "label")
    monkeypatch.setattr(decision, "synonyms", lambda _: ["motorbike"])  # the tiny model has none
    ask = partial(ground, boxes=BOXES, labels=["dog", "person", "car"])
    assert ask("the bike").found and not ask("the bicycle").found
