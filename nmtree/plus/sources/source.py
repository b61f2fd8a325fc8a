"""What a source of evidence is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Scene
from nmtree.preprocessing import Fitted

if TYPE_CHECKING:  # a prepared file trains without its libraries
    from nmtree.vision.encoders import Encoders

PHOTOS_AT_ONCE = 128  # whose cached arrays a source holds in memory


class Search(NamedTuple):
    """A photo with its regions, and the texts to look for in it."""

    scene: Scene
    texts: list[str]


class Judge:
    """What the model knows of a source of evidence. Its numbers are of order one."""

    name: ClassVar[str]
    views: ClassVar[int] = 1  # numbers for a text and a region; the model learns their mean
    first_trust: ClassVar[float] = 0.1  # its weight in a score, until the phrases learn theirs
    less_its_noun: ClassVar[bool] = False  # a link keeps what it adds: "red cup" less "cup"


class Source(Judge, ABC):
    """A frozen judge of how well each region of a photo fits a text."""

    @abstractmethod
    def network(self, config: DataConfig) -> str:
        """The pretrained model behind it; "" if it has none."""

    @abstractmethod
    def scores(
        self, searches: Sequence[Search], config: DataConfig, encoders: "Encoders", fitted: Fitted
    ) -> Iterator[np.ndarray]:
        """For each search, (T, K, `views`) over its texts and regions."""

    def fit(self, training: Sequence[Scene], config: DataConfig, encoders: "Encoders") -> Fitted:
        """What it learns from the training photos, by name. `scores` gets it back."""
        return {}
