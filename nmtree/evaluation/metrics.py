"""From one evaluation's predictions to its rows of `metrics.csv`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from nmtree.evaluation.statistics import percentage
from nmtree.preparation.prepared import Description

COLUMNS = [
    *("method", "variant", "dataset", "split", "regions", "features", "metric", "value"),
    *("ci_low", "ci_high", "n", "n_images", "seed", "run", "n_official"),
]


class Measured(NamedTuple):
    """What `measure` reads of a `Description`."""

    dataset: str
    regions: str
    splits: list[str]
    official: dict[str, int]
    perturbation: str = ""


def _terms(rows: pd.DataFrame, dataset: str) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """Each metric that the predictions allow, as what it counts and what that is out of."""
    ones = pd.Series(1, rows.index)
    if dataset == "visual_genome":
        yield "p@1_subj", rows.correct, ones
        if "object_correct" in rows:
            yield "p@1_pair", rows.correct & rows.object_correct, ones
        return
    yield "accuracy", rows.correct, ones
    if "kind" in rows and rows.kind.nunique() > 1:
        for kind, own in rows.groupby("kind"):
            yield f"accuracy_{kind}", own.correct, ones[own.index]
    if "reachable" in rows:
        if len(own := rows[rows.true_x1.notna()] if "true_x1" in rows else rows):
            yield "candidate_recall", own.reachable, ones[own.index]
        if len(masked := rows[rows.mask_either > 0]):
            yield "pr@0.5", 2 * masked.mask_both >= masked.mask_either, ones[masked.index]
            yield "overall_iou", masked.mask_both, masked.mask_either
    if "contexts" in rows and rows.contexts.any():
        own = rows[rows.contexts > 0]
        yield "context_accuracy", own.contexts_found, own.contexts
        yield "context_accuracy_bottom_up", own.contexts_bottom_up, own.contexts
    elif "object_correct" in rows and len(first := rows.object_correct.dropna()):
        yield (
            "context_accuracy",
            first,
            ones[first.index],
        )  # CMN's one object, for the first context


def measure(
    predictions: pd.DataFrame, about: Description | Measured, pooled: bool
) -> list[dict[str, Any]]:
    """The columns that do not depend on the run. `pooled` adds all splits together."""
    groups = dict(list(predictions.groupby("split", sort=False)))
    splits = {name: groups[name] for name in about.splits if name in groups}
    official = dict(about.official)
    if pooled and len(splits) > 1:
        official["pooled"] = sum(official.get(name, 0) for name in splits)
        splits["pooled"] = predictions
    result = []
    for split, rows in splits.items():
        for metric, hits, out_of in _terms(rows, about.dataset):
            if about.perturbation and metric != "accuracy":
                continue
            row = {
                "dataset": about.dataset,
                "split": split,
                "regions": about.regions,
                "metric": f"{metric}_{about.perturbation}" if about.perturbation else metric,
                "n_official": official.get(split) or None,
            }
            result.append(row | percentage(rows.image[hits.index], hits, out_of)._asdict())
    return result


def as_frame(rows: Any) -> pd.DataFrame:
    """Rows of `metrics.csv`, with its columns and their types."""
    types = dict.fromkeys(("value", "ci_low", "ci_high"), "float") | {"n_official": "Int64"}
    return pd.DataFrame(rows, columns=COLUMNS).astype(types).round(3)
