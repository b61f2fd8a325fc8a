"""The released `report.NAME(study)` that draw figures, which the notebooks do without."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from nmtree.data import names
from nmtree.experiment import Run, Study
from nmtree.report import examples
from nmtree.report.curves import plot_curves
from nmtree.report.examples import draw_examples, showcase
from nmtree.report.saving import would_replace
from nmtree.report.section import Section, save_figure
from nmtree.report.words import plot_comp_shares, plot_wordclouds
from nmtree.runtime.files import work_dir

_RULE = "Examples are drawn at random with a fixed seed: successes first, then failures."
_PRIVATE = " They show a dataset's photos or words, so they are saved under `work/figures/`."


def _figure_folder(study: Study, dataset: str = "") -> Path:
    if would_replace(study, study.measurements()):
        return work_dir() / "figures" / study.name
    return study.figure_folder(dataset)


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


def _of_nmtree(run: Run) -> Iterator[tuple[str, Figure]]:
    drawn = {"tree": draw_examples(run, 2, 1)}
    if "mask_either" in run.predictions():
        drawn["det"] = draw_examples(run, 1, 1, "regions == 'det'", besides=drawn["tree"])
        drawn["mask"] = draw_examples(
            run, 1, 1, "mask_either > 0", True, drawn["tree"] + drawn["det"]
        )
    for name, own in drawn.items():
        for number, example in enumerate(own, 1):
            yield f"{name}_{number}", example.figure()
    if comps := [
        each for each in draw_examples(run, 12, 0, besides=drawn["tree"]) if each.comp_nodes
    ]:
        yield "comp", examples.plot_comp(comps[:3])


def _of_plus(run: Run) -> Iterator[tuple[str, Figure]]:
    for number, example in enumerate(draw_examples(run, 2, 1), 1):
        yield f"plus_{number}", example.figure()
        if number == 1:
            yield "plus_top_down_1", example.figure(top_down=True)


def _of_cmn(run: Run) -> Iterator[tuple[str, Figure]]:
    if chosen := draw_examples(run, 2, 1):
        yield "cmn", examples.plot_attentions(chosen)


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
    chosen = examples.sample(full.predictions().query("split == 'test'"), 3, 1)
    figure = examples.plot_cell_scores(
        [*map(baseline.example, chosen)], [*map(full.example, chosen)]
    )
    return _section(save_figure(figure, "cmn_shapes", _figure_folder(study)).figures, study)
