"""What a method knows of words and regions from elsewhere, as from a pretrained network."""

from typing import NamedTuple

import numpy as np

from nmtree.models.ragged import Ragged, spans


class Evidence(NamedTuple):
    """One source's numbers for a whole dataset. Equal texts on one image may share their rows."""

    values: np.ndarray  # (rows, C): for one text after another, the regions of its image
    of_nodes: np.ndarray  # where each node's rows start; -1 if it has none
    of_expressions: np.ndarray  # and those of each whole expression

    def on(self, pattern: Ragged, starts: np.ndarray) -> np.ndarray:
        """(P, C): for each row of `pattern`, the values that start there, or zeros."""
        found = np.zeros((len(pattern.columns), self.values.shape[1]), np.float32)
        has = starts >= 0
        found[has.repeat(pattern.counts)] = self.values[spans(starts[has], pattern.counts[has])]
        return found
