"""A prepared dataset: flat arrays and a description, in one HDF5 file.

Reading one needs only torch, numpy and h5py. Words, tags, labels and categories index the
file's own symbol tables, so any model's vocabulary can be laid over it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nmtree._files import digest
from nmtree._store import Store, pack, read_hdf5, unpack, write_hdf5
from nmtree.errors import check_format
from nmtree.language import vocabulary
from nmtree.models.assembler import RULE_LABELS
from nmtree.models.batch import Examples
from nmtree.models.ragged import offsets, upload

FORMAT = 1
SYMBOLS = ("word", "tag", "label", "category")
_HOST_BYTES = 1 << 30  # larger features stay on disk, and are read batch by batch
_PASSED_ON = (
    *("region_count", "first_object", "location", "image", "node_count", "target", "object"),
    *("choices", "parent", "role", "whole", "phrase"),
)


@dataclass
class Prepared:
    arrays: dict[str, np.ndarray]
    about: dict[str, Any]  # names, notes, symbol tables, texts, and keys into `store`
    store: Store | None = None  # where the features of photos are, shared between datasets

    def save(self, path: Path) -> None:
        content = {**self.arrays, "about": pack(self.about)}
        cache = self.store.folder.name if self.store else ""
        write_hdf5(path, content, format=FORMAT, cache=cache, hash=self.hash)

    @classmethod
    def load(cls, path: Path) -> "Prepared":
        with read_hdf5(path) as file:
            check_format(file.attrs.get("format"), FORMAT, path)
            arrays = {name: file[name][()] for name in file if name != "about"}
            cache = file.attrs["cache"]
            store = Store(path.parent.parent / "cache" / cache) if cache else None
            prepared = cls(arrays, unpack(file["about"][()]), store)
            prepared.__dict__["hash"] = file.attrs["hash"]
        return prepared

    @cached_property
    def hash(self) -> str:
        """Of the content that a model can see, and not of where it came from."""
        seen = [self.about[name] for name in ("symbols", "splits", "features", "feature_keys")]
        arrays = [digest(name, array.tobytes()) for name, array in sorted(self.arrays.items())]
        return digest(seen, arrays, self.store and self.store.folder.name)

    def rows(self, *splits: str) -> np.ndarray:
        """The expressions of some splits."""
        numbers = [number for number, name in enumerate(self.about["splits"]) if name in splits]
        return np.flatnonzero(np.isin(self.arrays["split"], numbers))

    def summary(self) -> list[dict[str, Any]]:
        arrays, result = self.arrays, []
        for split in self.about["splits"]:
            rows = self.rows(split)
            images = np.unique(arrays["image"][rows])
            row = {name: self.about[name] for name in ("dataset", "regions", "features")}
            row |= {"split": split, "expressions": len(rows), "images": len(images)}
            row["words each"] = round(arrays["node_count"][rows].mean(), 1)
            result.append(row | {"regions each": round(arrays["region_count"][images].mean(), 1)})
        return result

    def vocabularies(self) -> dict[str, list[str]]:
        """From the training split alone."""
        arrays, training = self.arrays, np.zeros(len(self.arrays["image"]), bool)
        training[self.rows("train")] = True
        images = np.isin(np.arange(len(arrays["region_count"])), arrays["image"][training])
        nodes = training.repeat(arrays["node_count"])
        used = dict.fromkeys(SYMBOLS, nodes) | {"category": images.repeat(arrays["region_count"])}
        tables = {name: np.array(self.about["symbols"][name], object) for name in SYMBOLS}
        return {name: vocabulary.build(tables[name][arrays[name][used[name]]]) for name in SYMBOLS}

    def examples(self, vocabularies: dict[str, list[str]], device: torch.device) -> Examples:
        symbols, arrays = self.about["symbols"], self.arrays
        ids = {n: vocabulary.indices(symbols[n], vocabularies[n])[arrays[n]] for n in SYMBOLS}
        rule = np.isin(symbols["label"], RULE_LABELS)[arrays["label"]]
        passed_on = {name: arrays[name] for name in _PASSED_ON}
        return Examples(features=self._features(device), rule=rule, **ids, **passed_on)

    def _features(self, device: torch.device) -> Callable[[np.ndarray], Tensor] | None:
        if "feature_table" in self.arrays:
            table, rows = upload(self.arrays["feature_table"], device), self.arrays["feature_row"]
            return lambda regions: table.index_select(0, upload(rows[regions], device))
        store, keys = self.store, self.about["feature_keys"]
        if store is None or not any(keys):
            return None
        starts = offsets(self.arrays["region_count"])
        room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else _HOST_BYTES
        if 2 * starts[-1] * self.about["feature_size"] <= room:
            table = upload(np.concatenate(store.read([key for key in keys if key])), device)
            return lambda regions: table.index_select(0, upload(regions, device))

        def from_disk(regions: np.ndarray) -> Tensor:  # a batch holds whole images, in order
            images = np.unique(np.searchsorted(starts, regions, "right") - 1)
            return upload(np.concatenate(store.read([keys[image] for image in images])), device)

        return from_disk
