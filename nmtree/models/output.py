"""What every model returns, and the loss and the decision that follow from it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.ragged import Ragged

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

    # On `batch.node_regions`
    single: Tensor | None = None  # the node's own Single score
    scores: Tensor | None = None  # what it passes up
    context: Tensor | None = None  # a Comp's beta; zero at other nodes
    belief: Tensor | None = None  # the region that it stands for, given the whole expression
    appearance: Tensor | None = None  # how well each region looks like its phrase
    close_up: Tensor | None = None  # the part of that which comes from the regions' own crops
    members: Tensor | None = None  # how far each region is among those that a noun counts

    attention: dict[str, Tensor] = field(default_factory=dict)  # (N,) each, over the words
    terms: dict[str, Tensor] = field(default_factory=dict)  # parts of the answer's score


@dataclass
class Output:
    scores: Tensor  # on `batch.candidates`
    pair_scores: Tensor | None = None  # on `batch.subject_object`
    side_loss: Tensor | None = None  # added to the mean loss in training
    internals: Internals = field(default_factory=Internals)  # sure to be filled only in a trace


def answer_scores(output: Output, batch: Batch) -> Tensor:
    """The scores, with minus infinity for a region that is no choice."""
    if not batch.data.choices.size:
        return output.scores
    return output.scores.where(batch.send(batch.is_choice), -torch.inf)


def losses(output: Output, batch: Batch, strong: bool = False) -> Tensor:
    """(B,): NMTree's Eq. 14, L = -log softmax(scores)[target], which is also CMN's Eq. 20.

    With `strong`, CMN's Eq. 19: the same over all pairs of a subject and an object.
    """
    pattern, scores = batch.candidates, answer_scores(output, batch)
    truth = pattern.edges[:-1] + batch.targets.clip(0)
    if strong and output.pair_scores is not None:
        pairs, scores = batch.subject_object, output.pair_scores
        truth = pairs.edges[truth] + batch.data.object[batch.expressions]
        counts = np.diff(pairs.edges[pattern.edges])
        pattern = Ragged(counts, pairs.columns, pairs.width, batch.device)
    return pattern.logsumexp(scores) - scores.index_select(0, batch.send(truth))


def decide(output: Output, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Each expression's best region, and that region's best object (-1 if the model has none)."""
    best = batch.candidates.argmax(answer_scores(output, batch))
    if output.pair_scores is None:
        return best, np.full_like(best, -1)
    pairs, subjects = batch.subject_object, batch.candidates.edges[:-1] + best
    other = pairs.select(subjects).argmax(output.pair_scores[pairs.entries(subjects)])
    return best, other + batch.data.first_object[batch.data.image[batch.expressions]]
