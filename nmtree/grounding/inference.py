"""A trained model on one scene, through the same steps as a whole dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.explanation.trace import Trace, Tracer
from nmtree.grounding import candidates, verdict
from nmtree.language.tree import Tree
from nmtree.plus.grammar import parse_phrases
from nmtree.preparation.describe import Describer
from nmtree.runtime.store import MemoryStore
from nmtree.training.checkpoint import Checkpoint
from nmtree.vision import detectors
from nmtree.vision.encoders import Encoders

IN_MEMORY = Encoders(MemoryStore)
_DETECTOR_SIDE = 480  # as in the `photos` profile, which measures `nmtree.ground`


@dataclass(frozen=True)
class Answer:
    trace: Trace
    indices: tuple[int, ...]  # every region meant; none if nothing fits
    warning: str | None


@dataclass(frozen=True)
class Question:
    """One expression about one scene, as a model reads it."""

    scene: Scene  # with predicted categories, and the regions that the expression's nouns found
    choices: int  # the first regions may be the answer, and the rest only a context
    tracer: Tracer
    tree: Tree
    remark: str | None = None

    def presence(self) -> verdict.Presence:
        return verdict.Presence(self.tracer.prepared, self.tree, self.choices)

    def answer(self, flip: Sequence[int] = ()) -> Answer:
        trace, checkpoint = self.tracer.trace(0, flip), self.tracer.checkpoint
        if checkpoint.config.phrases and trace.nodes[0].module:
            presence = self.presence()
            if reason := verdict.why_not_found(trace, presence):
                return Answer(trace, (), reason)
            return Answer(trace, verdict.meant(trace, presence), self.remark)
        similarity, limit = self.tracer.prepared.arrays.whole, checkpoint.poor_match
        if limit is not None and len(similarity) and similarity[trace.index] < limit:
            return Answer(
                trace, (), "Poor match: the best region looks little like the expression."
            )
        return Answer(trace, (trace.index,), self.remark)


def ask(
    checkpoint: Checkpoint,
    scene: Scene,
    text: str,
    given: bool = True,
    encoders: Encoders = IN_MEMORY,
) -> Question | None:
    """None if there is no region to choose. With `given` boxes, the answer is one of them."""
    config, model = checkpoint.data_config, checkpoint.config
    if config.features == "mattnet":
        raise InputError("This checkpoint needs MAttNet's features, which a new photo lacks.")
    count, of_nouns = len(scene.regions), dict[int, list[int]]()
    tree = parse_phrases([text], encoders.stores)[0] if model.phrases else None
    if tree and model.appearance != "none" and scene.picture:
        regions, of_nouns = candidates.for_nouns(scene, tree, config, encoders, given)
        scene = replace(scene, regions=regions)
    choices = count if given else len(scene.regions)
    if not choices:
        return None
    remark = checkpoint.on_unknown_labels(scene.regions.categories, "this photo")
    only = tuple(range(choices)) if choices < len(scene.regions) else ()
    scene = replace(scene, expressions=(Expression(text, "new", -1, choices=only),))
    describe = Describer(
        config, encoders, model.phrases, model.appearance != "none", checkpoint.predictor
    )
    (scene,), prepared = describe([scene])
    if of_nouns:
        prepared.arrays.found = np.zeros((len(prepared.arrays.word), len(scene.regions)), bool)
        for node, own in of_nouns.items():
            prepared.arrays.found[node, own] = True
    return Question(scene, choices, Tracer(checkpoint, prepared), tree or prepared.tree(0), remark)


def detect(
    checkpoint: Checkpoint,
    scene: Scene,
    detector: str = DataConfig.detector,
    encoders: Encoders = IN_MEMORY,
) -> Regions:
    """A model that counts needs each object once."""
    (found,) = encoders.detections(detector, _DETECTOR_SIDE, [scene])
    return detectors.merged(found) if checkpoint.config.phrases else found
