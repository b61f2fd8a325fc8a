import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco

import tiny_data
from nmtree import InputError, prepared
from nmtree.config import NETWORKS, DataConfig
from nmtree.data import photos
from nmtree.data.catalog import Dataset
from nmtree.data.records import Expression, Regions, Scene, Source, box_iou
from nmtree.experiment import Study
from nmtree.metrics import measure, percentage
from nmtree.plus.method import merged
from nmtree.plus.photos import read_photo
from nmtree.prepare import candidates
from nmtree.prepare.build import prepare
from nmtree.prepare.sources import settled
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.vision import cnn, masks, one_pass
from nmtree.vision import image_text as crops
from nmtree.vision.features import repository
from nmtree.vision.hub import timm_repository
from nmtree.vision.region_head import fit_head

CONFIG = DataConfig(features="random:resnet10t", photo_side=64, vectors="spacy", segmenter="")


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16", "EXIF"])
def test_photos_as_people_save_them(tmp_path, mode):
    grey = np.tile(np.array([0, 51, 153, 255], np.uint8), (2, 1))
    image, path, exif = Image.fromarray(grey), tmp_path / "photo.tiff", Image.Exif()
    if mode == "EXIF":
        image, path, exif[0x0112] = image.rotate(90, expand=True), tmp_path / "photo.png", 6
    else:
        image = (
            Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else image.convert(mode)
        )
    image.save(path, exif=exif)
    np.testing.assert_array_equal(read_photo(path), grey[:, :, None].repeat(3, 2))
    assert photos.PhotoFile(path).size() == (4, 2)


def test_bad_photos(tmp_path, monkeypatch):
    path = tiny_data.save(tmp_path / "photo.jpg", tiny_data.photo(1))
    with pytest.raises(InputError, match="truncated"):
        read_photo(tiny_data.save(tmp_path / "cut.jpg", path.read_bytes()[:900]))
    with pytest.raises(InputError, match="shape"):
        read_photo(np.zeros((3, 20, 20)))
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="limit"):
        read_photo(path)


def test_box_iou_agrees_with_pycocotools():
    xywh = np.random.default_rng(0).uniform(1, 30, (12, 4))
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    np.testing.assert_allclose(box_iou(corners, corners), coco.iou(xywh, xywh, [0] * 12))


def test_mask_overlaps_agree_with_pixels_and_pycocotools():
    first, second = np.random.default_rng(0).random((2, 20, 30)) < 0.4
    one, other = masks.encode(first), masks.encode(second)
    area, ((both, either),) = masks.overlaps(one, other)
    assert (area, both, either) == (first.sum(), (first & second).sum(), (first | second).sum())
    assert both / either == pytest.approx(coco.iou([one], [other], [0])[0, 0])


def test_the_three_forms_of_a_mask():
    square = np.zeros((4, 4), bool)
    square[:2, :2] = True
    polygons = [[0, 0, 2, 0, 2, 2, 0, 2], [0, 0, 1, 0, 1, 1, 0, 1]]
    for form in (polygons, {"size": [4, 4], "counts": [0, 2, 2, 2, 10]}, masks.encode(square)):
        np.testing.assert_array_equal(masks.decode(masks.run_lengths(form, 4, 4)), square)


def test_metrics_worked_out_by_hand():
    rows = pd.DataFrame({"split": "val", "image": ["a", "b", "c", "d"]})
    rows["correct"], rows["reachable"] = [True, False, False, True], [True, True, False, True]
    rows["mask_both"], rows["mask_either"] = [50, 1, 0, 0], [100, 10, 90, 0]  # d has no true mask
    about = SimpleNamespace(
        splits=["val"], official={}, dataset="x", perturbation="", regions="det"
    )
    found = measure(rows, about, pooled=False)
    assert {row["metric"]: (round(row["value"], 1), row["n"]) for row in found} == {
        "accuracy": (50, 4),
        "candidate_recall": (75, 4),
        "pr@0.5": (33.3, 3),
        "overall_iou": (25.5, 3),
    }
    assert found[0]["ci_low"] is None


def test_intervals_are_over_images():
    hits = pd.Series(np.arange(40) % 2)
    once = percentage(pd.Series(range(40)), hits, hits * 0 + 1)
    repeated = hits.repeat(10)
    tenfold = percentage(pd.Series(repeated.index), repeated, repeated * 0 + 1)
    assert (once["ci_low"], once["ci_high"]) == (tenfold["ci_low"], tenfold["ci_high"]) == (35, 65)


def test_a_detection_counts_from_half_overlap():
    truth = Regions(np.array([[0, 0, 10, 10]], np.float32), ("",))
    scene = Scene("1", 20, 20, truth, (Expression("it", "val", 0),))
    for height, target in ((5, 0), (4.9, -1)):
        found = Regions(np.array([[0, 0, 10, height]], np.float32), ("",))
        assert candidates.on_detections(scene, found).expressions[0].target == target


def test_a_file_of_detections_and_a_photo_with_none(root, tmp_path):
    found = [a for a in tiny_data.instances()["annotations"] if a["image_id"] != 5]
    file = tiny_data.save(tmp_path / "found.json", found)
    settings = tiny_data.SMALL | {"features": "layout", "detector": str(file), "segmenter": ""}
    study = Study("photos", "refcoco", "chain", root, seeds=1, settings=settings)
    metrics = study.train().query("regions == 'det' and split == 'val'").set_index("metric")
    assert metrics.value["candidate_recall"] == pytest.approx(200 / 3, abs=0.01)
    assert metrics.n["accuracy"] == metrics.n["pr@0.5"] == 9
    rows = study.predictions().query("regions == 'det'")
    assert not rows.correct[rows.image == "5"].any() and (rows.mask_either > 0).all()


@pytest.mark.parametrize(("name", "size"), [("resnet101", 3072), ("vgg16", 4608)])
def test_the_papers_backbones(name, size):
    boxes = np.array([[0, 0, 30, 40], [50, 10, 90, 60]], np.float32)
    both = cnn.region_features(f"random:{name}", 64, tiny_data.photo(1), boxes)
    alone = cnn.region_features(f"random:{name}", 64, tiny_data.photo(1), boxes[1:])
    assert both.shape == (2, size) and not np.allclose(both[0], both[1])
    np.testing.assert_allclose(alone[0], both[1], rtol=2e-3, atol=1e-4 * both.max())
    cnn.timm_model.cache_clear()


def test_features_are_computed_once_shared_and_resumed(root, work, monkeypatch):
    calls, real = [], cnn.region_features

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(cnn, "region_features", counted)
    with pytest.raises(KeyboardInterrupt):
        prepare(Spec("refcoco", root, CONFIG))
    for name in ("refcoco", "refcoco+"):
        loaded = Prepared.load(prepare(Spec(name, root, CONFIG)))
    assert len(calls) == 20 + 8  # the first shard, of 16, was kept
    assert "1 were scaled" in loaded.notes[0]

    regions = np.arange(3, 9)
    in_memory = loaded.visual(regions)
    monkeypatch.setattr(prepared, "_HOST_BYTES", 0)
    assert torch.equal(replace(loaded).visual(regions), in_memory)


def test_missing_photos(root, tmp_path):
    shutil.copytree(root, tmp_path / "data")
    next((tmp_path / "data" / "coco" / "train2014").iterdir()).unlink()
    with pytest.raises(InputError, match="1 of the 24 photos.*nmtree download refcoco .* --photos"):
        prepare(Spec("refcoco", tmp_path / "data", CONFIG))
    path = prepare(Spec("refcoco", tmp_path / "data", replace(CONFIG, all_photos=False)))
    assert "23 of 24 photos" in Prepared.load(path).notes[0]


@pytest.mark.parametrize("regions", ["gt", "det"])
def test_mattnet_is_preferred_and_matched_by_id(root, tmp_path, regions):
    shutil.copytree(root / "refer", tmp_path / "refer")
    tiny_data.write_mattnet(tmp_path / "mattnet" / "refcoco_unc")
    config, for_others = (
        settled(Spec("refcoco", tmp_path, replace(CONFIG, features=name))).config
        for name in ("mattnet or res101", "vgg16")
    )
    assert for_others.detector == config.detector != CONFIG.detector  # one set of candidates
    loaded = Prepared.load(prepare(Spec("refcoco", tmp_path, config, regions)))
    features = loaded.visual(np.arange(6))
    ids = 10 * np.repeat([1, 2], 3) + loaded.boxes[:6, 0] // 32
    assert loaded.features == "mattnet"
    np.testing.assert_array_equal(features, ids[:, None].repeat(6, 1))


def test_bad_detections(root, tmp_path):
    file = tmp_path / "found.json"
    file.write_text(json.dumps([{"image_id": 1, "bbox": [0.1, 0.1, 0.4, 0.4]}]))
    scenes = Dataset("refcoco", root).read().scenes
    with pytest.raises(InputError, match="image 1.*normalised"):
        spec = Spec("refcoco", root, replace(CONFIG, detector=str(file)), "det")
        candidates.detect(Source(scenes), spec)


def test_the_usual_networks_lie_where_timm_says():
    for name, network in NETWORKS.items():
        assert repository(name, DataConfig()) == timm_repository(network)


def test_features_fall_back_where_their_network_is_unknown():
    config = replace(CONFIG, features="timm:no_such_network or pixels")
    assert settled(Spec("shapes", None, config)).config.features == "pixels"


def test_one_pass_gives_each_box_its_own_vectors_whatever_the_others(hub):
    name, boxes = hub["region_encoder"], np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 1]])
    for tiles in (1, 2):
        grids = one_pass.patch_grids(name, tiny_data.photo(1), tiles)
        both, alone = one_pass.pool(name, grids, boxes), one_pass.pool(name, grids, boxes[1:])
        assert both.shape == (2, 6, 16) and not np.allclose(both[0], both[1])
        np.testing.assert_allclose(alone[0], both[1], atol=2e-3)


def test_the_whole_photo_as_a_box_is_the_models_own_vector(hub):
    name, photo = hub["region_encoder"], tiny_data.photo(1)
    grids = one_pass.patch_grids(name, photo, 1)
    pooled = one_pass.pool(name, grids, np.array([[0, 0, 1, 1]]))[0, 0]
    own = crops.embed_crops(name, photo, np.array([[0, 0, *photo.size]]))[0]
    np.testing.assert_allclose(pooled, own, atol=0.03)


def test_the_region_head_learns_categories():
    rng, categories = np.random.default_rng(0), np.arange(240) % 3
    vectors = rng.normal(size=(3, 1, 16))[categories] + rng.normal(size=(240, 6, 16))
    boxes = np.tile([0.1, 0.1, 0.5, 0.5], (240, 1))
    regions = [Regions(boxes[:1], ("abc"[category],)) for category in categories[:200]]
    scenes = [Scene(str(number), 1, 1, own) for number, own in enumerate(regions)]
    head = fit_head(scenes, [*"abc"], np.zeros((3, 16), np.float16), lambda: vectors[:200, None])
    _, probabilities = head.describe(vectors[200:], boxes[200:])
    assert (probabilities.argmax(1) == categories[200:]).all()


def test_boxes_of_one_object_are_merged_and_people_in_a_row_are_not():
    boxes = np.array([[0, 0, 40, 90], [2, 0, 40, 88], [5, 5, 35, 50], [50, 0, 90, 90]], np.float32)
    assert len(merged(Regions(boxes, ("vase", "bottle", "vase", "vase")))) == 2
    assert len(merged(Regions(boxes, ("person",) * 4))) == 3
