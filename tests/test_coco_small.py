"""The model-written dataset on COCO val2017."""

import shutil

import pandas as pd
import pytest
from test_download import server, zipped  # noqa: F401

import tiny_data
from nmtree import InputError
from nmtree.data import names
from nmtree.data.catalog import Dataset
from nmtree.plus import coco_small
from nmtree.plus.evidence import KINDS_OF_SMALL

IMAGES = {101: "train", 102: "val", 103: "test"}


@pytest.fixture
def instances(tmp_path, monkeypatch):
    """Annotations, and in place of our expressions one for the middle object of each image."""
    content, rows = tiny_data.instances(), []
    content["images"] = [content["images"][0] | {"id": n} for n in IMAGES]
    content["annotations"] = [entry for n in IMAGES for entry in tiny_data.annotations(n)]
    for image, split in IMAGES.items():
        middle = tiny_data.annotations(image)[1]
        (x, y, w, h), (name, _) = middle["bbox"], tiny_data.THINGS[middle["category_id"]]
        centre = round(1000 * (x + w / 2) / 96), round(1000 * (y + h / 2) / 64)
        rows.append([image, split, name, *centre, "looks", f"the plain {name}"])
    columns = pd.read_csv(coco_small.EXPRESSIONS, nrows=0).columns
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "own.csv", index=False)
    monkeypatch.setattr(coco_small, "EXPRESSIONS", tmp_path / "own.csv")
    return content


def test_it_downloads_and_then_joins_training_without_its_test_split(
    instances,
    server,  # noqa: F811
    root,
    tmp_path,
):
    shutil.copytree(root / "refer", tmp_path / "refer")
    assert "without coco_small" in Dataset(names.JOINT, tmp_path).read().notes[-1]
    file = tiny_data.save(tmp_path / "scratch.json", instances)
    server.files["annotations_trainval2017.zip"] = zipped(
        {"annotations/instances_val2017.json": file.read_text()}
    )
    for image in IMAGES:
        photo = tiny_data.save(tmp_path / "scratch.jpg", tiny_data.photo(image))
        server.files[f"{image:012}.jpg"] = photo.read_bytes()
    assert server.download("coco_small", "--photos") == 0
    scenes = Dataset(names.SMALL, tmp_path).read().scenes
    assert [s.expressions[0].target for s in scenes if s.picture] == [1, 1, 1]
    assert {s.id for s in Dataset(names.JOINT, tmp_path).read().scenes} & {"101", "102", "103"} == {
        "101",
        "102",
    }


def test_other_annotations_are_refused(instances, tmp_path):
    del instances["annotations"][1]
    tiny_data.save(tmp_path / "coco" / "annotations" / "instances_val2017.json", instances)
    with pytest.raises(InputError, match="not COCO's own.* image 101"):
        Dataset(names.SMALL, tmp_path).read()


def test_no_photo_is_in_two_splits():
    table = pd.read_csv(coco_small.EXPRESSIONS)
    assert table.groupby("image").split.nunique().max() == 1
    assert set(table.kind) == set(KINDS_OF_SMALL)


def test_it_learns_from_no_photo_that_ground_is_measured_on(real_root):
    if not (actions := real_root / "coco" / "actions.csv").exists():
        pytest.skip("needs coco/actions.csv in NMTREE_DATA")
    scenes = Dataset(names.SMALL, real_root).read().scenes
    trained = {int(scene.id) for scene in scenes if scene.expressions[0].split == "train"}
    for table in (actions, real_root / "refcocos" / "expressions.csv"):
        assert trained and trained.isdisjoint(pd.read_csv(table).image.str[-16:-4].astype(int))
