"""The table of how `nmtree.ground` does: its confidence, its rules, absent things and plurals."""

from collections.abc import Iterator

import pandas as pd

from nmtree.metrics import percentage
from nmtree.plus import exam, questions
from nmtree.plus.reliability import SURE, by_kind_of_data
from nmtree.report import markup
from nmtree.report.cells import with_interval
from nmtree.report.markup import Grid
from nmtree.report.section import Section

_TITLE = "nmtree.ground: confidence, absent things and plurals"
_REGIONS = {"det": "from pixels", "gt": "boxes and labels given", "gt_boxes": "boxes given"}
_NOTES = [
    "Questions are generated from annotations and captions, but for the expressions. In "
    "brackets is the 95% interval of a bootstrap over photos. A box is right at an IoU of 0.5, and "
    "a right box that is said to be not found is a miss.",
    "DETR has seen the RefCOCO photos, and not those of COCO val2017 or RefCOCOS. We read RefCOCOS "
    "while building the model, so its figures are development figures.",
    "Model-written expressions are coco_small's test split; the model learned from others by the "
    "same writer. The actions were labelled by people, for V-COCO, and worded by a template; "
    "theirs is a development figure.",
    "Generated relations are worded by the project that wrote the grammar. Garbled expressions are "
    "people's, with letters swapped or enciphered.",
    "An absent category is one that the annotations lack, and an absent other noun one from "
    "another photo's captions that this photo's lack; some of those are there all the same. A "
    "present one is in two captions, and may name a place. An anchor follows 'next to'. An absent "
    "attribute is purple or blue for an animal or a food, or a colour far from the one that a "
    "person gave to a thing that is alone of its kind. An absent rank lies past the last thing.",
    "With labels given, 'all of a kind' and 'both' are settled by the labels: random weights would "
    "score as well.",
]


def _cell(rows: pd.DataFrame, hits: pd.Series, **place: object) -> dict[str, object]:
    return place | percentage(rows.image, hits.astype(bool), pd.Series(1, rows.index))._asdict()


def _confidence(answers: pd.DataFrame) -> Iterator[dict[str, object]]:
    for group, rows in by_kind_of_data(answers).groupby("group", sort=False):
        place, is_sure = {"kind": group, "regions": "all"}, rows.confidence >= SURE
        yield _cell(rows, rows.right, metric="right", **place)
        yield _cell(rows, is_sure, metric="sure", **place)
        if is_sure.any():
            yield _cell(rows[is_sure], rows.right[is_sure], metric="right_if_sure", **place)


def _rules(answers: pd.DataFrame) -> Iterator[dict[str, object]]:
    asked = answers[answers.kind.isin(exam.WITH_ONE_ANSWER)]
    for (kind, data, regions), rows in asked.groupby(["kind", "data", "regions"]):
        place = {"kind": f"{kind}: {data}, {_REGIONS[str(regions)]}", "regions": regions}
        yield _cell(rows, rows.right, metric="with_rules", **place)
        yield _cell(rows, rows.without_rules, metric="without_rules", **place)
        if regions == "det" and "is_a_candidate" in rows:
            yield _cell(rows, rows.is_a_candidate, metric="candidate_recall", **place)


def _presence(answers: pd.DataFrame) -> Iterator[dict[str, object]]:
    asked = answers[(answers.regions == "det") & ~answers.kind.isin(questions.PLURALS)]
    if "data" in asked:
        asked = asked.assign(kind=asked.kind + ": " + asked.data)
    for kind, rows in asked.groupby("kind"):
        yield _cell(rows, ~rows.found, kind=kind, regions="det", metric="not_found")


def _plurals(answers: pd.DataFrame) -> Iterator[dict[str, object]]:
    asked = answers[answers.kind.isin(questions.PLURALS)]
    asked = pd.concat([asked, asked.assign(kind="every plural")], ignore_index=True)
    for (kind, regions), rows in asked.groupby(["kind", "regions"], sort=False):
        yield _cell(rows, rows.correct, kind=kind, regions=regions, metric="exact_set")


def _grid(title: str, cells: pd.DataFrame, by: str, columns: dict[str, str]) -> Grid:
    """A row for each kind, and a column for each of these values of `by`."""
    body = []
    for kind, own in cells[cells[by].isin(columns)].groupby("kind", sort=False):
        texts = {getattr(c, by): with_interval(f"{c.value:.1f}", c) for c in own.itertuples()}
        body.append([str(kind), *(texts.get(name, "") for name in columns), f"{own.n.max():,}"])
    return Grid(title, ["", *columns.values(), "Questions"], body)


def lay_out_probes(answers: pd.DataFrame) -> Section:
    """The table of what `nmtree.examine` or `Run.probe` returned."""
    of_the_whole = [*_confidence(answers), *_rules(answers)] if "confidence" in answers else []
    frame = pd.DataFrame([*of_the_whole, *_presence(answers), *_plurals(answers)]).round(3)
    sure = {
        "right": "Right",
        "sure": f"Confidence of {SURE} or more",
        "right_if_sure": "Of those, right",
    }
    rules = {"with_rules": "ground", "without_rules": "Its model alone"}
    rules["candidate_recall"] = "The target is a candidate"
    sets = {regions: words.capitalize() for regions, words in _REGIONS.items()}
    grids = [
        _grid("Confidence (%)", frame, "metric", sure),
        _grid("Right (%), with the rules and without", frame, "metric", rules),
        _grid(
            "Absent and present things, from pixels (%)",
            frame,
            "metric",
            {"not_found": "Said not found"},
        ),
        _grid("The exact set (%)", frame[frame.metric == "exact_set"], "regions", sets),
    ]
    grids = [grid for grid in grids if grid.rows]
    bullets = "\n".join(f"- {note}" for note in _NOTES)
    text = "\n\n".join([f"## {_TITLE}", *map(markup.markdown, grids), bullets])
    return Section(text, frame=frame, latex=markup.latex(_TITLE, grids, _NOTES))
