"""The papers' claims, each put to a paired test."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from nmtree.data.names import TITLES
from nmtree.experiment.evaluate import LEAST_IMAGES, bootstrap
from nmtree.experiment.spec import PROBES
from nmtree.experiment.study import Study
from nmtree.report.cells import LABELS
from nmtree.report.section import Section, grid, save_table

_BINS = {"words": (0, 2, 5, 9, np.inf), "depth": (0, 2, 4, 8, np.inf)}
_RIVALS = {"chain": "The tree beats the chain", "nmtree_rule": "Learned assembly beats the rule"}
_SPOILT = {
    "shuffled_words": "Word order matters",
    "random_trees": "The parse matters",
    "no_expression": "The expression matters",
}
_TRUE = 0.9  # the share of contexts found at which we call explanations true
_COLUMNS = ["claim", "method", "dataset", "subset", "value", "against", "difference"]
_COLUMNS += ["ci_low", "ci_high", "seed_low", "seed_high", "n", "n_images", "seeds", "verdict"]
_METHOD = f"""\
Each claim compares a value with a rival's, or with a threshold, on the same test expressions (val
where there are none) and true boxes.
It **holds** if the 95% interval of the difference lies above zero and **fails** if it
lies below; otherwise, or under {LEAST_IMAGES} images, we **cannot tell**. One interval comes from
a bootstrap over images. Where there are several seeds a second comes from a paired t-test over
them, and the two must agree. The intervals are not corrected for the number of claims.
Spoilt expressions are given to the model that was trained on intact ones."""
_EXPLANATIONS = f"""\
An explanation is true where the node of a context's noun puts its top score on the object that the
generator meant: after the top-down pass for NMTree+, and for CMN its one object against the first
context. NMTree has no such pass, and bottom-up "a triangle" fits several objects, so it cannot come
near the threshold of {100 * _TRUE:.0f}: read it against NMTree+ without the pass."""


def judge(images: pd.Series, ours: Any, theirs: Any, out_of: Any = 1) -> dict[str, Any]:
    """Is `ours` above `theirs`? Both hold, for each seed, a count for each of `images`' rows."""
    total = np.broadcast_to(np.asarray(out_of, float), len(images))
    first, second = np.array(ours, float), np.array(theirs, float)
    by_seed = 100 * (first - second).sum(1) / total.sum()
    result = {"n": len(images), "n_images": images.nunique(), "seeds": len(by_seed)}
    result |= {"difference": by_seed.mean(), "verdict": "cannot tell"}
    for name, counts in (("value", first), ("against", second)):
        result[name] = 100 * counts.mean(0).sum() / total.sum()
    if images.nunique() < LEAST_IMAGES:
        return result
    sums = bootstrap(images, pd.Series((first - second).mean(0)), pd.Series(total))
    ends = np.percentile(100 * sums[:, 0] / sums[:, 1], [2.5, 97.5]).tolist()
    if len(by_seed) > 1:
        reach = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
        ends += [by_seed.mean() - reach, by_seed.mean() + reach]
    result |= zip(("ci_low", "ci_high", "seed_low", "seed_high"), ends, strict=False)
    result["verdict"] = "holds" if min(ends) > 0 else "fails" if max(ends) < 0 else "cannot tell"
    return result


class _Evidence:
    """The predictions of a study's runs on one dataset's test splits, by method and seed."""

    def __init__(self, study: Study, dataset: str) -> None:
        self.dataset = dataset
        self._runs = [run for run in study._runs_of(*LABELS) if run.record["dataset"] == dataset]

    def of(self, method: str, kind: str = "", part: str = "") -> dict[int, pd.DataFrame]:
        found: dict[int, pd.DataFrame] = {}
        for run in self._runs:
            wanted = run.job.method == method and run.job.seed not in found
            if wanted and (rows := run.table(self.dataset, kind, part)) is not None:
                test = rows.split.isin(["test", "testA", "testB"])
                found[run.job.seed] = rows[test] if test.any() else rows
        return found


def _subsets(rows: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    yield "all", np.ones(len(rows), bool)
    for column, edges in _BINS.items():
        for low, high in zip(edges, edges[1:], strict=False):
            if (inside := rows[column].between(low + 1, high).to_numpy()).any():
                span = f"{low + 1}+" if high == np.inf else f"{low + 1}\u2013{high}"
                yield f"{column} {span}", inside


def _compare(
    ours: dict[int, pd.DataFrame], theirs: dict[int, pd.DataFrame], split_up: bool = False
) -> Iterator[dict[str, Any]]:
    if seeds := sorted(set(ours) & set(theirs)):
        rows = ours[seeds[0]]
        for subset, inside in list(_subsets(rows))[: None if split_up else 1]:
            first, second = ([side[s].correct[inside] for s in seeds] for side in (ours, theirs))
            yield {"subset": subset} | judge(rows.image[inside], first, second)


def _assembly(nodes: list[pd.DataFrame]) -> Iterator[tuple[str, dict[str, Any]]]:
    """An assembler that always picks one module passes one of the first two, but not the third."""
    images, tags = nodes[0].image, nodes[0].tag.str
    things, links = (tags.startswith(t).to_numpy() for t in (("NN", "JJ"), ("VB", "IN", "TO")))
    comp = np.array([each.module == "Comp" for each in nodes])
    for claim, inside, chosen in (
        ("Nouns and adjectives go to Sum", things, ~comp),
        ("Verbs and prepositions go to Comp", links, comp),
    ):
        if inside.any():
            yield claim, judge(images[inside], chosen[:, inside], 0.5 + 0 * chosen[:, inside])
    if things.any() and links.any():
        shares = (comp * inside / inside.mean() for inside in (links, things))
        yield "They go to Comp more than nouns and adjectives do", judge(images, *shares)


def _tests(evidence: _Evidence) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for rival, claim in _RIVALS.items():
        for result in _compare(evidence.of("nmtree"), evidence.of(rival), split_up=True):
            yield claim, "nmtree", result
    if nodes := list(evidence.of("nmtree", part=".modules").values()):
        for claim, result in _assembly(nodes):
            yield claim, "nmtree", result
    for probe in PROBES:
        for method in ("chain", "nmtree", "nmtree_plus", "cmn"):
            if probe != "random_trees" or method.startswith("nmtree"):
                for result in _compare(evidence.of(method), evidence.of(method, probe)):
                    yield _SPOILT[probe], method, result
    for method in ("nmtree", "nmtree_plus", "cmn") * (evidence.dataset == "nested_shapes"):
        if seeds := list(evidence.of(method).values()):
            counts = seeds[0].get("contexts", pd.Series(1, seeds[0].index))
            found = [rows.get("contexts_found", rows.get("object_correct")) for rows in seeds]
            result = judge(seeds[0].image, found, [_TRUE * counts] * len(seeds), counts)
            yield "Explanations are true", method, result
            if method == "nmtree_plus":
                found = [rows.contexts_bottom_up for rows in seeds]
                result = judge(seeds[0].image, found, [_TRUE * counts] * len(seeds), counts)
                yield "Explanations are true without the top-down pass", method, result


def _grid(frame: pd.DataFrame, third: str) -> str:
    def span(low: float, high: float) -> str:
        return "" if pd.isna(low) else f"{low:+.1f} to {high:+.1f}"

    header = ["Claim", "Dataset", third.capitalize(), "Value", "Against"]
    header += ["Difference, over images", "over seeds", "n", "Verdict"]
    rows = [
        [
            *(row["claim"], TITLES.get(row["dataset"], row["dataset"])),
            LABELS.get(row[third], row[third]),
            *(f"{row['value']:.1f}", f"{row['against']:.1f}"),
            *(span(row["ci_low"], row["ci_high"]), span(row["seed_low"], row["seed_high"])),
            *(f"{row['n']:,}", row["verdict"]),
        ]
        for row in frame.to_dict("records")
    ]
    kept = [n for n in range(len(header)) if any(row[n] for row in rows)]
    return grid([header[n] for n in kept], ([row[n] for n in kept] for row in rows))


def claims(study: Study) -> Section:
    """Write `tables/claims.csv` and `.md`, with a verdict on each claim that the runs can test."""
    datasets = dict.fromkeys(run.record["dataset"] for run in study._runs() if not run.job.joint)
    rows = [
        {"claim": claim, "method": method, "dataset": dataset, "subset": "all"} | result
        for dataset in datasets
        for claim, method, result in _tests(_Evidence(study, dataset))
    ]
    frame = pd.DataFrame(rows, columns=_COLUMNS).round(2)
    frame = frame.iloc[np.argsort(pd.factorize(frame.claim)[0], kind="stable")]
    parts = ["## The papers' claims", "This study has no runs that could test one."]
    if rows:
        explained = [_EXPLANATIONS] * ("nested_shapes" in datasets)
        parts[1:] = [_METHOD, *explained, _grid(frame[frame.subset == "all"], "method")]
    if len(split_up := frame[frame.subset != "all"]):
        parts += ["### By expression length and tree depth", _grid(split_up, "subset")]
    return save_table(study.results, "claims", "\n\n".join(parts), frame)
