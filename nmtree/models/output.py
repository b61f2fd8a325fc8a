"""What every model returns."""

from dataclasses import dataclass, field

from torch import Tensor

SINGLE, SUM, COMP = 0, 1, 2
MODULES = ("Single", "Sum", "Comp")


@dataclass
class Internals:
    """How the scores came about. A model fills in what it has; nodes are in the batch's order."""

    x: Tensor | None = None  # (R, D): the regions

    # A row for each node
    e: Tensor | None = None  # (N, E): its embedding
    h: Tensor | None = None  # (N, 2H): its hidden state
    y: Tensor | None = None  # (N, E): the language vector of its Single score
    module: Tensor | None = None  # (N,): SINGLE, SUM or COMP
    attention: dict[str, Tensor] = field(default_factory=dict)  # (N,) each, over the words

    # On `batch.node_regions`
    single: Tensor | None = None  # the node's own Single score
    scores: Tensor | None = None  # what it passes up
    context: Tensor | None = None  # a Comp's beta; zero at other nodes
    belief: Tensor | None = None  # the region that it stands for, given the whole expression
    appearance: Tensor | None = None  # how well each region looks like its phrase
    close_up: Tensor | None = None  # the part of that which comes from the regions' own crops
    members: Tensor | None = None  # how far each region is among those that a noun counts

    # On `batch.candidates`
    terms: dict[str, Tensor] = field(default_factory=dict)  # named parts of the answer's score


@dataclass
class Output:
    scores: Tensor  # on `batch.candidates`
    pair_scores: Tensor | None = None  # on `batch.subject_object`
    side_loss: Tensor | None = None  # added to the mean loss in training
    internals: Internals = field(default_factory=Internals)  # filled if a trace is asked for
