import json
from functools import partial

import numpy as np
import pytest
from PIL import Image

import nmtree
import tiny_data
import tiny_models
from nmtree.cli import main
from nmtree.training.checkpoint import SHIPPED, Checkpoint
from nmtree.vision import image_text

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
    assert [node.phrase for node in first.trace.nodes if node.phrase] == ["dog", "red car"]


def test_a_photo_is_encoded_once(ground, monkeypatch):
    calls, real = [], image_text.embed_crops
    monkeypatch.setattr(image_text, "embed_crops", lambda *a: calls.append(1) or real(*a))
    photo = PHOTO.rotate(3)
    results = ground(photo, ["this one", "the", TEXT], boxes=BOXES)
    assert ground(photo, TEXT, boxes=BOXES).scores == pytest.approx(results[2].scores, abs=1e-3)
    assert len(calls) == 1 and len(results) == 3


@pytest.mark.parametrize("regions", ["gt", "gt_boxes", "det"])
def test_it_answers_as_the_evaluation_does(ground, photos_study, regions):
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


def test_nothing_found_and_a_poor_match_are_said(ground, plus_weights, tmp_path):
    blind = tiny_models.save(tiny_models.detr(sure=False), tmp_path / "blind")
    nothing = ground(PHOTO, TEXT, detector=blind)
    assert nothing.box is None and "found nothing" in nothing.warning
    assert nothing._repr_png_() and json.loads(nothing.to_json())["index"] is None
    checkpoint = Checkpoint.load(plus_weights)
    for checkpoint.poor_match, warned in ((1.0, True), (-1.0, False)):
        checkpoint.save(path := tmp_path / f"{warned}.safetensors")
        assert bool(ground(PHOTO, TEXT, boxes=BOXES, weights=path).warning) == warned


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
    assert SHIPPED.stat().st_size <= 10e6 and len(checkpoint.predictor.names) == 80
    assert checkpoint.config.exact_comp and checkpoint.config.appearance == "phrases"


@pytest.mark.slow
def test_the_shipped_model_on_a_real_photo():
    from skimage import data

    both = np.hstack([data.chelsea()[:, 50:400], data.coffee()[:300, 100:500]])
    cat, cup, absent = nmtree.ground(
        both, ["the cat", "cup next to the cat", "a yellow school bus"]
    )
    assert cat.box[2] < 400 and cup.box[0] > 350
    assert cat.warning is None and "Poor match" in absent.warning
