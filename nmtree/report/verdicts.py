"""The papers' claims, each put to a paired test on predictions."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nmtree import methods
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.metrics import Comparison, compare, of_test
from nmtree.report.plots import WORDING
from nmtree.report.section import Section, tabulated
from nmtree.report.tables import published

RIVALS = WORDING["rivals"]
ASSEMBLY = "Verbs and prepositions go to Comp more than nouns and adjectives"
_DEFAULTS: dict[str, Any] = {"n": 1, "seed": 0, "correct": 0, "contexts": 0}
_DEFAULTS |= dict.fromkeys(["run", "regions", "features", "perturbation", "tag"], "")

type _Test = tuple[str, pd.DataFrame, pd.DataFrame]  # the claim, and both sides


def _completed(rows: pd.DataFrame) -> pd.DataFrame:
    lacking = {name: value for name, value in _DEFAULTS.items() if name not in rows}
    return rows.assign(**lacking).fillna(_DEFAULTS)


def paired_difference(predictions: pd.DataFrame, method: str, against: str) -> Comparison:
    """One method's accuracy less another's, on the same expressions.

    `predictions` are rows of `Study.predictions()` or `Study.score()`: for one dataset, and for
    each method one kind of regions. Seeds are paired if both methods have the same ones.
    """
    lacking = {"method", "dataset", "split", "image", "expression_id", "correct"} - set(predictions)
    if lacking:
        raise InputError(f"The rows lack the column {min(lacking)}. Study.score() makes such rows.")
    rows = _completed(predictions[predictions.method.isin([method, against])])
    if rows.dataset.nunique() > 1 or (rows.groupby("method").regions.nunique() > 1).any():
        raise InputError("Keep the predictions of one dataset and one kind of regions.")
    sides, asked = [], set()
    for name in method, against:
        own = rows[rows.method == name]
        if own.groupby("seed").run.nunique().max() != 1:
            raise InputError(f"The predictions must hold one run of {name} for each seed.")
        asked |= {tuple(sorted(map(str, ids))) for _, ids in own.groupby("seed").expression_id}
        sides.append(own)
    if len(asked) > 1:
        counts = " and ".join(f"{count:,}" for count in sorted(set(map(len, asked))))
        raise InputError(f"{method} and {against} need the same expressions; they have {counts}.")
    return compare(*sides)


def _tests(rows: pd.DataFrame, nodes: pd.DataFrame) -> Iterator[_Test]:
    """On one dataset and one kind of features. A side may be empty."""
    intact = rows[rows.perturbation == ""]
    for claim, (method, rival) in RIVALS.items():
        both = intact[intact.method.isin([method, rival])]
        both = both[both.groupby("seed").method.transform("nunique") == 2]
        yield claim, both[both.method == method], both[both.method == rival]

    # Figure 3 is a contrast: an assembler that always picks Comp does not bear it out.
    nodes = nodes.assign(correct=nodes.n * (nodes.get("module") == "Comp"))
    links, things = nodes.tag.str.match("VB|IN|TO"), nodes.tag.str.match("NN|JJ")
    yield ASSEMBLY, nodes[links], nodes[things]

    for (perturbation, method), own in rows.groupby(["perturbation", "method"]):
        if perturbation and (perturbation != "random_trees" or method.startswith("nmtree")):
            yield WORDING["perturbed"][perturbation], intact[intact.method == method], own

    generated = intact[intact.dataset.isin(["nested_shapes", names.RELATIONS])]
    for claim, method, column in WORDING["context_claims"]:
        own = generated[generated.method == method]
        own = own.assign(correct=own.get(column), n=1 if method == "cmn" else own.contexts)
        own = own[own.correct.notna() & (own.n > 0)]
        yield claim, own, own.assign(correct=0.9 * own.n)


def _tested(rows: pd.DataFrame) -> pd.DataFrame:
    """The methods' main forms on test splits, with true boxes where there are such."""
    rows = _completed(of_test(rows[rows.variant.isin(methods.MAIN_VARIANTS)]))
    distance = rows.regions.map({"gt_boxes": 0, "det": 2}).fillna(1)
    return rows[distance == distance.groupby([rows.dataset, rows.features]).transform("min")]


def _published_effects() -> pd.DataFrame:
    """By claim and dataset: the papers' difference on true boxes, as a mean over the test splits.

    The shapes are left out, since ours come from another generator.
    """
    figures = pd.concat(map(published, ("table1", "table2", "cmn_table3", "cmn_table4")))
    figures = of_test(figures.query("regions != 'det'"))
    cells = figures.pivot_table("value", ["dataset", "split", "features"], "method")
    effects = pd.DataFrame({claim: cells[a] - cells[b] for claim, (a, b) in RIVALS.items()})
    effects = effects.groupby("dataset").mean().reset_index()
    return effects.melt("dataset", var_name="claim", value_name="published")


def judge_claims(predictions: pd.DataFrame, assembly: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim that `Study.predictions(perturbed=True)` and `assembly()` can test.

    Methods meet only on the same features. A row with a column `n` stands for that many.
    """
    nodes, rows = _tested(assembly[assembly.method == "nmtree"]), []
    answers = _tested(predictions.reset_index(drop=True))
    for (dataset, features), own in answers.groupby(["dataset", "features"]):
        own_nodes = nodes.query("dataset == @dataset and features == @features")
        for claim, ours, theirs in _tests(own, own_nodes):
            if len(ours) and len(theirs):
                found = vars(compare(ours, theirs)).values()
                rows.append([claim, ours.method.iloc[0], dataset, features, *found])
    columns = ["claim", "method", "dataset", "features", *Comparison.__annotations__]
    frame = pd.DataFrame(rows, columns=columns).merge(_published_effects(), "left").round(6)
    # An interval that has zero in it may still rule out the published effect.
    frame["is_smaller"] = frame[["ci_high", "seed_high"]].max(axis=1) < frame.published
    is_ruled_out = frame.is_smaller & (frame.verdict == "cannot tell")
    frame.loc[is_ruled_out, "verdict"] = "smaller than published"
    return frame


def _signed(*values: float) -> str:
    return " to ".join(f"{value:+.1f}" for value in values if pd.notna(value))


def _row(test: Any) -> dict[str, str]:
    size = ", but smaller than published" * (test.is_smaller and test.verdict == "holds")
    return {
        "Dataset": names.title(test.dataset),
        "Method": methods.label(test.method),
        "Features": test.features,
        "Value": f"{test.value:.1f}",
        "Against": f"{test.against:.1f}",
        "Difference over images": _signed(test.ci_low, test.ci_high),
        "over seeds": _signed(test.seed_low, test.seed_high),
        "Published": _signed(test.published),
        "Verdict": test.verdict + size + " (one seed)" * (test.seeds == 1),
    }


def lay_out_claims(verdicts: pd.DataFrame) -> Section:
    """The table of what `judge_claims` found: a block for each claim."""
    groups = verdicts.groupby("claim", sort=False)
    blocks = {str(claim): pd.DataFrame(map(_row, own.itertuples())) for claim, own in groups}
    notes = WORDING["claim_notes"] if blocks else ["This study has no runs that could test one."]
    return tabulated("The papers' claims", blocks, notes, verdicts)
