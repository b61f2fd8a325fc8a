"""The table of what each part of NMTree+ adds."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from nmtree.data import names
from nmtree.experiment.measurements import Measurements, RunSummary
from nmtree.report.layouts import Layout
from nmtree.report.markup import Grid
from nmtree.report.tables import REGIONS, heading


def _by_kind(measurements: Measurements) -> list[Grid]:
    """The main forms on `coco_relations`' test, and how often a context noun shows its object."""
    rows, labels = measurements.metrics, {run.name: run.label for run in measurements.runs}
    rows = rows[rows.run.isin([r.name for r in measurements.runs if r.joint])]
    rows = rows.assign(label=rows.run.map(labels), kind=rows.metric.str.removeprefix("accuracy_"))
    kinds = rows[
        (rows.dataset == names.RELATIONS) & (rows.split == "test") & (rows.regions == "gt")
    ]
    kinds = kinds[(kinds.kind != kinds.metric) & kinds.variant.isin(["", "appearance"])]
    contexts = rows[(rows.metric == "context_accuracy") & (rows.method == "nmtree_plus")]
    contexts = contexts[contexts.split.isin(["test", "pooled"]) & (contexts.variant == "")]
    contexts = contexts[(contexts.split == "pooled") | (contexts.dataset == names.RELATIONS)]
    contexts = contexts.assign(
        kind=list(map(heading, contexts.dataset, contexts.split)),
        label=contexts.regions.map(REGIONS),
    )
    grids = []
    for title, own in (
        ("Accuracy (%) on coco_relations test, by kind of question", kinds),
        ("How often NMTree+'s context nouns show their objects (%)", contexts),
    ):
        if len(own):
            values = own.pivot_table("value", "kind", "label", sort=False)
            counts = own.groupby("kind").n.first()
            body = [
                [str(kind), *(f"{value:.1f}" for value in row), f"{counts[kind]:,}"]
                for kind, row in values.iterrows()
            ]
            grids.append(Grid(title, ["", *values.columns, "Expressions"], body))
    return grids


@dataclass(frozen=True)
class _Ablations(Layout):
    """On the RefCOCO datasets it has the joint runs, and elsewhere each method's own."""

    @property
    def rows(self) -> list[str]:
        return ["nmtree_plus"]

    def takes(self, run: RunSummary) -> bool:
        if run.joint:
            return run.method in self.methods
        return run.dataset not in names.REFER and super().takes(run)

    def of_the_paper(self, figures: pd.DataFrame) -> pd.DataFrame:
        """The paper's model had no true categories as such."""
        return figures[figures.method == "nmtree"].replace({"regions": {"gt": "gt_boxes"}})

    def blocks(self, cells: pd.DataFrame) -> list[pd.DataFrame]:
        """Every row on all splits at once; then NMTree+ beside the paper's model, by split."""
        pooled = cells.split == "pooled"
        if not pooled.any():
            return [cells]
        is_main = (cells.method == "nmtree_plus") & (cells.variant == "")
        is_compared = (is_main | (cells.source == "published")) & (cells.regions != "gt")
        return [cells[pooled], cells[is_compared & ~pooled]]

    def further_grids(self, measurements: Measurements) -> Iterator[Grid]:
        yield from _by_kind(measurements)

    def further_notes(self, measurements: Measurements) -> Iterator[str]:
        if (measurements.metrics.dataset == names.RELATIONS).any():
            yield (
                "coco_relations is worded by the project that wrote NMTree+'s grammar, which lists "
                "18 of test_wording's 26 new words. For people's words, read the RefCOCO columns."
            )


LAYOUT = _Ablations(
    "NMTree+: what each part adds",
    ("nmtree", 1),
    ("siglip", "chain", "cmn", "nmtree", "nmtree_plus"),
    profile="photos",
)
