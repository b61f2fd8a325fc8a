"""Take `paper` through a few steps to every table: python tests/rehearse_paper.py FOLDER [SCALE]

It makes up a data root in FOLDER, with RefCOCO, MAttNet's files and train2014 at their true sizes,
a tenth of Visual Genome and Visual7W, and a fiftieth of RefCOCO+ and RefCOCOg. SCALE shrinks them
all. VGG-16 is a stand-in, which gives random arrays of its shapes. The LSTMs are small, since a CPU
would otherwise spend an hour in them, and `nmtree benchmark` times those. The accuracies mean
nothing: what counts is the time, the memory and the disk that it prints.
"""

import io
import json
import os
import pickle
import resource
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from nmtree.experiment import Study
from nmtree.vision import cnn
from tiny_data import save

WIDTH, HEIGHT = 640, 480
NOUNS = "person dog cat car bus chair bowl pizza horse umbrella".split()
ADJECTIVES = "red blue green white black small large tall striped wooden left right".split()
RELATIONS = "near,behind,on,under,holding,next to,left of,right of".split(",")
# For each split, its images and its expressions.
REFER = {
    ("refcoco", "unc"): {
        "train": (16_994, 120_624),
        "val": (1_500, 10_834),
        "testA": (750, 5_657),
        "testB": (750, 5_095),
    },
    ("refcoco+", "unc"): {
        "train": (340, 2_400),
        "val": (30, 215),
        "testA": (15, 115),
        "testB": (15, 100),
    },
    ("refcocog", "google"): {"train": (450, 1_710), "val": (52, 190)},
    ("refcocog", "umd"): {"train": (440, 1_610), "val": (26, 100), "test": (52, 190)},
}
GENOME = {"train": 7_740, "val": 500, "test": 500}
VISUAL7W = {"train": 1_287, "val": 515, "test": 772}
rng = np.random.default_rng(0)
NOISE = rng.random((400, 4608)).astype(np.float16)


def pick(words):
    return words[rng.integers(len(words))]


def phrase(relations):
    thing = f"{pick(ADJECTIVES)} {pick(NOUNS)}"
    return f"{thing} {pick(RELATIONS)} the {phrase(relations - 1)}" if relations else thing


def boxes(count):
    corners = rng.integers(0, [WIDTH - 200, HEIGHT - 200], (count, 2))
    return np.hstack([corners, rng.integers(30, 200, (count, 2))]).tolist()


def outline(box):
    x, y, w, h = box
    return [[x, y, x + w, y, x + w, y + h, x, y + h]]


def write_photos(folder, names):
    content = io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(content, "JPEG")
    for name in names:
        save(folder / name, content.getvalue())


def write_features(path, rows):
    with h5py.File(path, "w") as file:
        for name, size in {"pool5": 1024, "fc7": 2048}.items():
            array = file.create_dataset(name, (rows, size), np.float32)
            for start in range(0, rows, len(NOISE)):
                array[start : start + len(NOISE)] = NOISE[: rows - start, :size]


def write_mattnet(folder, annotations):
    """Every true box is detected too, with its own mask."""
    from pycocotools import mask

    rows = list(enumerate(annotations))
    save(folder / "data.json", {"anns": [{"ann_id": a["id"], "h5_id": n} for n, a in rows]})
    detections = []
    for row, each in rows:
        (rle,) = mask.frPyObjects(each["segmentation"], HEIGHT, WIDTH)
        name = NOUNS[each["category_id"]]
        detection = {"h5_id": row, "box": each["bbox"], "image_id": each["image_id"]}
        rle["counts"] = rle["counts"].decode()
        detections.append(detection | {"category_name": name, "score": 0.9, "rle": rle})
    save(folder / "res101_masks.json", detections)
    for name in ("ann", "det"):
        write_features(folder / f"res101_{name}_feats.h5", len(rows))


def write_refer(root, scale):
    by_image = {}
    for (name, split_by), splits in REFER.items():
        refs, images = [], []
        for split, (count, expressions) in splits.items():
            own = range(len(images), len(images) + max(10, round(count * scale)))
            images += own
            for image in own:
                made = [
                    {"id": 100 * image + n, "image_id": image, "bbox": box}
                    | {"category_id": pick(range(len(NOUNS))), "segmentation": outline(box)}
                    for n, box in enumerate(boxes(min(75, 1 + rng.geometric(1 / 9))))
                ]
                by_image.setdefault(image, made)
            for number in range(round(len(own) * expressions / count)):
                image = own[number % len(own)]
                text = phrase(pick([1, 2] if name == "refcocog" else [0, 0, 1]))
                ref = {"ann_id": pick(by_image[image])["id"], "image_id": image, "split": split}
                refs.append(ref | {"sentences": [{"sent": text, "sent_id": len(refs)}]})
        annotations = [each for image in images for each in by_image[image]]
        size = {"width": WIDTH, "height": HEIGHT}
        instances = {
            "images": [{"id": n, "file_name": photo_name(n), **size} for n in images],
            "annotations": annotations,
            "categories": [{"id": n, "name": noun} for n, noun in enumerate(NOUNS)],
        }
        save(root / name / "instances.json", instances)
        save(root / name / f"refs({split_by}).p", pickle.dumps(refs, 2))
        write_mattnet(root / "mattnet" / f"{name}_{split_by}", annotations)
    photos = max(len(by_image), round(82_783 * scale))
    write_photos(root / "train2014", map(photo_name, range(photos)))


def photo_name(number):
    return f"COCO_train2014_{number:012}.jpg"


def split_of_each(sizes, scale):
    return [split for split, count in sizes.items() for _ in range(max(4, round(count * scale)))]


def write_genome(folder, scale):
    """An image has 21 relationships among 35 entities."""
    splits, entries = split_of_each(GENOME, scale), []
    for image in range(len(splits)):
        ends = [dict(zip("xywh", box, strict=True), name=pick(NOUNS)) for box in boxes(35)]
        said = [
            {"subject": ends[n], "predicate": pick(RELATIONS), "object": ends[n + 14]}
            for n in range(21)
        ]
        entries.append({"image_id": image, "relationships": said})
    ids = range(len(splits))
    save(folder / "relationships.json", entries)
    save(folder / "image_data.json", [{"id": n, "width": WIDTH, "height": HEIGHT} for n in ids])
    save(folder / "densecap_splits.json", {s: [n for n in ids if splits[n] == s] for s in GENOME})
    write_photos(folder / "VG_100K", [f"{n}.jpg" for n in ids])


def write_visual7w(folder, scale):
    """An image has 7 questions on 12 boxes, and 300 proposals."""
    images, listed, proposals = [], [], []
    for image, split in enumerate(split_of_each(VISUAL7W, scale)):
        ids = range(len(listed), len(listed) + 12)
        for key, box in zip(ids, boxes(12), strict=True):
            listed.append(dict(zip(("x", "y", "width", "height"), box, strict=True), box_id=key))
        pairs = []
        for _ in range(7):
            answer, *others = rng.choice(ids, 4, replace=False).tolist()
            question = f"Which is the {phrase(1)}?"
            pairs.append({"question": question, "answer": answer, "multiple_choices": others})
        name = f"v7w_{image}.jpg"
        images.append({"image_id": image, "filename": name, "split": split, "qa_pairs": pairs})
        proposal = {"image_id": image, "category_id": 1, "score": 0.5}
        proposals += [proposal | {"bbox": box} for box in boxes(300)]
    save(folder / "dataset_v7w_pointing.json", {"images": images, "boxes": listed})
    save(folder / "proposals.json", proposals)
    write_photos(folder / "images", [image["filename"] for image in images])


def write_data(root, scale):
    write_refer(root, scale)
    write_genome(root / "visual_genome", scale)
    write_visual7w(root / "visual7w", scale)
    words = sorted({*" ".join([*NOUNS, *ADJECTIVES, *RELATIONS]).split()})
    lines = [" ".join([word, *map(str, rng.normal(size=300).round(3))]) for word in words]
    save(root / "glove.840B.300d.txt", "\n".join(lines).encode())


PROFILE = """
extends = "paper"
seeds = 1

[settings]
max_steps = 3
hidden_size = 64
attention_size = 64
scenes = {scenes}

[[overrides]]
datasets = ["visual7w"]
detector = "data/visual7w/proposals.json"
"""


def main(folder, scale=1.0):
    os.environ["NMTREE_WORK"] = str(folder / "work")
    cnn.region_features = lambda name, side, image, boxes: NOISE[: len(boxes)]
    cnn.crop_features = lambda name, crops: rng.random((len(crops), 4096), np.float32)
    profile = PROFILE.format(scenes=max(100, round(3000 * scale)))
    save(folder / "rehearsal.toml", profile.encode())
    command = [sys.executable, "-m", "nmtree", "reproduce", "rehearsal.toml", "--data", "data"]
    figures = {}

    def timed(name, work, *arguments, **options):
        began = time.perf_counter()
        work(*arguments, **options)
        figures[f"{name}, seconds"] = round(time.perf_counter() - began)

    def run(*more):
        subprocess.run([*command, *more], cwd=folder, check=True)

    def study():
        return Study(folder / "rehearsal.toml", data=folder / "data", results=folder / "results")

    if not (folder / "data" / "glove.840B.300d.txt").exists():  # which is written last
        timed("making up the data", write_data, folder / "data", scale)
    timed("the first dry run", run, "--dry-run")
    timed("preparing", study().prepare)  # here, where the stand-in is
    timed("training, evaluating and drawing", run, "--jobs", "2")
    timed("a dry run of the finished study", run, "--dry-run")
    timed("opening it", lambda: study().metrics())
    unit = 1e9 if sys.platform == "darwin" else 1e6
    for name, who in {
        "preparing": resource.RUSAGE_SELF,
        "any other": resource.RUSAGE_CHILDREN,
    }.items():
        figures[f"memory of {name} process, GB"] = round(
            resource.getrusage(who).ru_maxrss / unit, 1
        )
    for name in ("data", "work/cache", "work/prepared", "work/runs"):
        sizes = (path.stat().st_size for path in (folder / name).rglob("*"))
        figures[f"{name}, GB"] = round(sum(sizes) / 1e9, 1)
    figures["tables"] = sorted(path.stem for path in folder.glob("results/*/tables/*.md"))
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *map(float, sys.argv[2:]))
