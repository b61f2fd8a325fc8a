"""The papers' tables: our cells in their rows and columns, with the published ones beneath."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nmtree import methods
from nmtree.data import names
from nmtree.errors import InputError, unknown
from nmtree.experiment.measurements import Measurements
from nmtree.metrics import LEAST_IMAGES
from nmtree.report.section import Section, escape, markdown, tabulated

TITLES = {
    "table1": "NMTree's Table 1: ablations",
    "table2": "NMTree's Table 2: against other methods",
    "table3": "NMTree's Table 3: segmentation",
    "cmn_table1": "CMN's Table 1: shapes",
    "cmn_table2": "CMN's Table 2: Visual Genome",
    "cmn_table3": "CMN's Table 3: Google-Ref",
    "cmn_table4": "CMN's Table 4: Visual7W pointing",
    "nmtree_plus": "NMTree+: what each part adds",
}
# Rows of ours for which the paper has none. A registered method is in every table.
_FURTHER_ROWS = {
    "table1": ["nmtree_released"],
    "table2": ["cmn_loc", "nmtree_released", "nmtree_plus"],
    "table3": ["nmtree_released", "nmtree_plus"],
    "nmtree_plus": ["siglip", "chain", "cmn", "nmtree", "nmtree_plus"],
}
_CMN_DATASETS = ("shapes", "visual_genome", "visual7w")
_PLACE = ["regions", "metric", "dataset", "split"]
_CELL = ["method", "variant", "features", *_PLACE]
_COUNTS = ["n", "n_images", "n_official"]
_SHARED = {"ci_low": "mean", "ci_high": "mean"} | dict.fromkeys(["label", *_COUNTS], "first")
_REGIONS = {
    "gt_boxes": "true boxes with predicted categories",
    "gt": "true boxes",
    "det": "detected boxes",
    "choices": "the four choices",
}
_METRICS = {
    "pr@0.5": "Pr@0.5 of masks",
    "overall_iou": "Overall IoU of masks",
    "p@1_subj": "P@1-subj",
    "p@1_pair": "P@1-pair",
}
_FEATURES = {
    "layout": ", a region's true category and its geometry, without pixels",
    "pixels": ", a region's crop at 10 x 10 pixels, and its geometry",
    "siglip2": ", a region's vector from SigLIP 2 (not fine-tuned), its category and its geometry",
    "owlvit": ", the scores of SigLIP 2 and OWL-ViT for each region and phrase",
    "mattnet": ", MAttNet's feature files",
    **dict.fromkeys(("matt_res", "matt_vgg"), ", the authors' own, which depend on the sentence"),
    **dict.fromkeys(("res18", "res50", "res101", "vgg16"), ", as trained on ImageNet"),
}
_COMMANDS = {
    "shapes": "./run_all.sh demo",
    "visual_genome": "nmtree download visual_genome glove --data DIR --photos && ./run_all.sh paper --dataset visual_genome --data DIR",  # noqa: E501
    "visual7w": "nmtree download visual7w glove --data DIR --photos && ./run_all.sh paper --dataset visual7w --data DIR",  # noqa: E501
    "nmtree_plus": "./run_all.sh plus --data DIR",
    "det": "./run_all.sh photos --data DIR",
}


def published(name: str) -> pd.DataFrame:
    """The paper's own figures for one of the tables, a row for each, in the paper's order."""
    if name not in TITLES:
        raise unknown("table", name, TITLES)
    if name == "nmtree_plus":
        return published("table1").query("method == 'nmtree'").reset_index(drop=True)
    frame = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    paper = "cmn" if name.startswith("cmn") else "nmtree"
    frame = frame[(frame.paper == paper) & (frame.table == int(name[-1]))]
    frame["label"] += frame.variant.replace(r"(.+)", r", \1 supervision", regex=True)
    return frame.drop(columns=["paper", "table"]).reset_index(drop=True)


def _methods(name: str) -> list[str]:
    return [*filter(None, published(name).method.unique()), *_FURTHER_ROWS.get(name, [])]


def other_methods(name: str) -> set[str]:
    """The built-in methods that have no row in a table."""
    return {*methods.BUILT_IN, "siglip"} - set(_methods(name))


def other_datasets(name: str, datasets: Any) -> set[str]:
    """Those that have no column in it. Each of CMN's tables is of one dataset."""
    if name.startswith("cmn"):
        return set(datasets) - set(published(name).dataset)
    return set(datasets) & set(_CMN_DATASETS)


def of_table(name: str, measurements: Measurements) -> Measurements:
    """The runs that a table shows, which differ only in what it compares. No name takes all."""

    def belongs(run: dict[str, Any]) -> bool:
        if run.get("backbone"):
            return name == "table2"
        is_plus = run["method"] == "nmtree_plus"
        if name == "nmtree_plus":
            return has_plus and (is_plus or run["dataset"] not in names.REFER)
        # Runs on NMTree+'s larger training set are rows of its own table.
        return run["dataset"] not in names.JOINTS or (
            run["dataset"] == names.JOINT_PEOPLE and not is_plus
        )

    if not name:
        return measurements
    rows = measurements.metrics
    has_plus = "nmtree_plus" in set(rows.method)
    left_out = rows.method.isin(other_methods(name)) | rows.dataset.isin(
        other_datasets(name, rows.dataset)
    )
    runs = [run["name"] for run in measurements.runs if belongs(run)]
    return measurements.only(rows.run.isin(runs) & ~left_out)


def over_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """From a `value` for each run and cell, to each cell's mean `value`, `sd` and `seeds`.

    Rows of `metrics.csv` also give the cell its counts, and the mean of its seeds' intervals.
    """
    groups = rows.groupby(_CELL, sort=False)
    cells = groups.value.agg(value="mean", sd="std", seeds="size", by_seed=_listed)
    for name in rows.columns.intersection([*_SHARED]):
        cells[name] = groups[name].agg(_SHARED[name])
    return cells.reset_index()


def _listed(values: pd.Series) -> str:
    return " ".join(f"{value:.2f}" for value in values)


def _cells(name: str, values: pd.DataFrame, measurements: Measurements) -> pd.DataFrame:
    """A row for each cell: ours in the paper's order, then those not run, then the published."""
    lacking = {*_CELL, "value", "sd", "seeds"} - set(values)
    if lacking:
        raise InputError(f"The table's values lack the column {min(lacking)!r}.")
    theirs = published(name).assign(source="published")
    labels = {run["name"]: run["label"] for run in measurements.runs}
    rows = measurements.metrics[measurements.metrics.metric.isin(theirs.metric)]
    stored = over_seeds(rows.assign(label=rows.run.map(labels)))
    keys = dict.fromkeys(_CELL, str)
    stored = stored.drop(columns=list(set(values) - set(keys)), errors="ignore")
    ours = values.astype(keys).merge(stored.astype(keys))
    ours["order"] = ours.method.map({method: n for n, method in enumerate(_methods(name))})
    ours["is_not_vgg"] = ~ours.features.isin(["vgg16", "matt_vgg"])
    ours["note"] = np.where(ours.n_images < LEAST_IMAGES, "pipeline check", "")

    # The papers' models had true boxes but no true categories, so that is where they compare.
    if "gt_boxes" in set(ours.regions[ours.dataset.isin(theirs.dataset)]):
        theirs = theirs.replace("gt", "gt_boxes")
    key = ["method", "variant", *_PLACE]
    wanted = theirs[key].query("method != ''").drop_duplicates()
    if name == "nmtree_plus":
        wanted["method"] = name
    absent = wanted.merge(ours[[*key, "note"]], "left").query("note.isna()").assign(note="not run")
    absent["label"] = list(map(methods.label, absent.method, absent.variant))
    absent["command"] = list(map(_command, absent.dataset, absent.method, absent.regions))

    frame = pd.concat(
        [ours.sort_values(["order", "is_not_vgg"]), absent, theirs], ignore_index=True
    )
    frame = frame.fillna({"source": "measured", "features": "", "note": "", "command": ""})
    columns = [
        "label",
        "source",
        *_CELL,
        "value",
        "sd",
        "seeds",
        "by_seed",
        "ci_low",
        "ci_high",
        *_COUNTS,
        "note",
        "command",
    ]
    return frame[columns].astype(dict.fromkeys(["seeds", *_COUNTS], "Int64")).round(3)


def _command(*names: str) -> str:
    return next(filter(None, map(_COMMANDS.get, names)), "./run_all.sh layout --data DIR")


def _in_print(cell: Any) -> dict[str, str]:
    is_published = cell.source == "published"
    digits = 2 if is_published or cell.value > 99.5 else 1
    column = f"{names.title(cell.dataset)} {cell.split}".replace(" (google) val", " val*")
    return {
        "Method": f"{cell.label} (published)" if is_published else cell.label,
        "Features": cell.features,
        "column": _METRICS[cell.metric] if cell.dataset == "visual_genome" else column,
        "figure": f"{cell.value:.{digits}f}" + (" \u2020" if cell.note else ""),
        "measure": _METRICS[cell.metric]
        if cell.metric in ("pr@0.5", "overall_iou")
        else "Accuracy",
    }


def _block(cells: pd.DataFrame, columns: pd.Series) -> pd.DataFrame:
    table = cells.pivot_table("figure", ["Method", "Features"], "column", "first")
    table = table.reindex(columns=columns).fillna("\u2013").reset_index()
    return cells[["Method", "Features"]].drop_duplicates().merge(table)


def _blocks(name: str, frame: pd.DataFrame, regions: dict[str, str]) -> dict[str, pd.DataFrame]:
    """The paper's columns, in a block for each kind of regions; then any other datasets."""
    # On drawn shapes the detector finds each true box exactly, so accuracy is the same.
    shown = frame.query("dataset != 'nested_shapes' or regions != 'det' or metric != 'accuracy'")
    shown = shown.query("value.notna() and split != 'pooled'")
    shown = shown.join(pd.DataFrame(map(_in_print, shown.itertuples()), shown.index))
    shown["heading"] = shown.measure + " (%), on " + shown.regions.map(regions)
    theirs = shown.query("source == 'published'")
    columns = theirs.column.drop_duplicates(keep="last")
    in_paper = shown[shown.column.isin(columns) & shown.split.isin(theirs.split)]
    measured = in_paper.heading[in_paper.n.notna()]
    headings = theirs.heading[theirs.heading.isin(measured) | measured.empty]
    paper = {
        each: _block(in_paper[in_paper.heading == each], columns)
        for each in dict.fromkeys([*headings, *measured])
    }

    others = shown[~shown.dataset.isin(theirs.dataset)]
    if name == "table1" and others.regions.nunique() > 1:
        others = others.assign(
            heading="Accuracy (%)", column=others.column + ", " + others.regions.map(regions)
        )
    further = {
        f"{heading}: data that the paper's table lacks": _block(own, own.column.drop_duplicates())
        for heading, own in others.groupby("heading", sort=False)
    }
    return further | paper if measured.empty else paper | further


def _remarks(runs: list[dict[str, Any]]) -> pd.DataFrame:
    """What each run's figures must be read with: a row for each `dataset`, `label` and `text`."""
    rows = []
    for run in runs:
        own = []
        if 0 < run.get("n_train", 0) < (run.get("n_train_official") or 0):
            own.append(
                "Trained on only {n_train:,} of its {n_train_official:,} expressions.".format(**run)
            )
        if run.get("departures"):
            own.append(f"Departures from the paper's settings: {', '.join(run['departures'])}.")
        for dataset, notes in [*run["notes"].items(), (run["dataset"], own)]:
            rows += [(dataset, run["label"], text) for text in notes]
    return pd.DataFrame(rows, columns=["dataset", "label", "text"], dtype=str)


def _joined(texts: pd.Series) -> str:
    return ", ".join(texts.unique())


def _settings(ours: pd.DataFrame, metrics: pd.DataFrame, remarks: pd.DataFrame) -> str:
    """The page that a table links to."""
    place = ["dataset", "split", "regions"]
    recall = metrics.query("metric == 'candidate_recall'").groupby(place).value.mean().round(1)
    sizes = ours.groupby(place, sort=False)[_COUNTS].first().join(recall).reset_index()
    sizes = sizes.replace({"regions": _REGIONS}).astype(object).fillna("")
    sizes.columns = [
        "Dataset",
        "Split",
        "Candidates",
        "Expressions",
        "Images",
        "Expressions of the official split",
        "Candidates' recall (%)",
    ]
    lines = ["## Settings and coverage", "", markdown(sizes), ""]
    for text, own in remarks.groupby("text", sort=False):
        rows = "" if set(own.label) >= set(ours.label) else f" ({'; '.join(own.label.unique())})"
        lines.append("- " + escape(f"{_joined(own.dataset.map(names.title))}{rows}: {text}"))
    return "\n".join(lines)


def _notes(name: str, ours: pd.DataFrame, remarks: pd.DataFrame) -> Iterator[str]:
    """Five at most, on the measured cells."""
    seeds = " or ".join(map(str, sorted(ours.seeds.unique())))
    check = f" \u2020 marks a pipeline check, on fewer than {LEAST_IMAGES} images."
    yield (
        f"Rows that are not marked as published are measured here, as means over seeds ({seeds} of "
        f"them). [The CSV]({name}.csv) and [the figure](../figures/{name}.png) have each seed, and "
        "95% intervals." + (check if any(ours.note) else "")
    )
    parts = dict.fromkeys("+".join(ours.features).split("+"))
    yield (
        "Our features: " + escape("; ".join(part + _FEATURES.get(part, "") for part in parts)) + "."
    )
    splits = ours.query("split != 'pooled' and n_official.notna()").drop_duplicates(
        ["dataset", "split"]
    )
    link = f"[Settings and coverage](settings/{name}.md) has all that departs from the paper."
    share = f"{splits.n.sum():,} of the official splits' {splits.n_official.sum():,}"
    yield f"Scored on {share} expressions. {link}" if len(splits) else link
    on_data = remarks.text[
        ~remarks.dataset.isin(names.ON_COCO) & ~remarks.text.str.startswith("Departures")
    ]
    if name == "nmtree_plus" and names.RELATIONS in set(ours.dataset):
        yield (
            "coco_relations is worded by the project that wrote NMTree+'s grammar, which lists 18 "
            "of test_wording's 26 new words. For people's words, read the RefCOCO columns."
        )
    elif len(on_data):
        yield escape(" ".join(on_data.unique()))
    if "val" in set(ours.split):
        google = " No epoch is chosen on val&#42;, the validation set of Google's split."
        yield "A run keeps the epoch that is best on val." + (
            google if name == "table2" or "refcocog_google" in set(ours.dataset) else ""
        )


def lay_out(name: str, values: pd.DataFrame, measurements: Measurements) -> Section:
    """One of the papers' tables, from `values` as `over_seeds` gives them.

    `measurements` add the runs' labels and notes, and intervals and counts if `values` lack them.
    """
    measurements = of_table(name, measurements)
    frame, remarks = _cells(name, values, measurements), _remarks(measurements.runs)
    ours, regions = frame[frame.n.notna()], dict(_REGIONS)
    if "gt_boxes" in set(ours.regions):
        regions["gt"] = "true boxes with true categories"
    if remarks.text[remarks.dataset.isin(names.ON_COCO)].str.contains("detr", case=False).any():
        regions["det"] = "the boxes of DETR, which was trained on these photos"
    notes = list(_notes(name, ours, remarks)) if len(ours) else []
    absent = [
        f"{_joined(own.method.map(methods.label))} on {_joined(own.dataset.map(names.title))}, "
        f"with {_joined(own.regions.map(_REGIONS))}: `{command}`"
        for command, own in frame.query("note == 'not run'").groupby("command", sort=False)
    ]
    if absent:
        notes.append(f"These are not run here. {'. '.join(absent)}")
    table = tabulated(TITLES[name], _blocks(name, frame, regions), notes, frame)
    if ours.empty:
        return table
    table = replace(table, settings=_settings(ours, measurements.metrics, remarks))
    return with_origin(table, measurements.read_from)


def with_origin(section: Section, folder: Path | None) -> Section:
    """If it was drawn from a folder of saved results, it says so."""
    if folder is None:
        return section
    origin = f"the saved {escape(folder.name)}/metrics.csv: nothing was trained here"
    text = f"{section.text}\n\nThese figures are redrawn from {origin}."
    return replace(section, text=text, read_from=folder)
