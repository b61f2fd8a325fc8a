"""A model's answer to every expression, and the module that it gave each inner node."""

import numpy as np
import pandas as pd
import torch

from nmtree.checkpoint import Checkpoint, check_finite
from nmtree.data.records import RIGHT_IOU
from nmtree.models.output import MODULES, SINGLE, answer_scores, decide
from nmtree.models.ragged import offsets
from nmtree.prepared import Prepared
from nmtree.runtime import default_device
from nmtree.train import evaluation_batches

BOX = ["x1", "y1", "x2", "y2"]
TRUE_BOX = [f"true_{name}" for name in BOX]


def expressions(data: Prepared) -> pd.DataFrame:
    """A row for each, with its truth. One without an id has its number."""
    frame = pd.DataFrame(
        {
            "split": np.array(data.splits)[data.split],
            "image": np.array(data.images, object)[data.image],
            "expression_id": [n if own == "" else own for n, own in enumerate(data.expression_ids)],
            "expression": data.texts,
        }
    )
    frame[TRUE_BOX] = data.true_box.round(2)
    return frame.assign(true_category=data.true_categories)


def _answers(data: Prepared, region: np.ndarray, probability: np.ndarray) -> pd.DataFrame:
    """A row for each expression, given the `region` picked for it, or -1."""

    def at_answer(values: np.ndarray, starts: np.ndarray, missed: object) -> np.ndarray:
        """Each expression's entry of `values`, whose rows for it begin at `starts`."""
        result = np.full((len(region), *values.shape[1:]), missed, values.dtype)
        result[region >= 0] = values[(starts + region)[region >= 0]]
        return result

    frame = expressions(data).assign(
        words=data.node_count,
        depth=np.maximum.reduceat(data.depth, data.node_start[:-1]) + 1,
        target=data.target,
        prediction=region,
        correct=(region == data.target) & (data.target >= 0),
        probability=probability.round(4),
    )
    starts = data.region_start[data.image]
    frame[BOX] = at_answer(data.boxes, starts, np.nan).round(2)
    frame["category"] = at_answer(data.spelt("category"), starts, "")
    if any(data.kinds):
        frame["kind"] = data.kinds
    if data.regions == "det":
        starts = offsets(data.region_count[data.image])[:-1]
        frame["correct"] = at_answer(data.box_iou, starts, 0) >= RIGHT_IOU
        frame["reachable"] = data.target >= 0
        frame["mask_both"] = at_answer(data.mask_both, starts, 0)
        either = at_answer(data.mask_either, starts, data.mask_area)
        frame["mask_either"] = np.where(data.mask_area < 0, 0, either)
    return frame


@torch.no_grad()
def predict(
    checkpoint: Checkpoint, prepared: Prepared, splits: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each expression of `splits`, and a row for each of their Sum and Comp nodes."""
    checkpoint.check_fits(prepared)
    data = prepared.for_model(checkpoint.vocabularies, default_device())
    model = checkpoint.model.to(data.device).eval()
    rows = data.rows(*splits)

    # -1 stands where there is none, so an expression without candidates stays a miss.
    region, other = np.full((2, len(data.image)), -1)
    probability = np.zeros(len(region))
    # For each node: the region with its top score, and the one that it stands for in the whole.
    module, bottom_up, top_down = np.full((3, len(data.word)), -1)
    for batch in evaluation_batches(data, rows[data.region_count[data.image[rows]] > 0]):
        output = model(batch, trace=True)
        check_finite(output)
        region[batch.expressions], other[batch.expressions] = decide(output, batch)
        shares = batch.candidates.softmax(answer_scores(output, batch))
        probability[batch.expressions] = batch.candidates.max(shares).cpu().numpy()
        inside = output.internals
        if inside.module is not None and inside.scores is not None:
            belief = inside.scores if inside.belief is None else inside.belief
            module[batch.nodes] = inside.module.cpu().numpy()
            bottom_up[batch.nodes] = batch.node_regions.argmax(inside.scores)
            top_down[batch.nodes] = batch.node_regions.argmax(belief)

    frame = _answers(data, region, probability)
    # Where the dataset knows the context objects: how many of them the model points at.
    if (data.object >= 0).any() and (other >= 0).any():
        frame["object_correct"] = pd.Series(other == data.object).where(data.object >= 0)
    known, starts = data.context >= 0, data.node_start[:-1]
    if known.any() and (module >= 0).any():
        frame["contexts"] = np.add.reduceat(known, starts)
        frame["contexts_bottom_up"] = np.add.reduceat(known & (bottom_up == data.context), starts)
        frame["contexts_found"] = np.add.reduceat(known & (top_down == data.context), starts)

    inner = (module > SINGLE) & (data.parent >= 0)
    owner = np.arange(len(frame)).repeat(data.node_count)[inner]
    assembly = pd.DataFrame(
        {
            "word": data.spelt("word", inner),
            "tag": data.spelt("tag", inner),
            "module": np.array(MODULES)[module[inner]],
            "split": frame.split.to_numpy()[owner],
            "image": frame.image.to_numpy()[owner],
        }
    )
    return frame.iloc[rows], assembly
