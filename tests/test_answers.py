"""Scoring another model's boxes."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tiny_data
from nmtree import InputError
from nmtree.cli import main
from nmtree.experiment import Study

BOX, TRUE_BOX = ["x1", "y1", "x2", "y2"], ["true_x1", "true_y1", "true_x2", "true_y2"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A table of 90 boxes, on photos of several shapes."""
    folder, rng, rows = tmp_path_factory.mktemp("asked"), np.random.default_rng(0), []
    for n in range(30):
        size = [(640, 480), (500, 375), (427, 640), (800, 450), (612, 612)][n % 5]
        tiny_data.save(folder / "images" / f"{n}.png", Image.new("L", size, n))
        for k in range(3):
            box = (
                rng.uniform([k / 3, 0, 0.2, 0.3], [k / 3 + 0.05, 0.4, 0.28, 0.6]) * (size * 2)
            ).round()
            rows.append([100 + len(rows), f"{n}.png", f"thing {k}", *box, "test"])
    columns = ["id", "image", "expression", *"xywh", "split"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "t.csv", index=False)
    return Study("layout", folder / "t.csv", "chain", seeds=1, settings="epochs=0")


@pytest.fixture(scope="module")
def asked(study):
    return study.expressions()


@pytest.fixture(scope="module")
def perfect(asked):
    return asked.rename(columns=dict(zip(TRUE_BOX, BOX, strict=True)))[["expression_id", *BOX]]


@pytest.fixture(scope="module")
def imperfect(perfect):
    """Every third answer is the next thing's box, and all are a few pixels off."""
    boxes = perfect[BOX].to_numpy(copy=True)
    boxes[::3] = boxes[1::3]
    return perfect.assign(
        **dict(
            zip(BOX, (boxes + np.random.default_rng(1).uniform(-3, 3, boxes.shape)).T, strict=True)
        )
    )


def recounted(answers, asked, change):
    """`change` takes the boxes (n, 4) and their photos' sizes (n, 4)."""
    boxes = change(answers[BOX].to_numpy(), asked[["width", "height"] * 2].to_numpy())
    return answers.assign(**dict(zip(BOX, boxes.T, strict=True)))


FORMATS = {
    "xyxy": lambda b: b,
    "xywh": lambda b: np.c_[b[:, :2], b[:, 2:] - b[:, :2]],
    "cxcywh": lambda b: np.c_[(b[:, :2] + b[:, 2:]) / 2, b[:, 2:] - b[:, :2]],
    "yxyx": lambda b: b[:, [1, 0, 3, 2]],
}
UNITS = {
    "pixels": lambda b, s: b,
    "fraction": lambda b, s: b / s,
    "thousandths": lambda b, s: 1000 * b / s,
}


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("form", FORMATS)
def test_a_declared_reading_is_scored_and_any_other_is_named(study, asked, imperfect, form, unit):
    answers = recounted(imperfect, asked, lambda b, s: FORMATS[form](UNITS[unit](b, s)))
    with warnings.catch_warnings(action="error"):
        rows = study.score(answers, "mine", box_format=form, box_unit=unit)
    assert rows.correct.tolist() == [False, True, True] * 30
    np.testing.assert_allclose(rows[BOX], imperfect[BOX], atol=1e-4)
    if (form, unit) != ("xyxy", "pixels"):
        answers.loc[7, BOX] = imperfect.loc[7, BOX]  # one odd row does not hide it
        with pytest.raises(InputError, match=f"seem to be {form} .* in {unit}:"):
            study.score(answers, "mine")


def padded(boxes, sizes):
    side = sizes.max(1, keepdims=True)
    return (boxes + (side - sizes) / 2) / side


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b, s: padded(b, s) * s, "square"),
        (lambda b, s: padded(b, s) * 336, "square"),
        (lambda b, s: b * 0.8, "resized"),
        (lambda b, s: b / s * 448, "resized"),
        (lambda b, s: b / s.min(1, keepdims=True) * 800, "resized"),
        (lambda b, s: b / s * 100, "percent"),
    ],
)
def test_boxes_of_another_picture_are_named(study, asked, imperfect, change, cause):
    answers = recounted(imperfect, asked, change)
    with pytest.raises(InputError, match=cause):
        study.score(answers, "mine")
    with warnings.catch_warnings(record=True, action="always") as remarks:
        study.score(answers, "mine", box_format="xyxy", box_unit="pixels")
    assert cause in str(remarks[0].message)


@pytest.mark.parametrize("share", [0, 0.1, 0.35])
def test_a_weak_model_gets_its_low_score(study, asked, perfect, share):
    whole = recounted(perfect, asked, lambda b, s: s * [0, 0, 1, 1])
    answers = pd.concat([perfect[: int(90 * share)], whole[int(90 * share) :]])
    with warnings.catch_warnings(action="error"):
        assert study.score(answers, "weak").correct.sum() == int(90 * share)


def test_json_as_evaluation_scripts_dump_it(study, imperfect, tmp_path):
    rows = [{"sent_id": n, "bbox": box} for n, *box in imperfect.itertuples(index=False)]
    rows += rows[-3:]  # as several GPUs leave them
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows).to_csv(tmp_path / "c.csv")
    xywh = pd.DataFrame(
        FORMATS["xywh"](imperfect[BOX].to_numpy()), imperfect.expression_id, [*"xywh"]
    )
    with warnings.catch_warnings(action="error"):
        for answers in (*tmp_path.iterdir(), pd.DataFrame(rows), xywh):
            assert study.score(answers, "mine").correct.tolist() == [False, True, True] * 30


@pytest.mark.parametrize("box", [[9, 300, 640, 96], [1, 2, 3], "sorry", [1, None, 3, 4]])
def test_a_garbled_box_is_a_miss_with_a_warning(study, perfect, box):
    boxes = perfect[BOX].to_numpy().tolist()
    boxes[4] = box
    in_columns = perfect.astype(object)
    in_columns.loc[4, BOX] = (list(box) + [None])[:4]
    for answers in (perfect[["expression_id"]].assign(bbox=boxes), in_columns):
        with pytest.warns(UserWarning, match="1 boxes are reversed or not four numbers.*: 104"):
            rows = study.score(answers, "mine")
        assert np.flatnonzero(~rows.correct).tolist() == [4] and rows.answered.all()


@pytest.mark.parametrize("column", ["image", "expression"])
def test_a_photo_or_a_text_must_be_that_of_its_id(study, asked, perfect, column):
    spelt = {
        "image": "C:\\images\\" + asked.image,
        "expression": asked.expression.str.title() + ".",
    }
    assert study.score(perfect.assign(**spelt), "mine").correct.all()
    with pytest.raises(InputError, match=f"row 1: its {column} is .* the id 100"):
        study.score(perfect.assign(**{column: np.roll(asked[column], 1)}), "mine")


def test_a_prepared_file_asks_what_its_dataset_does(root, work):
    whole = Study("layout", "refcoco", "chain", root, seeds=1)
    whole.prepare()
    (path,) = (work / "prepared").glob("refcoco-gt-*.h5")
    from_file = Study("layout", path, "chain", seeds=1)
    pd.testing.assert_frame_equal(from_file.expressions(), whole.expressions())
    pd.testing.assert_frame_equal(from_file.candidates(), whole.candidates())
    assert (whole.expressions()[["width", "height"]] == [96, 64]).all(axis=None)


def test_an_unknown_format_is_named(study, perfect):
    with pytest.raises(InputError, match="Did you mean 'xywh'"):
        study.score(perfect, "mine", box_format="xywhh")


def test_half_an_overlap_is_right(study, perfect):
    for share, right in ((0.5, True), (0.49, False)):
        cut = perfect.assign(x2=perfect.x1 + share * (perfect.x2 - perfect.x1))
        assert (study.score(cut, "cut").correct == right).all()


def test_a_missing_answer_is_a_miss_and_is_counted(study, perfect):
    answers = perfect[3:].copy()
    answers.loc[3, BOX] = np.nan
    with pytest.warns(UserWarning, match=f"4 of {len(perfect)} .*: {perfect.expression_id[0]}, "):
        rows = study.score(answers, "most")
    assert rows.correct.tolist() == [False] * 4 + [True] * (len(perfect) - 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: pd.concat([a, a[:2].assign(x2=999)]), "2 ids are repeated"),
        (lambda a: a.assign(expression_id=a.expression_id.mask(a.index == 1, 10**6)), "1000000"),
        (lambda a: a.set_axis(["expression_id", *"xywh"], axis=1), "seem to be xyxy"),
        (lambda a: a.assign(x2=a.x2 - a.x1, y2=a.y2 - a.y1), "seem to be xywh"),
        (lambda a: a.assign(x1=0, y1=0, x2=0.9, y2=0.9), "fraction"),
        (lambda a: a.assign(seed="first"), "seed is 'first'"),
        (lambda a: a.assign(x1=a.y1, y1=a.x1, x2=a.y2, y2=a.x2), "yxyx"),
        (lambda a: a.drop(columns="expression_id"), "expression_id or sent_id"),
        (lambda a: a[:0], "no rows"),
        (lambda a: a.to_numpy(), "DataFrame or a file"),
    ],
)
def test_answers_that_cannot_be_meant_are_named(study, perfect, change, cause):
    with pytest.raises(InputError, match=cause):
        study.score(change(perfect), "mine")


def test_files_as_people_save_them(study, perfect, tmp_path):
    perfect.to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="utf-16")
    perfect.astype(float).to_csv(tmp_path / "b.tsv", sep="\t", index=False)
    perfect.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    with warnings.catch_warnings(action="error"):
        indexed = perfect.assign(seed=0).set_index(["seed", "expression_id"])
        for answers in (*tmp_path.iterdir(), perfect.set_index("expression_id"), indexed):
            assert study.score(answers, "mine").correct.all()


def test_datasets_that_share_ids_are_told_by_name(root):
    both = Study("layout", data=root).select(["chain"], ["refcoco", "refcoco+"])
    answers = both.expressions().rename(columns=dict(zip(TRUE_BOX, BOX, strict=True)))
    assert both.score(answers, "mine").groupby("dataset").correct.all().tolist() == [True, True]
    with pytest.raises(InputError, match="add the column dataset"):
        both.score(answers.drop(columns="dataset"), "mine")
    with pytest.raises(InputError, match=r"not among the expressions: \d+ of refcoco\+"):
        both.select(datasets=["refcoco"]).score(answers.query("dataset == 'refcoco+'"), "mine")


def test_from_a_shell(root, tmp_path, capsys):
    asked = Study(dataset="refcoco", data=root).expressions().query("split != 'testB'")
    asked.rename(columns=dict(zip(TRUE_BOX, BOX, strict=True))).to_csv(tmp_path / "mine.csv")
    command = ["evaluate", "--dataset", "refcoco", "--data", str(root)]
    command += ["--predictions", str(tmp_path / "mine.csv")]
    assert main(command) == 0
    printed = capsys.readouterr().out
    found = dict(re.findall(r"mine +refcoco +(\w+) +gt +accuracy +([\d.]+)", printed))
    assert {split: float(value) for split, value in found.items()} == pytest.approx(
        {"val": 100, "testA": 100, "testB": 0, "pooled": 66.667}
    )
    assert re.search(r"pooled +gt +accuracy_answered +100\.0+ +\S+ +\S+ +18 ", printed)
    assert "9 of 27 expressions are missing" in printed
    assert main([*command, "--box-format", "yxyx"]) == 2 and "xyxy" in capsys.readouterr().err
    assert main([*command, "--split", "val"]) == 0 and "missing" not in capsys.readouterr().out
