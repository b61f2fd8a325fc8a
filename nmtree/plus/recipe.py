"""NMTree+ as a method: its builder and settings, and the rows of its ablation table."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from nmtree.config import ModelConfig
from nmtree.data import names
from nmtree.models.inputs import Sizes
from nmtree.plus import switches
from nmtree.plus.model import NMTreePlus

SETTINGS = {"phrases": True, "exact_comp": True}


def build(sizes: Sizes, config: ModelConfig) -> nn.Module:
    """Without `phrases` it is the paper's NMTree with switches, as in format 1's checkpoints."""
    return NMTreePlus(sizes, config) if config.phrases else switches.tree(sizes, config)


@dataclass(frozen=True)
class Ablation:
    """Every row has NMTree+'s data, words and evidence, but for what it takes away."""

    method: str
    variant: str = ""
    label: str = ""  # of the variant
    settings: dict[str, Any] = field(default_factory=dict)
    dataset: str = names.JOINT


MAIN = Ablation("nmtree_plus")
ABLATIONS = (
    MAIN,
    Ablation("nmtree_plus", "no_relations", "no coco_relations", dataset=names.JOINT_PEOPLE),
    Ablation("nmtree_plus", "no_counting", "no counting", {"counting": False}),
    Ablation("nmtree_plus", "no_context_loss", "no side loss", {"context_loss": 0.0}),
    Ablation("nmtree_plus", "no_appearance", "no appearance", {"appearance": "none"}),
    Ablation("chain", "appearance", "same data and evidence"),
    Ablation("cmn", "appearance", "same data and evidence"),
    Ablation("siglip"),
)
