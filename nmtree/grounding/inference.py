"""A trained model on one scene, through the same steps as a whole dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nmtree.config import DataConfig
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.explanation.tracer import Tracer
from nmtree.grounding import candidates, verdict
from nmtree.grounding.stores import MemoryStore, OpenStore
from nmtree.language.tree import Tree
from nmtree.models.evidence import Evidence
from nmtree.models.trace import TREE, Trace
from nmtree.plus.grammar import parse_phrases
from nmtree.plus.phrases import FOUND
from nmtree.preparation.prepare import describe
from nmtree.preparation.selection import select
from nmtree.preparation.spec import Spec
from nmtree.training.checkpoint import Checkpoint
from nmtree.vision.encoders import Encoders

IN_MEMORY = Encoders(MemoryStore)
_DETECTOR_SIDE = 480  # as in the `photos` profile, which measures `nmtree.ground`
_POOR_MATCH = "Poor match: the best region looks little like the expression."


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
        if checkpoint.config.phrases and trace.structure == TREE:
            presence = self.presence()
            if reason := verdict.why_not_found(trace, presence):
                return Answer(trace, (), reason)
            return Answer(trace, verdict.meant(trace, presence), self.remark)
        limit = checkpoint.poor_match
        if limit is not None and not checkpoint.config.phrases:
            for source in self.tracer.prepared.evidence.values():
                if source.values[source.of_expressions[0] + trace.index, 0] < limit:
                    return Answer(trace, (), _POOR_MATCH)
        return Answer(trace, (trace.index,), self.remark)


def spec_of(checkpoint: Checkpoint) -> Spec:
    """How a photo is prepared for it."""
    reading, predictor = checkpoint.declared.reading, checkpoint.predictor
    return Spec("photo", None, checkpoint.data_config, reading=reading, predictor=predictor)


def _found(of_nouns: dict[int, list[int]], nodes: int, regions: int) -> Evidence:
    values, starts = np.zeros((nodes, regions), np.float32), np.full(nodes, -1)
    for node, own in of_nouns.items():
        values[node, own], starts[node] = 1, node * regions
    return Evidence(values.reshape(-1, 1), starts, np.array([-1]))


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
    (scene,), prepared = describe([scene], spec_of(checkpoint), encoders, [])
    if of_nouns:
        prepared.evidence[FOUND] = _found(of_nouns, len(prepared.arrays.word), len(scene.regions))
    return Question(scene, choices, Tracer(checkpoint, prepared), tree or prepared.tree(0), remark)


def detect(
    checkpoint: Checkpoint,
    scene: Scene,
    detector: str = DataConfig.detector,
    encoders: Encoders = IN_MEMORY,
) -> Regions:
    (found,) = encoders.detections(detector, _DETECTOR_SIDE, [scene])
    return checkpoint.declared.reading.candidates(found)


def finds(checkpoint: Checkpoint, spec: Spec, rows: Sequence[int]) -> list[bool]:
    """`found`, for these expressions of a dataset."""
    chosen, encoders = select(spec, Encoders()), Encoders(OpenStore)
    asked = [(scene, e.text) for scene in chosen.scenes for e in scene.expressions]
    OpenStore.named.cache_clear()
    questions = (ask(checkpoint, *asked[row], chosen.regions != "det", encoders) for row in rows)
    return [bool(question and question.answer().indices) for question in questions]
