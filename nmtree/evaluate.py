"""A model's answer to every expression, and the module that it gave each inner node."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nmtree.checkpoint import Checkpoint, check_finite
from nmtree.data.records import RIGHT_IOU
from nmtree.models.batch import Batch
from nmtree.models.output import MODULES, SINGLE, answer_scores, argmax, decide
from nmtree.models.ragged import offsets
from nmtree.prepared import Prepared
from nmtree.runtime import default_device
from nmtree.train import evaluation_batches

BOX = ["x1", "y1", "x2", "y2"]
TRUE_BOX = [f"true_{name}" for name in BOX]


@dataclass
class _Decisions:
    """-1 stands where there is none."""

    # For each expression
    region: np.ndarray
    probability: np.ndarray
    object: np.ndarray
    # For each node
    module: np.ndarray
    bottom_up: np.ndarray  # the region with its top score
    top_down: np.ndarray  # the region that it stands for, given the whole expression


def _top_regions(scores: Tensor, batch: Batch) -> np.ndarray:
    return argmax(scores.float().cpu().numpy(), batch.node_regions.edges)


@torch.no_grad()
def _decide(checkpoint: Checkpoint, data: Prepared, rows: np.ndarray) -> _Decisions:
    device, expressions, nodes = default_device(), len(data.image), len(data.word)
    model = checkpoint.model.to(device).eval()
    found = _Decisions(
        region=np.full(expressions, -1),
        probability=np.zeros(expressions),
        object=np.full(expressions, -1),
        module=np.full(nodes, -1),
        bottom_up=np.full(nodes, -1),
        top_down=np.full(nodes, -1),
    )
    rows = rows[data.region_count[data.image[rows]] > 0]  # no candidate: it stays a miss
    for batch in evaluation_batches(data, rows, device):
        output = model(batch, trace=True)
        check_finite(output)
        found.region[batch.expressions], found.object[batch.expressions] = decide(output, batch)
        probabilities = batch.candidates.softmax(answer_scores(output, batch))
        found.probability[batch.expressions] = batch.candidates.max(probabilities).cpu().numpy()
        inside = output.internals
        if inside.module is not None and inside.scores is not None:
            belief = inside.scores if inside.belief is None else inside.belief
            found.module[batch.nodes] = inside.module.cpu().numpy()
            found.bottom_up[batch.nodes] = _top_regions(inside.scores, batch)
            found.top_down[batch.nodes] = _top_regions(belief, batch)
    return found


def _at_answer(
    values: np.ndarray, starts: np.ndarray, region: np.ndarray, missed: object
) -> np.ndarray:
    """Each expression's entry of `values`, whose rows for it begin at `starts`."""
    result = np.empty((len(region), *values.shape[1:]), values.dtype)
    result[:] = missed
    result[region >= 0] = values[(starts + region)[region >= 0]]
    return result


def _answers(prepared: Prepared, data: Prepared, found: _Decisions) -> pd.DataFrame:
    regions = data.region_start[data.image]
    frame = pd.DataFrame(
        {
            "split": np.array(prepared.splits)[prepared.split],
            "image": np.array(prepared.images, object)[data.image],
            "expression_id": [
                row if own == "" else own for row, own in enumerate(prepared.expression_ids)
            ],
            "expression": prepared.texts,
            "words": data.node_count,
            "depth": np.maximum.reduceat(data.depth, data.node_start[:-1]) + 1,
            "target": data.target,
            "prediction": found.region,
            "correct": (found.region == data.target) & (data.target >= 0),
            "probability": found.probability.round(4),
        }
    )
    frame[BOX] = _at_answer(prepared.boxes, regions, found.region, np.nan).round(2)
    frame["category"] = _at_answer(prepared.spelt("category"), regions, found.region, "")
    frame[TRUE_BOX] = prepared.true_box.round(2)
    frame["true_category"] = prepared.true_categories
    if any(prepared.kinds):
        frame["kind"] = prepared.kinds
    if prepared.regions == "det":
        entries, area = offsets(data.region_count[data.image])[:-1], prepared.mask_area
        frame["correct"] = _at_answer(prepared.box_iou, entries, found.region, 0) >= RIGHT_IOU
        frame["reachable"] = data.target >= 0
        frame["mask_both"] = _at_answer(prepared.mask_both, entries, found.region, 0)
        either = _at_answer(prepared.mask_either, entries, found.region, area)
        frame["mask_either"] = np.where(area < 0, 0, either)
    return frame


def _add_contexts(
    frame: pd.DataFrame, truth: np.ndarray, data: Prepared, found: _Decisions
) -> None:
    """Where the dataset knows the context objects: how many of them the model points at."""
    if (data.object >= 0).any() and (found.object >= 0).any():
        is_right = pd.Series(found.object == data.object)
        frame["object_correct"] = is_right.where(data.object >= 0)  # "the left cup" has no object
    if (truth >= 0).any() and (found.module >= 0).any():
        known, starts = truth >= 0, data.node_start[:-1]
        frame["contexts"] = np.add.reduceat(known, starts)
        frame["contexts_bottom_up"] = np.add.reduceat(known & (found.bottom_up == truth), starts)
        frame["contexts_found"] = np.add.reduceat(known & (found.top_down == truth), starts)


def predict(
    checkpoint: Checkpoint, prepared: Prepared, splits: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each expression of `splits`, and a row for each of their Sum and Comp nodes."""
    checkpoint.check_fits(prepared)
    rows = prepared.rows(*splits)
    data = prepared.for_model(checkpoint.vocabularies, default_device())
    found = _decide(checkpoint, data, rows)
    frame = _answers(prepared, data, found)
    _add_contexts(frame, prepared.context, data, found)

    inner = found.module > SINGLE
    owner = np.arange(len(frame)).repeat(data.node_count)[inner]
    assembly = pd.DataFrame(
        {
            "word": prepared.spelt("word", inner),
            "tag": prepared.spelt("tag", inner),
            "module": np.array(MODULES)[found.module[inner]],
            "split": frame.split.to_numpy()[owner],
            "image": frame.image.to_numpy()[owner],
        }
    )
    return frame.iloc[rows], assembly
