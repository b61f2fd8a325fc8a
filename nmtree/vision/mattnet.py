"""MAttNet's detections and feature files, whose rows are matched to regions by id."""

import fnmatch
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmtree.data.archives import open_zip
from nmtree.data.names import CATALOG
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.files import digest, expecting, file_digest, read_json, work_dir, write_bytes
from nmtree.store import Store, read_hdf5

_DETECTIONS = "dets.json", "masks.json"
# Under the data root. MAttNet keeps a file for each photo further down, so nothing is walked.
_PLACES = "", "detections/", "mattnet/", "mattnet/*/", "mattnet/*/*/", "mattnet/*/*/*/"


def _paths(root: Path, folder: str) -> list[Path]:
    """The files in folders of that name, by their own names. `detections.zip` is unpacked once."""
    paths = []
    for place in _PLACES:
        paths += [*root.glob(f"{place}{folder}/*"), *root.glob(f"{place}{folder}/*/*")]
        for path in root.glob(f"{place}detections.zip"):
            with open_zip(path) as archive:
                for member in fnmatch.filter(archive.namelist(), f"*{folder}/[!.]*.json"):
                    paths.append(work_dir() / "cache" / f"detections-{file_digest(path)}" / member)
                    if not paths[-1].exists():
                        write_bytes(paths[-1], archive.read(member))
    return sorted(paths, key=lambda path: (path.name, path))


def locate(root: Path | None, dataset: str) -> dict[str, Path]:
    """One extraction's files, by the ends of their names; `res101_*` comes before `vgg16_*`.

    There are features if it has `ann_feats.h5`. Detections may be there without them.
    """
    folder = CATALOG["mattnet"].get(dataset)
    paths = _paths(root, folder) if root and folder else []

    def pick(start: str, *ends: str) -> dict[str, Path]:
        """The first file for each of these ends, with that start to its name or with none."""
        return {
            end: path
            for path in reversed(paths)
            for end in ends
            if path.name == end or path.match(start + end)
        }

    found = pick("*", "ann_feats.h5") | pick("", "data.json")
    if len(found) < 2:
        return pick("*", *_DETECTIONS)
    network = found["ann_feats.h5"].name.removesuffix("ann_feats.h5")
    if detections := pick(network, *_DETECTIONS):
        return found | detections | pick(network, "det_feats.h5")
    return found | pick("*", *_DETECTIONS)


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
