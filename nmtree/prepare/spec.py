"""What decides the content of a prepared file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nmtree.config import ONE_PASS, DataConfig
from nmtree.data import names
from nmtree.files import work_dir
from nmtree.prepared import Prepared, is_usable
from nmtree.preprocessing import Preprocessing
from nmtree.vision.region_head import RegionHead

if TYPE_CHECKING:
    from nmtree.stored import CropPredictor

# Ways to damage the expressions on purpose, which show what a trained model relies on.
PERTURBATIONS = ("shuffled_words", "random_trees", "no_expression")

type Predictor = RegionHead | CropPredictor


@dataclass(frozen=True)
class Spec:
    dataset: str
    root: Path | None
    config: DataConfig
    regions: str = "gt"  # gt, gt_boxes, det or choices
    preprocessing: Preprocessing = Preprocessing()
    # A checkpoint's own way to name a region of unknown category. Without one, the features
    # siglip2 have a head that is fitted on training photos.
    predictor: "Predictor | None" = None
    training: bool = True  # with the training split
    perturbation: str = ""  # one of PERTURBATIONS
    key: str = ""  # its fingerprint, once its files have been looked at and were there

    @property
    def label(self) -> str:
        return f"{Path(self.dataset).stem}-{self.perturbation or self.regions}"

    @property
    def file(self) -> Path:
        """Where it is prepared, or will be."""
        return work_dir() / "prepared" / f"{self.label}-{self.key[:10]}.h5"

    @property
    def photos_are_optional(self) -> bool:
        """Whether it has all images, with pixels where there is a photo."""
        whole = self.training or (self.dataset == names.RELATIONS and self.regions == "gt")
        return whole and self.config.features == ONE_PASS

    def path(self) -> Path:
        """Of its prepared file, which is made if it is missing."""
        if names.is_prepared(self.dataset):
            return Path(self.dataset)
        from nmtree.prepare.build import prepare  # a prepared file trains without its libraries

        return self.file if is_usable(self.file) else prepare(self)

    def load(self) -> Prepared:
        return Prepared.load(self.path())
