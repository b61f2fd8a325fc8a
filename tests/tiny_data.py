"""A small data root in the datasets' own formats, with drawn photos."""

import json
import pickle
import zipfile

import h5py
import numpy as np
from PIL import Image, ImageDraw

from nmtree.data.catalog import Dataset

SMALL = {"word_size": 8, "tag_size": 4, "hidden_size": 8, "attention_size": 8, "epochs": 1}
WIDTH, HEIGHT, IMAGES = 96, 64, 24
THINGS = {1: ("person", "red"), 2: ("dog", "green"), 3: ("car", "blue")}
SPLITS = {
    ("refcoco", "unc"): ["train"] * 5 + ["val", "testA", "testB"],
    ("refcoco+", "unc"): ["train"] * 5 + ["val", "testA", "testB"],
    ("refcocog", "umd"): ["test"] + ["train"] * 6 + ["val"],
    ("refcocog", "google"): ["train", "train", "val"],
}


def annotations(image):
    rng = np.random.default_rng(image)
    found, kinds = [], rng.permutation(list(THINGS)).tolist()
    if image > 8:  # two of a kind, so that there is something to tell apart
        kinds[2] = kinds[0]
    for place, kind in enumerate(kinds):
        x, y, w, h = 32 * place + 2, int(rng.integers(2, 20)), 26, int(rng.integers(25, 40))
        entry = {"id": 10 * image + place, "image_id": image, "category_id": kind}
        polygon = [x, y, x + w, y, x + w, y + h, x, y + h]
        found.append(entry | {"bbox": [x, y, w, h], "segmentation": [polygon]})
    return found


def sentences(image):
    """For each annotation of the image: its expression, and its neighbour."""
    found = annotations(image)
    for place, one in enumerate(found):
        other, relation = (found[1], "left of") if place == 0 else (found[place - 1], "right of")
        (name, colour), (second, _) = (THINGS[a["category_id"]] for a in (one, other))
        yield one, f"the {colour} {name} {relation} a {second}", other, relation


def photo(image):
    picture = Image.new("RGB", (WIDTH, HEIGHT), "white")
    for entry in annotations(image):
        x, y, w, h = entry["bbox"]
        ImageDraw.Draw(picture).rectangle([x, y, x + w, y + h], THINGS[entry["category_id"]][1])
    return picture


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def instances(name="COCO_train2014_{:012}.jpg"):
    ids = range(1, IMAGES + 1)
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "images": [{"id": n, "file_name": name.format(n), **size} for n in ids],
        "annotations": [entry for n in ids for entry in annotations(n)],
        "categories": [{"id": key, "name": name} for key, (name, _) in THINGS.items()],
    }


def _write_refer(root):
    for (name, split_by), splits in SPLITS.items():
        refs = [
            {"ann_id": entry["id"], "image_id": n, "split": splits[n % len(splits)]}
            | {"sentences": [{"sent": text, "raw": text, "sent_id": 7 * entry["id"]}]}
            for n in range(1, IMAGES + 1)
            for entry, text, _, _ in sentences(n)
        ]
        files = {f"refs({split_by}).p": pickle.dumps(refs, 2)}
        files["instances.json"] = json.dumps(instances()).encode()
        (root / "refer").mkdir(parents=True, exist_ok=True)
        if name == "refcoco":  # one stays zipped
            with zipfile.ZipFile(root / "refer" / "refcoco.zip", "w") as archive:
                for file, content in files.items():
                    archive.writestr(f"refcoco/{file}", content)
        else:
            for file, content in files.items():
                save(root / "refer" / name / file, content)
    for n in range(1, IMAGES + 1):
        picture = photo(n).resize((48, 48)) if n == 1 else photo(n)
        save(root / "coco" / "train2014" / f"COCO_train2014_{n:012}.jpg", picture)


def _write_genome(folder):
    def end(entry, plural):
        name = THINGS[entry["category_id"]][0]
        named = {"names": [name]} if plural else {"name": name}
        return dict(zip("xywh", entry["bbox"], strict=True)) | named | {"object_id": entry["id"]}

    ids, entries = list(range(1, IMAGES + 1)), []
    for n in ids:
        said = [
            {"subject": end(one, True), "predicate": relation.upper(), "object": end(other, False)}
            for one, _, other, relation in sentences(n)
        ]
        entries.append({"image_id": n, "relationships": said * (n != 2)})
        save(folder / "VG_100K" / f"{n}.jpg", photo(n))
    size = {"width": WIDTH, "height": HEIGHT}
    save(folder / "relationships.json", entries)
    save(folder / "image_data.json", [{"id": n, "url": f"/VG_100K/{n}.jpg", **size} for n in ids])
    save(folder / "densecap_splits.json", {"train": ids[:8], "val": ids[8:10], "test": ids[10:13]})


def _write_visual7w(folder):
    images, boxes = [], []
    for n in range(1, 9):
        own = [(e["id"], e["bbox"]) for e in annotations(n)] + [(10 * n + 5, [-1, -1, 30, 20])]
        boxes += [
            dict(zip(("box_id", "x", "y", "width", "height"), [k, *b], strict=True)) for k, b in own
        ]
        pairs = [
            {"question": f"Which is {text}?", "answer": entry["id"]}
            | {"multiple_choices": [key for key, _ in own if key != entry["id"]]}
            for entry, text, _, _ in sentences(n)
        ]
        split = ["train", "train", "val", "test"][n % 4]
        images.append(
            {"image_id": n, "filename": f"v7w_{n}.jpg", "split": split, "qa_pairs": pairs}
        )
        save(folder / "images" / f"v7w_{n}.jpg", photo(n))
    save(folder / "dataset_v7w_pointing.json", {"images": images, "boxes": boxes})


def write_mattnet(folder):
    """Each feature of a row is the id of its annotation, and the rows are in no order."""
    found = instances()["annotations"][::-1]
    anns = [{"ann_id": entry["id"], "h5_id": row} for row, entry in enumerate(found)]
    save(folder / "data.json", {"anns": anns})
    dets = [
        {"h5_id": row, "box": e["bbox"], "image_id": e["image_id"], "category_name": "dog"}
        for row, e in enumerate(found)
    ]
    save(folder / "dets.json", dets)
    ids = np.array([[entry["id"]] for entry in found], np.float32)
    for name in ("ann_feats.h5", "det_feats.h5"):
        with h5py.File(folder / f"res101_{name}", "w") as file:
            file["pool5"], file["fc7"] = ids.repeat(2, 1), ids.repeat(4, 1)


def write_root(root):
    _write_refer(root)
    _write_genome(root / "visual_genome")
    _write_visual7w(root / "visual7w")
    rng = np.random.default_rng(0)
    words = "red green blue person dog car left right of above below square circle".split()
    lines = [" ".join([word, *map(str, rng.normal(size=8).round(3))]) for word in words]
    save(root / "glove" / "glove.840B.300d.txt", "\n".join(lines).encode())
    return root


def read_table(path, candidates=None):
    return Dataset(str(path), candidates=candidates).read()


def write_table(folder, images=12):
    """A user's table beside its photos. Returns its path."""
    lines = ["image,expression,x,y,w,h,label"]
    for n in range(1, images + 1):
        save(folder / f"photo {n}.png", photo(n))
        for entry, text, _, _ in sentences(n):
            box = ",".join(str(value + 0.5) for value in entry["bbox"])
            lines.append(f"photo {n}.png,{text},{box},{THINGS[entry['category_id']][0]}")
    return save(folder / "my table+.csv", "\n".join(lines).encode())
