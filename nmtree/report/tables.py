"""The papers' tables: our cells in their rows and columns, with the published ones beneath."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nmtree import methods
from nmtree.data import names
from nmtree.errors import InputError, unknown
from nmtree.experiment.measurements import Measurements
from nmtree.metrics import LEAST_IMAGES
from nmtree.report.plots import REGIONS, WORDING
from nmtree.report.section import Section, escape, markdown, tabulated

TITLES = WORDING["titles"]
_PLACE = ["regions", "metric", "dataset", "split"]
_CELL = ["method", "variant", "features", *_PLACE]
_COUNTS = ["n", "n_images", "n_official"]
_FRAME = [
    "label", "source", *_CELL, "value", "sd", "seeds", "by_seed", "ci_low", "ci_high", *_COUNTS,
    "note", "command",
]  # fmt: skip


def published(name: str) -> pd.DataFrame:
    """The paper's own figures for one of the tables, a row for each, in the paper's order."""
    if name not in TITLES:
        raise unknown("table", name, TITLES)
    if name == "nmtree_plus":
        return published("table1").query("method == 'nmtree'").reset_index(drop=True)
    frame = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    return frame[frame.pop("table") == name].reset_index(drop=True)


def _methods(name: str) -> list[str]:
    return [*published(name).method, *WORDING["further_rows"].get(name, [])]


def left_out(name: str, datasets: Iterable[str]) -> set[str]:
    """The built-in methods, and those of `datasets`, that have no place in a table."""
    others = {"shapes", "visual_genome", "visual7w"}
    if name.startswith("cmn"):  # each of its tables is of one dataset
        others = set(datasets) - set(published(name).dataset)
    return {*methods.BUILT_IN, "siglip", *others} - set(_methods(name))


def of_table(name: str, measurements: Measurements) -> Measurements:
    """The runs that a table shows, which differ only in what it compares."""

    def belongs(run: dict[str, Any]) -> bool:
        if run.get("backbone"):
            return name == "table2"
        if run.get("variant") == methods.ASIDE:
            return False
        dataset, is_plus = run["dataset"], run["method"] == "nmtree_plus"
        if name == "nmtree_plus":
            return is_plus or (dataset not in names.REFER and name in rows.method.values)
        # Runs on NMTree+'s larger training set are rows of its own table.
        return dataset not in names.JOINTS or (dataset == names.JOINT_PEOPLE and not is_plus)

    rows = measurements.metrics
    runs = [run["name"] for run in measurements.runs if belongs(run)]
    is_out = rows[["method", "dataset"]].isin(left_out(name, rows.dataset)).any(axis=1)
    return measurements.only(rows.run.isin(runs) & ~is_out)


def over_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """From a `value` for each run and cell, to each cell's mean `value`, `sd` and `seeds`."""
    values = rows.groupby(_CELL, sort=False, as_index=False).value
    return values.agg(value="mean", sd="std", seeds="size", by_seed=_listed)


def _listed(values: pd.Series) -> str:
    return " ".join(values.map("{:.2f}".format))


def _cells(name: str, values: pd.DataFrame, measurements: Measurements) -> pd.DataFrame:
    """A row for each cell: ours in the paper's order, then those not run, then the published."""
    lacking = {*_CELL, "value", "sd", "seeds"} - set(values)
    if lacking:
        raise InputError(f"The table's values lack the column {min(lacking)!r}.")
    theirs, rows = published(name).assign(source="published"), measurements.metrics
    rows = rows.assign(label=rows.run.map({run["name"]: run["label"] for run in measurements.runs}))
    cells = rows[rows.metric.isin(theirs.metric)].groupby(_CELL)
    known = cells[["label", *_COUNTS]].first().join(cells[["ci_low", "ci_high"]].mean())
    values = values.astype(dict.fromkeys(_CELL, str))  # an empty frame may have other types
    ours = values.merge(known, on=_CELL, suffixes=("", "_measured"))
    ours["note"] = ours.n_images.lt(LEAST_IMAGES).map({True: "pipeline check", False: ""})
    ours["order"] = ours.method.map({method: n for n, method in enumerate(_methods(name))})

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

    ours = ours.sort_values(["order", "features"], ascending=[True, False])  # VGG's row is first
    frame = pd.concat([ours, absent, theirs])
    frame = frame.reset_index().reindex(columns=_FRAME).round(6)
    frame = frame.fillna({"source": "measured", "features": "", "note": "", "command": ""})
    return frame.astype(dict.fromkeys(["seeds", *_COUNTS], "Int64"))


def _command(*names: str) -> str:
    return next(filter(None, map(WORDING["commands"].get, names)), "./run_all.sh layout --data DIR")


def _in_print(cell: Any) -> dict[str, str]:
    is_published = cell.source == "published"
    digits = 2 if is_published or cell.value > 99.5 else 1
    column = f"{names.title(cell.dataset)} {cell.split}".replace(" (google) val", " val*")
    return {
        "Method": cell.label + " (published)" * is_published,
        "Features": cell.features,
        "column": WORDING["pair_metrics"].get(cell.metric, column),
        "figure": f"{cell.value:.{digits}f}" + " \u2020" * bool(cell.note),
        "measure": WORDING["mask_metrics"].get(cell.metric, "Accuracy"),
    }


def _blocks(name: str, frame: pd.DataFrame, regions: dict[str, str]) -> dict[str, pd.DataFrame]:
    """The paper's columns, in a block for each kind of regions; then any other datasets.

    A block of published figures alone is shown only if none of the paper's cells is measured.
    """
    # On drawn shapes the detector finds each true box exactly, so accuracy is the same.
    shown = frame.query("dataset != 'nested_shapes' or regions != 'det' or metric != 'accuracy'")
    shown = shown.query("value.notna() and split != 'pooled'")
    shown = shown.join(pd.DataFrame(map(_in_print, shown.itertuples()), shown.index))
    theirs, on = shown.query("source == 'published'"), shown.regions.map(regions)
    shown["is_other"] = is_other = ~shown.dataset.isin(theirs.dataset)
    shown["heading"] = shown.measure + " (%), on " + on
    if name == "table1" and on[is_other].nunique() > 1:  # it has four blocks at most
        shown.loc[is_other, "column"] += ", " + on
        shown.loc[is_other, "heading"] = "Accuracy (%)"
    shown.loc[is_other, "heading"] += ": data that the paper's table lacks"
    shown = shown[is_other | shown.split.isin(theirs.split)]
    shown = shown.sort_values(["source", "is_other", "regions"], ascending=[True, True, False])
    blocks, rows = {}, ["Method", "Features"]
    for heading, own in shown.groupby("heading", sort=False):
        if own.n.count() or not shown.n[~shown.is_other].count():
            columns = (own if own.is_other.any() else theirs).column.drop_duplicates(keep="last")
            table = own.pivot_table("figure", rows, "column", "first").reindex(columns=columns)
            blocks[str(heading)] = own[rows].drop_duplicates().join(table, rows).fillna("\u2013")
    return blocks


def _remarks(runs: list[dict[str, Any]]) -> Iterator[tuple[str, str, str]]:
    """What each run's figures must be read with: the dataset, the run's label, and a sentence."""
    for run in runs:
        for dataset, notes in run["notes"].items():
            yield from ((dataset, run["label"], text) for text in notes)
        own = run["dataset"], run["label"]
        used, official = run.get("n_train", 0), run.get("n_train_official") or 0
        if 0 < used < official:
            yield *own, f"Trained on only {used:,} of its {official:,} expressions."
        if run.get("departures"):
            yield *own, f"Departures from the paper's settings: {', '.join(run['departures'])}."


def _joined(texts: pd.Series) -> str:
    return ", ".join(texts.unique())


def _settings(splits: pd.DataFrame, metrics: pd.DataFrame, remarks: pd.DataFrame) -> str:
    """The page that a table links to."""
    place = ["dataset", "split", "regions"]
    recall = metrics.query("metric == 'candidate_recall'").groupby(place).value.mean().round(1)
    sizes = splits.drop_duplicates(place)[[*place, *_COUNTS]].join(recall, place)
    sizes = sizes.replace({"regions": REGIONS}).astype(object).fillna("")
    lines = [
        "## Settings and coverage",
        "",
        markdown(sizes.rename(columns=WORDING["coverage"])),
        "",
    ]
    for text, own in remarks.groupby("text", sort=False):
        rows = "" if set(own.label) >= set(splits.label) else f" ({'; '.join(own.label.unique())})"
        lines.append("- " + escape(f"{_joined(own.dataset.map(names.title))}{rows}: {text}"))
    return "\n".join(lines)


def _notes(name: str, ours: pd.DataFrame, remarks: pd.DataFrame) -> Iterator[str]:
    """Five at most, on the measured cells."""
    seeds = " or ".join(map(str, sorted(ours.seeds.unique())))
    check = f" \u2020 marks a pipeline check, on fewer than {LEAST_IMAGES} images." * any(ours.note)
    yield (
        f"Rows that are not marked as published are measured here, as means over seeds ({seeds} of "
        f"them). [The CSV]({name}.csv) and [the figure](../figures/{name}.png) have each seed, and "
        f"95% intervals.{check}"
    )
    parts = dict.fromkeys("+".join(ours.features).split("+"))
    meanings = (f"{part}, {WORDING['features'].get(part, '')}".strip(", ") for part in parts)
    yield f"Our features: {escape('; '.join(meanings))}."
    n, official = ours.groupby(["dataset", "split"])[["n", "n_official"]].first().dropna().sum()
    share = f"Scored on {n:,} of the official splits' {official:,} expressions. " * bool(n)
    yield f"{share}[Settings and coverage](settings/{name}.md) has all that departs from the paper."
    on_data = remarks.text[~remarks.dataset.isin(names.ON_COCO)]
    on_data = on_data[~on_data.str.startswith("Departures")]
    if name == "nmtree_plus" and names.RELATIONS in ours.dataset.values:
        yield (
            "coco_relations is worded by the project that wrote NMTree+'s grammar, which lists 18 "
            "of test_wording's 26 new words. For people's words, read the RefCOCO columns."
        )
    elif len(on_data):
        yield escape(" ".join(on_data.unique()))
    if "val" in ours.split.values:
        google = " No epoch is chosen on val&#42;, the validation set of Google's split."
        has_google = name == "table2" or "refcocog_google" in ours.dataset.values
        yield "A run keeps the epoch that is best on val." + google * has_google


def lay_out(name: str, values: pd.DataFrame, measurements: Measurements) -> Section:
    """One of the papers' tables, from `values` as `over_seeds` gives them.

    `measurements` add the runs' labels and notes, the counts, and the mean of the seeds' intervals.
    """
    measurements = of_table(name, measurements)
    frame, regions = _cells(name, values, measurements), dict(REGIONS)
    ours = frame.query("n.notna() and split != 'pooled'")
    rows = _remarks(measurements.runs)
    remarks = pd.DataFrame(rows, columns=["dataset", "label", "text"], dtype=str)
    if "gt_boxes" in ours.regions.values:
        regions["gt"] = "true boxes with true categories"
    if remarks.text[remarks.dataset.isin(names.ON_COCO)].str.contains("(?i)detr").any():
        regions["det"] = "the boxes of DETR, which was trained on these photos"
    notes = list(_notes(name, ours, remarks)) if len(ours) else []
    absent = [
        f"{_joined(own.method.map(methods.label))} on {_joined(own.dataset.map(names.title))}, "
        f"with {_joined(own.regions.map(REGIONS))}: `{command}`"
        for command, own in frame.query("note == 'not run'").groupby("command", sort=False)
    ]
    if absent:
        notes.append(f"These are not run here. {'. '.join(absent)}")
    table = tabulated(TITLES[name], _blocks(name, frame, regions), notes, frame)
    if ours.empty:
        return table
    table = replace(table, settings=_settings(ours, measurements.metrics, remarks))
    return table.drawn_from(measurements.read_from)
