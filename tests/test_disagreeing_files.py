"""A table, its COCO JSON, its detections and its photos, when they do not agree."""

import json
import shutil
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nmtree
import tiny_data
from nmtree import InputError
from nmtree.data import detections, glove
from nmtree.data.catalog import Dataset
from nmtree.experiment import Study
from tiny_data import SMALL, save

HEADER = "image,expression,x,y,w,h,label"
DOG, CAR = [40, 30, 120, 90], [220, 110, 150, 100]


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        save(tmp_path / f"{number}.png", Image.new("RGB", (400, 250), (number, 0, 0)))
    return tmp_path


def write(folder, *rows, header=HEADER):
    return save(folder / "t.csv", "\n".join([header, *rows]).encode())


def listing(folder, boxes, size=(400, 250)):
    """`boxes` has the boxes of each entry of `images`, by its id and file name."""
    images = [
        {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in boxes
    ]
    each = [(n, box) for (n, _), own in boxes.items() for box in own]
    annotations = [
        {"id": number, "image_id": n, "bbox": box, "category_id": 1}
        for number, (n, box) in enumerate(each)
    ]
    content = {"images": images, "annotations": annotations}
    return save(folder / "t.json", content | {"categories": [{"id": 1, "name": "dog"}]})


def test_entries_of_one_photo_are_merged(folder):
    listed = listing(folder, {(1, "0.png"): [DOG], (2, "0.png"): [CAR, DOG]})
    (scene,) = tiny_data.read_table(write(folder, "0.png,a dog,40,30,120,90,"), listed).scenes
    assert len(scene.regions) == 2


def test_an_image_that_is_listed_twice_counts_once(folder):
    listed = listing(folder, {(1, "0.png"): [DOG, [0, 0, 0, 0]]})
    content = json.loads(listed.read_text())
    save(listed, content | {"images": content["images"] * 2})
    source = tiny_data.read_table(write(folder, "0.png,a dog,40,30,120,90,"), listed)
    assert "1 boxes of t.json are empty, and are no candidates." in source.notes


def test_a_json_of_another_size_is_refused_with_both(folder):
    listed = listing(folder, {(1, "0.png"): [DOG]}, size=(250, 400))
    with pytest.raises(InputError, match="250x400.*400x250"):
        tiny_data.read_table(write(folder, "0.png,a dog,40,30,120,90,"), listed)


@pytest.mark.parametrize(
    ("box", "cause"),
    [("10,12,30,36", "percent"), ("40,30,160,120", "two corners"), ("100,75,120,90", "a centre")],
)
def test_boxes_in_other_units_are_refused(folder, box, cause):
    listed = listing(folder, {(1, "0.png"): [DOG, CAR]})
    with pytest.raises(InputError, match=f"t.csv, row 2.*{cause}"):
        tiny_data.read_table(write(folder, f"0.png,a dog,{box},"), listed)


def test_boxes_a_few_pixels_apart_are_one_object(folder):
    rows = [f"0.png,dog {n},{40 + n},{30 - n},30,24,dog" for n in (-3, 0, 3)]
    rows.insert(0, rows.pop(1))
    (scene,) = tiny_data.read_table(write(folder, *rows), None).scenes
    assert len(scene.regions) == 1 and len(scene.expressions) == 3


def test_what_makes_a_figure_doubtful_is_noted(folder):
    shutil.copy(folder / "0.png", folder / "copy.png")
    rows = ["0.png,a dog,40,30,120,90,dog,train", "0.png,a dog,220,110,150,100,dog,train"]
    rows += ["1.png,it,1,1,9,9,dog,val", "copy.png,a dog,40,30,120,90,dog,test"]
    path = write(folder, *rows, header="image,expression,x,y,w,h,class,split")
    notes = " ".join(Study("layout", path, "chain").prepare().attrs["notes"])
    for note in ("copy.png is the same photo", "several boxes", "one candidate", "call it label"):
        assert note in notes


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (['0.png,a dog,"1.240",1,9,9,', '0.png,a cat,"2.100",1,9,9,'], "thousands"),
        (['0.png,"a dog,1,1,9,9,', "0.png,a cat,1,1,9,9,", '0.png,a 5" nail,1,1,9,9,'], "quot"),
    ],
)
def test_ambiguous_numbers_and_quotes_are_refused(folder, rows, cause):
    with pytest.raises(InputError, match=cause):
        tiny_data.read_table(write(folder, *rows), None)


def test_json_lines_of_another_tool_are_told_what_is_needed(folder):
    with pytest.raises(InputError, match="image.*expression"):
        tiny_data.read_table(save(folder / "t.jsonl", {"filename": "0.png", "grounding": {}}), None)


def test_too_many_boxes_on_a_photo_are_refused_at_once(folder):
    listed = listing(folder, {(1, "0.png"): [[n % 300, n // 300, 9, 9] for n in range(15_000)]})
    began = time.process_time()
    with pytest.raises(InputError, match="limit"):
        tiny_data.read_table(write(folder, "0.png,a dog,40,30,120,90,"), listed)
    assert time.process_time() - began < 3


CELLS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 7)), min_size=1, unique=True)


@given(CELLS, st.booleans(), st.booleans())
def test_a_dataset_written_as_a_table_reads_back(tmp_path_factory, cells, corners, with_json):
    folder = tmp_path_factory.getbasetemp() / "written"
    boxes, rows, wanted = {}, [], set()
    for photo, cell in cells:
        save(folder / f"{photo}.png", Image.new("RGB", (400, 250), (photo, 0, 0)))
        x, y, w, h = box = [100 * (cell % 4), 125 * (cell // 4), 60 + cell, 70 + photo]
        boxes.setdefault((photo, f"{photo}.png"), []).append(box)
        numbers = ",".join(map(str, [x, y, x + w, y + h] if corners else box))
        rows.append(f"{photo}.png,thing {cell},{numbers},dog")
        wanted.add((f"{photo}.png", f"thing {cell}", x, y, x + w, y + h))
    path = write(
        folder, *rows, header=HEADER.replace("x,y,w,h", "x1,y1,x2,y2" if corners else "x,y,w,h")
    )
    scenes = tiny_data.read_table(path, listing(folder, boxes) if with_json else None).scenes
    found = [(s.id, e.text, *s.regions.boxes[e.target]) for s in scenes for e in s.expressions]
    assert set(found) == wanted and sum(len(s.regions) for s in scenes) == len(cells)


def test_detections_find_a_tables_photos_through_its_json(folder):
    listing(folder, {(70 + n, f"{n}.png"): [DOG] for n in range(3)})
    found = [
        {"image_id": 70 + n, "bbox": b, "category_id": 1} for n in range(3) for b in (DOG, CAR)
    ]
    path = write(folder, *(f"{n}.png,a dog,40,30,120,90," for n in range(3)))
    settings = {"candidates": "detector", "detector": str(save(folder / "found.json", found))}
    assert set(Study("layout", path, "chain", settings=settings).prepare()["regions each"]) == {2}


def test_detections_by_file_name_and_with_foreign_categories(root, tmp_path):
    source, entry = Dataset("refcoco", root).read(), {"bbox": [1, 1, 9, 9], "category_id": 2}
    by_stem = save(tmp_path / "a.json", [entry | {"image_id": "COCO_train2014_000000000002"}])
    assert detections.read(by_stem, source.scenes, source.categories)[1].categories == ("dog",)
    from_zero = save(tmp_path / "b.json", [entry | {"image_id": 2, "category_id": 0}])
    with pytest.raises(InputError, match="b.json, image 2: category 0"):
        detections.read(from_zero, source.scenes, source.categories)


def test_photos_and_features_are_found_where_their_makers_put_them(root, tmp_path):
    shutil.copytree(root / "refer", tmp_path / "root" / "refer" / "data")
    images = tmp_path / "root" / "refer" / "data" / "images" / "mscoco" / "images"
    shutil.copytree(root / "coco", images)
    assert all(scene.picture for scene in Dataset("refcoco", tmp_path / "root").read().scenes)
    tiny_data.write_mattnet(tmp_path / "elsewhere" / "refcoco_unc")
    (tmp_path / "root" / "mattnet").mkdir()
    (tmp_path / "root" / "mattnet" / "cache").symlink_to(tmp_path / "elsewhere")
    study = Study(
        "layout", "refcoco", "chain", tmp_path / "root", settings="features=mattnet or layout"
    )
    assert set(study.prepare().features) == {"mattnet"}


def test_another_tools_copy_of_glove_does_not_count(tmp_path):
    save(tmp_path / "glove.840B.300d.txt.pt", b"tensors")
    assert glove.locate(tmp_path) is None


def test_weights_that_need_labels_refuse_to_go_without(tmp_path):
    path = tiny_data.write_table(tmp_path)
    study = Study("layout", path, "chain", seeds=1, settings=SMALL)
    study.train()
    (weights,), other = study.checkpoints(), path.with_name("other.csv")
    pd.read_csv(path).assign(label="class 7").to_csv(other, index=False)
    with pytest.raises(InputError, match="need a label"):
        Study("layout", other, weights=weights, seeds=1, settings="epochs=0").train()
    with pytest.raises(InputError, match="need a label"):
        nmtree.ground(np.zeros((64, 96)), "the dog", boxes=[[2, 2, 20, 20]], weights=weights)
