"""Files as annotation tools and other datasets write them."""

import json

import numpy as np
import pytest

import tiny_data
from nmtree import InputError
from nmtree.experiment import Study
from nmtree.plus import decision
from test_ground import BOXES

HEADER = "image,expression,x,y,w,h,split\n"
ROWS = "a.png,the left one,2,5,26,35,test\na.png,the right one,66,5,26,35,test\n"


@pytest.fixture
def files(tmp_path):
    """Writes a table and its JSON, with some changes."""

    def write(rows=ROWS, images=(), annotations=(), image_id=7):
        tiny_data.save(tmp_path / "a.png", tiny_data.photo(1))
        own = [{"image_id": image_id, "category_id": 1, "bbox": [x, 5, 26, 35]} for x in (2, 66)]
        content = {
            "images": [{"id": 7, "file_name": "a.png", "width": 96, "height": 64}, *images],
            "annotations": [*own, *({"image_id": 7, "category_id": 1} | a for a in annotations)],
            "categories": [{"id": 1, "name": "dog"}],
        }
        (tmp_path / "t.csv").write_text(HEADER + rows)
        return tmp_path / "t.csv", tiny_data.save(tmp_path / "instances.json", content)

    return write


def test_two_photos_with_one_id_are_named(files):
    with pytest.raises(InputError, match="7 to both a.png and b.png"):
        tiny_data.read_table(
            *files(images=[{"id": "7", "file_name": "b.png", "width": 9, "height": 9}])
        )


def test_an_id_as_text_is_the_same_id_and_a_stray_one_is_counted(files):
    strays = [{"image_id": 8, "bbox": [1, 1, 9, 9]}, {"category_id": 5, "bbox": [30, 1, 9, 9]}]
    found = tiny_data.read_table(*files(image_id="7", annotations=strays))
    assert found.scenes[0].regions.categories == ("dog", "dog", "")
    assert [note.split(" have an unknown ")[1][:8] for note in found.notes] == [
        "image_id",
        "category",
    ]


def test_an_empty_box_is_no_candidate(files):
    found = tiny_data.read_table(*files(annotations=[{"bbox": [0, 0, 0, 0]}]))
    assert (
        len(found.scenes[0].regions) == 2
        and "1 boxes of instances.json are empty" in found.notes[0]
    )


@pytest.mark.parametrize(("degrees", "box"), [(90, [45, 10, 55, 40]), (180, [35, 20, 65, 30])])
def test_a_turned_box_becomes_the_upright_one_around_it(files, degrees, box):
    turned = {"bbox": [35, 20, 30, 10], "attributes": {"rotation": degrees}}
    np.testing.assert_allclose(
        tiny_data.read_table(*files(annotations=[turned])).scenes[0].regions.boxes[2], box
    )


@pytest.mark.parametrize("candidates", ["auto", "detector"])
@pytest.mark.parametrize("is_found", [False, True])
def test_rows_without_a_target_are_scored_by_found(
    files, plus_weights, hub, work, monkeypatch, is_found, candidates
):
    monkeypatch.setattr(decision, "decide", lambda *_: ({0: 1} if is_found else {}, 1, None))
    path, _ = files(ROWS + "a.png,the car,,,,,test\na.png,the bus,0,0,0,0,test\n")
    settings = {"epochs": 0, "candidates": candidates, "detector": hub["detector"]}
    study = Study(dataset=path, weights=plus_weights, seeds=1, settings=settings)
    metrics, rows = study.train().set_index("metric"), study.predictions()
    assert rows.correct[2:].tolist() == [not is_found] * 2 and rows.true_x1[2:].isna().all()
    assert (metrics.value.accuracy_no_target, metrics.n.accuracy) == (100 * (not is_found), 4)
    answers = rows[["expression_id"]].assign(
        **dict(zip(("x1", "y1", "x2", "y2"), BOXES[0], strict=True))
    )
    answers.iloc[2, 1:] = None
    assert study.score(answers, "mine").correct.tolist() == [True, False, True, False]


def test_a_list_of_expressions_is_a_row_for_each(files, tmp_path):
    files()
    line = {
        "image": "a.png",
        "expression": ["the dog", "left"],
        "x": 2,
        "y": 5,
        "w": 9,
        "h": 9,
        "id": 4,
    }
    (tmp_path / "t.jsonl").write_text(json.dumps(line))
    (scene,) = tiny_data.read_table(tmp_path / "t.jsonl", None).scenes
    assert [(e.text, e.id) for e in scene.expressions] == [("the dog", "4-1"), ("left", "4-2")]


def test_studies_from_other_weights_have_folders_of_their_own(files, plus_weights):
    path, _ = files()
    origins = [{}, {"weights": "shipped"}, {"weights": "shipped:cmn"}, {"weights": plus_weights}]
    origins.append({"weights": "shipped", "settings": "epochs=0"})
    names = [Study(dataset=path, **origin).results.name for origin in origins]
    assert len(set(names)) == 5
    assert [name.rpartition("-")[0] for name in names[:2]] == ["t", "t-from-shipped"]
