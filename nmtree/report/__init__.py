"""Tables, verdicts and figures: from plain data, or for a whole study in one call."""

from typing import Any

from nmtree.explain.papers import plot_attentions, plot_cell_scores, plot_comp
from nmtree.report.examples import draw_examples, sample, showcase
from nmtree.report.plots import plot_comp_shares, plot_curves, plot_diagram, plot_wordclouds
from nmtree.report.saving import (
    claims,
    collect,
    gather,
    redraw,
    scorecard,
    table,
    write_metrics,
    write_report,
)
from nmtree.report.section import Section, save_figure, save_table
from nmtree.report.tables import lay_out, over_seeds, published
from nmtree.report.verdicts import judge_claims, lay_out_claims, paired_difference

__all__ = [
    "Section",
    "claims",
    "collect",
    "draw_examples",
    "explore",
    "gather",
    "judge_claims",
    "lay_out",
    "lay_out_claims",
    "lay_out_probes",
    "over_seeds",
    "paired_difference",
    "plot_attentions",
    "plot_cell_scores",
    "plot_comp",
    "plot_comp_shares",
    "plot_curves",
    "plot_diagram",
    "plot_reliability",
    "plot_wordclouds",
    "published",
    "redraw",
    "sample",
    "save_figure",
    "save_table",
    "scorecard",
    "showcase",
    "table",
    "write_metrics",
    "write_report",
]


def __getattr__(name: str) -> Any:  # the core runs without plus/, where these live
    if name == "explore":
        from nmtree.plus.explorer import explore

        return explore
    if name in ("lay_out_probes", "plot_reliability"):
        from nmtree.plus import probe_table

        return getattr(probe_table, name)
    raise AttributeError(f"module 'nmtree.report' has no attribute {name!r}")
