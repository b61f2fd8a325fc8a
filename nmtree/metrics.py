"""From predictions to percentages, their intervals, and paired tests."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nmtree.prepared import Prepared

LEAST_IMAGES = 20  # below this, a figure is a pipeline check and gets no interval
COLUMNS = [
    "method", "variant", "dataset", "split", "regions", "features", "metric", "value", "ci_low",
    "ci_high", "n", "n_images", "seed", "run", "n_official",
]  # fmt: skip
# Beside `correct`, the columns of predictions that some metric counts.
COUNTED = [
    "reachable", "mask_both", "mask_either", "object_correct", "contexts", "contexts_found",
    "contexts_bottom_up",
]  # fmt: skip


@functools.lru_cache(maxsize=200)
def _resamples(images: int) -> np.ndarray:
    """(2000, images): how often each image is drawn in each round of the bootstrap."""
    draws = np.random.default_rng(0).integers(images, size=(2000, images))
    return np.array([np.bincount(drawn, minlength=images) for drawn in draws], np.uint8)


def _interval(hits: Any, out_of: Any, weights: Any = 1) -> list[float]:
    """The 95% interval of a percentage, or of a weighted sum of several.

    `hits` and `out_of` have a row for each image, and a column for each percentage.
    """
    drawn = _resamples(len(hits)).astype(float)
    with np.errstate(invalid="ignore"):
        rounds = 100 * drawn.dot(hits) / drawn.dot(out_of)
    return np.nanpercentile(rounds.dot(weights), [2.5, 97.5]).tolist()


def percentage(images: pd.Series, hits: pd.Series, out_of: pd.Series) -> dict[str, Any]:
    """100 * sum(hits) / sum(out_of), with its 95% interval over images. Rows have any order."""
    codes, _ = pd.factorize(images.astype(str), sort=True)
    right, total = np.bincount(codes, hits), np.bincount(codes, out_of)
    low, high = _interval(right, total) if len(total) >= LEAST_IMAGES else (None, None)
    value = 100 * right.sum() / total.sum()
    return {"value": value, "ci_low": low, "ci_high": high, "n": len(hits), "n_images": len(total)}


@dataclass(frozen=True)
class Comparison:
    """One percentage against another, on the same images."""

    value: float
    against: float
    difference: float
    ci_low: float  # the difference's 95% interval over images; NaN with too few
    ci_high: float
    seed_low: float  # and over seeds, by a t-test; NaN if both have one
    seed_high: float
    n: int
    n_images: int
    seeds: int  # of the side that has fewer
    verdict: str  # on "value is above against": holds, fails or cannot tell
    caveat: str = ""  # "one seed" if the verdict is on those very runs, and others might differ


def _reach_over_seeds(ours: pd.Series, theirs: pd.Series) -> float:
    """Half the 95% interval of a difference of means: by a paired t-test, or else by Welch's."""
    from scipy import stats  # training from a prepared file does without it

    sides = [ours - theirs] if ours.index.equals(theirs.index) else [ours, theirs]
    sides = [side for side in sides if len(side) > 1]
    variances = np.array([side.sem() ** 2 for side in sides])
    if not variances.any():
        return 0.0 if sides else np.nan
    freedom = variances.sum() ** 2 / (variances**2 / [len(side) - 1 for side in sides]).sum()
    return stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5


def compare(ours: pd.DataFrame, theirs: pd.DataFrame) -> Comparison:
    """Is `ours` above `theirs`? Each row has a `seed`, an `image`, and `correct` out of `n`."""
    both = pd.concat([ours, theirs], keys=[1, -1], names=["sign"])
    both = both.astype({"image": str, "correct": float})
    sums = both.pivot_table(["correct", "n"], "image", ["sign", "seed"], "sum", fill_value=0)
    by_seed = 100 * sums.correct.sum() / sums.n.sum()
    first, second = by_seed[1], by_seed[-1]
    means = first.mean(), second.mean()
    difference, bounds = means[0] - means[1], [np.nan] * 4
    if len(sums) >= LEAST_IMAGES:
        weights = [sign / len(by_seed[sign]) for sign, _ in by_seed.index]
        reach = _reach_over_seeds(first, second)
        bounds = [*_interval(sums.correct, sums.n, weights), difference - reach, difference + reach]
    known = pd.Series(bounds)
    verdict = "holds" if known.min() > 0 else "fails" if known.max() < 0 else "cannot tell"
    seeds = min(len(first), len(second))
    counts = int(ours.n.sum()) // len(first), len(sums), seeds
    return Comparison(*means, difference, *bounds, *counts, verdict, "one seed" * (seeds == 1))  # type: ignore[call-arg, arg-type]


class Measured(NamedTuple):
    """What `measure` reads of a `Prepared`."""

    dataset: str
    regions: str
    splits: list[str]
    official: dict[str, int]
    perturbation: str = ""


def counted(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns `COUNTED` as numbers, with NaN where one does not apply."""
    counts = rows.reindex(columns=COUNTED).astype(float)
    if "true_x1" in rows:  # an expression without a target has no candidate to reach
        counts["reachable"] = counts.reachable.where(rows.true_x1.notna())
    return counts


def _terms(rows: pd.DataFrame, about: Prepared | Measured) -> dict[str, tuple[Any, Any]]:
    """Each metric, as what it counts and what that is out of. NaN, or out of 0, is not counted."""
    counts, correct = counted(rows), rows.correct.astype(float)
    if about.perturbation:
        return {f"accuracy_{about.perturbation}": (correct, rows.n)}
    if about.dataset == "visual_genome":
        return {
            "p@1_subj": (correct, rows.n),
            "p@1_pair": (correct * counts.object_correct, rows.n),
        }
    terms = {"accuracy": (correct, rows.n)}
    if "kind" in rows and rows.kind.nunique() > 1:
        for kind in sorted(rows.kind.unique()):
            terms[f"accuracy_{kind}"] = correct, rows.kind == kind
    return terms | {
        "candidate_recall": (counts.reachable, rows.n),
        "pr@0.5": (2 * counts.mask_both >= counts.mask_either, counts.mask_either > 0),
        "overall_iou": (counts.mask_both, counts.mask_either),
        # CMN has one object, which stands for the first context.
        "context_accuracy": (
            counts.contexts_found.fillna(counts.object_correct),
            counts.contexts.fillna(1),
        ),
        "context_accuracy_bottom_up": (counts.contexts_bottom_up, counts.contexts),
    }


def measure(
    predictions: pd.DataFrame, about: Prepared | Measured, pooled: bool
) -> list[dict[str, Any]]:
    """One evaluation's rows of `metrics.csv`, without the columns that name the run.

    A row of `predictions` is one expression, unless a column `n` says how many it sums.
    `pooled` adds all splits together.
    """
    predictions = predictions.assign(n=predictions.get("n", 1))
    groups = dict(list(predictions.groupby("split")))
    splits = {name: groups[name] for name in about.splits if name in groups}
    official = dict(about.official)
    if pooled and len(splits) > 1:
        official["pooled"] = sum(official.get(name) or 0 for name in splits)
        splits["pooled"] = predictions
    result = []
    for split, rows in splits.items():
        place = {"dataset": about.dataset, "split": split, "regions": about.regions}
        for metric, (hits, out_of) in _terms(rows, about).items():
            own = hits.notna() & (out_of > 0)
            if own.any():
                found = percentage(rows.image[own], hits[own], out_of[own])
                found |= {"n": int(rows.n[own].sum()), "n_official": official.get(split) or None}
                result.append(place | found | {"metric": metric})
    return result


def of_test(rows: pd.DataFrame) -> pd.DataFrame:
    """The test splits of each dataset; or val, if it has none."""
    is_test = rows.split.isin(["test", "testA", "testB"])
    return rows[is_test | ((rows.split == "val") & ~rows.dataset.isin(rows.dataset[is_test]))]


def as_frame(rows: Any) -> pd.DataFrame:
    """Rows of `metrics.csv`, with its columns and their types."""
    types = dict.fromkeys(("value", "ci_low", "ci_high"), "float") | {"n_official": "Int64"}
    return pd.DataFrame(rows, columns=COLUMNS).astype(types).round(6)
