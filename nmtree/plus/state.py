"""What one forward pass of NMTree+ has computed so far."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from nmtree.plus.geometry import Geometry
from nmtree.plus.phrases import Phrases


@dataclass
class Pass:
    """Scores lie on `phrases.regions`."""

    phrases: Phrases
    geometry: Geometry
    z: Tensor  # (M, size)
    projected: Tensor  # the pairs' geometry, as Comp reads it
    is_comp: Tensor  # (M,)
    match: Tensor  # the probability that a region has the category that a noun names
    category: Tensor  # that, as a score
    prior: Tensor  # of the root: like `category`, it is no part of `single`, which decides members
    single: Tensor
    appearance: Tensor
    passed: Tensor  # what each phrase passes up; filled depth by depth
    beta: Tensor  # the context of each link with an object
    members: Tensor  # of each noun

    def rows(self, values: Tensor, phrases: np.ndarray) -> Tensor:
        return values.index_select(0, self.phrases.batch.send(phrases))

    def of(self, values: Tensor, phrases: np.ndarray) -> Tensor:
        return values.index_select(0, self.phrases.entries(phrases))
