"""The papers' tables as Markdown, each with what it must be read with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from nmtree import config, profiles
from nmtree.data import names, shapes
from nmtree.errors import unknown
from nmtree.experiment.evaluate import LEAST_IMAGES
from nmtree.experiment.runs import Run
from nmtree.experiment.study import Study
from nmtree.report import cells
from nmtree.report.section import Section, escape, grid, save_table
from nmtree.vision.features import is_cnn

_REGIONS = {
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
_FEATURES = {
    "layout": "the region's category and geometry, and no pixels; under true boxes the category "
    "is the true one, a help that the papers' models had only in part",
    "pixels": "the region's crop, shrunk to 10 x 10 pixels, and its geometry",
    "siglip": "the likeness of each crop to the words, by frozen SigLIP",
    "mattnet": "MAttNet's pool5 and fc7 files, and the region's geometry",
}
_NO_DEPARTURE = {"features", "threads", "all_photos", "scenes", "exact_comp", "appearance"}
_NO_DEPARTURE |= {"supervision", "candidates", "detector", "segmenter", "image_text"}


def _place(dataset: str, split: str) -> str:
    if dataset == "refcocog_google":
        return f"RefCOCOg {split}*"
    return f"{names.TITLES.get(dataset, dataset)} {split}"


def _cell(row: Any) -> str:
    if row.source == "published":
        return f"{row.value:.2f}"
    if row.note == "not run":
        return row.note
    spread = f" \u00b1{row.sd:.1f}" if row.seeds > 1 else ""
    if row.note:
        return f"{row.value:.1f}{spread} \u2020"
    digits = 2 if row.value > 99.5 else 1
    return f"{row.value:.{digits}f}{spread} ({row.ci_low:.1f}\u2013{row.ci_high:.1f})"


def _block(frame: pd.DataFrame, recall: pd.DataFrame) -> str:
    """One metric on one kind of regions."""
    ours = frame[(frame.source == "measured") & frame.value.notna()]
    order = {name: number for number, name in enumerate(names.NAMES)}
    places = dict.fromkeys(zip(frame.dataset, frame.split, strict=True))
    columns = sorted(places, key=lambda p: (order.get(p[0], 0), p[1] != "val", p[1] == "pooled", p))
    features = dict(zip(ours.label, ours.features, strict=True))
    rows: dict[tuple[str, ...], dict[tuple[str, str], str]] = defaultdict(dict)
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
    for row in recall.itertuples():
        if ("Images", "measured", "") in rows and (row.dataset, row.split) in columns:
            rows["Candidates' recall", "measured", ""][row.dataset, row.split] = f"{row.value:.1f}"
    header = ["", "Source", "Features", *(_place(*column) for column in columns)]
    return grid(header, ([*key, *(row.get(c, "") for c in columns)] for key, row in rows.items()))


def _blocks(frame: pd.DataFrame, runs: Sequence[Run]) -> Iterator[str]:
    """Datasets that the paper lacks come first, apart from the paper's."""
    recall = cells.measured(runs, ["candidate_recall"])
    in_paper = frame.dataset.isin(frame.dataset[frame.source == "published"])
    for part in (frame[~in_paper], frame[in_paper]):
        for regions, words in _REGIONS.items():
            for metric, title in _METRICS.items():
                if len(block := part[(part.regions == regions) & (part.metric == metric)]):
                    shown = recall[(recall.regions == regions) & (metric == "accuracy")]
                    yield f"**{title} (%), on {words}**\n\n{_block(block, shown)}"


def _departures(runs: Sequence[Run]) -> Iterator[str]:
    """Each setting that is not the paper's; for all runs at once where they share it."""
    found: dict[str, set[str]] = {}
    for run in runs:
        job = run.job
        values = config.changed(*job.settings, baseline=profiles.paper_values(job.method))
        unused = set(_NO_DEPARTURE)
        if not is_cnn(run.record["features"]):
            unused.add("photo_side")
        if not any(each["kind"] == "det" for each in run.evaluations.values()):
            unused.add("detector_side")
        if job.trains:
            name = cells.label(job.method, job.variant)
            shown = {f"{k} = {names.short(str(v))}" for k, v in values.items() if k not in unused}
            found.setdefault(name, set()).update(shown)
    shared = set.intersection(*found.values()) if found else set()
    if shared:
        yield f"Departures from the paper's settings: {', '.join(sorted(shared))}."
    further = defaultdict(list)
    for name, own in found.items():
        further[", ".join(sorted(own - shared))].append(name)
    for text, group in further.items():
        if text:
            yield f"Further departures of {'; '.join(group)}: {text}."


def _notes(frame: pd.DataFrame, runs: Sequence[Run]) -> Iterator[str]:
    ours = frame[(frame.source == "measured") & frame.value.notna()]
    if len(ours):
        seeds = int(ours.seeds.max())
        over = f"the mean of {seeds} seeds, \u00b1 their standard deviation" * (seeds > 1)
        yield (
            f"A measured figure is {over or 'from one seed'}. In brackets is the 95% interval of "
            "a bootstrap over images"
            + ", averaged over the seeds." * (seeds > 1)
            + "." * (seeds == 1)
        )
    if (ours.note != "").any():
        yield f"\u2020 A pipeline check: fewer than {LEAST_IMAGES} images, and so no interval."
    for name in dict.fromkeys(part for each in ours.features for part in each.split("+")):
        if is_cnn(name):
            yield (
                f"Features {name}: from a frozen network trained on ImageNet, with the region's "
                "geometry. The papers' backbones for photos were trained for detection."
            )
        elif name in _FEATURES:
            yield f"Features {name}: {_FEATURES[name]}."
    for record in {run.record["dataset"]: run.record for run in runs}.values():
        if 0 < record["n_train"] < (record["n_train_official"] or 0):
            yield (
                f"The {names.TITLES[record['dataset']]} columns were trained on only "
                f"{record['n_train']:,} of its {record['n_train_official']:,} training expressions."
            )
    said = defaultdict(list)
    for run in runs:
        for each in (run.record, *run.evaluations.values()):
            for note in each["notes"]:
                said[note].append(names.TITLES.get(each["dataset"], each["dataset"]))
    for note, where in said.items():
        shown = [name for name in dict.fromkeys(where) if name not in (names.JOINT, names.HELD_OUT)]
        yield f"{', '.join(shown) or 'Training'}: {note}"
    if ((ours.regions == "det") & ours.dataset.isin(names.REFER)).any():
        yield (
            "A detector trained on COCO train2017, as DETR is, has seen these evaluation photos; "
            "the paper's had not. The candidates' recall is the ceiling of any accuracy on them."
        )
    if "val" in set(ours.split[ours.dataset != "refcocog_google"]) and not runs[0].job.joint:
        yield "Each run keeps the epoch that is best on val, so only its test splits are unseen."
    if set(ours.method) & set(config.CMN):
        yield "CMN reads the same pruned words as NMTree; its paper keeps the determiners."
    if "cmn_parser" in set(ours.method):
        yield "parser+CMN takes its triplets from spaCy's parse; the paper used Stanford's parser."
    if "refcocog_google" in set(frame.dataset):
        yield "val* is the validation set of Google's split."
    yield from _departures(runs)


def _guessing(runs: Sequence[Run]) -> Iterator[str]:
    """What the baseline on `shapes` should be read against."""
    for run in runs[:1]:
        if run.job.dataset == "shapes":
            rate = shapes.guessing_rate(run.job.settings.data.scenes)
            yield f"Guessing among the cells that match the subject scores {rate:.2f} on test."


def table(study: Study, name: str) -> Section:
    """Write `tables/NAME.csv` and `.md`: table1 to 3, cmn_table1 to 4, or nmtree_plus."""
    if name not in cells.LAYOUTS:
        raise unknown("table", name, cells.LAYOUTS)
    layout = cells.LAYOUTS[name]
    runs = cells.runs_of(study, layout)
    frame = cells.cells(runs, layout)
    notes = [f"- {escape(note)}" for note in (*_guessing(runs), *_notes(frame, runs))]
    for command, absent in frame[frame.command != ""].groupby("command", sort=False):
        datasets = ", ".join(names.TITLES.get(d, d) for d in absent.dataset.unique())
        regions = " and ".join(_REGIONS[kind] for kind in absent.regions.unique())
        notes.append(f"- Not run: {datasets} on {regions}. To fill these cells: `{command}`")
    parts = [f"## {layout.title}", *_blocks(frame, runs), "\n".join(notes)]
    return save_table(study.results, name, "\n\n".join(parts), frame)
