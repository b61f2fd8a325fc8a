"""The papers' tables: which methods, datasets and published figures each one holds."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nmtree import methods
from nmtree.data import names
from nmtree.errors import unknown
from nmtree.experiment.measurements import Measurements, RunSummary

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
    joint: bool = False  # with the runs on all RefCOCO datasets together

    def takes(self, run: RunSummary) -> bool:
        if run.method not in self.methods or (run.backbone and not self.backbones):
            return False
        if run.joint:
            return self.joint
        if self.only:
            return run.dataset == self.only
        if self.joint and run.dataset in names.REFER:
            return False
        return run.dataset not in ("shapes", "visual_genome", "visual7w")

    def of(self, measurements: Measurements) -> Measurements:
        return measurements.only([run for run in measurements.runs if self.takes(run)])


LAYOUTS = {
    "table1": Layout("NMTree's Table 1: ablations", ("nmtree", 1), _TABLE1),
    "table2": Layout(
        "NMTree's Table 2: against other methods",
        ("nmtree", 2),
        (*_CMN, "nmtree", "nmtree_plus"),
        backbones=True,
    ),
    "table3": Layout(
        "NMTree's Table 3: segmentation",
        ("nmtree", 3),
        ("chain", "nmtree", "nmtree_plus"),
        ("pr@0.5", "overall_iou"),
    ),
    "cmn_table1": Layout("CMN's Table 1: shapes", ("cmn", 1), _PAIR, only="shapes"),
    "cmn_table2": Layout(
        "CMN's Table 2: Visual Genome", ("cmn", 2), _PAIR, ("p@1_subj", "p@1_pair"), "visual_genome"
    ),
    "cmn_table3": Layout("CMN's Table 3: Google-Ref", ("cmn", 3), _CMN, only="refcocog_google"),
    "cmn_table4": Layout("CMN's Table 4: Visual7W pointing", ("cmn", 4), _CMN, only="visual7w"),
    "nmtree_plus": Layout(
        "NMTree+: what each part adds",
        ("nmtree", 1),
        ("siglip", "chain", "cmn", "nmtree", "nmtree_plus"),
        joint=True,
    ),
}


def layout(name: str) -> Layout:
    if name not in LAYOUTS:
        raise unknown("table", name, LAYOUTS)
    return LAYOUTS[name]


def published(name: str) -> pd.DataFrame:
    """The paper's own figures for one of the tables, a row for each."""
    paper, number = layout(name).published
    frame = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    frame = frame[(frame.paper == paper) & (frame.table == number)]
    if layout(name).joint:  # the paper's model had no true categories as such
        frame = frame[frame.method == "nmtree"].replace({"regions": {"gt": "gt_boxes"}})
    labels = [
        f"{label}, {methods.VARIANTS[variant]}" if variant else label
        for label, variant in zip(frame.label, frame.variant, strict=True)
    ]
    return frame.assign(label=labels).drop(columns=["paper", "table"]).reset_index(drop=True)
