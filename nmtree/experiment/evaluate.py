"""Predictions for every expression, and the metrics that follow from them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from nmtree._device import default_device
from nmtree.experiment.checkpoint import Checkpoint
from nmtree.experiment.prepared import Prepared
from nmtree.experiment.train import EVALUATION_IMAGES, batches
from nmtree.models.batch import MODULES, SINGLE, Examples
from nmtree.models.loss import argmax, decide

LEAST_IMAGES = 20  # below this, a figure is a pipeline check and gets no interval
RESAMPLES = 2000
_TRACED = {"map_scores": "top", "map_belief": "believed"}


@torch.no_grad()
def _decisions(checkpoint: Checkpoint, data: Examples, rows: np.ndarray) -> dict[str, np.ndarray]:
    """By expression, the chosen region and its object; by node, its module and its top regions."""
    device = default_device()
    model = checkpoint.model.to(device).eval()
    found = {name: np.full(len(data.image), -1) for name in ("region", "object")}
    rows = rows[data.region_count[data.image[rows]] > 0]  # no candidate: it stays a miss
    for batch in batches(data, rows, EVALUATION_IMAGES, device):
        output = model(batch, trace=True)
        found["region"][batch.expressions], found["object"][batch.expressions] = decide(
            output, batch
        )
        for key, name in {"node_module": "module", **_TRACED}.items():
            if key in output.trace:
                values = output.trace[key].float().cpu().numpy()
                values = argmax(values, batch.node_regions.edges) if key in _TRACED else values
                found.setdefault(name, np.full(len(data.word), -1))[batch.nodes] = values
    return found


def predict(
    checkpoint: Checkpoint, prepared: Prepared, splits: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each expression; and how often each word became a Sum or a Comp."""
    checkpoint.check_fits(prepared)
    arrays, about, rows = prepared.arrays, prepared.about, prepared.rows(*splits)
    data = prepared.examples(checkpoint.vocabularies, default_device())
    found = _decisions(checkpoint, data, rows)
    region, starts = found["region"], data.node_start[:-1]

    def at_prediction(values: np.ndarray, start: np.ndarray, missed: Any) -> np.ndarray:
        padded = np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
        return np.where(region >= 0, padded[np.where(region >= 0, start + region, -1)].T, missed)

    columns = {
        "split": np.array(about["splits"])[arrays["split"]],
        "image": np.array(about["images"], object)[data.image],
        "expression": np.array(about["texts"], object),
        "words": data.node_count,
        "depth": np.maximum.reduceat(data.depth, starts) + 1,
        "target": data.target,
        "prediction": region,
        "correct": region == data.target,
    }
    corners = at_prediction(arrays["boxes"], data.region_start[data.image], np.nan)
    columns |= dict(zip(("x1", "y1", "x2", "y2"), corners.round(1), strict=True))
    if "box_iou" in arrays:
        entry, area = data.whole_start[:-1], arrays["mask_area"]
        columns["correct"] = at_prediction(arrays["box_iou"], entry, 0) >= 0.5
        columns["reachable"] = data.target >= 0
        columns["mask_both"] = at_prediction(arrays["mask_both"], entry, 0)
        columns["mask_either"] = np.where(
            area < 0, 0, at_prediction(arrays["mask_either"], entry, area)
        )
    if (data.object >= 0).any() and (found["object"] >= 0).any():
        columns["object_correct"] = found["object"] == data.object
    if (arrays["context"] >= 0).any() and "top" in found:
        columns["contexts"] = np.add.reduceat(arrays["context"] >= 0, starts)
        tops = {
            "contexts_bottom_up": found["top"],
            "contexts_found": found.get("believed", found["top"]),
        }
        for name, top in tops.items():
            columns[name] = np.add.reduceat((top == arrays["context"]) & (top >= 0), starts)

    modules = found.get("module", np.zeros(len(data.word), int))
    chosen = modules > SINGLE
    words = {n: np.array(about["symbols"][n], object)[arrays[n][chosen]] for n in ("word", "tag")}
    assembly = pd.DataFrame(words | {"module": np.array(MODULES)[modules[chosen]]})
    for name in ("split", "image"):
        assembly[name] = columns[name].repeat(data.node_count)[chosen]
    return pd.DataFrame(columns).iloc[rows], assembly


def bootstrap(images: pd.Series, *columns: pd.Series) -> np.ndarray:
    """(RESAMPLES, len(columns)): the columns' sums, over images drawn with replacement."""
    codes, distinct = pd.factorize(images)
    sums = np.stack([np.bincount(codes, column.to_numpy(float)) for column in columns], axis=1)
    rng, count = np.random.default_rng(0), len(distinct)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    return np.stack([draw @ sums for draw in draws])


def ratio(images: pd.Series, hits: pd.Series, out_of: pd.Series) -> dict[str, Any]:
    """A percentage with its 95% interval. Expressions about one image are not independent."""
    low = high = None
    if images.nunique() >= LEAST_IMAGES:
        sums = bootstrap(images, hits, out_of)
        low, high = np.percentile(100 * sums[:, 0] / sums[:, 1], [2.5, 97.5]).tolist()
    value = 100 * float(hits.sum()) / float(out_of.sum())
    return {
        "value": value,
        "ci_low": low,
        "ci_high": high,
        "n": len(hits),
        "n_images": images.nunique(),
    }


def _terms(rows: pd.DataFrame, dataset: str) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """Each metric that the predictions allow, as what it counts and what that is out of."""
    ones = pd.Series(1, rows.index)
    if dataset == "visual_genome":
        yield "p@1_subj", rows.correct, ones
        if "object_correct" in rows:
            yield "p@1_pair", rows.correct & rows.object_correct, ones
        return
    yield "accuracy", rows.correct, ones
    if "reachable" in rows:
        yield "candidate_recall", rows.reachable, ones
        if len(masked := rows[rows.mask_either > 0]):
            yield "pr@0.5", 2 * masked.mask_both >= masked.mask_either, ones[masked.index]
            yield "overall_iou", masked.mask_both, masked.mask_either
    if "contexts" in rows:
        yield "context_accuracy", rows.contexts_found, rows.contexts
        yield "context_accuracy_bottom_up", rows.contexts_bottom_up, rows.contexts
    elif "object_correct" in rows:  # CMN has one object, which stands for the first context
        yield "context_accuracy", rows.object_correct, ones


def measure(predictions: pd.DataFrame, about: dict[str, Any], pooled: bool) -> list[dict[str, Any]]:
    """The rows of `metrics.csv` that do not depend on the run."""
    groups = dict(list(predictions.groupby("split", sort=False)))
    splits = {name: groups[name] for name in about["splits"] if name in groups}
    official = dict(about["official"])
    if pooled and len(splits) > 1:
        official["pooled"] = sum(official.get(name, 0) for name in splits)
        splits["pooled"] = predictions
    result = []
    for split, rows in splits.items():
        for metric, hits, out_of in _terms(rows, about["dataset"]):
            if about["probe"] and metric != "accuracy":
                continue
            where = {"dataset": about["dataset"], "split": split, "regions": about["regions"]}
            where["metric"] = f"{metric}_{about['probe']}" if about["probe"] else metric
            figures = ratio(rows.image[hits.index], hits, out_of)
            result.append(where | figures | {"n_official": official.get(split) or None})
    return result
