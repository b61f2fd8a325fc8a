"""How NMTree+ is trained in a `joint` profile, and the rows of its ablation table."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Ablation:
    method: str
    variant: str = ""
    label: str = ""  # of the variant
    settings: dict[str, Any] = field(default_factory=dict)
    structure: "Ablation | None" = None  # the run that it starts from, to fit appearance only


_EXACT = Ablation("nmtree_plus", "no_appearance", "no appearance", {"appearance": "none"})
_NEITHER = Ablation(
    "nmtree_plus", "no_switches", "neither switch", {"appearance": "none", "exact_comp": False}
)
_CHAIN = Ablation("chain", "no_appearance", "no appearance", {"appearance": "none"})
MAIN = Ablation("nmtree_plus", structure=_EXACT)
ABLATIONS = (
    _EXACT,
    _NEITHER,
    _CHAIN,
    MAIN,
    Ablation("nmtree_plus", "whole_only", "no phrases", {"appearance": "whole"}, _EXACT),
    Ablation("nmtree_plus", "no_exact_comp", "no exact Comp", {"exact_comp": False}, _NEITHER),
    Ablation("chain", "appearance", "with appearance", {"appearance": "phrases"}, _CHAIN),
    Ablation("siglip"),
)
