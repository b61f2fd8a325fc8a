"""A cache of arrays by key, in HDF5 shards that never change once written."""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from glob import glob
from itertools import accumulate, batched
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
        file.update(arrays)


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
            for name in sorted({*glob("*.h5", root_dir=self.folder)} - self._shards):
                self._shards.add(name)
                self._index(self.folder / name)
        return [key for key in absent if key not in self._where]

    def _index(self, shard: Path) -> None:
        try:
            with read_hdf5(shard) as file:
                version = file.attrs.get("format")
                keys, sizes = unpack(file["keys"][:]), file["sizes"][:].tolist()
        except InputError:  # cut short: what it held is computed again
            return
        check_format(version, FORMAT, shard)
        for key, size, stop in zip(keys, sizes, accumulate(sizes), strict=True):
            self._where.setdefault(key, (shard, stop - size, stop))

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
        absent = set(self.missing(items))
        chunks = [part for part in batched(sorted(items), chunk) if absent.intersection(part)]
        if 0 < len(absent) <= chunk:
            chunks = [tuple(sorted(absent))]
        jobs = share(chunks, lambda part: self.folder / "locks" / digest(part[0]))
        for part in progress(jobs, self.folder.name.rpartition("-")[0], len(chunks)):
            if todo := self.missing(part):
                arrays = list(compute([items[key] for key in todo]))
                sizes = np.array([*map(len, arrays)])
                content = {"keys": pack(todo), "sizes": sizes, "rows": np.concatenate(arrays)}
                write_hdf5(self.folder / f"{uuid.uuid4().hex}.h5", content, format=FORMAT)
