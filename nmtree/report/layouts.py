"""The papers' tables: which methods, datasets and published figures each one holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nmtree import methods
from nmtree.errors import unknown
from nmtree.experiment.measurements import Measurements, RunSummary
from nmtree.report.markup import Grid

_TABLE1 = ("chain", "nmtree_no_comp", "nmtree_no_sum", "nmtree_rule", "nmtree")
_CMN, _PAIR = ("cmn_loc", "cmn_parser", "cmn"), ("cmn_loc", "cmn")


@dataclass(frozen=True)
class Layout:
    title: str
    published: tuple[str, int]  # the paper, and the table's number there
    methods: tuple[str, ...]
    metrics: tuple[str, ...] = ("accuracy",)
    only: str = ""  # its one dataset; if empty, RefCOCO's, nested_shapes and users' tables
    backbones: bool = False  # with a row for each further backbone
    profile: str = "layout"  # the smallest that fills its cells on true boxes

    @property
    def rows(self) -> list[str]:
        """The methods that have a cell, run or not, wherever the paper has a figure."""
        return sorted(set(self.methods) & set(methods.PAPERS))

    def takes(self, run: RunSummary) -> bool:
        if run.method not in self.methods or (run.backbone and not self.backbones):
            return False
        if self.only:
            return run.dataset == self.only
        return not run.joint and run.dataset not in ("shapes", "visual_genome", "visual7w")

    def of(self, measurements: Measurements) -> Measurements:
        return measurements.only([run for run in measurements.runs if self.takes(run)])

    def of_the_paper(self, figures: pd.DataFrame) -> pd.DataFrame:
        """Those of its paper's figures that it shows."""
        return figures

    def blocks(self, cells: pd.DataFrame) -> list[pd.DataFrame]:
        """The cells on the paper's datasets, in the parts that are laid out one after another."""
        return [cells[cells.split != "pooled"]]

    def further_grids(self, measurements: Measurements) -> Iterator[Grid]:
        yield from ()

    def further_notes(self, measurements: Measurements) -> Iterator[str]:
        yield from ()


_PAPERS = {
    "table1": Layout("NMTree's Table 1: ablations", ("nmtree", 1), _TABLE1),
    "table2": Layout(
        "NMTree's Table 2: against other methods",
        ("nmtree", 2),
        (*_CMN, "nmtree", *methods.OURS),
        backbones=True,
    ),
    "table3": Layout(
        "NMTree's Table 3: segmentation",
        ("nmtree", 3),
        ("chain", "nmtree", *methods.OURS),
        ("pr@0.5", "overall_iou"),
    ),
    "cmn_table1": Layout("CMN's Table 1: shapes", ("cmn", 1), _PAIR, only="shapes"),
    "cmn_table2": Layout(
        "CMN's Table 2: Visual Genome", ("cmn", 2), _PAIR, ("p@1_subj", "p@1_pair"), "visual_genome"
    ),
    "cmn_table3": Layout("CMN's Table 3: Google-Ref", ("cmn", 3), _CMN, only="refcocog_google"),
    "cmn_table4": Layout("CMN's Table 4: Visual7W pointing", ("cmn", 4), _CMN, only="visual7w"),
}


def table_names() -> list[str]:
    """The papers' tables, and then those that methods bring."""
    return [*_PAPERS, *filter(methods.is_available, methods.OURS)]


def layout(name: str) -> Layout:
    if name in _PAPERS:
        return _PAPERS[name]
    if name not in table_names():
        raise unknown("table", name, table_names())
    from nmtree.plus.table import LAYOUT

    return LAYOUT


def published(name: str) -> pd.DataFrame:
    """The paper's own figures for one of the tables, a row for each."""
    paper, number = layout(name).published
    frame = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    frame = layout(name).of_the_paper(frame[(frame.paper == paper) & (frame.table == number)])
    labels = [
        f"{label}, {methods.VARIANTS[variant]}" if variant else label
        for label, variant in zip(frame.label, frame.variant, strict=True)
    ]
    return frame.assign(label=labels).drop(columns=["paper", "table"]).reset_index(drop=True)
