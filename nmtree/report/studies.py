"""Each table or figure of a study in one call. The notebooks take the same steps one by one."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from nmtree import methods
from nmtree.data import names
from nmtree.experiment import Measurements, Run, Study
from nmtree.experiment.measurements import holds_full_run
from nmtree.report import examples, verdicts
from nmtree.report.cells import over_seeds
from nmtree.report.curves import plot_curves
from nmtree.report.layouts import LAYOUTS, layout
from nmtree.report.markup import escape
from nmtree.report.section import Section, save_figure, save_table
from nmtree.report.summary import gather
from nmtree.report.tables import lay_out
from nmtree.report.words import plot_comp_shares, plot_wordclouds
from nmtree.runtime.files import work_dir
from nmtree.runtime.frames import read_csv

_RULE = "Examples are drawn at random with a fixed seed: successes first, then failures."
_PRIVATE = " They show a dataset's photos or words, so they are saved under `work/figures/`."


def _from_saved(section: Section, study: Study, file: str) -> Section:
    where = escape(
        Path(study.results.relative_to(study.results.parents[len(study.name.parts)]), file)
    )
    origin = f"These figures are redrawn from the saved {where}: nothing was trained here."
    return replace(section, text=f"{section.text}\n\n{origin}")


def _would_replace(study: Study, measurements: Measurements) -> bool:
    """Only a profile's full run replaces the results of one."""
    return bool(measurements.changes) and holds_full_run(study.results)


def _unsaved(section: Section, measurements: Measurements) -> Section:
    reason = f"the folder holds a full run, and this study has {'; '.join(measurements.changes)}"
    return replace(section, text=f"{section.text}\n\nNot saved: {escape(reason)}.")


def _figure_folder(study: Study, dataset: str = "") -> Path:
    if _would_replace(study, study.measurements()):
        return work_dir() / "figures" / study.name
    return study.figure_folder(dataset)


def _table(study: Study, name: str, measurements: Measurements) -> Section:
    own = layout(name).of(measurements)
    if not own.runs:
        own = layout(name).of(Measurements.load(study.results))
    section = lay_out(name, over_seeds(own.metrics), own)
    if own.read_from and own.runs:
        saved = (study.results / "tables" / f"{name}.{end}" for end in ("md", "csv", "tex"))
        if not all(map(Path.exists, saved)):
            save_table(section, name, study.results)
        return _from_saved(section, study, "metrics.csv")
    if own.runs and _would_replace(study, measurements):
        return _unsaved(section, measurements)
    return save_table(section, name, study.results)


def table(study: Study, name: str) -> Section:
    """Write `tables/NAME.csv`, `.md` and `.tex`: table1 to 3, cmn_table1 to 4, or nmtree_plus.

    If the study has no finished run for it, it is redrawn from the folder's `metrics.csv`.
    """
    return _table(study, name, study.measurements())


def claims(study: Study) -> Section:
    """Write `tables/claims.csv`, `.md` and `.tex`: a verdict on each claim that can be tested."""
    part = study.select([name for name in study.methods if name in verdicts.CLAIM_METHODS])
    found = verdicts.judge_claims(part.predictions(perturbed=True), part.assembly())
    if found.empty and (saved := study.results / "tables" / "claims.csv").exists():
        return _from_saved(verdicts.lay_out_claims(read_csv(saved)), study, "tables/claims.csv")
    if _would_replace(study, measurements := study.measurements()):
        return _unsaved(verdicts.lay_out_claims(found), measurements)
    return save_table(verdicts.lay_out_claims(found), "claims", study.results)


def write_metrics(study: Study) -> Section:
    """Write `metrics.csv` and `runs.json`. Only a full run replaces those of a full run."""
    measurements = study.measurements()
    if not measurements.runs and (study.results / "metrics.csv").exists():
        measurements = Measurements.load(study.results)
    elif _would_replace(study, measurements):
        return _unsaved(Section("`metrics.csv` stays.", frame=measurements.metrics), measurements)
    else:
        measurements.save(study.results)
    metrics = measurements.metrics
    text = f"`metrics.csv` has {len(metrics):,} measurements of {metrics.run.nunique()} runs."
    section = Section(text, frame=metrics)
    return _from_saved(section, study, "metrics.csv") if measurements.read_from else section


def write_report(study: Study) -> Section:
    """Write the metrics, the verdicts and every table, and gather them in `README.md`."""
    write_metrics(study)
    claims(study)
    measurements = study.measurements()
    for name in LAYOUTS:
        _table(study, name, measurements)
    return gather(study.results, study.plan.profile.name, study.plan.profile.description)


def learning_curves(study: Study) -> Section:
    """Write `figures/learning_curves.png`."""
    curves = study.curves()
    if curves.empty:
        return Section("Nothing was trained, so there are no learning curves.")
    text = "Means over seeds. Each run keeps its best epoch on validation."
    saved = save_figure(plot_curves(curves), "learning_curves", _figure_folder(study), text)
    return replace(saved, frame=curves)


def wordclouds(study: Study) -> Section:
    """Write `figures/wordclouds.png` and `comp_shares.png`, from each dataset's first run."""
    learned = [name for name in ("nmtree", "nmtree_plus") if name in study.methods]
    nodes = study.select(learned[:1], seeds=1).assembly()
    if nodes.empty:
        return Section("No run of this study has a learned assembly, so there are no word clouds.")
    nodes = nodes[nodes.run == nodes.groupby("dataset").run.transform("first")]
    counts = (
        nodes.groupby(["dataset", "module", "word"], sort=False).size().reset_index(name="nodes")
    )
    text = "A word's size is how often it became that module. Leaves and roots are always Single."
    paths = save_figure(plot_wordclouds(counts), "wordclouds", _figure_folder(study)).figures
    paths += save_figure(plot_comp_shares(counts), "comp_shares", _figure_folder(study)).figures
    return Section(text, paths, counts)


def showcase(runs: list[Run], method: str, dataset: str = "") -> Run | None:
    """A method's first run; on the dataset with the longest expressions, unless one is named."""
    own = [run for run in runs if run.method == method and run.variant in methods.MAIN_VARIANTS]
    own = [run for run in own if dataset in ("", run.dataset)]
    preference = {"nested_shapes": 0, "refcocog": 1, "shapes": 3}
    return min(own, key=lambda run: preference.get(run.dataset, 2), default=None)


def _drawn(run: Run, right: int, wrong: int, query: str = "regions != 'det'") -> list[int]:
    rows = run.predictions().query(query)
    if (rows.dataset == "refcocog").any():  # of a joint run's three, it has the longest expressions
        rows = rows[rows.dataset == "refcocog"]
    return examples.sample(
        rows if len(rows) else run.predictions(), right, wrong, run.images_with_pictures()
    )


def _of_nmtree(run: Run) -> Iterator[tuple[str, Figure]]:
    for number, i in enumerate(_drawn(run, 2, 1), 1):
        yield f"tree_{number}", run.example(i).figure()
    if comps := [each for each in map(run.example, _drawn(run, 12, 0)) if each.comp_nodes]:
        yield "comp", examples.plot_comp(comps[:3])
    rows = run.predictions()
    if "mask_either" in rows:
        for number, i in enumerate(examples.sample(rows[rows.regions == "det"], 1, 1), 1):
            yield f"det_{number}", run.example(i).figure()
        for number, i in enumerate(examples.sample(rows[rows.mask_either > 0], 1, 1), 1):
            yield f"mask_{number}", run.example(i, masks=True).figure()


def _of_plus(run: Run) -> Iterator[tuple[str, Figure]]:
    for number, example in enumerate(map(run.example, _drawn(run, 2, 1)), 1):
        yield f"plus_{number}", example.figure()
        if number == 1:
            yield "plus_top_down_1", example.figure(top_down=True)


def _of_cmn(run: Run) -> Iterator[tuple[str, Figure]]:
    if chosen := _drawn(run, 2, 1):
        yield "cmn", examples.plot_attentions([run.example(i) for i in chosen])


def _section(paths: list[Path], study: Study) -> Section:
    if not paths:
        return Section("This study has no finished run to draw these figures from.")
    return Section(_RULE if paths[0].is_relative_to(study.results) else _RULE + _PRIVATE, paths)


def qualitative(study: Study) -> Section:
    """Write `qualitative_*.png` and `.pdf`: NMTree's Figures 4 to 6 and 8 to 11, and CMN's."""
    paths, runs = [], study.runs()
    for method, draw in (("nmtree", _of_nmtree), ("nmtree_plus", _of_plus), ("cmn", _of_cmn)):
        if run := showcase(runs, method):
            folder = _figure_folder(study, run.dataset)
            for name, figure in draw(run):
                paths += save_figure(figure, f"qualitative_{name}", folder).figures
    return _section(paths, study)


def cmn_examples(study: Study, dataset: str) -> Section:
    """Write `cmn_DATASET.png`: subject, object and word attentions, as in CMN's Figures 4 to 6."""
    paths = []
    if run := showcase(study.runs(), "cmn", names.short(names.canonical(dataset))):
        for _, figure in _of_cmn(run):
            name = f"cmn_{Path(run.dataset).stem}"
            paths += save_figure(figure, name, _figure_folder(study, run.dataset)).figures
    return _section(paths, study)


def cmn_shapes(study: Study) -> Section:
    """Write `cmn_shapes.png`, CMN's Figure 3."""
    baseline, full = (showcase(study.runs(), method, "shapes") for method in ("cmn_loc", "cmn"))
    if baseline is None or full is None:
        return _section([], study)
    chosen = _drawn(full, 3, 1, "split == 'test'")
    figure = examples.plot_cell_scores(
        [*map(baseline.example, chosen)], [*map(full.example, chosen)]
    )
    return _section(save_figure(figure, "cmn_shapes", _figure_folder(study)).figures, study)
