"""Whether `ground`'s confidence means what it says."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nmtree.explain.style import styled
from nmtree.plus import exam, questions

SURE = 0.9
_BINS = (0, 0.2, 0.4, 0.6, 0.75, 0.9, 1)
_LEAST_IN_A_BIN = 10
_ANY = "nouns, colours and ranks, absent or present"


def by_kind_of_data(answers: pd.DataFrame) -> pd.DataFrame:
    """The answers that can be marked, each with its `group`. Those to people come first."""
    rows = answers.dropna(subset=["right", "confidence"]).astype({"right": bool})
    group = pd.Series(_ANY, rows.index).mask(rows.kind.isin(questions.PLURALS), "plurals")
    group = group.mask(rows.kind.isin([*exam.WITH_ONE_ANSWER, "garbled"]), rows.kind)
    group = group.mask(rows.kind == exam.PEOPLES, f"{exam.PEOPLES}: " + rows.data)
    return rows.assign(group=group).sort_values(
        "group", key=lambda names: ~names.str.startswith(exam.PEOPLES), kind="stable"
    )


@styled
def plot_reliability(answers: pd.DataFrame) -> Figure:
    """Accuracy by confidence, and against coverage, from what `nmtree.examine` gives."""
    import seaborn  # slow to load

    figure = Figure(figsize=(8, 4.6), layout="constrained")
    reliability, coverage = figure.subplots(1, 2, sharey=True)
    reliability.plot([0, 100], [0, 100], color="grey", linewidth=0.8, linestyle=":")
    groups = by_kind_of_data(answers).groupby("group", sort=False)
    palette = seaborn.color_palette("colorblind", len(groups))
    for (name, rows), colour, marker in zip(groups, palette, "osD^vP*X", strict=False):
        look = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2}
        bins = rows.groupby(pd.cut(rows.confidence, _BINS, include_lowest=True), observed=True)
        means = 100 * bins[["confidence", "right"]].mean()[bins.size() >= _LEAST_IN_A_BIN]
        reliability.plot(means.confidence, means.right, label=name, **look)
        right = rows.sort_values("confidence", ascending=False).right.to_numpy()
        kept = np.unique(np.ceil(np.linspace(0.1, 1, 10) * len(right)).astype(int))
        coverage.plot(100 * kept / len(right), 100 * right.cumsum()[kept - 1] / kept, **look)
    reliability.set(xlabel="confidence (%)", ylabel="right (%)", title="Reliability", ylim=(0, 102))
    coverage.set(xlabel="answers kept, the surest first (%)", title="Accuracy against coverage")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
