import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO

import nmtree
import tiny_data
import tiny_models
from nmtree.checkpoint import Checkpoint, locate
from nmtree.cli import main
from nmtree.experiment import Study
from nmtree.plus import batch, candidates, close_up, question
from nmtree.vision import one_pass

BOXES = [[2, 5, 28, 40], [34, 5, 60, 40], [66, 5, 92, 40]]
PHOTO, TEXT = tiny_data.photo(3), "the dog next to the red car"


@pytest.fixture
def ground(plus_weights, hub):
    models = {name: hub[name] for name in ("detector", "segmenter")}
    return partial(nmtree.ground, weights=plus_weights, **models)


def test_a_path_an_image_and_an_array_agree(ground, tmp_path):
    forms = (
        PHOTO,
        np.asarray(PHOTO),
        np.asarray(PHOTO) / 255,
        tiny_data.save(tmp_path / "p.png", PHOTO),
    )
    first, *others = (ground(form, TEXT, boxes=BOXES) for form in forms)
    assert all(np.array_equal(other.scores, first.scores) for other in others)
    assert list(first.box) == BOXES[first.index] and first.scores.sum() == pytest.approx(1)
    phrases = [node.phrase for node in first.trace.nodes if node.phrase]
    assert phrases == ["dog", "next to", "red", "car"]


def test_a_photo_is_encoded_once(ground, monkeypatch):
    calls, real = [], one_pass.patch_grids
    monkeypatch.setattr(one_pass, "patch_grids", lambda *a: calls.append(1) or real(*a))
    photo = PHOTO.rotate(45)  # which no other test has left in the caches
    results = ground(photo, ["this one", "the", TEXT], boxes=BOXES)
    assert ground(photo, TEXT, boxes=BOXES).scores == pytest.approx(results[2].scores, abs=1e-3)
    ground(photo, TEXT, boxes=BOXES[:2])
    assert len(calls) == 1 and len(results) == 3


@pytest.mark.parametrize("regions", ["gt", "gt_boxes", "det"])
def test_it_answers_as_the_evaluation_does(ground, photos_study, regions, monkeypatch):
    """But for the regions that an expression's own nouns add, and for who picks the rivals."""

    def rivals(asked):
        return close_up.at_first_look(asked.scene, asked.tree, asked.prepared.evidence, 0)

    monkeypatch.setattr(question.Question, "_rivals", rivals)
    monkeypatch.setattr(candidates, "with_proposals", lambda scene, *_: (scene, {}))
    (run,) = photos_study.select(["nmtree_plus"]).runs()
    rows = run.predictions().query(f"dataset == 'refcoco' and regions == '{regions}'")
    for row in rows[::4].itertuples():
        example = run.example(row.example)
        given = {} if regions == "det" else {"boxes": example.regions.boxes}
        labels = example.regions.categories if regions == "gt" else None
        found = ground(example.picture, row.expression, labels=labels, **given)
        assert found.index == row.prediction
        assert found.scores == pytest.approx(example.trace.scores, abs=1e-3)


def test_masks_json_and_figures(ground, tmp_path):
    text = "=the $\\frac{ <b>dog</b> $ \U0001f600 left of a dog"
    found = ground(PHOTO, text, masks=True)
    assert found.mask.shape == (64, 96) and found._repr_png_().startswith(b"\x89PNG")
    plain = json.loads(found.to_json())
    assert plain["text"] == text and len(plain["trace"]["nodes"]) == len(found.trace.nodes)
    found.save(tmp_path / "out.pdf")
    assert (tmp_path / "out.pdf").read_bytes().startswith(b"%PDF")


def test_odd_but_valid_boxes(ground):
    assert ground(PHOTO, TEXT, boxes=[[-9, -9, 30, 99]]).box == (0, 0, 30, 64)
    twins = ground(PHOTO, TEXT, boxes=[BOXES[0]] * 2, labels=["Dog", "dog"])
    assert twins.scores == pytest.approx([0.5, 0.5]) and twins.labels == ("dog", "dog")


def test_fifty_megapixels(ground):
    found = ground(Image.new("L", (8660, 5774)), TEXT, boxes=np.array(BOXES) * 90)
    assert found.box[3] == 3600 and len(found._repr_png_()) < 1e6


def test_a_photo_without_regions_is_said_to_have_none(ground, tmp_path):
    blind = tiny_models.save(tiny_models.detr(sure=False), tmp_path / "blind")
    nothing = ground(PHOTO, "the left one", detector=blind)
    assert nothing.box is None and not nothing.found and "found nothing" in nothing.warning
    assert nothing._repr_png_() and json.loads(nothing.to_json())["index"] is None
    assert "found nothing" in nothing.explain() and "found nothing" in nothing.to_html()


@pytest.mark.parametrize("text", ["the helmet", "the lamp next to the woman", "a lamp and a hat"])
def test_a_noun_is_looked_for_where_the_detector_finds_nothing(ground, tmp_path, text):
    blind = tiny_models.save(tiny_models.detr(sure=False), tmp_path / "blind")
    answer = ground(PHOTO, text, detector=blind, masks=True)
    assert 0 < len(answer.boxes) == len(answer.proposed) and text in answer.to_json()


def test_weights_that_know_no_category_can_be_asked(ground, hub, tmp_path):
    table = tiny_data.write_table(tmp_path)
    pd.read_csv(table).drop(columns="label").to_csv(table, index=False)
    study = Study("photos", table, "nmtree_plus", seeds=1, settings=tiny_data.SMALL | hub)
    study.train()
    assert list(ground(PHOTO, TEXT, boxes=BOXES, weights=study.checkpoints()[0]).box) in BOXES


def test_a_thing_that_no_label_names_is_not_found(ground, plus_weights, tmp_path, capsys):
    absent = ground(PHOTO, "the dog", boxes=BOXES, labels=["car", "person", "car"])
    assert not absent.found and absent.indices == () and list(absent.box) in BOXES
    assert "no dog" in absent.warning and not json.loads(absent.to_json())["found"]
    assert "Not found" in absent.explain() and "Not found" in absent.to_html()
    assert ground(PHOTO, "the dog", boxes=BOXES, labels=["car", "dog", "car"]).found


def test_a_plural_has_all_its_regions_and_their_masks(ground):
    found = ground(PHOTO, "both dogs", boxes=BOXES, labels=["dog", "car", "dog"], masks=True)
    assert len(set(found.indices)) == 2 and found.index == found.indices[0]
    assert len(found.masks) == 2 and np.array_equal(found.mask, found.masks[0] | found.masks[1])
    assert len(json.loads(found.to_json())["masks"]) == 2 and "Found 2" in found.explain()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"text": " "}, "empty"),
        ({"text": []}, "empty"),
        ({"boxes": []}, "no boxes"),
        ({"boxes": [[1, 1, np.nan, 9]]}, "NaN"),
        ({"boxes": [[30, 1, 9, 9]]}, "reversed"),
        ({"boxes": [[0.1, 0.1, 0.9, 0.9]]}, "normalised"),
        ({"boxes": BOXES * 400}, "limit"),
        ({"labels": ["dog"]}, "each of the 3"),
        ({"weights": "absent.pt"}, "does not exist"),
        ({"image": "absent.jpg"}, "absent.jpg"),
    ],
)
def test_refused(ground, options, cause):
    with pytest.raises(nmtree.InputError, match=cause):
        ground(**{"image": PHOTO, "text": TEXT, "boxes": BOXES} | options)


@pytest.mark.parametrize("method", ["chain", "nmtree", "cmn"])
def test_any_checkpoint_can_stand_in(ground, photos_study, method):
    found = ground(PHOTO, TEXT, boxes=BOXES, weights=photos_study.select([method]).runs()[0].folder)
    assert found.trace.method == method and found._repr_png_()
    assert found.trace.model.lower() == method
    assert found.trace.structure == ("tree" if method == "nmtree" else "sequence")


def test_from_a_shell(plus_weights, tmp_path, capsys):
    photo = str(tiny_data.save(tmp_path / "a b+.png", PHOTO))
    options = [
        "--weights",
        str(plus_weights),
        "--box",
        "2,5,28,40",
        "-o",
        str(tmp_path / "out.png"),
    ]
    assert main(["ground", photo, TEXT, *options]) == 0
    assert (
        capsys.readouterr().out.startswith("2,5,28,40") and Image.open(tmp_path / "out.png").width
    )
    assert main(["ground", photo, "", *options]) == 2
    assert capsys.readouterr().err == "nmtree: The expression is empty.\n"


def test_the_shipped_weights_are_small_and_whole():
    checkpoint = Checkpoint.load("shipped")
    assert locate("shipped").stat().st_size <= 10e6 and len(checkpoint.predictor.names) == 80
    model = checkpoint.model
    assert type(model).__name__ == "NMTreePlus" and model.count.worth.weight.any()
    for module in (model.appearance, model.appearance_of_whole):  # these start at zero
        assert module.trust.weight.any(1).all()


@pytest.fixture
def folder(tmp_path):
    for number in (1, 2, 3):
        tiny_data.save(tmp_path / "photos" / f"{number:012}.png", tiny_data.photo(number))
    return tmp_path / "photos"


def shell(folder, plus_weights, hub, output):
    models = ["--weights", str(plus_weights), "--detector", hub["detector"]]
    return main(["ground", str(folder), "the left one", "=1+1 thing", *models, "-o", str(output)])


def test_a_folder_skips_a_bad_photo_and_goes_on_where_it_was(
    folder, plus_weights, hub, capsys, monkeypatch
):
    bad, output = tiny_data.save(folder / "bad.jpg", b"no photo"), folder.parent / "out.csv"
    assert shell(folder, plus_weights, hub, output) == 1
    assert "bad.jpg" in capsys.readouterr().err
    first = output.read_text()
    assert pd.read_csv(output).image.nunique() == 3 and "'=1+1 thing" in first
    bad.unlink()
    monkeypatch.setattr(batch, "ground", None)  # nothing is asked again
    assert shell(folder, plus_weights, hub, output) == 0 and output.read_text() == first
    assert sorted(path.name for path in folder.parent.iterdir()) == ["out.csv", "photos"]


def test_pycocotools_loads_the_results_of_a_folder(folder, plus_weights, hub):
    assert shell(folder, plus_weights, hub, folder.parent / "out.json") == 0
    truth = tiny_data.save(folder.parent / "truth.json", tiny_data.instances() | {"info": {}})
    results = COCO(truth).loadRes(str(folder.parent / "out.json"))
    assert {each["image_id"] for each in results.anns.values()} == {1, 2, 3}


@pytest.fixture(scope="module")
def cat_and_cup():
    from skimage import data

    return np.hstack([data.chelsea()[:, 50:400], data.coffee()[:300, 100:500]])


@pytest.mark.slow
def test_the_shipped_model_on_a_real_photo(cat_and_cup):
    texts = ["the cat", "cup next to the cat", "the saucer", "a yellow school bus"]
    cat, cup, saucer, absent = nmtree.ground(cat_and_cup, texts)
    assert cat.box[2] < 400 and cup.box[0] > 350 and saucer.box[0] > 300
    assert cat.found and cup.found and saucer.found and not absent.found
