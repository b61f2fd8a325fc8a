"""What decides the content of a prepared file."""

from dataclasses import asdict, dataclass
from pathlib import Path

from nmtree.config import DataConfig
from nmtree.runtime.files import digest
from nmtree.vision.categories import CategoryPredictor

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
    # What names a region of unknown category: a predictor, or the photos to fit one on.
    predictor: "CategoryPredictor | Spec | None" = None

    def digest(self) -> str:
        choices = self.regions, self.appearance, self.training, self.perturbation
        predictor = self.predictor and self.predictor.digest()
        return digest(self.dataset, asdict(self.config), choices, predictor)
