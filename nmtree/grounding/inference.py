"""A trained model on one scene, through the same steps as a whole dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nmtree.data.records import Expression, Regions, Scene
from nmtree.errors import InputError
from nmtree.explanation.trace import Tracer
from nmtree.preparation.describe import Describer
from nmtree.runtime.store import MemoryStore
from nmtree.training.checkpoint import Checkpoint
from nmtree.vision.encoders import Encoders

IN_MEMORY = Encoders(MemoryStore)
_DETECTOR_SIDE = 480  # as in the `photos` profile, which measures `nmtree.ground`


class EncodedScene(NamedTuple):
    scene: Scene  # with its predicted categories
    tracer: Tracer  # a row for each expression


def encode(checkpoint: Checkpoint, scene: Scene, texts: Sequence[str]) -> EncodedScene:
    """The scene with new expressions, whose answers nobody knows, as the model reads them."""
    config = checkpoint.data_config
    if config.features == "mattnet":
        raise InputError("This checkpoint needs MAttNet's features, which a new photo lacks.")
    scenes = [replace(scene, expressions=tuple(Expression(text, "new", -1) for text in texts))]
    model = checkpoint.config
    describe = Describer(
        config, IN_MEMORY, model.phrases, model.appearance != "none", checkpoint.predictor
    )
    scenes, prepared = describe(scenes)
    return EncodedScene(scenes[0], Tracer(checkpoint, prepared))


def detect(scene: Scene, detector: str) -> Regions:
    return IN_MEMORY.detections(detector, _DETECTOR_SIDE, [scene])[0]
