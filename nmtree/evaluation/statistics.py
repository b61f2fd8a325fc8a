"""Intervals and paired tests. Expressions about one image are not independent: images are drawn."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
