"""From predictions to percentages, their intervals, and paired tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nmtree.prepared import Prepared

LEAST_IMAGES = 20  # below this, a figure is a pipeline check and gets no interval
_RESAMPLES = 2000


def _interval(images: pd.Series, counts: Any, out_of: Any) -> tuple[float, float]:
    """The 95% interval of 100 * sum(counts) / sum(out_of), over images drawn with replacement."""
    codes, distinct = pd.factorize(images)
    sums = np.stack([np.bincount(codes, np.asarray(c, float)) for c in (counts, out_of)], axis=1)
    rng, size = np.random.default_rng(0), len(distinct)
    draws = np.stack(
        [
            np.bincount(rng.integers(size, size=size), minlength=size) @ sums
            for _ in range(_RESAMPLES)
        ]
    )
    low, high = np.nanpercentile(100 * draws[:, 0] / draws[:, 1], [2.5, 97.5]).tolist()
    return low, high


class Percentage(NamedTuple):
    value: float
    ci_low: float | None
    ci_high: float | None
    n: int
    n_images: int


def percentage(images: pd.Series, hits: pd.Series, out_of: pd.Series) -> Percentage:
    enough = images.nunique() >= LEAST_IMAGES
    low, high = _interval(images, hits, out_of) if enough else (None, None)
    value = 100 * float(hits.sum()) / float(out_of.sum())
    return Percentage(value, low, high, n=len(hits), n_images=images.nunique())


@dataclass(frozen=True)
class Comparison:
    """One percentage against another, on the same expressions."""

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


def _reach_over_seeds(ours: np.ndarray, theirs: np.ndarray, paired: bool) -> float:
    """Half the 95% interval of a difference of means: by a paired t-test, or else by Welch's."""
    from scipy import stats  # training from a prepared file does without it

    sides = [side for side in ([ours - theirs] if paired else [ours, theirs]) if len(side) > 1]
    variances = np.array([side.var(ddof=1) / len(side) for side in sides])
    if not variances.any():
        return 0.0 if sides else np.nan
    freedom = variances.sum() ** 2 / (variances**2 / [len(side) - 1 for side in sides]).sum()
    return float(stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5)


def compare(
    images: pd.Series, ours: Any, theirs: Any, out_of: Any = 1, paired: bool = True
) -> Comparison:
    """Is `ours` above `theirs`? Both hold, for each seed, a count for each of `images`' rows.

    Unless the seeds are `paired`, the two may have any numbers of them.
    """
    total = np.broadcast_to(np.asarray(out_of, float), len(images))
    first, second = np.array(ours, float), np.array(theirs, float)
    by_seed = [100 * side.sum(1) / total.sum() for side in (first, second)]
    difference, verdict = float(by_seed[0].mean() - by_seed[1].mean()), "cannot tell"
    over_images = over_seeds = (np.nan, np.nan)
    seeds = min(len(first), len(second))
    if images.nunique() >= LEAST_IMAGES:
        over_images = _interval(images, first.mean(0) - second.mean(0), total)
        reach = _reach_over_seeds(by_seed[0], by_seed[1], paired)
        over_seeds = difference - reach, difference + reach
        if np.nanmin([*over_images, *over_seeds]) > 0:
            verdict = "holds"
        elif np.nanmax([*over_images, *over_seeds]) < 0:
            verdict = "fails"
    return Comparison(
        value=float(100 * first.mean(0).sum() / total.sum()),
        against=float(100 * second.mean(0).sum() / total.sum()),
        difference=difference,
        ci_low=over_images[0],
        ci_high=over_images[1],
        seed_low=over_seeds[0],
        seed_high=over_seeds[1],
        n=len(images),
        n_images=images.nunique(),
        seeds=seeds,
        verdict=verdict,
        caveat="one seed" if seeds == 1 else "",
    )


COLUMNS = [
    *("method", "variant", "dataset", "split", "regions", "features", "metric", "value"),
    *("ci_low", "ci_high", "n", "n_images", "seed", "run", "n_official"),
]


class Measured(NamedTuple):
    """What `measure` reads of a `Prepared`."""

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
    predictions: pd.DataFrame, about: Prepared | Measured, pooled: bool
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
