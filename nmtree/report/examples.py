"""The papers' qualitative figures, on examples that a seeded rule draws."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nmtree.data import names
from nmtree.experiment.runs import Run
from nmtree.experiment.study import Study
from nmtree.report import explanations
from nmtree.report.cells import LABELS
from nmtree.report.gallery import Gallery
from nmtree.report.section import Section
from nmtree.report.style import save_both

_RULE = "Examples are drawn at random with a fixed seed: successes first, then failures."
_PRIVATE = " They show a dataset's photos or words, so they are saved under `work/figures/`."


def _title(gallery: Gallery, row: int) -> str:
    outcome = "right" if gallery.rows.correct[row] else "wrong"
    return f"{LABELS[gallery.run.job.method]}, {outcome}: {gallery.rows.expression[row]}"


def _first(study: Study, method: str, dataset: str = "") -> Run | None:
    """On the dataset with the longest expressions, unless one is named."""
    runs = [run for run in study._runs_of(method) if not names.is_prepared(run.job.dataset)]
    runs = [run for run in runs if dataset in ("", run.record["dataset"])]
    preference = {"nested_shapes": 0, "refcocog": 1, "shapes": 3}
    return min(runs, key=lambda run: preference.get(run.record["dataset"], 2), default=None)


def _section(text: str, paths: list[Path], study: Study) -> Section:
    if not paths:
        return Section("This study has no finished run to draw these figures from.")
    return Section(text + _PRIVATE * (not paths[0].is_relative_to(study.results)), paths)


def _trees(
    gallery: Gallery, name: str, rows: list[int], **how: bool
) -> Iterator[tuple[str, Figure]]:
    for number, row in enumerate(rows, 1):
        view = gallery.view(row, how.get("masks", False))
        title, belief = _title(gallery, row), how.get("belief", False)
        yield f"{name}_{number}", explanations.tree(gallery.trace(row), view, title, belief=belief)


def _of_nmtree(study: Study, gallery: Gallery) -> Iterator[tuple[str, Figure]]:
    yield from _trees(gallery, "tree", gallery.sample(2, 1))
    comps = []
    for row in gallery.sample(30, 0):
        trace = gallery.trace(row)
        if nodes := [n for n, node in enumerate(trace.nodes) if node.module == "Comp"]:
            comps.append((trace, gallery.view(row), nodes[0]))
        if len(comps) == 3:
            break
    if comps:
        yield "comp", explanations.inside_comp(comps)
    if gallery.run.table(gallery.dataset, "det") is not None:
        detected = Gallery(study, gallery.run, "det")
        yield from _trees(detected, "det", detected.sample(1, 1))
        masked = [bool(detected.scene(row).regions.masks) for row in detected.rows.index]
        rows = detected.sample(1, 1, (detected.rows.mask_either > 0) & np.array(masked))
        yield from _trees(detected, "mask", rows, masks=True)


def _of_plus(_study: Study, gallery: Gallery) -> Iterator[tuple[str, Figure]]:
    rows = gallery.sample(2, 1)
    yield from _trees(gallery, "plus", rows)
    yield from _trees(gallery, "plus_top_down", rows[:1], belief=True)


def _of_cmn(_study: Study, gallery: Gallery) -> Iterator[tuple[str, Figure]]:
    if rows := gallery.sample(2, 1):
        examples = [(gallery.trace(row), gallery.view(row), _title(gallery, row)) for row in rows]
        yield "cmn", explanations.attentions(examples)


def qualitative(study: Study) -> Section:
    """Write `qualitative_*.png` and `.pdf`: NMTree's Figures 4 to 6 and 8 to 11, and CMN's."""
    paths = []
    for method, draw in (("nmtree", _of_nmtree), ("nmtree_plus", _of_plus), ("cmn", _of_cmn)):
        if run := _first(study, method):
            gallery = Gallery(study, run, dataset="refcocog" * run.job.joint)
            for name, figure in draw(study, gallery):
                paths.append(save_both(figure, gallery.folder, f"qualitative_{name}"))
    return _section(_RULE, paths, study)


def cmn_examples(study: Study, dataset: str) -> Section:
    """Write `cmn_DATASET.png`: subject, object and word attentions, as in CMN's Figures 4 to 6."""
    paths = []
    if run := _first(study, "cmn", names.canonical(dataset)):
        gallery = Gallery(study, run)
        for _, figure in _of_cmn(study, gallery):
            paths.append(save_both(figure, gallery.folder, f"cmn_{Path(gallery.dataset).stem}"))
    return _section(_RULE, paths, study)


def cmn_shapes(study: Study) -> Section:
    """Write `cmn_shapes.png`, CMN's Figure 3."""
    runs = [_first(study, method, "shapes") for method in ("cmn_loc", "cmn")]
    if runs[0] is None or runs[1] is None:
        return _section(_RULE, [], study)
    baseline, full = Gallery(study, runs[0]), Gallery(study, runs[1])
    rows = full.sample(3, 1, full.rows.split == "test")
    figure = explanations.cell_scores(
        [(baseline.trace(r), full.trace(r), full.view(r)) for r in rows]
    )
    return _section(_RULE, [save_both(figure, full.folder, "cmn_shapes")], study)
