"""A study's results folder: its predictions first, and everything else drawn from those."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment import Measurements, Study, run_notebook
from nmtree.files import read_csv, read_json, write_csv, write_text
from nmtree.report import tables, verdicts
from nmtree.report.plots import WORDING, plot_comp_shares, plot_wordclouds
from nmtree.report.section import NOT_SAVED, Section, escape, has_less, save_figure, save_table

_DRAWN = "word_counts.csv.xz", "training_photos.csv", "tables/**/*.*", "figures/*.*"


def _own_or_saved(study: Study, name: str = "", folder: Path | None = None) -> Measurements:
    """The study's finished runs, or one table's; if there are none, the saved ones."""

    def narrowed(found: Measurements) -> Measurements:
        return tables.of_table(name, found) if name else found

    own = narrowed(study.measurements())
    return own if own.runs else narrowed(Measurements.load(folder or study.results))


def collect(study: Study, table: str = "") -> Measurements:
    """Train the study's runs, or only those of one table, and return their measurements.

    If their data is missing, it returns the profile's saved results instead, and says so.
    """
    named = [name for name in study.datasets if not names.is_file(name)]
    others = tables.left_out(table, named) if table else set()
    if others & set(study.methods):
        study = study.select(methods=[name for name in study.methods if name not in others])
    if others & set(named):
        study = study.select(datasets=[name for name in study.datasets if name not in others])
    has_data = study.has_data()
    if has_data:
        study.train()
    found = _own_or_saved(study, table)
    if study.name.parent.name and not (found.runs or has_data or study.changes or study.weights):
        found = _own_or_saved(study, table, study.results.parent)
    if not found.runs:
        print("This study has no such runs, or lacks their data. No results of them are saved.")
    elif found.read_from:
        print(f"Nothing is trained: this uses the saved files in results/{found.read_from.name}.")
    return found


def _table(name: str, measurements: Measurements) -> Section:
    return tables.lay_out(name, tables.over_seeds(measurements.metrics), measurements)


def _claims(measurements: Measurements) -> Section:
    answers = pd.concat([measurements.predictions(), measurements.perturbed()])
    return verdicts.lay_out_claims(verdicts.judge_claims(answers, measurements.assembly()))


def table(study: Study, name: str) -> Section:
    """Write `tables/NAME.csv`, `.md` and `.tex`: table1 to 3, cmn_table1 to 4, or nmtree_plus.

    If the study has no finished run for it, it is redrawn from the folder's `metrics.csv`.
    """
    return save_table(_table(name, _own_or_saved(study, name)), name, study.results)


def claims(study: Study) -> Section:
    """Write `tables/claims.csv`, `.md` and `.tex`: a verdict on each claim that can be tested."""
    found, saved = _own_or_saved(study), study.results / "tables/claims.csv"
    if found.read_from and saved.exists():
        section = Section(saved.with_suffix(".md").read_text("utf-8"), frame=read_csv(saved))
        return section.drawn_from(found.read_from)
    return save_table(_claims(found), "claims", study.results)


def _is_whole(study: Study) -> bool:
    return not study.selected and len(study.runs()) == len(study.jobs()) > 0


def write_metrics(study: Study) -> Section:
    """Write the predictions, `metrics.csv` and `runs.json`.

    A finished study replaces what its folder holds; a selection does so only if it has no less.
    The tables and figures of the results that are replaced go with them.
    """
    found, folder = _own_or_saved(study), study.results
    text = f"`metrics.csv` has {len(found.metrics):,} measurements of {len(found.runs)} runs."
    section = Section(text, frame=found.metrics)
    if found.read_from:
        return section.drawn_from(folder)
    if not _is_whole(study) and has_less(found.metrics, folder / "metrics.csv"):
        return replace(section, text=NOT_SAVED)
    try:
        saved = Measurements.load(folder)
    except InputError:  # a damaged folder is written anew
        saved = Measurements.of([])
    is_same = saved.runs == found.runs and saved.metrics.equals(found.metrics)
    is_same &= study.selected or saved.changes == found.changes
    if not (is_same and len(list(folder.glob("[pa]*.csv.xz"))) == 3):
        (folder / "README.md").unlink(missing_ok=True)
        if any(run not in found.runs for run in saved.runs):
            newest = max((run.folder / "run.json").stat().st_mtime for run in found.finished)
            for path in [path for pattern in _DRAWN for path in folder.glob(pattern)]:
                if path.stat().st_mtime < newest:
                    path.unlink()
        found.save(folder, study.profile.name, study.profile.description)
    return section


def _redraw(folder: Path) -> Section:
    """Everything that follows from one folder's predictions."""
    saved, about = Measurements.load(folder, anew=True), read_json(folder / "runs.json")
    write_csv(saved.metrics, folder / "metrics.csv")
    for name in ("claims", *tables.TITLES):
        for path in folder.glob(f"tables/{name}.*"):
            path.unlink()
    save_table(_claims(saved), "claims", folder)
    return gather(folder, about["profile"], about["description"])


def write_report(study: Study) -> Section:
    """Write the metrics, the verdicts and every table, and gather them in `README.md`."""
    write_metrics(study)
    if _is_whole(study):
        return _redraw(study.results)
    claims(study)
    for name in tables.TITLES:
        table(study, name)
    return gather(study.results, study.profile.name, study.profile.description)


def redraw(results: str | Path) -> Section:
    """Remake every table, the word clouds and the scorecard from the predictions in `results`."""
    results = Path(results).expanduser()
    if (results / "metrics.csv").exists():
        raise InputError(f"{results} is one profile's folder. Name the folder that holds it.")
    folders = sorted(path.parent for path in results.rglob("predictions.csv.xz"))
    if not folders:
        raise InputError(f"No folder in {results} has a predictions.csv.xz to redraw from.")
    for folder in folders:
        for counts in map(read_csv, folder.glob("word_counts.csv.xz")):
            save_figure(plot_wordclouds(counts), "wordclouds", folder / "figures")
            save_figure(plot_comp_shares(counts), "comp_shares", folder / "figures")
        _redraw(folder)
    return scorecard(results)


def gather(results: str | Path, title: str, description: str = "") -> Section:
    """Write `README.md`: the tables that have a measured cell, and the figures."""
    folder = Path(results).expanduser()
    saved = Measurements.load(folder)
    parts = [
        f"# Results: {escape(title)}",
        f"{escape(description)} [metrics.csv](metrics.csv) has {len(saved.metrics):,} measurements "
        f"of {len(saved.runs)} runs. [The papers' claims](tables/claims.md) are tested on them.",
    ]
    if saved.changes:
        parts.append(
            f"**This is not the profile's full run.** It has {escape('; '.join(saved.changes))}."
        )
    absent = []
    others = {path.stem for path in folder.glob("tables/*.md")} - {"claims", *tables.TITLES}
    for name in *tables.TITLES, *sorted(others):
        path = folder / "tables" / f"{name}.md"
        if not path.exists():
            save_table(_table(name, replace(saved, read_from=None)), name, folder)
        if name in tables.TITLES and read_csv(path.with_suffix(".csv")).n.isna().all():
            absent.append(f"[{tables.TITLES[name]}](tables/{name}.md)")
        else:
            text = re.sub(r"\]\((?!\w+:)", "](tables/", path.read_text("utf-8").strip())
            parts.append(text.replace("tables/../", ""))
    if absent:
        parts.append(f"Not run here: {'; '.join(absent)}.")
    text = "\n\n".join(parts)
    for name, caption in WORDING["figures"].items():
        if (folder / "figures" / f"{name}.png").exists():
            parts += [f"## {caption}", f"![{caption}](figures/{name}.png)"]
    write_text(folder / "README.md", "\n\n".join(parts) + "\n")
    return Section(text)


def scorecard(results: str | Path) -> Section:
    """Write `README.md` and its plot in the folder that holds each profile's results."""
    folder = Path(results).expanduser().absolute()
    run_notebook("11_report", {"results": str(folder), "only_scorecard": True})
    text = re.sub(r"!\[.*", "", (folder / "README.md").read_text("utf-8"))
    return Section(text, list(folder.glob("scorecard.png")), read_csv(folder / "scorecard.csv"))
