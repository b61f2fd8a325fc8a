"""What one forward pass of NMTree+ has computed so far."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from nmtree.plus.geometry import Geometry
from nmtree.plus.phrases import Group, Phrases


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
    close_up: Tensor  # its part of `appearance`
    passed: Tensor  # what each phrase passes up; filled depth by depth
    beta: Tensor  # the context of each link with an object
    members: Tensor  # of each noun

    def rows(self, values: Tensor, phrases: np.ndarray) -> Tensor:
        return values.index_select(0, self.phrases.batch.send(phrases))

    def of(self, values: Tensor, phrases: np.ndarray) -> Tensor:
        return values.index_select(0, self.phrases.entries(phrases))


@dataclass
class Clauses:
    """The nouns at one depth with their links, as the steps of the model fill them in."""

    depth: int
    all: Group
    nouns: Group
    # On `all.regions`
    at_noun: Tensor  # the place of the same region of the phrase's noun, on `nouns.regions`
    is_negated: Tensor
    scores: Tensor
    beta: Tensor
    no_context: Tensor = field(init=False)  # the log-probability of not being the link's context
    # On `nouns.regions`
    log_members: Tensor = field(init=False)

    @classmethod
    def at(cls, depth: int, state: Pass) -> "Clauses":
        """With the scores of their own words."""
        phrases, here = state.phrases, state.phrases.depth == depth
        both, nouns = phrases.group(here), phrases.group(here & phrases.is_noun)
        return cls(
            depth=depth,
            all=both,
            nouns=nouns,
            at_noun=phrases.places(phrases.noun[both.phrases], nouns),
            is_negated=both.regions.by_row(phrases.batch.send(phrases.is_negated[both.phrases])),
            scores=state.of(state.single, both.phrases),
            beta=state.of(state.beta, both.phrases),
        )

    def by_noun(self, values: Tensor) -> Tensor:
        """From `all.regions` to `nouns.regions`: the sum over each noun and its links."""
        return values.new_zeros(len(self.nouns.regions.columns)).index_add(0, self.at_noun, values)
