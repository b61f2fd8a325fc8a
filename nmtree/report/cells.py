"""A table's cells: the published figures, the measured ones, and those not run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nmtree import methods
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment.measurements import Measurements
from nmtree.metrics import LEAST_IMAGES
from nmtree.report.layouts import Layout, layout, published

_ROW = ["method", "variant", "features"]
PLACE = ["regions", "metric", "dataset", "split"]
_COUNTS = ["n", "n_images", "n_official"]
_COLUMNS = ["label", "method", "variant", "source", "features", *PLACE]
_COLUMNS += ["value", "ci_low", "ci_high", "sd", "seeds", *_COUNTS, "note", "command"]


def with_interval(figure: str, cell: Any) -> str:
    """A cell of too few images has no interval."""
    return (
        figure if pd.isna(cell.ci_low) else f"{figure} ({cell.ci_low:.1f}\u2013{cell.ci_high:.1f})"
    )


def over_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """From a `value` for each run and cell, to each cell's mean `value`, `sd` and `seeds`."""
    values = rows.groupby([*_ROW, *PLACE], sort=False).value
    return values.agg(value="mean", sd="std", seeds="size").reset_index()


def _measured(values: pd.DataFrame, measurements: Measurements, table: Layout) -> pd.DataFrame:
    """`values` that belong in the table, with the intervals and counts of their evaluations."""
    if lacking := {*_ROW, *PLACE, "value", "sd", "seeds"} - set(values):
        raise InputError(f"The table's values lack the column {min(lacking)!r}.")
    metrics = measurements.metrics[measurements.metrics.metric.isin(table.metrics)]
    groups = metrics.groupby([*_ROW, *PLACE], sort=False)
    stored = groups[["ci_low", "ci_high"]].mean().join(groups[_COUNTS].first()).reset_index()
    keys = dict.fromkeys([*_ROW, *PLACE], "str")
    frame = values[[*keys, "value", "sd", "seeds"]].astype(keys).merge(stored.astype(keys))
    labels = {(run.method, run.variant): run.label for run in measurements.runs}
    return frame.assign(
        source="measured",
        label=[labels[key] for key in zip(frame.method, frame.variant, strict=True)],
        note=["pipeline check" if count < LEAST_IMAGES else "" for count in frame.n_images],
    )


def _command(dataset: str, regions: str, table: Layout) -> str:
    if dataset == "shapes":
        return "./run_all.sh demo"
    if dataset in ("visual_genome", "visual7w"):
        download = f"nmtree download {dataset} glove --data DIR --photos"
        return f"{download} && ./run_all.sh paper --dataset {dataset} --data DIR"
    profile = table.profile if regions == "gt" else "photos"
    command = f"./run_all.sh {profile} --data DIR"
    if dataset == "refcocog_google":
        return f"{names.download_command((dataset,), None, profile == 'photos')} && {command}"
    return command


def _not_run(ours: pd.DataFrame, theirs: pd.DataFrame, table: Layout) -> Iterator[dict[str, Any]]:
    """Wherever the paper has a figure, each of our methods has a cell."""
    wanted = theirs[theirs.method.isin(table.methods)] if table.only else theirs
    variants = [variant for variant in methods.VARIANTS if variant in set(wanted.variant)]
    done = set(ours[["method", "variant", *PLACE]].itertuples(index=False, name=None))
    for place in wanted[PLACE].drop_duplicates().itertuples(index=False, name=None):
        regions, metric, dataset, _ = place
        for method in table.rows:
            for variant in variants:
                has_no_object = (method, variant, metric) == ("cmn_loc", "weak", "p@1_pair")
                if (method, variant, *place) not in done and not has_no_object:
                    yield dict(zip(PLACE, place, strict=True)) | {
                        "label": methods.label(method, variant),
                        "method": method,
                        "variant": variant,
                        "features": "",
                        "source": "measured",
                        "note": "not run",
                        "command": _command(dataset, regions, table),
                    }


def cells(name: str, values: pd.DataFrame, measurements: Measurements) -> pd.DataFrame:
    """A row for each cell of a table, in the order of its rows."""
    table = layout(name)
    ours = _measured(values, measurements, table)
    theirs = published(name).assign(source="published")
    # The papers' models had true boxes but no true categories, so that is where they compare.
    predicted = theirs.dataset.isin(ours.dataset[ours.regions == "gt_boxes"])
    theirs.loc[predicted & (theirs.regions == "gt"), "regions"] = "gt_boxes"
    rows = [*theirs.to_dict("records"), *ours.to_dict("records"), *_not_run(ours, theirs, table)]
    frame = pd.DataFrame(rows, columns=_COLUMNS)
    method = frame.method.map({name: n for n, name in enumerate(table.methods)}).fillna(-1)
    variants = [
        *(name for name in frame.variant if name not in methods.VARIANTS),
        *methods.VARIANTS,
    ]
    variant = frame.variant.map({name: n for n, name in enumerate(dict.fromkeys(variants))})
    order = pd.DataFrame({"method": method, "variant": variant}).sort_values(["method", "variant"])
    frame = frame.loc[order.index].fillna({"note": "", "command": ""})
    counts = dict.fromkeys(["seeds", *_COUNTS], "Int64")
    return frame.astype(counts).round(3).reset_index(drop=True)
