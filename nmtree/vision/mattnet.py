"""MAttNet's detections and features, and those that NMTree's authors made with it."""

import fnmatch
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from nmtree.data.archives import DataUnpickler, open_zip
from nmtree.data.names import CATALOG
from nmtree.data.records import Scene
from nmtree.errors import InputError
from nmtree.files import digest, expecting, file_digest, read_json, work_dir, write_bytes
from nmtree.runtime import share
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


def import_by_sentence(
    path: Path, scenes: Sequence[Scene], annotations: list[dict]
) -> tuple[Store, list[str]]:
    """The authors' file as a store, and the key of each scene, which has one expression.

    Its rows are in the order of `annotations`; or without those, in that of the detections.
    """
    place = {annotation["id"]: number for number, annotation in enumerate(annotations)}

    @cache
    def by_sentence() -> dict:
        """PyTorch's old format has three pickles before this. As bytes, no array is copied."""
        with path.open("rb") as file:
            return [DataUnpickler(file, encoding="bytes").load() for _ in range(4)][-1]

    def rows_of(scene: Scene) -> np.ndarray:
        sentence, regions = scene.expressions[0].id, scene.regions
        rows = by_sentence()[sentence].astype(np.float16)
        if rows.shape[:-1] != (len(regions),) or not np.isfinite(rows).all():
            raise ValueError(
                f"sentence {sentence} needs a row of finite numbers for each of {len(regions)} "
                f"regions, and has the shape {rows.shape}"
            )
        return rows[np.argsort([place[key] for key in regions.ids]).argsort()] if place else rows

    store = Store.named("by_sentence", 1, file_digest(path), [*place])
    # The image comes first, so that its sentences share a shard.
    keys = [f"{s.id} {s.expressions[0].id} {len(s.regions)}" if s.regions else "" for s in scenes]
    items = {key: scene for key, scene in zip(keys, scenes, strict=True) if key}
    with expecting("the authors' features of these sentences and regions", path):
        for _ in share([store.folder / "lock"], Path):  # one process at a time holds the file
            store.fill(items, partial(map, rows_of), chunk=64)
    return store, keys
