"""Losses and decisions, from a model's output."""

import numpy as np
import torch
from torch import Tensor

from nmtree.models.batch import Batch
from nmtree.models.output import Output
from nmtree.models.ragged import Ragged


def answer_scores(output: Output, batch: Batch) -> Tensor:
    """The scores, with minus infinity for a region that is no choice."""
    if not batch.data.choices.size:
        return output.scores
    return output.scores.where(batch.send(batch.is_choice), -torch.inf)


def losses(output: Output, batch: Batch, strong: bool = False) -> Tensor:
    """(B,): NMTree's Eq. 14, which is CMN's Eq. 20; or with `strong`, CMN's Eq. 19."""
    entries, data = batch.candidates, batch.data
    subject = entries.edges[:-1] + batch.targets.clip(0)
    if not strong or output.pair_scores is None:
        return -entries.log_softmax(answer_scores(output, batch)).index_select(
            0, batch.send(subject)
        )
    pairs = batch.subject_object
    all_pairs = Ragged(
        np.diff(pairs.edges[entries.edges]), pairs.columns, pairs.width, batch.device
    )
    truth = pairs.edges[subject] + data.object[batch.expressions]
    return -all_pairs.log_softmax(output.pair_scores).index_select(0, batch.send(truth))


def argmax(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The place of the first maximum within each row; no row may be empty."""
    top = np.repeat(np.maximum.reduceat(values, edges[:-1]), np.diff(edges))
    places = np.where(values == top, np.arange(len(values)), edges[-1] - 1)
    return np.minimum.reduceat(places, edges[:-1]).clip(max=edges[1:] - 1) - edges[:-1]


def decide(output: Output, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Each expression's best region, and that region's best object (-1 if the model has none)."""
    edges = batch.candidates.edges
    best = argmax(answer_scores(output, batch).detach().float().cpu().numpy(), edges)
    if output.pair_scores is None:
        return best, np.full_like(best, -1)
    pairs, scores = batch.subject_object, output.pair_scores.detach().float().cpu().numpy()
    rows = [slice(pairs.edges[row], pairs.edges[row + 1]) for row in edges[:-1] + best]
    return best, np.array([pairs.columns[row][scores[row].argmax()] for row in rows]) - edges[:-1]
