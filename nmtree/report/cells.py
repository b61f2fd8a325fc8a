"""Which figures each table holds: the published ones, the measured ones, and those not run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nmtree.config import CMN, TABLE1
from nmtree.data import names
from nmtree.experiment.evaluate import LEAST_IMAGES
from nmtree.experiment.runs import Run
from nmtree.experiment.study import COLUMNS as METRICS
from nmtree.experiment.study import Study

LABELS = {
    "chain": "Chain",
    "nmtree_no_comp": "NMTree w/o Comp",
    "nmtree_no_sum": "NMTree w/o Sum",
    "nmtree_rule": "NMTree w/ Rule",
    "nmtree": "NMTree",
    "cmn_loc": "Localization alone",
    "cmn_parser": "parser+CMN",
    "cmn": "CMN",
    "siglip": "SigLIP alone",
    "nmtree_plus": "NMTree+",
}
_VARIANTS = {
    "weak": "weak supervision",
    "strong": "strong supervision",
    "no_switches": "neither switch",
    "no_appearance": "no appearance",
    "no_exact_comp": "no exact Comp",
    "whole_only": "no phrases",
    "appearance": "with appearance",
    "given": "given weights",
    "tuned": "fine-tuned",
    "": "",
}
ROW = ["label", "method", "variant", "source", "features"]
PLACE = ["regions", "metric", "dataset", "split"]
_FIGURES = ["value", "ci_low", "ci_high", "sd", "seeds", "n", "n_images", "n_official"]
COLUMNS = [*ROW, *PLACE, *_FIGURES, "note", "command"]


@dataclass(frozen=True)
class Layout:
    title: str
    published: tuple[str, int]  # the paper, and the table's number there
    methods: tuple[str, ...]
    metrics: tuple[str, ...] = ("accuracy",)
    only: str = ""  # its one dataset; if empty, RefCOCO's, nested_shapes and users' tables
    backbones: bool = False  # with a row for each further backbone
    joint: bool = False  # with the runs on all RefCOCO datasets together

    def takes(self, dataset: str) -> bool:
        if self.only:
            return dataset == self.only
        return dataset not in ("shapes", "visual_genome", "visual7w")


_PAIR = ("cmn_loc", "cmn")
LAYOUTS = {
    "table1": Layout("NMTree's Table 1: ablations", ("nmtree", 1), TABLE1),
    "table2": Layout(
        "NMTree's Table 2: against other methods",
        ("nmtree", 2),
        (*CMN, "nmtree", "nmtree_plus"),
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
    "cmn_table3": Layout("CMN's Table 3: Google-Ref", ("cmn", 3), CMN, only="refcocog_google"),
    "cmn_table4": Layout("CMN's Table 4: Visual7W pointing", ("cmn", 4), CMN, only="visual7w"),
    "nmtree_plus": Layout(
        "NMTree+: what each switch adds",
        ("nmtree", 1),
        ("siglip", "chain", "nmtree", "nmtree_plus"),
        joint=True,
    ),
}


def label(method: str, variant: str = "") -> str:
    return ", ".join(filter(None, [LABELS[method], _VARIANTS[variant]]))


def runs_of(study: Study, layout: Layout) -> list[Run]:
    def belongs(run: Run) -> bool:
        job, dataset = run.job, run.record["dataset"]
        if job.settings.data.features in study._profile.backbones and job.method == "nmtree":
            return layout.backbones and layout.takes(dataset)
        if layout.joint:
            return job.joint or (layout.takes(dataset) and dataset not in names.REFER)
        return not job.joint and layout.takes(dataset)

    return [run for run in study._runs() if run.job.method in layout.methods and belongs(run)]


def measured(runs: Sequence[Run], metrics: Sequence[str]) -> pd.DataFrame:
    """Means over seeds, of the figures and of their intervals' ends."""
    rows = [row for run in runs for row in run.metrics() if row["metric"] in metrics]
    frame = pd.DataFrame(rows, columns=METRICS).astype(dict.fromkeys(_FIGURES[:3], float))
    groups = frame.groupby(["method", "variant", "features", *PLACE], sort=False)
    means = groups[_FIGURES[:3]].mean().join(groups[_FIGURES[5:]].first())
    means = means.assign(
        sd=groups.value.std(), seeds=groups.size(), source="measured"
    ).reset_index()
    means["label"] = list(map(label, means.method, means.variant))
    means["note"] = ["pipeline check" * (count < LEAST_IMAGES) for count in means.n_images]
    return means


def _published(layout: Layout) -> pd.DataFrame:
    frame = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    frame = frame[(frame.paper == layout.published[0]) & (frame.table == layout.published[1])]
    if layout.joint:  # the paper's model had no true categories as such
        frame = frame[frame.method == "nmtree"].replace({"regions": {"gt": "gt_boxes"}})
    suffixes = [f", {_VARIANTS[variant]}" * bool(variant) for variant in frame.variant]
    return frame.assign(source="published", label=frame.label + suffixes)


def _command(dataset: str, regions: str, layout: Layout) -> str:
    if dataset == "shapes":
        return "./run_all.sh demo"
    if dataset in ("visual_genome", "visual7w"):
        download = f"nmtree download {dataset} glove --data DIR --photos"
        return f"{download} && ./run_all.sh paper --dataset {dataset} --data DIR"
    profile = "layout" if regions == "gt" and not layout.joint else "photos"
    command = f"./run_all.sh {profile} --data DIR"
    if dataset == "refcocog_google":
        return f"{names.download_command((dataset,), None, profile == 'photos')} && {command}"
    return command


def cells(runs: Sequence[Run], layout: Layout) -> pd.DataFrame:
    """A row for each cell. Wherever the paper has a figure, each of our methods has a cell."""
    ours, theirs = measured(runs, layout.metrics), _published(layout)
    wanted = theirs[theirs.method.isin(layout.methods)] if layout.only else theirs
    variants = [variant for variant in _VARIANTS if variant in set(wanted.variant)]
    methods = ("nmtree_plus",) if layout.joint else set(layout.methods) - {"nmtree_plus"}
    done = set(ours[["method", "variant", *PLACE]].itertuples(index=False, name=None))
    absent = [
        {"label": label(method, variant), "method": method, "variant": variant, "features": ""}
        | dict(zip(PLACE, place, strict=True))
        | {"source": "measured", "note": "not run", "command": _command(place[2], place[0], layout)}
        for place in wanted[PLACE].drop_duplicates().itertuples(index=False, name=None)
        for method in sorted(methods)
        for variant in variants
        if (method, variant, *place) not in done
        and (method, variant, place[1]) != ("cmn_loc", "weak", "p@1_pair")  # it has no object
    ]
    frame = pd.DataFrame(
        [*theirs.to_dict("records"), *ours.to_dict("records"), *absent], None, COLUMNS
    )
    ranks = [{name: n for n, name in enumerate(order)} for order in (layout.methods, _VARIANTS)]
    order = frame.method.map(ranks[0]).fillna(-1) * 100 + frame.variant.map(ranks[1])
    frame = frame.loc[order.sort_values(kind="stable").index].fillna({"note": "", "command": ""})
    return frame.astype(dict.fromkeys(_FIGURES[4:], "Int64")).round(3).reset_index(drop=True)
