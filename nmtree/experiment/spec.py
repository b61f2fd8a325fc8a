"""What decides the content of a prepared file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from nmtree._files import digest
from nmtree.config import DataConfig
from nmtree.vision.labeller import Labeller

PROBES = ("shuffled_words", "random_trees", "no_expression")


@dataclass(frozen=True)
class Spec:
    dataset: str
    root: Path | None
    config: DataConfig
    regions: str = "gt"  # gt, gt_boxes, det or choices
    appearance: bool = False  # with the cosines between crops and words
    training: bool = True  # with the training split
    probe: str = ""  # one of PROBES, which spoil the expressions on purpose
    labeller: Labeller | None = field(default=None, compare=False)

    def digest(self) -> str:
        choices = self.regions, self.appearance, self.training, self.probe
        labeller = self.labeller and self.labeller.digest()
        return digest(self.dataset, asdict(self.config), choices, labeller)
