"""The generators, and the readers of the public datasets."""

import os
import pickle
import re
import shutil
import zipfile
from collections import Counter

import numpy as np
import pytest

from nmtree import InputError
from nmtree.data import names, shapes
from nmtree.data.catalog import Dataset
from nmtree.data.shapes import COLOURS
from nmtree.vision.detectors import find_shapes
from tiny_data import save

STEPS = {"left": (1, 0), "right": (-1, 0), "above": (0, 1), "over": (0, 1), "top": (0, 1)}
STEPS |= dict.fromkeys(("below", "under", "beneath"), (0, -1))


def seen(scene):
    """Each cell's words, read from the pixels alone."""
    pixels, found = np.asarray(scene.picture.open()), {}
    for x, y in np.ndindex(5, 5):
        cell = pixels[32 * y : 32 * y + 32, 32 * x : 32 * x + 32]
        if (ink := (cell != 255).any(2)).any():
            fill = ink.sum() / ink.any(0).sum() / ink.any(1).sum()
            colour = next(name for name, rgb in COLOURS.items() if rgb == tuple(cell[16, 16]))
            kind = "square" if fill > 0.95 else "circle" if fill > 0.7 else "triangle"
            found[x, y] = {kind, colour, "large" if ink.any(0).sum() > 20 else "small"}
    return found


def solve(scene, text, without_last=False):
    parts = re.split(rf"\b({'|'.join(STEPS)})\b", text)[: -2 if without_last else None]
    known, cells = {*COLOURS, "square", "circle", "triangle", "large", "small"}, seen(scene)

    def fits(cell, rest):
        if not known.intersection(rest[0].split()) <= cells.get(cell, set()):
            return False
        return len(rest) == 1 or fits(tuple(np.add(cell, STEPS[rest[1]])), rest[2:])

    return [cell for cell in cells if fits(cell, parts)], len(parts) // 2


@pytest.mark.parametrize("name", names.GENERATED)
def test_one_answer_and_the_last_relation_is_needed(name):
    depths = {}
    for scene in Dataset(name, None, 150).read().scenes:
        for said in scene.expressions:
            box = scene.regions.boxes[said.target]
            answers, depth = solve(scene, said.text)
            assert answers == [(box[0] // 32, box[1] // 32)]
            assert len(solve(scene, said.text, without_last=True)[0]) > 1
            depths.setdefault(said.split, set()).add(depth)
    assert depths["train"] == ({1} if name == "shapes" else {1, 2, 3})
    assert depths.get("test_deep", {4}) == {4}


def test_generation_is_seeded_and_shapes_are_found_from_pixels():
    first, second = (shapes.read(Dataset("nested_shapes", None, 20)).scenes for _ in range(2))
    assert [s.expressions for s in first] == [s.expressions for s in second]
    assert len({scene.picture.digest() for scene in first}) == len(first)
    found = find_shapes(first[0].picture.open())
    assert sorted(found.boxes.tolist()) == sorted(first[0].regions.boxes.tolist())


def test_zipped_and_unpacked_read_alike(root):
    zipped, unpacked = (Dataset(name, root).read().scenes for name in ("refcoco", "refcoco+"))
    assert [s.expressions for s in zipped] == [s.expressions for s in unpacked]
    assert zipped[0].regions.boxes[1, [0, 2]].tolist() == [34, 60]


def test_joint_training_drops_every_evaluated_image(root):
    scenes = [s for name in names.JOINED for s in Dataset(name, root).read().scenes]
    evaluated = {s.id for s in scenes if s.expressions[0].split != "train"}
    for name in names.JOINTS:
        joint = Dataset(name, root, 2).read().scenes
        assert joint and not {s.id for s in joint} & evaluated
        learned, held = (
            {s.id for s in joint if s.expressions[0].split == split} for split in ("train", "val")
        )
        assert len(held) == 2 and not learned & held


def test_visual_genome(root):
    scenes = Dataset("visual_genome", root).read().scenes
    assert Counter(s.expressions[0].split for s in scenes) == {"train": 7, "val": 2, "test": 3}
    assert re.fullmatch(r"\w+ left of \w+", scenes[0].expressions[0].text)
    assert scenes[0].regions.categories == ("", "", "")


def test_visual7w_shuffles_its_choices(root):
    scenes = Dataset("visual7w", root).read().scenes
    assert len({s.expressions[0].choices.index(s.expressions[0].target) for s in scenes}) > 1
    assert all(s.regions.boxes.min() == 0 for s in scenes)


@pytest.mark.parametrize("spelling", ["RefCOCO+", "refcocoplus", "refcoco_plus", " REFCOCO+ "])
def test_dataset_names(spelling):
    assert names.canonical(spelling) == "refcoco+"


def test_split_names():
    splits = ["val", "testA", "testB"]
    assert names.split_names("testa", splits) == ["testA"]
    assert names.split_names("test", splits) == ["testA", "testB"]
    with pytest.raises(InputError, match="val, testA, testB"):
        names.split_names("dev", splits)


def test_bad_archives(root, tmp_path):
    path = save(tmp_path / "refcoco.zip", (root / "refer" / "refcoco.zip").read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        Dataset("refcoco", tmp_path).read()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("../instances.json", "{}")
    with pytest.raises(InputError, match="outside its folder"):
        Dataset("refcoco", tmp_path).read()


def test_a_pickle_that_names_a_class_is_not_run(root, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    shutil.copytree(root / "refer" / "refcoco+", tmp_path / "refcoco+")
    save(tmp_path / "refcoco+" / "refs(unc).p", pickle.dumps([Marker()]))
    with pytest.raises(InputError, match="names the class"):
        Dataset("refcoco+", tmp_path).read()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", names.JOINED)
def test_real_evaluation_splits_are_complete(real_root, name):
    if not Dataset(name, real_root).present():
        pytest.skip(f"needs {name} under NMTREE_DATA")
    counts = Counter(e.split for s in Dataset(name, real_root).read().scenes for e in s.expressions)
    assert counts | {"train": 0} == Dataset(name).entry.official | {"train": 0}


def test_real_visual_genome(real_root):
    dataset = Dataset("visual_genome", real_root)
    if not dataset.present():
        pytest.skip("needs visual_genome under NMTREE_DATA")
    raw = {str(e.get("image_id", e.get("id"))): e for e in dataset.files()[0].json()}
    scenes = dataset.read().scenes
    assert scenes and all(len(s.expressions) == len(raw[s.id]["relationships"]) for s in scenes)
    assert all(len(e.text.split()) >= 2 for s in scenes[:40] for e in s.expressions)
