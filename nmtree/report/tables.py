"""Laying out a table: measured values beside the published ones, with their notes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pandas as pd

from nmtree.data import names
from nmtree.experiment.measurements import Measurements
from nmtree.report import markup
from nmtree.report.cells import cells, over_seeds, with_interval
from nmtree.report.layouts import Layout, layout
from nmtree.report.markup import Grid, escape
from nmtree.report.notes import notes
from nmtree.report.section import Section

REGIONS = {
    "gt": "true boxes",
    "gt_boxes": "true boxes with predicted categories",
    "det": "detected boxes",
    "choices": "the four choices",
}
_METRICS = {
    "accuracy": "Accuracy",
    "pr@0.5": "Pr@0.5 of masks",
    "overall_iou": "Overall IoU of masks",
    "p@1_subj": "P@1-subj",
    "p@1_pair": "P@1-pair",
}
_MOST_COLUMNS = 6  # of figures, which fit a notebook in a window of 1280 px

type _Column = tuple[str, str]  # dataset and split


def heading(dataset: str, split: str) -> str:
    if dataset == "refcocog_google":
        return f"RefCOCOg {split}*"
    return f"{names.title(dataset)} {split}"


def _cell(row: Any) -> str:
    if row.source == "published":
        return f"{row.value:.2f}"
    if row.note == "not run":
        return row.note
    spread = f" \u00b1{row.sd:.1f}" if row.seeds > 1 else ""
    if row.note:
        return f"{row.value:.1f}{spread} \u2020"
    digits = 2 if row.value > 99.5 else 1
    return with_interval(f"{row.value:.{digits}f}{spread}", row)


def _column_groups(frame: pd.DataFrame) -> list[list[_Column]]:
    """The columns in order, in groups that fit a page. A dataset's splits stay together."""
    order = {name: number for number, name in enumerate(names.NAMES)}

    def place(column: _Column) -> tuple[Any, ...]:
        dataset, split = column
        return order.get(dataset, 0), dataset, split != "val", split == "pooled", split

    columns = sorted(set(zip(frame.dataset, frame.split, strict=True)), key=place)
    groups: list[list[_Column]] = [[]]
    for _, of_dataset in groupby(columns, key=lambda column: column[0]):
        splits = list(of_dataset)
        if len(groups[-1]) + len(splits) > _MOST_COLUMNS:
            groups.append([])
        groups[-1] += splits
    return groups


def _grid(title: str, frame: pd.DataFrame, columns: list[_Column], recall: pd.DataFrame) -> Grid:
    """One metric on one kind of regions."""
    frame = frame[frame.dataset.isin([dataset for dataset, _ in columns])]
    ours = frame[(frame.source == "measured") & frame.value.notna()]
    features = dict(zip(ours.label, ours.features, strict=True))
    rows: dict[tuple[str, ...], dict[_Column, str]] = defaultdict(dict)
    row: Any
    for row in frame.itertuples():
        if row.source == "published":
            key = row.label, row.source, row.features
        else:
            own = row.features or features.get(row.label, "")
            key = row.label if len(ours) else "Every method", row.source, own
        rows[key][row.dataset, row.split] = _cell(row)
    if not len(ours):
        rows = dict(sorted(rows.items(), key=lambda item: item[0][1] == "measured"))
    for row in ours.itertuples():
        share = f"{row.n:,}" if pd.isna(row.n_official) else f"{row.n:,} of {row.n_official:,}"
        rows["Expressions", "measured", ""][row.dataset, row.split] = share
        rows["Images", "measured", ""][row.dataset, row.split] = f"{row.n_images:,}"
    several_ceilings = (recall.groupby(["dataset", "split"]).value.nunique() > 1).any()
    for row in recall.itertuples():
        if len(ours) and (row.dataset, row.split) in columns:
            own = row.features if several_ceilings else ""
            key = "Candidates' recall", "measured", own
            rows[key][row.dataset, row.split] = f"{row.value:.1f}"
    header = ["", "Source", "Features", *(heading(*column) for column in columns)]
    body = [[*key, *(texts.get(column, "") for column in columns)] for key, texts in rows.items()]
    return Grid(title, header, body, text_columns=3)


def _repeats_true_boxes(frame: pd.DataFrame) -> pd.Series:
    return (
        (frame.dataset == "nested_shapes") & (frame.regions == "det") & (frame.metric == "accuracy")
    )


def _grids(frame: pd.DataFrame, recall: pd.DataFrame, table: Layout) -> Iterator[Grid]:
    """Our own datasets come first, then the paper's, then a RefCOCO dataset that it lacks."""
    frame = frame[~_repeats_true_boxes(frame)]
    in_paper = frame.dataset.isin(frame.dataset[frame.source == "published"])
    is_refer = frame.dataset.isin(names.REFER)
    own = frame[~in_paper & ~is_refer]
    is_pooled = own.split == "pooled"  # which a method that trains does not measure there
    parts = (
        own if set(own.label[is_pooled]) == set(own.label) else own[~is_pooled],
        *table.blocks(frame[in_paper]),
        frame[~in_paper & is_refer],
    )
    for part in parts:
        for regions, words in REGIONS.items():
            for metric, title in _METRICS.items():
                block = part[(part.regions == regions) & (part.metric == metric)]
                shown = recall[(recall.regions == regions) & (metric == "accuracy")]
                for columns in _column_groups(block) if len(block) else ():
                    yield _grid(f"{title} (%), on {words}", block, columns, shown)


def _commands(frame: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for command, absent in frame[frame.command != ""].groupby("command", sort=False):
        datasets = ", ".join(map(names.title, absent.dataset.unique()))
        regions = " and ".join(REGIONS[kind] for kind in absent.regions.unique())
        yield f"Not run: {datasets} on {regions}. To fill these cells:", str(command)


def lay_out(name: str, values: pd.DataFrame, measurements: Measurements) -> Section:
    """One of the papers' tables, from `values` as `over_seeds` gives them.

    `measurements` add what each run recorded: intervals, the size of each split, and notes.
    """
    table = layout(name)
    measurements = table.of(measurements)
    frame = cells(name, values, measurements)
    recall = over_seeds(measurements.metrics.query("metric == 'candidate_recall'"))
    grids, remarks = list(_grids(frame, recall, table)), notes(frame, measurements.runs)
    grids += table.further_grids(measurements)
    remarks[:0] = table.further_notes(measurements)
    if _repeats_true_boxes(frame).any():
        remarks.append(
            "On drawn shapes the detector finds every true box exactly, so accuracy on detected "
            "boxes is the same, and is not shown again."
        )
    commands = list(_commands(frame))
    bullets = [f"- {escape(note)}" for note in remarks]
    bullets += [f"- {escape(sentence)} `{command}`" for sentence, command in commands]
    text = "\n\n".join([f"## {table.title}", *map(markup.markdown, grids), "\n".join(bullets)])
    latex = markup.latex(table.title, grids, [*remarks, *map(" ".join, commands)])
    return Section(text, frame=frame, latex=latex)
