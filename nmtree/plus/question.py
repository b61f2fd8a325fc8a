"""`ground`'s second step: a photo is described and scored, as each photo of a dataset is.

Letters: K regions, V views of a region, D features.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nmtree.checkpoint import Checkpoint
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.explain.tracer import Tracer
from nmtree.plus import close_up, evidence
from nmtree.plus.method import WITH_CLOSE_UPS
from nmtree.plus.queries import PhraseTree
from nmtree.prepare.build import describe
from nmtree.prepare.spec import Spec
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead

_LARGE = 0.04  # of the photo's area, from which the first look shows a region well
_LEAST_ODDS = 0.1  # of a rival against the best region. A close-up seldom makes up for more.
_MOSTLY = 0.8  # of a noun's probability


def spec_of(checkpoint: Checkpoint) -> Spec:
    """How a photo is prepared for it. Its close-ups wait for a first pass of the model."""
    reading, predictor = checkpoint.declared.preprocessing, checkpoint.predictor
    if reading is WITH_CLOSE_UPS:
        reading = replace(reading, gather=evidence.gather)
    return Spec("photo", None, checkpoint.data_config, preprocessing=reading, predictor=predictor)


class Question:
    """One expression about one photo: what the model and the frozen networks make of it.

    The scene must have a region. If the first `given` of them are the caller's, the others are only
    contexts. `allowed` has, by the node of a noun, how far it can mean each region. `flip` lists
    nodes that take the other of Sum and Comp.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        encoders: Encoders,
        scene: Scene,
        text: str,
        given: int,
        allowed: dict[int, np.ndarray],
        flip: Sequence[int] = (),
    ) -> None:
        self.checkpoint, self.encoders, self.given = checkpoint, encoders, given
        self.config, before, spec = checkpoint.data_config, scene.regions, spec_of(checkpoint)
        if self.config.features.startswith("matt"):
            raise InputError("This checkpoint needs features from a file, which a new photo lacks.")
        self.choices = given or len(before)
        asked = Expression(text, "new", -1, choices=tuple(range(given)))
        (scene,), prepared = describe([replace(scene, expressions=(asked,))], spec, encoders)
        self.scene, self.prepared = scene, prepared  # with predicted categories
        self.tree = tree = PhraseTree(*spec.preprocessing.parse([text], encoders.stores)[0])
        rows = {node: shares[:, None] for node, shares in allowed.items()}
        prepared.evidence[evidence.FOUND] = evidence.collected(rows, [range(len(tree.words) + 1)])
        self.labels = [  # the caller's or the detector's; "" where neither gave one
            name if name == scene.regions.categories[n] and n not in before.proposed else ""
            for n, name in enumerate(before.categories)
        ]
        self.is_labelled = bool(given) and all(self.labels[:given])
        boxes = scene.relative_boxes
        self.areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)  # in fractions of the photo
        self.trace = Tracer(checkpoint, prepared).trace(0, flip)
        # Whether the model has NMTree+'s evidence, and the photo is there
        self.can_see = bool(scene.picture) and evidence.IS_IT in prepared.evidence
        self.can_see &= isinstance(checkpoint.predictor, RegionHead)
        if checkpoint.config.closer_look and self.can_see and (rivals := self._rivals()):
            seen = close_up.of_rivals(
                [(scene, tree, rivals)], self.config, encoders, self.head.arrays
            )
            prepared.evidence[evidence.CLOSE_UP] = seen
            self.trace = Tracer(checkpoint, prepared).trace(0, flip)

    def _rivals(self) -> close_up.Rivals:
        """Those that still compete after a first pass. Large things with labels need no crop."""
        nodes, rivals = self.trace.nodes, {}
        for noun, most in close_up.described_nouns(self.tree).items():
            belief, parent = np.array(nodes[noun].belief), nodes[noun].parent
            best = np.argsort(-belief, stable=True)[:most]
            best = best[belief[best] >= _LEAST_ODDS * belief.max()]
            is_clear = self.is_labelled and belief[self.areas >= _LARGE].sum() >= _MOSTLY
            if (parent < 0 or nodes[parent].module == "Comp") and len(best) > 1 and not is_clear:
                rivals[noun] = best.tolist()
        return rivals

    @property
    def head(self) -> RegionHead:
        assert isinstance(self.checkpoint.predictor, RegionHead)
        return self.checkpoint.predictor

    def evidence(self, source: str, node: int = -1) -> np.ndarray:
        """(K,), for a node or the whole expression; zeros if that was not looked for."""
        if found := self.prepared.evidence.get(source):
            return close_up.over_views(found, node, self.scene)
        return 0 * self.areas

    def _views(self, scene: Scene) -> np.ndarray:
        store, keys = self.encoders.regions(self.config.region_encoder, self.config.tiles, [scene])
        return store.read(keys)[0]

    @cached_property
    def views(self) -> np.ndarray:
        """(K, V, D)."""
        return self._views(self.scene)

    def crop(self, region: int) -> np.ndarray:
        """(2, D), from the region's own crop. A new one costs as much as a photo does."""
        (views,) = close_up.crops(self.config.region_encoder, [(self.scene, region)], self.encoders)
        return views[: close_up.SQUARE]

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """(T, D)."""
        return self.encoders.texts(self.config.region_encoder, texts, half=True)

    def photo_likeness(self, text: str) -> float:
        """As the evidence `similarity` is, but of the whole photo."""
        box = np.array([[0, 0, self.scene.width, self.scene.height]], np.float32)
        views = self._views(replace(self.scene, regions=Regions(box, ("",))))[:, :1]
        common = evidence.common_phrases(self.config, self.encoders, self.head.arrays)
        return evidence.likeness(views, self.texts([text]), common).item()
