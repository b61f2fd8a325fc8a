"""The registry of datasets, their fingerprints, and MAttNet's files."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

import tiny_data
from nmtree.data import genome, names, refer
from nmtree.data.catalog import Dataset
from nmtree.data.relations import wording
from nmtree.vision import mattnet

NETWORKS = "res101_coco_minus_refer_notime_", "vgg16_coco_minus_refer_notime_"


@pytest.fixture
def own_root(root, tmp_path, work):
    return shutil.copytree(root, tmp_path / "first")


@pytest.mark.parametrize("name", sorted({*names.NAMES, *names.JOINTS} - {*names.GENERATED}))
def test_every_public_dataset_has_a_size_without_its_files(name):
    images, regions = Dataset(name).entry.size
    assert 400 < images < 100_000 and 5 < regions < 40


def test_edited_wording_is_not_served_old_expressions(own_root, monkeypatch):
    def seen():
        said = [e.text for s in datasets[0].read().scenes for e in s.expressions]
        return said, *(dataset.fingerprint(with_photos=False) for dataset in datasets)

    datasets = [Dataset(name, own_root) for name in (names.RELATIONS, "refcoco")]
    said, of_relations, of_refcoco = seen()
    edited = own_root / "wording.toml"
    edited.write_text(names.WORDING.read_text().replace("{n}", "fine {n}"))
    monkeypatch.setattr(names, "WORDING", edited)
    monkeypatch.setitem(wording.WORDS, "phrasings", tomllib.loads(edited.read_text())["phrasings"])
    again = seen()
    assert again[0] != said and again[1] != of_relations and again[2] == of_refcoco


@pytest.mark.parametrize("name", ["refcoco", "refcoco_joint", "visual_genome", "visual7w", "table"])
def test_a_fingerprint_follows_content_alone(own_root, name):
    table = tiny_data.write_table(own_root / "mine").relative_to(own_root)

    def dataset(root):
        return Dataset(str(root / table) if name == "table" else name, root)

    first = dataset(own_root).fingerprint(with_photos=True)
    moved = own_root.rename(own_root.with_name("second"))
    for path in moved.rglob("*"):
        os.utime(path, (1, 1))
    assert dataset(moved).fingerprint(with_photos=True) == first
    photo = dataset(moved).read().scenes[2].picture.path
    tiny_data.save(photo, tiny_data.photo(99))
    second = dataset(moved).fingerprint(with_photos=True)
    with dataset(moved).files()[0].path.open("ab") as file:
        file.write(b"\n")
    assert len({first, second, dataset(moved).fingerprint(with_photos=True)}) == 3


def test_a_photo_of_the_same_size_is_another_photo(own_root):
    dataset = Dataset("refcoco", own_root)
    before = dataset.fingerprint(with_photos=True), dataset.fingerprint(with_photos=False)
    photo = dataset.read().scenes[2].picture.path
    photo.write_bytes(photo.read_bytes()[::-1])
    assert dataset.fingerprint(with_photos=True) != before[0]
    assert dataset.fingerprint(with_photos=False) == before[1]


def test_missing_photos_are_counted_once(own_root, monkeypatch):
    dataset, photos = Dataset("visual_genome", own_root), own_root / "visual_genome" / "VG_100K"
    (photos / "20.jpg").unlink()  # of no split
    assert not dataset.lacks_photos(all_photos=True)
    (photos / "1.jpg").unlink()
    assert dataset.lacks_photos(all_photos=True) and not dataset.lacks_photos(all_photos=False)
    Dataset("refcoco", own_root).read()  # this process keeps only the latest dataset
    monkeypatch.delattr(genome, "read")
    assert dataset.lacks_photos(all_photos=True)
    shutil.rmtree(photos)
    assert dataset.lacks_photos(all_photos=False)


def test_with_every_photo_no_annotations_are_read(own_root, monkeypatch):
    monkeypatch.delattr(genome, "read")
    monkeypatch.delattr(refer, "read")
    monkeypatch.setitem(names.CATALOG["photos"]["coco_train"], "count", 24)
    for name in ("visual_genome", "refcoco"):
        assert not Dataset(name, own_root).lacks_photos(all_photos=True)
        assert Dataset(name, own_root).fingerprint(with_photos=True)


def test_the_authors_data_roots(root, tmp_path):
    shutil.copytree(root / "refer" / "refcoco+", tmp_path / "datasets" / "refcoco+")
    shutil.copytree(root / "coco", tmp_path / "images")
    pointing = (root / "visual7w" / "dataset_v7w_pointing.json").read_bytes()
    tiny_data.save(tmp_path / "datasets" / "visual7w-pointing" / "dataset.json", pointing)
    assert not Dataset("refcoco+", tmp_path).lacks_photos(all_photos=True)
    assert len(Dataset("visual7w", tmp_path).read().scenes) == 8


def located(root, *files):
    for name in files:
        kind = "prepro" if name == "data.json" else "feats" if ".h5" in name else "detections"
        tiny_data.save(root / "mattnet" / kind / "refcoco+_unc" / name, b"")
    return {
        end: path.name.removesuffix(end) for end, path in mattnet.locate(root, "refcoco+").items()
    }


def test_two_extractions_are_never_mixed(tmp_path):
    resnet, vgg = NETWORKS
    of_resnet = {"data.json": "", "dets.json": resnet}
    files = "data.json", f"{vgg}ann_feats.h5", f"{resnet}det_feats.h5", f"{resnet}dets.json"
    assert located(tmp_path, *files) == of_resnet | {"ann_feats.h5": vgg}
    assert "det_feats.h5" not in located(tmp_path, f"{vgg}det_feats.h5")
    ends = "ann_feats.h5", "det_feats.h5", "dets.json"
    assert located(tmp_path, f"{vgg}dets.json") == {"data.json": ""} | dict.fromkeys(ends, vgg)
    found = located(tmp_path, f"{resnet}ann_feats.h5", f"{vgg}masks.json")
    assert found == {"data.json": ""} | dict.fromkeys(ends, resnet)


@pytest.mark.parametrize("place", ["detections.zip", "mattnet/cache/detections.zip", ""])
def test_the_published_detections_are_found_alone(tmp_path, work, place):
    name = f"detections/refcoco_unc/{NETWORKS[0]}dets.json"
    if place:
        with zipfile.ZipFile(tiny_data.save(tmp_path / place, b""), "w") as archive:
            archive.writestr(name, "[1]")
            archive.writestr(f"__MACOSX/{name}".replace("res101", "._res101"), "junk")
    else:
        tiny_data.save(tmp_path / name, [1])
    found = mattnet.locate(tmp_path, "refcoco")
    assert {end: path.read_text() for end, path in found.items()} == {"dets.json": "[1]"}
    assert mattnet.locate(tmp_path, "refcoco+") == {}


def test_moved_features_keep_their_cache(own_root):
    tiny_data.write_mattnet(own_root / "mattnet" / "refcoco_unc")
    scenes = Dataset("refcoco", own_root).read().scenes
    first, keys = mattnet.import_features(mattnet.locate(own_root, "refcoco"), scenes, False)
    moved = shutil.copytree(own_root, own_root.with_name("second"), copy_function=shutil.copy)
    second, _ = mattnet.import_features(mattnet.locate(moved, "refcoco"), scenes, False)
    assert second.folder == first.folder and second.read(keys[:1])[0][:, 0].tolist() == [10, 11, 12]


def test_the_papers_datasets_are_read_without_the_extension_and_titles_without_pillow(root):
    program = f"""
import sys
from pathlib import Path
sys.modules["nmtree.plus"] = None
from nmtree.data import names
print(names.title("visual7w"), "PIL" in sys.modules)
from nmtree.data.catalog import Dataset
own = names.CATALOG["datasets"]
print(all(Dataset(name, Path({str(root)!r}), 10).read().scenes for name in own))
Dataset("coco_small").present()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "Visual7W False\nTrue\n"
    assert "InputError: coco_small needs the folder plus/" in done.stderr
