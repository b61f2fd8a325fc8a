"""The papers' models. They know no files or datasets: each maps a `Batch` to an `Output`."""

from nmtree.config import ModelConfig
from nmtree.language import Tree
from nmtree.models.batch import Batch
from nmtree.models.chain import Chain
from nmtree.models.cmn import CMN
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import Comp, NMTree
from nmtree.models.output import Output, losses
from nmtree.models.ragged import Ragged
from nmtree.models.trace import Trace

__all__ = [
    "CMN",
    "Batch",
    "Chain",
    "Comp",
    "ModelConfig",
    "NMTree",
    "Output",
    "Ragged",
    "Sizes",
    "Trace",
    "Tree",
    "losses",
]
