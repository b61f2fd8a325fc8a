"""`nmtree ground` on folders: nothing is lost, mixed or left out in silence."""

import io
import json
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO

import nmtree
import tiny_data
import tiny_models
from nmtree import InputError
from nmtree.cli import main
from nmtree.plus import coco
from nmtree.plus.photos import read_photo
from nmtree.vision.masks import decode, run_lengths
from test_ground import BOXES, PHOTO, TEXT


@pytest.fixture
def shell(plus_weights, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in (9, 25):
        tiny_data.save(Path("p", f"{number:012}.png"), tiny_data.photo(number % 7))
    models = ["--weights", str(plus_weights), "--detector", hub["detector"]]
    return lambda *arguments: main(["ground", *models, "--segmenter", hub["segmenter"], *arguments])


@pytest.fixture
def ground(plus_weights, hub):
    return partial(nmtree.ground, weights=plus_weights, detector=hub["detector"])


def test_a_run_that_answered_nothing_replaces_nothing(shell, capsys):
    assert shell("p", "the left one", "-o", "out.csv") == 0
    good = Path("out.csv").read_text()
    assert shell("phtos", "the left one", "-o", "out.csv") == 2
    tiny_data.save(Path("bad", "1.jpg"), b"no photo")
    assert shell("bad", "the left one", "-o", "out.csv") == 1
    assert Path("out.csv").read_text() == good and "nothing is written" in capsys.readouterr().err


def test_a_stopped_run_asks_again_after_new_weights_or_a_damaged_line(shell):
    detector = tiny_models.save(tiny_models.detr(), Path("detector"))
    tiny_data.save(Path("p", "bad.jpg"), b"no photo")  # so that the journal stays
    command = "p", "the left one", "--detector", detector, "-o", "out.csv"
    assert shell(*command) == 1
    first, journal = Path("out.csv").read_text(), Path("out.csv.progress")
    journal.write_bytes(b"\xff{\n3\n" + journal.read_bytes()[20:])
    assert shell(*command) == 1 and Path("out.csv").read_text() == first
    tiny_models.save(tiny_models.detr(sure=False), detector)
    shell(*command)
    assert ",True," in first and not pd.read_csv("out.csv").found.any()


def test_an_id_does_not_depend_on_the_neighbours(shell, capsys):
    tiny_data.save(Path("p", "cover.png"), PHOTO)
    tiny_data.save(Path("p", "broken.png"), b"no photo")
    shell("p", "the left one", "-o", "out.json")
    ids = {
        Path(e["file_name"]).stem: e["image_id"] for e in json.loads(Path("out.json").read_text())
    }
    assert (ids["000000000009"], ids["000000000025"]) == (9, 25)
    assert [ids["cover"]] == [*coco.image_ids([Path("elsewhere/cover.png")]).values()]
    assert "p/cover.png, so the id is a hash" in capsys.readouterr().err
    tiny_data.save(Path("p", "b", "9.png"), PHOTO)
    assert shell("p", "the left one", "-o", "out.json") == 2
    assert "p/000000000009.png and p/b/9.png" in capsys.readouterr().err


def test_things_outside_coco_and_finding_nothing_are_spoken_of(capsys):
    row = {"image": "1.png", "found": True, "x1": 0, "y1": 0, "x2": 2, "y2": 3, "probability": 1}
    rows = [row | {"label": label} for label in ("dog", "window", "piano")]
    dog, window, piano = (each["category_id"] for each in coco.results(rows, {"1.png": 1}))
    assert dog == 18 and 90 < window != piano > 90 and "piano" in capsys.readouterr().err
    assert coco.results([row | {"found": False}], {}) == []
    assert "nothing was found" in capsys.readouterr().err


def test_a_whole_coco_dataset(shell):
    tiny_data.save(Path("p", "more", "9.png"), PHOTO)
    assert shell("p", "the left one", "--masks", "--format", "coco-dataset", "-o", "o.json") == 0
    found = COCO("o.json")
    names = [image["file_name"] for image in found.imgs.values()]
    assert names == ["000000000009.png", "000000000025.png", "more/9.png"] and len(found.anns) == 3
    for annotation in found.anns.values():
        assert found.cats[annotation["category_id"]]["name"] == "dog"
        assert found.annToMask(annotation).sum() == annotation["area"]
        assert annotation["expression"] == "the left one"
        assert isinstance(annotation["segmentation"], list) and not annotation["iscrowd"]


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.9, 1])
def test_polygons_cover_just_the_mask_with_its_holes_and_pieces(share):
    mask = np.random.default_rng(0).random((20, 30)) < share
    assert np.array_equal(decode(run_lengths(coco.polygons(mask), 30, 20)), mask)


def test_supervision_loads_the_dataset(shell):
    supervision = pytest.importorskip("supervision", reason="needs: pip install supervision")
    tiny_data.save(Path("p", "more", "9.png"), PHOTO)
    assert shell("p", "the left one", "--masks", "--format", "coco-dataset", "-o", "o.json") == 0
    dataset = supervision.DetectionDataset.from_coco("p", "o.json", force_masks=True)
    assert len(dataset) == 3
    for _, pixels, found in dataset:
        assert [dataset.classes[number] for number in found.class_id] == ["dog"]
        assert found.mask.shape == (1, *pixels.shape[:2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["p", "dog", "car"], "both on disk and an expression"),
        (["p", "holidya", "the dog"], "the folder holiday misspelt"),
        (["p", "holiday/jnue", "the dog"], "no photo or folder holiday/jnue"),
        (["p/000000000009.png", "p/000000000025.png"], "where an expression belongs"),
        (["https://example.invalid/a.jpg", "the dog"], "No photo is downloaded"),
        (["p", "caf\udce9"], "UTF-8"),
    ],
)
def test_ambiguous_arguments_are_refused(shell, capsys, arguments, cause):
    tiny_data.save(Path("dog", "1.png"), PHOTO), tiny_data.save(Path("holiday", "1.png"), PHOTO)
    assert shell(*arguments) == 2 and cause in capsys.readouterr().err


def test_the_ways_to_say_it(shell, capsys):
    tiny_data.save(Path("dog", "1.png"), PHOTO)
    tiny_data.save(Path("val", "2.png"), PHOTO), Path("work").mkdir()
    for arguments, photos, texts in (
        (["p", "val", "the dog"], 3, {"the dog"}),
        (
            ["p", "worker", "traffic_light", "man/woman"],
            2,
            {"worker", "traffic_light", "man/woman"},
        ),
        (["p", "./dog", "car"], 3, {"car"}),
        (["p", "-e", "dog", "-e", "car"], 2, {"dog", "car"}),
        (["p", "man w/o a hat", "dog"], 2, {"man w/o a hat", "dog"}),
    ):
        assert shell(*arguments) == 0
        rows = pd.read_csv(io.StringIO(capsys.readouterr().out))
        assert (rows.image.nunique(), set(rows.expression)) == (photos, texts)


def test_links_other_formats_and_odd_names(shell, capsys):
    for name in ("far/a.ppm", "p/b.jp2", os.fsdecode(b"p/caf\xe9.png")):
        tiny_data.save(Path(name), PHOTO)
    Path("p/linked").symlink_to("../far")
    Path("p/loop").symlink_to(".")
    tiny_data.save(Path("p/notes.txt"), b"no photo"), tiny_data.save(Path("p/c.heif"), b"\0" * 40)
    assert shell("p", "the left one", "-o", "out.csv") == 1
    images, said = set(pd.read_csv("out.csv").image), capsys.readouterr().err
    assert len(images) == 5 and {"p/linked/a.ppm", "p/b.jp2", "p/caf\\xe9.png"} < images
    assert "p/notes.txt" in said and "c.heif" in said


def deep_png(values):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2 * (values.ndim - 2), 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_fewer_bits_in_a_16_bit_photo(tmp_path, bits, channels):
    wanted = np.random.default_rng(0).integers(0, 256, (8, 9, *channels))
    values = (wanted * (2**bits - 1) / 255).round().astype(np.uint16)
    for photo in (values, tiny_data.save(tmp_path / "deep.png", deep_png(values))):
        assert np.abs(np.asarray(read_photo(photo)) - np.atleast_3d(wanted)).max() <= 1


def test_an_open_file_and_a_list_of_photos(ground, tmp_path):
    path, other = tiny_data.save(tmp_path / "a.png", PHOTO), tiny_data.photo(4)
    with path.open("rb") as file:
        file.read()  # as after saving to it
        found = ground([file, other, path], TEXT)
    wanted = [ground(photo, TEXT).boxes.tolist() for photo in (PHOTO, other, PHOTO)]
    assert [each.boxes.tolist() for each in found] == wanted and wanted[0] != wanted[1]
    assert [len(own) for own in ground([PHOTO], [TEXT, "it"])] == [2]
    with path.open() as file, pytest.raises(InputError, match="rb"):
        ground(file, TEXT)


def test_results_share_no_array(ground):
    first, second = ground(PHOTO, ["the left one", "the right one"], boxes=BOXES)
    first.boxes[:] = 0
    assert second.boxes.tolist() == BOXES


def test_boxes_in_percent_and_endless_underscores(ground):
    assert "percent" in ground(PHOTO.resize((960, 640)), "the left one", boxes=BOXES).warning
    with pytest.raises(InputError, match="400 words"):
        ground(PHOTO, "_" * 19_000, boxes=BOXES)


def test_threads_get_the_answers_of_one(ground):
    photos = [PHOTO.rotate(angle) for angle in range(12)]
    ask = partial(ground, text=TEXT, boxes=BOXES)
    with ThreadPoolExecutor(6) as pool:
        found = [each.scores.tolist() for each in pool.map(ask, photos)]
    assert found == [ask(photo).scores.tolist() for photo in photos]
