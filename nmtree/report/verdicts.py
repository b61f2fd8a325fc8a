"""The papers' claims, each put to a paired test on predictions."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nmtree import methods
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.metrics import LEAST_IMAGES, Comparison, compare
from nmtree.report import markup
from nmtree.report.layouts import published
from nmtree.report.markup import Grid
from nmtree.report.section import Section

CLAIM_METHODS = ("chain", "nmtree_rule", "nmtree", *methods.OURS, "cmn", "cmn_loc", "cmn_parser")
_BINS = {"words": (0, 2, 5, 9, np.inf), "depth": (0, 2, 4, 8, np.inf)}
RIVALS = {  # a claim: its method, and the rival that it beats
    "The tree beats the chain": ("nmtree", "chain"),
    "Learned assembly beats the rule": ("nmtree", "nmtree_rule"),
    "NMTree beats CMN": ("nmtree", "cmn"),
    "CMN's relation beats localization alone": ("cmn", "cmn_loc"),
    "CMN's attention beats the parser": ("cmn", "cmn_parser"),
}
_BY_SUBSET = ("chain", "nmtree_rule")
ASSEMBLY = "Verbs and prepositions go to Comp more than nouns and adjectives"
SMALLER = "smaller than published"
_PERTURBED = {
    "shuffled_words": "Word order matters",
    "random_trees": "The parse matters",
    "no_expression": "The expression matters",
}
_TRUE = 0.9  # the share of contexts found at which we call explanations true
_METHOD = f"""\
Each claim compares a value with a rival's, or with a threshold, on the same test expressions (val
where there are none) and true boxes.
It **holds** if the 95% interval of the difference lies above zero and **fails** if it
lies below. If it has zero in it but lies below the paper's difference on those splits, the effect
is **{SMALLER}**. Otherwise, or under {LEAST_IMAGES} images, we **cannot tell**.
One interval comes from a bootstrap over images. Where there are several seeds a second comes from a
paired t-test over them, and the two must agree. A verdict from one seed is on those very runs.
The intervals are not corrected for the number of claims.
Perturbed expressions are given to the model that was trained on intact ones."""
_ON_ASSEMBLY = """\
For Figure 3, the value is the share of verbs and prepositions that go to Comp, against that of
nouns and adjectives. On every dataset each inner node counts alone, with spaCy's tag, so the "left"
of "to the left of" is a noun."""
_EXPLANATIONS = f"""\
An explanation is true where the node of a context's noun puts its top score on the object that the
generator meant: after the top-down pass where a model has one, and for CMN its one object against
the first context. NMTree has no such pass, and bottom-up "a triangle" fits several objects, so it
cannot come near the threshold of {100 * _TRUE:.0f}: read it against a row without the pass."""

type _BySeed = dict[int, pd.DataFrame]


class _Finding(NamedTuple):
    claim: str
    method: str
    comparison: Comparison
    subset: str = "all"


def _by_seed(rows: pd.DataFrame) -> _BySeed:
    """Each seed's first run, on its first kind of regions."""
    found = {}
    for seed in rows.seed.unique():
        own = rows[rows.seed == seed]
        for column in {"run", "regions"} & set(own):
            own = own[own[column] == own[column].iloc[0]]
        found[int(seed)] = own
    return found


def _paired(ours: _BySeed, theirs: _BySeed, inside: np.ndarray | slice = slice(None)) -> Comparison:
    seeds = sorted(set(ours) & set(theirs))
    first, second = ([side[seed].correct[inside] for seed in seeds] for side in (ours, theirs))
    return compare(ours[seeds[0]].image[inside], first, second)


def paired_difference(predictions: pd.DataFrame, method: str, against: str) -> Comparison:
    """One method's accuracy less another's, on the same expressions.

    `predictions` are rows of `Study.predictions()` or `Study.score()`: for one dataset, and for
    each method one kind of regions. Seeds are paired if both methods have the same ones.
    """
    needed = {"method", "dataset", "split", "image", "expression_id", "correct"}
    if lacking := sorted(needed - set(predictions)):
        raise InputError(f"The rows lack the column {lacking[0]}. Study.score() makes such rows.")
    rows = predictions[predictions.method.isin([method, against])]
    rows = rows.assign(**{name: 0 for name in ("seed", "run", "regions") if name not in rows})
    if rows.dataset.nunique() > 1 or (rows.groupby("method").regions.nunique() > 1).any():
        raise InputError("Keep the predictions of one dataset and one kind of regions.")
    sides = []
    for name in (method, against):
        own = rows[rows.method == name].astype({"image": str, "expression_id": str})
        if own.empty or own.groupby("seed").run.nunique().max() > 1:
            raise InputError(f"The predictions must hold one run of {name} for each seed.")
        sides.append(_by_seed(own.sort_values(["split", "image", "expression_id"], kind="stable")))
    runs = [run for side in sides for run in side.values()]
    if len({tuple(run.expression_id) for run in runs}) != 1:
        counts = " and ".join(f"{count:,}" for count in sorted({len(run) for run in runs}))
        raise InputError(f"{method} and {against} need the same expressions; they have {counts}.")
    ours, theirs = ([side[seed].correct for seed in sorted(side)] for side in sides)
    return compare(runs[0].image, ours, theirs, paired=set(sides[0]) == set(sides[1]))


def _subsets(rows: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    yield "all", np.ones(len(rows), bool)
    for column, edges in _BINS.items():
        for low, high in zip(edges, edges[1:], strict=False):
            if (inside := rows[column].between(low + 1, high).to_numpy()).any():
                span = f"{low + 1}+" if high == np.inf else f"{low + 1}\u2013{high}"
                yield f"{column} {span}", inside


def _on_rivals(intact: dict[str, _BySeed]) -> Iterator[_Finding]:
    for claim, (method, rival) in RIVALS.items():
        if seeds := sorted(set(intact[method]) & set(intact[rival])):
            subsets = list(_subsets(intact[method][seeds[0]]))
            for subset, inside in subsets if rival in _BY_SUBSET else subsets[:1]:
                comparison = _paired(intact[method], intact[rival], inside)
                yield _Finding(claim, method, comparison, subset)


def _published_effects() -> dict[tuple[str, str], float]:
    """By claim and dataset: the papers' difference on true boxes, as a mean over the test splits.

    The shapes are left out, since ours come from another generator.
    """
    tables = ("table1", "table2", "cmn_table3", "cmn_table4")
    figures = pd.concat(map(published, tables)).query("regions != 'det'")
    figures = figures[(figures.split != "val") | (figures.dataset == "refcocog_google")]
    cells = figures.pivot_table("value", ["dataset", "split", "features"], "method")
    return {
        (claim, str(dataset)): effect
        for claim, (method, rival) in RIVALS.items()
        for dataset, effect in (cells[method] - cells[rival])
        .dropna()
        .groupby("dataset")
        .mean()
        .items()
    }


def against_published(verdicts: pd.DataFrame) -> pd.DataFrame:
    """An interval that has zero in it may still rule out the published effect."""
    effects, keys = _published_effects(), zip(verdicts.claim, verdicts.dataset, strict=True)
    effect = pd.Series([effects.get(key, np.nan) for key in keys], verdicts.index, float)
    effect = effect.where(verdicts.subset == "all").round(2)
    is_smaller = verdicts[["ci_high", "seed_high"]].astype(float).max(axis=1) < effect
    verdict = verdicts.verdict.mask(is_smaller & (verdicts.verdict == "cannot tell"), SMALLER)
    return verdicts.assign(verdict=verdict, published=effect, is_smaller=is_smaller)


def in_words(verdict: Any) -> str:
    """A row's verdict, with what qualifies it."""
    size = f", but {SMALLER}" if verdict.is_smaller and verdict.verdict == "holds" else ""
    return f"{verdict.verdict}{size}" + (" (one seed)" if verdict.seeds == 1 else "")


def _on_assembly(nodes: list[pd.DataFrame]) -> Iterator[_Finding]:
    """Figure 3 is a contrast: an assembler that always picks Comp does not bear it out."""
    images, tags = nodes[0].image, nodes[0].tag.str
    things, links = (tags.startswith(t).to_numpy() for t in (("NN", "JJ"), ("VB", "IN", "TO")))
    is_comp = np.array([each.module == "Comp" for each in nodes])

    def share_among(words: np.ndarray) -> np.ndarray:
        """For each seed and node. Over any draw of images, its mean is nearly the words' share."""
        share = is_comp[:, words].mean(1, keepdims=True)
        return share + words * (is_comp - share) / words.mean()

    if things.any() and links.any():
        yield _Finding(ASSEMBLY, "nmtree", compare(images, share_among(links), share_among(things)))


def _on_perturbations(rows: pd.DataFrame, intact: dict[str, _BySeed]) -> Iterator[_Finding]:
    for perturbation, claim in _PERTURBED.items():
        damaged = rows[rows.perturbation == perturbation]
        for method in CLAIM_METHODS:
            theirs = _by_seed(damaged[damaged.method == method])
            if theirs and (perturbation != "random_trees" or method.startswith("nmtree")):
                yield _Finding(claim, method, _paired(intact[method], theirs))


def _with_contexts(rows: pd.DataFrame, column: str) -> pd.Series:
    return rows[column].notna() & ((rows.contexts > 0) if column.startswith("contexts") else True)


def _on_explanations(intact: dict[str, _BySeed]) -> Iterator[_Finding]:
    claim = "Explanations are true"
    for method, column, words in (
        ("nmtree", "contexts_found", claim),
        *((ours, "contexts_found", claim) for ours in methods.OURS),
        *(
            (ours, "contexts_bottom_up", f"{claim} without the top-down pass")
            for ours in methods.OURS
        ),
        ("cmn", "object_correct", claim),
    ):
        seeds = list(intact[method].values())
        if seeds and column in seeds[0] and (known := _with_contexts(seeds[0], column)).any():
            counts = np.ones(known.sum()) if method == "cmn" else seeds[0].contexts[known]
            found = [rows[column][known.to_numpy()] for rows in seeds]
            threshold = [_TRUE * counts] * len(seeds)
            yield _Finding(words, method, compare(seeds[0].image[known], found, threshold, counts))


def _tested(rows: pd.DataFrame, dataset: str) -> pd.DataFrame:
    """The main forms of the methods, on the dataset's test splits if it has any."""
    rows = rows[(rows.dataset == dataset) & rows.variant.isin(methods.MAIN_VARIANTS)]
    test = rows.split.isin(["test", "testA", "testB"])
    return rows[test] if test.any() else rows


def judge_claims(predictions: pd.DataFrame, assembly: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim that `Study.predictions(perturbed=True)` and `assembly()` can test."""
    if "perturbation" not in predictions:
        predictions = predictions.assign(perturbation="")
    rows = []
    for dataset in predictions.dataset.unique():
        own, nodes = _tested(predictions, dataset), _tested(assembly, dataset)
        plain = own[own.perturbation == ""]
        intact = {method: _by_seed(plain[plain.method == method]) for method in CLAIM_METHODS}
        findings = list(_on_rivals(intact))
        assemblies = list(_by_seed(nodes[nodes.method == "nmtree"]).values())
        if assemblies:
            findings += _on_assembly(assemblies)
        findings += _on_perturbations(own, intact)
        if dataset in ("nested_shapes", names.RELATIONS):
            findings += _on_explanations(intact)
        for claim, method, comparison, subset in findings:
            where = {"claim": claim, "method": method, "dataset": dataset, "subset": subset}
            rows.append(where | asdict(comparison))
    columns = ["claim", "method", "dataset", "subset", *(f.name for f in fields(Comparison))]
    frame = pd.DataFrame(rows, columns=columns).round(2)
    order = np.lexsort((frame.dataset.isin(names.WORDED_BY_US), pd.factorize(frame.claim)[0]))
    return against_published(frame.iloc[order])


def _grid(title: str, frame: pd.DataFrame, third: str) -> Grid:
    def span(low: float, high: float) -> str:
        return "" if pd.isna(low) else f"{low:+.1f} to {high:+.1f}"

    header = ["Claim", "Dataset", third.capitalize(), "Value", "Against"]
    header += ["Difference, over images", "over seeds", "Published", "n", "Verdict"]
    verdicts: Iterable[Any] = frame.itertuples()
    rows = [
        [
            *(row.claim, names.title(row.dataset), methods.label(getattr(row, third))),
            *(f"{row.value:.1f}", f"{row.against:.1f}"),
            *(span(row.ci_low, row.ci_high), span(row.seed_low, row.seed_high)),
            "" if pd.isna(row.published) else f"{row.published:+.1f}",
            *(f"{row.n:,}", in_words(row)),
        ]
        for row in verdicts
    ]
    kept = [n for n in range(len(header)) if any(row[n] for row in rows)]
    return Grid(title, [header[n] for n in kept], [[row[n] for n in kept] for row in rows], 3)


def lay_out_claims(verdicts: pd.DataFrame) -> Section:
    """The table of what `judge_claims` found."""
    title, grids, verdicts = "The papers' claims", [], against_published(verdicts)
    remarks = [_METHOD] if len(verdicts) else ["This study has no runs that could test one."]
    claims = verdicts.claim.astype(str)
    if (claims == ASSEMBLY).any():
        remarks.append(_ON_ASSEMBLY)
    if claims.str.startswith("Explanations").any():
        remarks.append(_EXPLANATIONS)
    is_whole, is_generated = verdicts.subset == "all", verdicts.dataset.isin(names.WORDED_BY_US)
    for kind, own in (("People's", ~is_generated), ("Generated", is_generated)):
        if (is_whole & own).any():
            grids.append(_grid(f"{kind} expressions", verdicts[is_whole & own], "method"))
    if len(parts := verdicts[verdicts.subset != "all"]):
        grids.append(_grid("By expression length and tree depth", parts, "subset"))
    text = "\n\n".join([f"## {title}", *remarks, *map(markup.markdown, grids)])
    latex = markup.latex(title, grids, [remark.replace("**", "") for remark in remarks])
    return Section(text, frame=verdicts, latex=latex)
