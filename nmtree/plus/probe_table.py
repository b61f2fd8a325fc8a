"""How `nmtree.ground` did: the table and the plot of what `nmtree.examine` returns."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nmtree.explain.style import styled
from nmtree.metrics import percentage
from nmtree.plus.exam import COLUMNS, WITH_ONE_ANSWER
from nmtree.plus.questions import PLURALS
from nmtree.report.plots import WORDING
from nmtree.report.section import Section, tabulated

_SURE = 0.9
_BINS, _LEAST_IN_A_BIN = (0, 0.2, 0.4, 0.6, 0.75, _SURE, 1), 10
_WITH_INTERVAL = "{value:.1f} ({ci_low:.0f}\u2013{ci_high:.0f})"


def lay_out_probes(answers: pd.DataFrame) -> Section:
    """The table of what `nmtree.examine` or `Run.probe` returned."""
    rows = answers.reindex(columns=COLUMNS.split()).fillna({"data": ""})
    plurals = rows[rows.kind.isin(PLURALS)].assign(kind="every plural", data="")
    rows = pd.concat([rows, plurals], ignore_index=True)
    is_sure = rows.confidence >= _SURE
    measures = {
        "Right": rows.right.astype("boolean").where(rows.confidence.notna(), rows.correct),
        "Its model alone": rows.without_rules,
        "Said not found": ~rows.found,
        f"Confidence of {_SURE} or more": is_sure.where(rows.confidence.notna()),
        "Of those, right": rows.right.where(is_sure),
    }
    cells = []
    for (regions, kind, data), own in rows.groupby(["regions", "kind", "data"]):
        for metric, values in measures.items():
            hits = values[own.index].dropna().astype(bool)
            if len(hits):
                cell = percentage(own.image[hits.index], hits, pd.Series(1, hits.index))
                cell |= {"regions": regions, "kind": kind, "data": data, "metric": metric}
                text = _WITH_INTERVAL if cell["ci_high"] else "{value:.1f}"
                cells.append(cell | {"text": text.format(**cell)})
    frame, blocks = pd.DataFrame(cells).round(3), {}
    for regions, own in frame.groupby("regions"):
        block = own.pivot(index=["kind", "data"], columns="metric", values="text")
        block = block.reindex(columns=list(measures)).fillna("")
        block["Questions"] = own.groupby(["kind", "data"]).n.max()
        blocks[WORDING["grounding_regions"][regions]] = block.reset_index(names=["Kind", "Photos"])
    return tabulated(
        "How far to trust nmtree.ground",
        blocks,
        WORDING["grounding_notes"],
        frame.drop(columns="text"),
    )


@styled
def plot_reliability(answers: pd.DataFrame) -> Figure:
    """Accuracy by confidence, and against coverage, from what `nmtree.examine` gives."""
    rows = answers.dropna(subset=["right", "confidence"]).astype({"right": float})
    rows = rows.sort_values("confidence", ascending=False)
    names = rows.kind.where(rows.kind.isin(WITH_ONE_ANSWER), "absent things, and others")
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    reliability, coverage = figure.subplots(1, 2, sharey=True)
    reliability.plot([0, 100], [0, 100], color="grey", linewidth=0.8, linestyle=":")
    groups = rows.groupby(names.mask(rows.kind.isin(PLURALS), "plurals"))
    for (name, own), marker in zip(groups, "osD^vP", strict=False):
        bins = own.groupby(pd.cut(own.confidence, _BINS, include_lowest=True), observed=True)
        means = 100 * bins[["confidence", "right"]].mean()[bins.size() >= _LEAST_IN_A_BIN]
        reliability.plot(means.confidence, means.right, marker=marker, label=name)
        kept = np.arange(10, 101, 10)
        right = [100 * own.right.head(share * len(own) // 100).mean() for share in kept]
        coverage.plot(kept, right, marker=marker)
    reliability.set(xlabel="confidence (%)", ylabel="right (%)", title="Reliability", ylim=(0, 102))
    coverage.set(xlabel="answers kept, the surest first (%)", title="Accuracy against coverage")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
