"""The table of how `nmtree.ground` does on absent things and on plurals."""

import pandas as pd

from nmtree.evaluation.statistics import percentage
from nmtree.report import markup
from nmtree.report.cells import with_interval
from nmtree.report.markup import Grid
from nmtree.report.section import Section

_TITLE = "nmtree.ground: absent things, and plurals"
_LABELS = {"gt": "given", "gt_boxes": "predicted"}
_NOTES = [
    "The questions are generated from the annotations of evaluation photos, but for those in a "
    "person's words. In brackets is the 95% interval of a bootstrap over photos.",
    "An absent category is one that the photo's annotations lack, drawn by how many photos have "
    "it. An absent anchor is such a category after 'next to'. An absent attribute is purple or "
    "blue for an animal or a food, or else a colour far from the one that a person gave to a thing "
    "that is alone of its kind.",
    "For a present thing, 'said not found' is a false alarm, and the best guess is right at an IoU "
    "of 0.5. DETR has seen these photos.",
]


def _cell(rows: pd.DataFrame, hits: pd.Series, metric: str) -> dict[str, object]:
    place = {"kind": rows.kind.iloc[0], "regions": rows.regions.iloc[0], "metric": metric}
    return place | percentage(rows.image, hits, pd.Series(1, rows.index))._asdict()


def _text(cells: pd.DataFrame, metric: str) -> str:
    for cell in cells[cells.metric == metric].itertuples():
        return with_interval(f"{cell.value:.1f}", cell)
    return ""


def lay_out_probes(answers: pd.DataFrame) -> Section:
    """The table of what `Run.probe` returned."""
    is_plural, cells = answers.regions != "det", []
    for _, rows in answers[~is_plural].groupby("kind"):
        cells.append(_cell(rows, ~rows.found, "not_found"))
        if rows.present.all():
            cells.append(_cell(rows, rows.correct, "accuracy"))
    plurals = pd.concat([answers[is_plural], answers[is_plural].assign(kind="every plural")])
    for _, rows in plurals.reset_index().groupby(["regions", "kind"], sort=False):
        cells.append(_cell(rows, rows.correct, "exact_set"))
    frame = pd.DataFrame(cells).round(3)
    presence = [
        [str(kind), _text(own, "not_found"), _text(own, "accuracy"), f"{own.n.iloc[0]:,}"]
        for kind, own in frame[frame.regions == "det"].groupby("kind")
    ]
    sets = [
        [str(kind), *(_text(own[own.regions == r], "exact_set") for r in _LABELS)]
        + [f"{own.n.iloc[0]:,}"]
        for kind, own in frame[frame.regions != "det"].groupby("kind", sort=False)
    ]
    labels = [f"Labels {word}" for word in _LABELS.values()]
    grids = [
        Grid("Without given boxes (%)", ["", "Said not found", "Right", "Questions"], presence),
        Grid("The exact set (%), on true boxes", ["", *labels, "Questions"], sets),
    ]
    bullets = "\n".join(f"- {note}" for note in _NOTES)
    text = "\n\n".join([f"## {_TITLE}", *map(markup.markdown, grids), bullets])
    return Section(text, frame=frame, latex=markup.latex(_TITLE, grids, _NOTES))
