"""Importing MAttNet's feature files, whose rows are matched to regions by id."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmtree.data.records import Scene
from nmtree.data.refer import ARCHIVES
from nmtree.errors import InputError
from nmtree.files import digest, expecting, read_json, stamp
from nmtree.store import Store, read_hdf5

_FILES = ("data.json", "ann_feats.h5", "det_feats.h5", "dets.json", "masks.json")


def locate(root: Path | None, dataset: str) -> dict[str, Path]:
    """What lies under `mattnet/` in a folder such as `refcoco_unc`, by the end of its name."""
    if root is None or dataset not in ARCHIVES:
        return {}
    folder = "_".join(ARCHIVES[dataset])
    # Unlike `Path.glob`, this follows links, which is how people bring such large files in.
    names = glob.glob(f"**/{folder}/**/*", root_dir=root / "mattnet", recursive=True)
    paths = [root / "mattnet" / name for name in sorted(names)]
    found = {name: path for name in _FILES for path in paths if path.name.endswith(name)}
    return found if {"data.json", "ann_feats.h5"} <= set(found) else {}


def import_features(
    files: dict[str, Path], scenes: Sequence[Scene], detected: bool
) -> tuple[Store, list[str]]:
    """The store of `pool5` beside `fc7`, and each scene's key in it."""
    name = "det_feats.h5" if detected else "ann_feats.h5"
    if name not in files or any(len(s.regions.ids) != len(s.regions) for s in scenes):
        raise InputError(f"MAttNet's {name} and its list of ids are needed for these regions.")
    path = files[name]
    with expecting(f"the data.json that goes with {path}", files["data.json"]):
        rows = [list(scene.regions.ids) for scene in scenes]
        if not detected:
            row_of = {a["ann_id"]: a["h5_id"] for a in read_json(files["data.json"])["anns"]}
            rows = [[row_of[key] for key in ids] for ids in rows]

    def compute(part: list[list[int]]) -> list[np.ndarray]:
        with read_hdf5(path) as file, expecting("a feature file for these ids", path):
            tables = file["pool5"], file["fc7"]
            joined = [[np.concatenate([t[row] for t in tables]) for row in ids] for ids in part]
        return [np.array(features, np.float16) for features in joined]

    store, keys = Store.named("mattnet", 1, stamp(path)), [digest(r) if r else "" for r in rows]
    store.fill({key: ids for key, ids in zip(keys, rows, strict=True) if key}, compute, chunk=64)
    return store, keys
