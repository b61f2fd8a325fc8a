"""From scenes to all that a model reads. Datasets and single photos both go through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from nmtree.config import ONE_PASS, DataConfig
from nmtree.data.records import Scene
from nmtree.plus import evidence, grammar
from nmtree.plus.similarity import similarities
from nmtree.preparation import categories, encode
from nmtree.preparation.prepared import Prepared
from nmtree.vision import features
from nmtree.vision.crop_categories import CategoryPredictor
from nmtree.vision.encoders import Encoders
from nmtree.vision.region_head import RegionHead

type Extractor = Callable[[Sequence[Scene]], tuple[str, features.Features]]


@dataclass(frozen=True)
class Describer:
    config: DataConfig
    encoders: Encoders
    phrases: bool = False  # parse as noun phrases
    appearance: bool = False  # with the similarities between regions and words
    predictor: CategoryPredictor | RegionHead | None = None
    folds: Mapping[str, int] = field(default_factory=dict)  # of the head's own training images

    def _extract(self, scenes: Sequence[Scene]) -> tuple[str, features.Features]:
        name = self.config.features
        return name, features.describe(name, self.config, scenes, self.encoders)

    def __call__(
        self, scenes: Sequence[Scene], perturbation: str = "", extract: Extractor | None = None
    ) -> tuple[list[Scene], Prepared]:
        """The scenes with their predicted categories, and their arrays."""
        config, predictor, one_pass = self.config, self.predictor, None
        if isinstance(predictor, CategoryPredictor):
            scenes = categories.from_crops(scenes, predictor, config.image_text, self.encoders)
        if isinstance(predictor, RegionHead):
            one_pass = categories.from_one_pass(
                scenes, predictor, self.folds, config, self.encoders
            )
            scenes = one_pass.scenes
        name, described = (
            (ONE_PASS, one_pass.features) if one_pass else (extract or self._extract)(scenes)
        )
        parser = grammar.parse_phrases if self.phrases else None
        trees = encode.parse_scenes(scenes, self.encoders, perturbation, parser)
        prepared = encode.encode(scenes, trees, name, described)
        arrays, about = prepared.arrays, prepared.about
        if one_pass and predictor:
            arrays.probability_table, arrays.probability_row = one_pass.probabilities
            about.predicted_categories = list(predictor.names)
        if self.phrases:
            encode.add_named_categories(prepared, trees)
        if self.phrases and self.appearance:
            common = predictor.common_phrases if isinstance(predictor, RegionHead) else None
            found = evidence.gather(scenes, trees, config, self.encoders, common)
            arrays.evidence, arrays.node_evidence, arrays.whole_evidence = found
        elif self.appearance:
            arrays.whole, arrays.phrase = similarities(
                scenes, trees, config.image_text, self.encoders
            )
        return list(scenes), prepared
