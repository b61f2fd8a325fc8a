"""What the frozen networks make of one question's regions, apart from the model's opinion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nmtree.checkpoint import Checkpoint
from nmtree.data.records import Regions, Scene
from nmtree.plus import crops
from nmtree.plus.phrases import FOUND
from nmtree.plus.sources.similarity import COSINE_UNIT, likeness
from nmtree.prepared import Prepared
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead

_LARGE = 0.04  # of the photo's area


@dataclass(frozen=True)
class Looks:
    """For the first expression of `prepared`. Letters: K regions, D features, T texts."""

    checkpoint: Checkpoint
    scene: Scene
    prepared: Prepared
    encoders: Encoders

    @property
    def can_see(self) -> bool:
        """Whether the model has evidence, and the photo is there."""
        has_head = isinstance(self.checkpoint.predictor, RegionHead)
        return has_head and bool(self.scene.picture) and bool(set(self.prepared.evidence) - {FOUND})

    @property
    def is_large(self) -> np.ndarray:
        """(K,): whether the first look at the photo shows a region well."""
        boxes = self.scene.relative_boxes
        return (boxes[:, 2:] - boxes[:, :2]).prod(1) >= _LARGE

    @property
    def _head(self) -> RegionHead:
        assert isinstance(self.checkpoint.predictor, RegionHead)
        return self.checkpoint.predictor

    def evidence(self, source: str, node: int | None) -> np.ndarray:
        """(K,), for a node or the whole expression; zeros if that was not looked for."""
        count, found = len(self.scene.regions), self.prepared.evidence.get(source)
        if (
            found is None
            or (start := found.of_expressions[0] if node is None else found.of_nodes[node]) < 0
        ):
            return np.zeros(count)
        return found.values[start : start + count].astype(float).mean(1)

    def _views(self, scene: Scene) -> np.ndarray:
        config = self.checkpoint.data_config
        store, keys = self.encoders.regions(config.region_encoder, config.tiles, [scene])
        return store.read(keys)[0]

    def _with_box(self, box: Sequence[float]) -> Scene:
        return replace(self.scene, regions=Regions(np.array([box], np.float32), ("",)))

    @cached_property
    def views(self) -> np.ndarray:
        """(K, views, D)."""
        return self._views(self.scene)

    @cached_property
    def photo(self) -> np.ndarray:
        """(1, D): the whole of it."""
        return self._views(self._with_box([0, 0, self.scene.width, self.scene.height]))[0, :1]

    def close_up(self, region: int) -> np.ndarray:
        """(2, D), from the region's own crop. A new one costs as much as a photo does."""
        name = self.checkpoint.data_config.region_encoder
        (views,) = crops.vectors(name, [(self.scene, region)], self.encoders)
        return views[[crops.ATTENDED, crops.EVEN]]

    @cached_property
    def _predicted(self) -> np.ndarray:
        return self._head.describe(self.views, self.scene.relative_boxes)[1]

    def predicted(self, category: str) -> np.ndarray:
        """(K,): the probability of a category by looks alone, whatever the regions' labels."""
        if not self.can_see or category not in self._head.names:
            return np.zeros(len(self.scene.regions))
        return self._predicted[:, self._head.names.index(category)]

    def recognised(self, category: str) -> np.ndarray:
        """(K,): the same for regions without a label, after the second opinion on them."""
        table, rows = self.prepared.probability_table, self.prepared.probability_row
        if category not in self._head.names:
            return np.zeros(len(rows))
        return np.where(rows >= 0, table[rows, self._head.names.index(category)], 0).astype(float)

    def _texts(self, texts: Sequence[str]) -> np.ndarray:
        name = self.checkpoint.data_config.region_encoder
        return self.encoders.texts(name, texts, half=True).astype(np.float32)

    def cosines(self, views: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """(T,), in units of the evidence, for some views (views, D) of one region."""
        return COSINE_UNIT * self._texts(texts) @ views.astype(np.float32).mean(0)

    def likeness(self, views: np.ndarray, text: str) -> float:
        """As the evidence `similarity` is: less what the region has in common with any text."""
        common = self._head.tensors.get("common_phrases", self._head.tensors["name_vectors"])
        return float(likeness(views[None], self._texts([text]), common.numpy()).mean())

    def commonness(self, text: str) -> float:
        """The text's cosine with the average region. Some texts are a little like everything."""
        average = self._head.tensors["mean"].view(2, -1).numpy()
        return float(self.cosines(average, [text])[0])

    def lead(self, views: np.ndarray, text: str, category: str) -> float:
        """How much more a region looks like the text than like any category but its own."""
        rivals = self._head.tensors["name_vectors"].float().numpy()
        rivals = rivals[[name != category for name in self._head.names]]
        best = (COSINE_UNIT * rivals @ views.astype(np.float32).mean(0)).max(initial=0)
        return float(self.cosines(views, [text])[0] - best)
