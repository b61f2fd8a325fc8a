"""What decides the content of a prepared file."""

from dataclasses import asdict, dataclass
from pathlib import Path

from nmtree.config import ONE_PASS, DataConfig
from nmtree.data import names
from nmtree.runtime.files import digest
from nmtree.vision.crop_categories import CategoryPredictor
from nmtree.vision.region_head import RegionHead

# Ways to damage the expressions on purpose, which show what a trained model relies on.
PERTURBATIONS = ("shuffled_words", "random_trees", "no_expression")


@dataclass(frozen=True)
class Spec:
    dataset: str
    root: Path | None
    config: DataConfig
    regions: str = "gt"  # gt, gt_boxes, det or choices
    appearance: bool = False  # with the similarities between regions and words
    training: bool = True  # with the training split
    perturbation: str = ""  # one of PERTURBATIONS
    phrases: bool = False  # parsed as noun phrases
    # A checkpoint's own way to name a region of unknown category. Without one, the features
    # siglip2 have a head that is fitted on training photos.
    predictor: CategoryPredictor | RegionHead | None = None

    @property
    def photos_are_optional(self) -> bool:
        """Whether it has all images, with pixels where there is a photo."""
        whole = self.training or (self.dataset == names.RELATIONS and self.regions == "gt")
        return whole and self.config.features == ONE_PASS

    def digest(self) -> str:
        choices = self.regions, self.appearance, self.training, self.perturbation, self.phrases
        predictor = self.predictor and self.predictor.digest()
        return digest(self.dataset, asdict(self.config), choices, predictor)
