"""`ground`'s second step: a photo is described and scored, as each photo of a dataset is.

Letters: K regions, V views of a region, D features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nmtree.checkpoint import Checkpoint
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.explain.tracer import Tracer
from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.models.trace import Trace
from nmtree.plus import close_up
from nmtree.plus.candidates import Allowed
from nmtree.plus.evidence import CLOSE_UP, COSINE_UNIT, IS_IT, common_phrases, likeness
from nmtree.plus.phrases import FOUND
from nmtree.plus.reading import WITH_CLOSE_UPS, WITH_EVIDENCE
from nmtree.prepare.build import describe
from nmtree.prepare.spec import Spec
from nmtree.prepared import Prepared
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead

_LARGE = 0.04  # of the photo's area
_LEAST_ODDS = 0.01  # of a rival against the best region. A close-up seldom makes up for more.
_MOSTLY = 0.8  # of a noun's probability


@dataclass
class Question:
    """One expression about one photo: what the model and the frozen networks make of it."""

    checkpoint: Checkpoint
    encoders: Encoders
    scene: Scene  # with predicted categories, and the regions that the expression's nouns found
    labels: list[str]  # the caller's or the detector's; "" where neither gave one
    given: int  # how many of the first regions are the caller's. Others are then only contexts.
    prepared: Prepared
    tree: Tree
    trace: Trace

    @property
    def choices(self) -> int:
        return self.given or len(self.labels)

    @property
    def can_see(self) -> bool:
        """Whether the model has NMTree+'s evidence, and the photo is there."""
        has_head = isinstance(self.checkpoint.predictor, RegionHead)
        return has_head and bool(self.scene.picture) and IS_IT in self.prepared.evidence

    @property
    def head(self) -> RegionHead:
        assert isinstance(self.checkpoint.predictor, RegionHead)
        return self.checkpoint.predictor

    @property
    def areas(self) -> np.ndarray:
        """(K,), in fractions of the photo."""
        boxes = self.scene.relative_boxes
        return (boxes[:, 2:] - boxes[:, :2]).prod(1)

    @property
    def is_large(self) -> np.ndarray:
        """(K,): whether the first look at the photo shows a region well."""
        return self.areas >= _LARGE

    def evidence(self, source: str, node: int | None = None) -> np.ndarray:
        """(K,), for a node or the whole expression; zeros if that was not looked for."""
        if (found := self.prepared.evidence.get(source)) is None:
            return np.zeros(len(self.labels))
        start = found.of_expressions[0] if node is None else found.of_nodes[node]
        return close_up.over_views(found, start, len(self.labels))

    def _views(self, scene: Scene) -> np.ndarray:
        config = self.checkpoint.data_config
        store, keys = self.encoders.regions(config.region_encoder, config.tiles, [scene])
        return store.read(keys)[0]

    @cached_property
    def views(self) -> np.ndarray:
        """(K, V, D)."""
        return self._views(self.scene)

    @cached_property
    def whole_photo(self) -> np.ndarray:
        """(1, D)."""
        box = np.array([[0, 0, self.scene.width, self.scene.height]], np.float32)
        return self._views(replace(self.scene, regions=Regions(box, ("",))))[0, :1]

    def crop(self, region: int) -> np.ndarray:
        """(2, D), from the region's own crop. A new one costs as much as a photo does."""
        name = self.checkpoint.data_config.region_encoder
        return close_up.crops(name, [(self.scene, region)], self.encoders)[0][: close_up.SQUARE]

    def predicted(self, category: str) -> np.ndarray:
        """(K,): the probability of a category by looks alone, whatever the regions' labels."""
        probabilities = self.head.describe(self.views, self.scene.relative_boxes)[1]
        return probabilities @ np.equal(self.head.names, category)

    def _texts(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoders.texts(self.checkpoint.data_config.region_encoder, texts, half=True)

    def cosines(self, views: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """For each text, in units of the evidence, from some views (V, D) of one region."""
        return COSINE_UNIT * self._texts(texts).astype(float) @ views.mean(0, float)

    def likeness(self, views: np.ndarray, text: str) -> float:
        """As the evidence `similarity` is: less what the region has in common with any text."""
        common = common_phrases(self.checkpoint.data_config, self.encoders, self.head.arrays)
        return likeness(views[None], self._texts([text]), common).mean()


def spec_of(checkpoint: Checkpoint) -> Spec:
    """How a photo is prepared for it. Its close-ups wait for a first pass of the model."""
    reading, predictor = checkpoint.declared.preprocessing, checkpoint.predictor
    if reading is WITH_CLOSE_UPS:
        reading = replace(reading, gather=WITH_EVIDENCE.gather)
    return Spec("photo", None, checkpoint.data_config, preprocessing=reading, predictor=predictor)


def _rivals(question: Question) -> close_up.Rivals:
    """Those that still compete after a first pass. Large things with given labels need no crop."""
    trace, rivals = question.trace, {}
    is_labelled = question.given and all(question.labels[: question.given])
    for noun, most in close_up.described_nouns(question.tree).items():
        node = trace.nodes[noun]
        belief = np.array(node.belief or node.scores or trace.scores)
        is_own_thing = node.parent < 0 or trace.nodes[node.parent].module == "Comp"
        if is_own_thing and not (is_labelled and belief[question.is_large].sum() >= _MOSTLY):
            best = np.argsort(-belief, kind="stable")[:most]
            rivals[noun] = best[belief[best] >= _LEAST_ODDS * belief.max()].tolist()
    return rivals


def ask(
    checkpoint: Checkpoint,
    scene: Scene,
    text: str,
    given: int,
    encoders: Encoders,
    allowed: Allowed | None = None,
    flip: Sequence[int] = (),
) -> Question:
    """The scene must have a region. `flip` lists nodes that take the other of Sum and Comp."""
    config, before = checkpoint.data_config, scene.regions
    if config.features.startswith("matt"):
        raise InputError("This checkpoint needs features from a file, which a new photo lacks.")
    choices = tuple(range(given)) if given < len(before) else ()
    scene = replace(scene, expressions=(Expression(text, "new", -1, choices=choices),))
    (scene,), prepared = describe([scene], spec_of(checkpoint), encoders)
    tree = checkpoint.declared.preprocessing.parse([text], encoders.stores)[0]
    if allowed:
        starts = np.full(len(tree.words), -1)
        starts[list(allowed)] = len(before) * np.arange(len(allowed))
        values = np.concatenate([*allowed.values()])[:, None]
        prepared.evidence[FOUND] = Evidence(values, starts, np.array([-1]))
    pairs = enumerate(zip(before.categories, scene.regions.categories, strict=True))
    labels = [old if old == new and n not in before.proposed else "" for n, (old, new) in pairs]
    trace = Tracer(checkpoint, prepared).trace(0, flip)
    question = Question(checkpoint, encoders, scene, labels, given, prepared, tree, trace)
    if checkpoint.config.closer_look and question.can_see:
        asked = scene, tree, _rivals(question)
        if any(len(regions) > 1 for regions in asked[2].values()):
            seen = close_up.of_rivals([asked], config, encoders, question.head.arrays)
            prepared.evidence[CLOSE_UP] = seen
            question.trace = Tracer(checkpoint, prepared).trace(0, flip)
    return question
