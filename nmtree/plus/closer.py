"""Which regions get a closer look: those that still compete after a first pass of the tree."""

import numpy as np

from nmtree.language import Tree
from nmtree.models.batch import Evidence
from nmtree.models.trace import Trace
from nmtree.plus.looks import Looks
from nmtree.plus.sources.close_up import Asked, CloseUp, described_nouns
from nmtree.vision.region_head import RegionHead

NAME = CloseUp.name
_LEAST_ODDS = 0.01  # against the best region. A close-up seldom makes up for more.
_MOSTLY = 0.8  # of a noun's probability


def look(looks: Looks, tree: Tree, first: Trace, spares_large: bool) -> Evidence:
    """With `spares_large`, a choice among large things is left to the first look, which is fast."""
    rivals, is_large = {}, looks.is_large
    for noun, most in described_nouns(tree).items():
        node = first.nodes[noun]
        belief = np.array(node.belief or node.scores or first.scores)
        is_own_thing = node.parent < 0 or first.nodes[node.parent].module == "Comp"
        if is_own_thing and not (spares_large and belief[is_large].sum() >= _MOSTLY):
            best = np.argsort(-belief, kind="stable")[:most]
            rivals[noun] = best[belief[best] >= _LEAST_ODDS * belief.max()].tolist()
    head, config = looks.checkpoint.predictor, looks.checkpoint.data_config
    fitted = head.arrays if isinstance(head, RegionHead) else {}
    return CloseUp().of_rivals([Asked(looks.scene, tree, rivals)], config, looks.encoders, fitted)
