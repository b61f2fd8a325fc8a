"""MAttNet's detections and feature files, whose rows are matched to regions by id."""

import glob
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import Path

import numpy as np

from nmtree.data.archives import open_zip
from nmtree.data.records import Scene
from nmtree.data.refer import ARCHIVES
from nmtree.errors import InputError
from nmtree.files import digest, expecting, file_digest, read_json, work_dir, write_bytes
from nmtree.store import Store, read_hdf5


def _paths(root: Path, folder: str) -> list[str]:
    """The files in folders of that name. Those in `detections.zip` are unpacked, once."""
    # Unlike `Path.glob`, this follows links, which is how people bring such large files in.
    parents = [f"{glob.escape(str(root))}/{name}" for name in ("mattnet/**/", "")]
    patterns = [f"{parents[0]}{folder}/**/*", f"{parents[1]}detections/{folder}/*"]
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
    for parent in parents:
        for path in map(Path, glob.glob(f"{parent}detections.zip", recursive=True)):
            with open_zip(path) as archive:
                for member in archive.namelist():
                    if f"{folder}/" in member and member.endswith(".json") and "/._" not in member:
                        copy = work_dir() / "cache" / f"detections-{file_digest(path)}" / member
                        if not copy.exists():
                            write_bytes(copy, archive.read(member))
                        paths.append(str(copy))
    return paths


def locate(root: Path | None, dataset: str) -> dict[str, Path]:
    """One extraction's files, by the ends of their names; ResNet's if there are several.

    There are features if it has `ann_feats.h5`. The detections may be there without them.
    """
    if root is None or dataset not in ARCHIVES:
        return {}
    paths = _paths(root, "_".join(ARCHIVES[dataset]))

    def best(end: str, network: str, near: str) -> str:
        def merit(path: str) -> tuple[bool, bool, int]:
            name = Path(path).name
            return name in (end, network + end), "res101" in name, len(commonprefix([path, near]))

        return max((path for path in paths if path.endswith(end)), key=merit, default="")

    features = best("ann_feats.h5", "?", "")
    stem = features.removesuffix("ann_feats.h5")
    network = stem.rpartition("/")[2]
    found = {end: best(end, network, features) for end in ("dets.json", "masks.json", "data.json")}
    own = Path(found["dets.json"] or found["masks.json"]).name.rpartition("_")[0]
    if Path(found["masks.json"]).name.rpartition("_")[0] != own:
        del found["masks.json"]
    if features and found["data.json"]:
        found["ann_feats.h5"] = features
        if own in ("", network.rstrip("_")) and f"{stem}det_feats.h5" in paths:
            found["det_feats.h5"] = f"{stem}det_feats.h5"
    else:
        del found["data.json"]
    return {end: Path(path) for end, path in found.items() if path}


def import_features(
    files: dict[str, Path], scenes: Sequence[Scene], detected: bool
) -> tuple[Store, list[str]]:
    """The store of `pool5` beside `fc7`, and each scene's key in it."""
    name = "det_feats.h5" if detected else "ann_feats.h5"
    if name not in files or any(len(s.regions.ids) != len(s.regions) for s in scenes):
        raise InputError(f"MAttNet's {name} and its list of ids are needed for these regions.")
    path, rows = files[name], [[*scene.regions.ids] for scene in scenes]
    if not detected:
        with expecting(f"the data.json that goes with {path}", files["data.json"]):
            row_of = {a["ann_id"]: a["h5_id"] for a in read_json(files["data.json"])["anns"]}
            rows = [[row_of[key] for key in ids] for ids in rows]

    def compute(part: list[list[int]]) -> list[np.ndarray]:
        with read_hdf5(path) as file, expecting("a feature file for these ids", path):
            pool5, fc7 = file["pool5"], file["fc7"]
            return [np.array([np.r_[pool5[n], fc7[n]] for n in ids], np.float16) for ids in part]

    store = Store.named("mattnet", 1, file_digest(path))
    keys = [digest(ids) if ids else "" for ids in rows]
    store.fill({key: ids for key, ids in zip(keys, rows, strict=True) if key}, compute, chunk=64)
    return store, keys
