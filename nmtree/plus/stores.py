"""The caches that suit one photo at a time."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nmtree.store import Store


class OpenStore(Store):
    """For many small questions in a row. It keeps its index, so it misses a shard's deletion."""

    @classmethod
    @functools.cache
    def named(cls, kind: str, *settings: object) -> Store:  # type: ignore[override]
        return super().named(kind, *settings)

    @functools.lru_cache(maxsize=256)  # noqa: B019  `named` keeps the stores anyway
    def _one(self, key: str) -> np.ndarray:
        return super().read([key])[0]

    def read(self, keys: Sequence[str]) -> list[np.ndarray]:
        return [self._one(key) for key in keys]


class MemoryStore(Store):
    """The same without files, for single photos. It forgets all but the latest entries."""

    _KEEP = 512

    def __init__(self) -> None:
        super().__init__(Path())
        self._arrays: dict[str, np.ndarray] = {}

    @classmethod
    @functools.cache
    def named(cls, kind: str, *settings: object) -> Store:  # type: ignore[override]
        return cls()

    def read(self, keys: Sequence[str]) -> list[np.ndarray]:
        return [self._arrays[key] for key in keys]

    def fill[T](
        self,
        items: Mapping[str, T],
        compute: Callable[[list[T]], Iterable[np.ndarray]],
        chunk: int = 16,
    ) -> None:
        for key in list(self._arrays)[: -self._KEEP]:
            if key not in items:
                del self._arrays[key]
        if todo := [key for key in items if key not in self._arrays]:
            self._arrays.update(zip(todo, compute([items[key] for key in todo]), strict=True))
