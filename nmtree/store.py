"""A cache of arrays by key, in HDF5 shards that never change once written."""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nmtree.errors import InputError, check_format
from nmtree.files import atomic, digest, work_dir
from nmtree.runtime import progress, share

FORMAT = 1


@contextmanager
def read_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open an HDF5 file, naming it if it is damaged.

    Through a Python file, since HDF5 refuses one that this process has open with other flags.
    """
    try:
        with path.open("rb") as raw, h5py.File(raw, "r") as file:
            yield file
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (OSError, KeyError) as error:
        raise InputError(
            f"{path} is truncated or not the HDF5 file expected ({error}). "
            "If nmtree wrote it, delete it and run again."
        ) from error


def write_hdf5(path: Path, arrays: Mapping[str, np.ndarray], **attributes: object) -> None:
    # Through a Python file, so that a full disk is an OSError and not a crash inside HDF5.
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs.update(attributes)
        for name, array in arrays.items():
            file.create_dataset(name, data=array)


def pack(value: object) -> np.ndarray:
    """Anything that JSON can hold, as an array of bytes."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


class Store:
    """Arrays that differ only in their first axis, each computed once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._where: dict[str, tuple[Path, int, int]] = {}
        self._shards: set[str] = set()

    @classmethod
    def named(cls, kind: str, *settings: object) -> "Store":
        """The cache of one stage; `settings` holds its version and all that changes its output."""
        return cls(work_dir() / "cache" / f"{kind}-{digest(*settings)[:10]}")

    def missing(self, keys: Iterable[str]) -> list[str]:
        absent = [key for key in keys if key not in self._where]
        if absent:
            self._scan()
        return [key for key in absent if key not in self._where]

    def read(self, keys: Sequence[str]) -> list[np.ndarray]:
        if self.missing(keys):
            raise InputError(f"{self.folder} lacks cached data. Copy it here, or prepare again.")
        by_shard = defaultdict(list)
        for key in set(keys):
            shard, start, stop = self._where[key]
            by_shard[shard].append((start, stop, key))
        found = {}
        for shard, spans in by_shard.items():
            first, last = min(spans)[0], max(spans)[1]
            with read_hdf5(shard) as file:
                rows = file["rows"][first:last]
            found.update({key: rows[a - first : b - first].copy() for a, b, key in spans})
        return [found[key] for key in keys]

    def read_by_key(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        return dict(zip(keys, self.read(keys), strict=True))

    def fill[T](
        self,
        items: Mapping[str, T],
        compute: Callable[[list[T]], Iterable[np.ndarray]],
        chunk: int = 16,
    ) -> None:
        """Compute what is missing, `chunk` items a shard, together with any other process."""
        keys = sorted(items)
        absent = set(self.missing(keys))
        chunks = [keys[start : start + chunk] for start in range(0, len(keys), chunk)]
        chunks = [part for part in chunks if absent.intersection(part)]
        if len(absent) <= chunk:
            chunks = [sorted(absent)] if absent else []
        jobs = share(chunks, lambda part: self.folder / "locks" / digest(part[0]))
        for part in progress(jobs, self.folder.name.rpartition("-")[0], len(chunks)):
            if todo := self.missing(part):
                self._write(todo, list(compute([items[key] for key in todo])))

    def _write(self, keys: list[str], arrays: list[np.ndarray]) -> None:
        content = {
            "keys": pack(keys),
            "sizes": np.array([len(array) for array in arrays]),
            "rows": np.concatenate(arrays),
        }
        write_hdf5(shard := self.folder / f"{uuid.uuid4().hex}.h5", content, format=FORMAT)
        self._index(shard, keys, content["sizes"])

    def _index(self, shard: Path, keys: list[str], sizes: np.ndarray) -> None:
        self._shards.add(shard.name)
        for key, size, stop in zip(keys, sizes.tolist(), sizes.cumsum().tolist(), strict=True):
            self._where.setdefault(key, (shard, stop - size, stop))

    def _scan(self) -> None:
        names = set(os.listdir(self.folder)) if self.folder.is_dir() else set()
        for shard in (self.folder / n for n in sorted(names - self._shards) if n.endswith(".h5")):
            self._shards.add(shard.name)
            try:
                with read_hdf5(shard) as file:
                    version = file.attrs.get("format")
                    keys, sizes = unpack(file["keys"][:]), file["sizes"][:]
            except InputError:  # cut short: what it held is computed again
                continue
            check_format(version, FORMAT, shard)
            self._index(shard, keys, sizes)
