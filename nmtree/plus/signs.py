"""The signs that an answer is right: named numbers, which `confidence.py` weighs.

A softmax only compares the candidates. So beside it stand the *claims* that an expression makes,
that this thing is here and has that colour, each with what the frozen networks say to it.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np
from scipy.special import logit

from nmtree.language import Tree
from nmtree.models.trace import Trace
from nmtree.plus.looks import Looks
from nmtree.plus.phrases import FOUND
from nmtree.plus.queries import named_categories

type Values = dict[str, float]

SURE = 1e-3  # no probability is nearer than this to 0 or 1
_PROPOSED = 0.75  # stands in for the probability of its kind, for a box that a noun found
LEAST_MEMBER = 0.02  # below it, the model has all but ruled a region out


def log_odds(probability: float) -> float:
    return float(logit(np.clip(probability, SURE, 1 - SURE)))


class Role(StrEnum):
    """What a claim is about. The first three must hold for anything to be found."""

    HEAD = auto()
    COLOUR = auto()
    CONTEXT = auto()  # a thing that the answer stands in a relation to
    DETAIL = auto()  # what it has, is, or is on: often too small or too wide for a detector
    DENIED = auto()  # "without a hat" needs no hat

    @property
    def is_needed(self) -> bool:
        return self not in (Role.DETAIL, Role.DENIED)


@dataclass(frozen=True)
class Claim:
    check: str  # the model that weighs it
    node: int
    denial: str  # what to say if it is false
    values: Values
    role: Role
    is_contradicted: bool = False  # the caller labelled every box, and none as "the" thing


@dataclass(frozen=True)
class Member:
    """A region that a plural may mean."""

    region: int
    values: Values
    kin: Values | None  # for "the men": that it is no woman or child


@dataclass(frozen=True)
class Signs:
    index: int  # the model's own choice
    can_see: bool
    answer: Values
    unknown: list[str]
    unused: list[str]
    head: str
    claims: list[Claim] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)  # best first; none for a singular
    count: int | None = None  # that a plural asks for
    rank: int = 0  # that an ordinal asks for, from 0
    has_unread: bool = False  # an unknown word that is not even a slip seen in training
    rivals: int = 1  # the regions that the head noun may count
    kin: dict[int, Values] = field(default_factory=dict)  # by region, if the answer's is in doubt


@dataclass(frozen=True)
class Attempt:
    """One pass of a model, which the signs are read from."""

    looks: Looks
    tree: Tree
    trace: Trace
    choices: int
    labels: tuple[str, ...]  # as the caller or the detector gave them; "" where neither did
    given: bool  # whether the boxes are the caller's

    @property
    def root(self) -> int:
        return self.tree.parents.index(-1)

    def own_words(self) -> dict[str, str]:
        """Those that hang from the root, with their labels."""
        below = (n for n, parent in enumerate(self.tree.parents) if parent == self.root)
        return {self.tree.words[n]: self.tree.dependencies[n] for n in below}

    def kinds(self) -> np.ndarray:
        """(K,): the probability that each region is of the head noun's kind."""
        category = named_categories(self.tree)[self.root]
        own = self.looks.evidence(FOUND, self.root)
        if not category:
            return _PROPOSED * (own if own.any() else 1 - own)
        regions = self.looks.scene.regions
        found = np.array([name == category for name in regions.categories], float)
        if self.looks.can_see:
            found = np.where(
                [bool(label) for label in self.labels], found, self.looks.recognised(category)
            )
        for region in regions.proposed:
            found[region] = _PROPOSED * (regions.categories[region] == category)
        return found
