"""A user's own table, as spreadsheets save it."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tiny_data
from nmtree import InputError, report
from nmtree.cli import main
from nmtree.data.spreadsheet import read_numbers, read_table
from nmtree.experiment import Study


def content(path, candidates=None):
    scenes = tiny_data.read_table(path, candidates).scenes
    return [(s.id, s.regions.boxes.tolist(), s.regions.categories, s.expressions) for s in scenes]


@pytest.fixture
def clean(tmp_path):
    path = tiny_data.write_table(tmp_path / "a folder+")
    path.write_text(path.read_text().replace("green", "caf\u00e9 \u201cgreen\u201d"), "utf-8")
    return path


SAVED = {
    "semicolons": lambda t: re.sub(r"(\d)\.5", r"\1,5", t.replace(",", ";")).encode(),
    "bom": lambda t: t.encode("utf-8-sig"),
    "utf16 tabs": lambda t: t.replace(",", "\t").encode("utf-16"),
    "windows": lambda t: t.replace("\n", "\r\n").encode("cp1252"),
    "headers": lambda t: t.replace("image,expression,x", '"Image", EXPRESSION , X', 1).encode(),
    "wide digits": lambda t: t.replace("2.5", "\uff12\uff0e\uff15").encode(),
    "title": lambda t: f"My photos,,,\n\n{t}".encode(),
    "sep line": lambda t: f"sep=,\n{t}".encode(),
    "empty rows": lambda t: t.replace("\n", "\n,,,,,,\n\n").encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_saved_forms_give_the_clean_result(clean, how):
    other = tiny_data.save(clean.with_name("other.csv"), SAVED[how](clean.read_text("utf-8")))
    assert content(other) == content(clean)


def test_json_lines_and_corners(clean):
    frame = pd.read_csv(clean).rename(columns={"x": "x1", "y": "y1"})
    frame = frame.assign(x2=frame.x1 + frame.pop("w"), y2=frame.y1 + frame.pop("h"))
    frame.to_json(clean.with_suffix(".jsonl"), orient="records", lines=True)
    assert content(clean.with_suffix(".jsonl")) == content(clean)


def test_na_is_text_and_boxes_may_stick_out_or_repeat(clean):
    rows = "".join(f"photo 1.png,{text},-5,2,30,99\n" for text in ("NA", "null"))
    clean.write_text(f"image,expression,x,y,w,h\n{rows}")
    ((_, boxes, _, said),) = content(clean)
    assert boxes == [[0, 2, 25, 64]] and [e.text for e in said] == ["NA", "null"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("photo 1.png,,1,1,9,9", "empty"),
        ("photo 1.png,a dog,1,1,nan,9", "not a number"),
        ("photo 1.png,a dog,1,1,,9", "not a number"),
        ("photo 1.png,a dog,20,20,-9,9", "reversed"),
        ("photo 1.png,a dog,0.1,0.1,0.5,0.5", "normalised"),
        ("photo 1.png,a dog,500,1,9,9", "outside"),
        ('photo 1.png,a dog,1,1,"1,234",9', "thousands"),
        ("photo 1.png,a dog, left,1,1,9,9", "more cells"),
        ("nowhere.png,a dog,1,1,9,9", "no photo"),
    ],
)
def test_a_bad_row_is_named(clean, row, cause):
    clean.write_text(f"image,expression,x,y,w,h\nphoto 1.png,a cat,1,1,9,9\n\n{row}\n")
    with pytest.raises(InputError, match=rf"my table\+\.csv, row 4.*{cause}"):
        content(clean)


@pytest.mark.parametrize(
    "cell",
    [
        "['a dog', \"the dog's tail\"]",
        "['a dog'\n \"the dog's tail\"]",
        '["a dog","the dog\\u0027s tail"]',
        "('a dog', 'the dog\\'s tail')",
    ],
)
def test_a_list_in_a_cell_is_a_row_for_each(clean, cell):
    row = {"id": 4, "image": "photo 1.png", "expression": cell, "x": 2, "y": 2, "w": 9, "h": 9}
    pd.DataFrame([row, row | {"id": 5, "expression": "[the] cat (left)"}]).to_csv(clean)
    ((*_, said),) = content(clean)
    wanted = [("4-1", "a dog"), ("4-2", "the dog's tail"), ("5", "[the] cat (left)")]
    assert [(e.id, e.text) for e in said] == wanted


@pytest.mark.parametrize(
    "cell", ["[a dog, a cat]", "[]", "[{'sent': 'a dog', 'tokens': ['a']}]", "['a' ... 'b']"]
)
def test_any_other_list_is_refused(clean, cell):
    clean.write_text(f'image,expression,x,y,w,h\nphoto 1.png,"{cell}",1,1,9,9')
    with pytest.raises(InputError, match="row 2: the expression must be text, or a list"):
        content(clean)


@pytest.mark.parametrize("size", [(1600, 1200), (900, 600)])
def test_thousandths_get_a_note_and_pixels_none(tmp_path, size):
    tiny_data.save(tmp_path / "a.png", Image.new("L", size))
    shares = np.array([[0.1, 0.1, 0.3, 0.4], [0.4, 0.5, 0.6, 0.9], [0.7, 0.2, 0.95, 0.5]])
    for name, scale in (("thousandths", 1000), ("pixels", size * 2)):
        rows = pd.DataFrame(shares * scale, columns=["x1", "y1", "x2", "y2"]).round()
        rows.assign(image="a.png", expression=[*"abc"]).to_csv(tmp_path / f"{name}.csv")
        notes = tiny_data.read_table(tmp_path / f"{name}.csv").notes
        assert any("thousandths" in note for note in notes) == (name == "thousandths")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.jsonl", b'{"image": ' + b"[" * 100_000, "not a JSON list"),
        ("t.jsonl", b"[" * 100_000, "not a JSON list"),
        ("t.csv", b"image,expression," + b"x" * 200_000 + b"\na,b,c", "row 1: field larger"),
        ("t.csv", "image,expression".encode("utf-16-le"), "UTF-8"),
    ],
    ids=["a deep line", "a deep list", "a long header", "no byte-order mark"],
)
def test_outlandish_files_are_refused_in_a_line(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        content(tiny_data.save(tmp_path / name, text))


def test_a_deeply_nested_json_beside_a_table_is_refused(clean):
    with pytest.raises(InputError, match="deep.json is not complete JSON"):
        content(clean, tiny_data.save(clean.with_name("deep.json"), b"[" * 100_000))


@pytest.mark.parametrize("said", ["a\u200b b", "\u00e9", "\u5de6\u8fb9", "\u2192 \u2605 \u00a9"])
def test_a_short_file_in_utf8_is_read_as_that(tmp_path, said):
    path = tiny_data.save(tmp_path / "t.csv", f"image,expression\na,{said}".encode())
    assert read_table(path, "image", "expression").expression.tolist() == [said]


CELL = st.text(
    st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;"\n\t'), min_size=1
)


@given(st.lists(st.tuples(CELL.filter(str.strip), st.integers(0, 99_999)), min_size=1), st.data())
def test_what_a_spreadsheet_writes_is_read_back(tmp_path_factory, records, data):
    delimiter, mark = data.draw(st.sampled_from([",.", ";,", "\t.", "\t,"]))
    text = io.StringIO()
    cells = [("a.png", said, f"{n / 100:.2f}".replace(".", mark)) for said, n in records]
    csv.writer(text, delimiter=delimiter).writerows([("image", "expression", "x"), *cells])
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    path = tiny_data.save(
        tmp_path_factory.getbasetemp() / "t.csv", text.getvalue().encode(encoding)
    )
    rows = read_table(path, "image", "expression")
    assert rows.expression.tolist() == [said.strip() for said, _ in records]
    assert read_numbers(rows[["x"]]).tolist() == [[n / 100] for _, n in records]


@given(st.binary(max_size=60))
def test_any_bytes_are_refused_in_one_line(tmp_path_factory, junk):
    path = tmp_path_factory.getbasetemp() / "junk.csv"
    path.write_bytes(b"image,expression,x,y,w,h\n" + junk)
    with pytest.raises(InputError, match=r"^[^\n]*junk\.csv[^\n]*$"):
        content(path)


@pytest.mark.parametrize(
    ("candidates", "regions", "said"),
    [
        ("table", "gt", "table's boxes"),
        ("json", "gt", "boxes in all.json"),
        ("detector", "det", "detector"),
    ],
)
def test_the_result_says_where_candidates_came_from(
    clean, plus_weights, hub, candidates, regions, said
):
    if candidates == "json":
        candidates = str(
            tiny_data.save(clean.with_name("all.json"), tiny_data.instances("photo {}.png"))
        )
    settings = {"candidates": candidates, "epochs": 0, "detector": hub["detector"]}
    study = Study(dataset=clean, weights=plus_weights, settings=settings, results=clean.parent)
    metrics = study.train()
    assert set(metrics.regions) == {regions}
    assert metrics.n[metrics.split == "pooled"].iloc[0] == 36
    assert said in report.table(study, "table2").text.replace("&#39;", "'")


def test_fine_tune_export_evaluate_and_train_anew(clean, plus_weights, capsys):
    clean.write_text(clean.read_text("utf-8").replace("the blue", "=SUM(1) $x$ <b>"), "utf-8")
    table_, exported = ["--dataset", str(clean)], str(clean.with_name("mine.safetensors"))
    tune = ["--weights", str(plus_weights), "--set", "epochs=2", "--export", exported]
    assert main(["train", *table_, *tune]) == 0
    assert "tuned" in capsys.readouterr().out
    assert main(["evaluate", *table_, "--weights", exported, "--split", "TEST"]) == 0
    folder = re.search("predictions: (.*)", capsys.readouterr().out)[1]
    (predictions,) = (p for p in type(clean)(folder).glob("*.csv") if ".modules" not in p.name)
    assert "'=SUM(1) $x$ <b>" in predictions.read_text() and ",=SUM" not in predictions.read_text()
    small = tiny_data.SMALL | {"features": "layout"}
    anew = Study(dataset=clean, method="chain", settings=small, results=clean.parent)
    assert set(anew.train().split) == {"val", "test"}
    assert json.loads((anew.checkpoints()[0].parent / "run.json").read_text())["n_train"] == 30
