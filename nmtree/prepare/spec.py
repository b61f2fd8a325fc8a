"""What decides the content of a prepared file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from nmtree import language
from nmtree.config import ONE_PASS, DataConfig
from nmtree.data import names
from nmtree.data.records import Scene
from nmtree.files import digest
from nmtree.preprocessing import Preprocessing
from nmtree.vision.region_head import RegionHead

# Ways to damage the expressions on purpose, which show what a trained model relies on.
PERTURBATIONS = ("shuffled_words", "random_trees", "no_expression")


class OtherPredictor(Protocol):
    """It names regions without the features siglip2, as a released checkpoint's may."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def digest(self) -> str: ...

    def stored(self) -> dict[str, Tensor]: ...

    def complete(
        self, scenes: Sequence[Scene], config: DataConfig, encoders: Any
    ) -> list[Scene]: ...


type Predictor = RegionHead | OtherPredictor


@dataclass(frozen=True)
class Spec:
    dataset: str
    root: Path | None
    config: DataConfig
    regions: str = "gt"  # gt, gt_boxes, det or choices
    preprocessing: Preprocessing = Preprocessing()
    training: bool = True  # with the training split
    perturbation: str = ""  # one of PERTURBATIONS
    # A checkpoint's own way to name a region of unknown category. Without one, the features
    # siglip2 have a head that is fitted on training photos.
    predictor: Predictor | None = None

    @property
    def photos_are_optional(self) -> bool:
        """Whether it has all images, with pixels where there is a photo."""
        whole = self.training or (self.dataset == names.RELATIONS and self.regions == "gt")
        return whole and self.config.features == ONE_PASS

    def digest(self) -> str:
        choices = self.regions, self.training, self.perturbation
        reading = (
            self.preprocessing.parser,
            self.preprocessing.evidence,
            self.preprocessing.version,
            language.version(),
        )
        predictor = self.predictor and self.predictor.digest()
        return digest(self.dataset, asdict(self.config), choices, reading, predictor)
