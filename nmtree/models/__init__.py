"""The models. They know nothing of files or datasets: each maps a `Batch` to an `Output`."""

from collections.abc import Callable
from functools import partial

from torch import nn

from nmtree.config import ModelConfig
from nmtree.models.chain import Chain
from nmtree.models.cmn import CMN, Localization
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import NMTree
from nmtree.models.plus import Likeness

__all__: list[str] = []

BUILDERS: dict[str, Callable[[Sizes, ModelConfig], nn.Module]] = {
    "chain": Chain,
    "nmtree": NMTree,
    "nmtree_no_comp": partial(NMTree, policy="sum"),
    "nmtree_no_sum": partial(NMTree, policy="comp"),
    "nmtree_rule": partial(NMTree, policy="rule"),
    "nmtree_plus": NMTree,  # its switches are settings
    "cmn": CMN,
    "cmn_loc": Localization,
    "cmn_parser": partial(CMN, parser=True),
    "siglip": lambda sizes, config: Likeness(),
}
