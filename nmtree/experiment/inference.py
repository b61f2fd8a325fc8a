"""A trained model on one scene, through the same steps as a whole dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nmtree._store import MemoryStore
from nmtree.config import DataConfig
from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.experiment import encode
from nmtree.experiment.checkpoint import Checkpoint
from nmtree.experiment.prepared import Prepared
from nmtree.experiment.trace import Trace, explain
from nmtree.language.tree import Tree
from nmtree.vision.cached import Passes
from nmtree.vision.features import Features, describe

IN_MEMORY = Passes(MemoryStore)
_DETECTOR_SIDE = 480  # as in the `photos` profile, which measures `nmtree.ground`


@dataclass(frozen=True)
class Reading:
    """A scene and its expressions, encoded for one model."""

    checkpoint: Checkpoint
    scene: Scene  # with its predicted labels
    prepared: Prepared
    trees: list[Tree]

    def trace(self, row: int = 0, flip: Sequence[int] = ()) -> Trace:
        return explain(self.checkpoint, self.prepared, row, self.trees[row], flip)


def read(
    checkpoint: Checkpoint,
    scene: Scene,
    passes: Passes = IN_MEMORY,
    features: Features = None,
) -> Reading:
    """`features` are computed from the scene's picture unless they are given."""
    config = DataConfig(**checkpoint.data)
    if config.features == "mattnet" and features is None:
        raise InputError(
            "This checkpoint needs MAttNet's features, which a new photo does not have."
        )
    if checkpoint.labeller:
        (scene,), _ = encode.with_labels([scene], checkpoint.labeller, config.image_text, passes)
    trees = encode.parse_scenes([scene], IN_MEMORY)
    features = features or describe(config.features, config, [scene], passes)
    prepared = encode.encode([scene], trees, features)
    prepared.about["features"] = config.features
    if checkpoint.config.appearance != "none":
        prepared.arrays |= encode.likenesses([scene], trees, config.image_text, passes)
    return Reading(checkpoint, scene, prepared, trees)


def detect(scene: Scene, detector: str) -> Regions:
    return IN_MEMORY.detections(detector, _DETECTOR_SIDE, [scene])[0]


def asking(scene: Scene, texts: Sequence[str]) -> Scene:
    """The scene with new expressions, whose answers nobody knows."""
    return replace(scene, expressions=tuple(Expression(text, "new", -1) for text in texts))
