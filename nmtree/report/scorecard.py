"""The scorecard: each table, figure and claim of both papers, against the saved results."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from nmtree import methods
from nmtree.data import names
from nmtree.experiment.measurements import Measurements, holds_full_run
from nmtree.explanation.marks import BLACK, BLUE, RED
from nmtree.explanation.style import styled
from nmtree.report.cells import PLACE, cells, over_seeds, with_interval
from nmtree.report.layouts import layout, published
from nmtree.report.section import Section, save_figure
from nmtree.runtime.files import write_text
from nmtree.runtime.frames import read_csv

_PROFILES = ("paper", "photos", "layout", "demo")  # from the nearest to the papers' own set-up
_GOOGLE = "refcocog_google"  # it has no test split, and its epoch is not chosen on val


class _Table(NamedTuple):
    title: str
    name: str
    notebook: str
    where: str  # a query for the one cell that stands for it

    @property
    def method(self) -> str:
        return "cmn" if self.name.startswith("cmn") else "nmtree"


class _Claim(NamedTuple):
    claim: str
    published: str


_TEST_A = "dataset == 'refcoco' and split == 'testA' and "
_WEAK = "variant == 'weak' and metric == 'p@1_subj'"
_TABLES = (
    _Table("NMTree Table 1, true boxes", "table1", "03_table1", _TEST_A + "regions != 'det'"),
    _Table("NMTree Table 2, detected boxes", "table2", "04_table2", _TEST_A + "regions == 'det'"),
    _Table("NMTree Table 3, masks", "table3", "05_table3", _TEST_A + "metric == 'pr@0.5'"),
    _Table("CMN Table 1, shapes", "cmn_table1", "08_cmn_shapes", "split == 'test'"),
    _Table("CMN Table 2, Visual Genome", "cmn_table2", "09_cmn_visual_genome", _WEAK),
    _Table("CMN Table 3, Google-Ref", "cmn_table3", "10_cmn_google_ref", "regions != 'det'"),
    _Table("CMN Table 4, Visual7W", "cmn_table4", "11_cmn_visual7w", "split == 'test'"),
)
_CLAIMS = (
    _Claim("The tree beats the chain", "NMTree Table 1"),
    _Claim("Learned assembly beats the rule", "NMTree Table 1"),
    _Claim("NMTree beats CMN", "NMTree Table 2"),
    _Claim("Nouns and adjectives go to Sum", "NMTree Figure 3"),
    _Claim("Verbs and prepositions go to Comp", "NMTree Figure 3"),
    _Claim("CMN's relation beats localization alone", "CMN Tables 1 to 4"),
    _Claim("CMN's attention beats the parser", "CMN Tables 3 and 4"),
)
# Each with its notebook, and the file that shows it or the table whose runs it is drawn from.
_FIGURES = (
    ("NMTree Figure 3, word clouds", "06_wordclouds", "wordclouds.png"),
    ("NMTree Figures 4, 5 and 9, trees", "07_qualitative", "qualitative_tree_1.png"),
    ("NMTree Figures 6 and 8, inside Comp", "07_qualitative", "qualitative_comp.png"),
    ("NMTree Figure 10, detected boxes", "07_qualitative", "qualitative_det_1.png"),
    ("NMTree Figure 11, masks", "07_qualitative", "qualitative_mask_1.png"),
    ("CMN Figure 3, shapes", "08_cmn_shapes", "cmn_shapes.png"),
    ("CMN Figure 4, Visual Genome", "09_cmn_visual_genome", "cmn_table2"),
    ("CMN Figure 5, Google-Ref", "10_cmn_google_ref", "cmn_table3"),
    ("CMN Figure 6, Visual7W", "11_cmn_visual7w", "cmn_table4"),
)
_TABLE_STATES = ("Reproduces", "Falls short", "Too few photos to tell", "Not run")
_CLAIM_STATES = {  # by whether it holds on some dataset, and whether it fails on some
    (True, False): "Holds on some data, and fails on none",
    (True, True): "Holds on some data, and fails on other",
    (False, True): "Fails on some data, and holds on none",
    (False, False): "Cannot tell",
}
_INTRODUCTION = """\
What the two papers published, and what we measure. Our models are compact, their features are
frozen, and they saw only a part of the photos, so a table that falls short here does not refute its
paper; [Fidelity](../docs/fidelity.md) has every difference. `nmtree reproduce` writes this page
from the folders beside it."""
_ON_TABLES = """\
Each is shown by one cell of the paper's own model, from the profile nearest to the paper's set-up
that has it. It **reproduces** if on every test split the published figure is within or below our
95% interval, and otherwise **falls short**."""
_ON_CLAIMS = """\
Paired tests, in {notebook}. In brackets is the difference in
points; for Sum and Comp, the share of such words less 50. A claim holds only if the 95% intervals
over images and over seeds both lie above zero, so one seed settles no comparison of methods."""


def _link(notebook: str) -> str:
    return f"[{notebook}](../notebooks/{notebook}.ipynb)"


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    """Its cells hold links, and no text of a user's."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _beside(name: str, method: str, saved: dict[str, Measurements]) -> pd.DataFrame:
    """A method's measured cells of a table, each with the figure that was published for it."""
    found = []
    for profile, measurements in saved.items():
        own = layout(name).of(measurements)
        frame = cells(name, over_seeds(own.metrics), own)
        frame = frame[(frame.method == method) & frame.value.notna()]
        theirs = frame[frame.source == "published"].groupby([*PLACE, "variant"]).value.max()
        ours = frame[frame.source == "measured"].assign(profile=profile)
        found.append(ours.merge(theirs.reset_index(name="published")))
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame()


def _verdict(shown: Any, both: pd.DataFrame) -> str:
    """On all the test cells that are of a kind with the one shown."""
    like = both[(both.profile == shown.profile) & (both.regions == shown.regions)]
    like = like[(like.metric == shown.metric) & (like.variant == shown.variant)]
    like = like[like.ci_high.notna() & ((like.split != "val") | (like.dataset == _GOOGLE))]
    if like.empty:
        return "too few photos to tell"
    if short := int((like.ci_high < like.published).sum()):
        return "**falls short**" + (f" on {short} of {len(like)} splits" if len(like) > 1 else "")
    return "**reproduces**"


def _table_row(table: _Table, saved: dict[str, Measurements]) -> list[str]:
    both = _beside(table.name, table.method, saved)
    for cell in both.query(table.where).itertuples() if len(both) else ():
        share = "" if pd.isna(cell.n_official) else f" of {cell.n_official:,}"
        data = f"{cell.n:,}{share} expressions of {names.title(str(cell.dataset))} {cell.split}"
        where = f"{data}, in [{cell.profile}]({cell.profile}/tables/{table.name}.md)"
        figures = f"{cell.published:.2f}", with_interval(f"{cell.value:.1f}", cell)
        return [table.title, *figures, where, _verdict(cell, both), _link(table.notebook)]
    theirs = published(table.name).query(f"method == '{table.method}' and {table.where}")
    return [table.title, f"{theirs.value.max():.2f}", "", "", "not run", _link(table.notebook)]


def _difference(claim: Any) -> str:
    remark = ", one seed" if claim.seeds == 1 else ""
    return f"{names.title(claim.dataset)} ({claim.difference:+.1f}{remark})"


def _headline(tables: list[list[str]], claims: list[list[str]]) -> str:
    """The rows of both tables, gathered by their verdicts."""
    groups: dict[str, list[str]] = defaultdict(list)
    for title, *_, verdict, _notebook in tables:
        groups[verdict.partition(" on ")[0].strip("*").capitalize()].append(f"{title}.")
    for claim, _source, holds, unsure, fails in claims:
        if holds or unsure or fails:
            groups[_CLAIM_STATES[bool(holds), bool(fails)]].append(f"{claim}.")
    order = [*_TABLE_STATES, *_CLAIM_STATES.values()]
    return "\n".join(f"- **{key}:** {' '.join(groups[key])}" for key in order if key in groups)


def _claim_rows(folder: Path, profiles: list[str]) -> Iterator[list[str]]:
    paths = {profile: folder / profile / "tables" / "claims.csv" for profile in profiles}
    tested = {profile: read_csv(path) for profile, path in paths.items() if path.exists()}
    for claim, source in _CLAIMS:
        found: dict[str, list[str]] = {"holds": [], "cannot tell": [], "fails": []}
        for profile, frame in tested.items():
            own = frame[(frame.claim == claim) & (frame.subset == "all")]
            for verdict, rows in own.groupby("verdict"):
                each = ", ".join(map(_difference, rows.itertuples()))
                found[str(verdict)].append(f"[{profile}]({profile}/tables/claims.md): {each}")
        yield [claim, source, *("; ".join(each) for each in found.values())]


def _figure_rows(folder: Path, saved: dict[str, Measurements]) -> Iterator[list[str]]:
    for title, notebook, source in _FIGURES:
        if source.endswith(".png"):
            paths = [f"{profile}/figures/{source}" for profile in saved]
            drawn = [f"[{p.partition('/')[0]}]({p})" for p in paths if (folder / p).exists()]
        else:
            drawn = [name for name, own in saved.items() if layout(source).of(own).runs]
            drawn = [f"{name}, under `work/figures/`" for name in drawn]
        yield [title, f"redrawn in {'; '.join(drawn)}" if drawn else "not run", _link(notebook)]
    reason = "code cannot rerun it; `13_claims` tests explanations against known contexts"
    yield ["NMTree Figure 7, human raters", reason, _link("13_claims")]


def _plotted(saved: dict[str, Measurements]) -> pd.DataFrame:
    """The papers' own models on their test splits, each from the best profile, and ours."""
    parts = [_beside(name, "nmtree", saved) for name in ("table1", "table2")]
    parts += [_beside(f"cmn_table{number}", "cmn", saved) for number in (1, 2, 3, 4)]
    frame = pd.concat(parts, ignore_index=True)
    if frame.empty:
        return frame
    frame = frame[(frame.split != "val") | (frame.dataset == _GOOGLE)]
    frame = frame[frame.ci_low.notna()].assign(detected=frame.regions == "det")
    frame = frame.drop_duplicates(["method", "detected", "metric", "dataset", "split"])
    every = pd.concat([own.metrics for own in saved.values()])
    ours = every[(every.method == methods.OURS[0]) & (every.variant == "")].drop_duplicates(PLACE)
    columns = {name: f"ours_{name}" for name in ("value", "ci_low", "ci_high")}
    ours = ours[[*PLACE, *columns]].rename(columns=columns)
    return frame.sort_values(["method", "detected"], ascending=[False, True]).merge(
        ours, how="left"
    )


@styled
def _plot(frame: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(7.5, 0.3 * len(frame) + 1.1), layout="constrained")
    axes, rows = figure.subplots(), frame.index.to_numpy()
    axes.plot(frame.published, rows, "|", color=BLACK, markersize=14, mew=2, label="published")
    for prefix, shift, colour, marker, label in (
        ("", -0.14, BLUE, "o", "the paper's model, here"),
        ("ours_", 0.14, RED, "D", methods.label(methods.OURS[0])),
    ):
        value, low, high = (frame[f"{prefix}{name}"] for name in ("value", "ci_low", "ci_high"))
        reach = [(value - low).clip(lower=0), (high - value).clip(lower=0)]
        axes.errorbar(value, rows + shift, xerr=reach, fmt=marker, ms=4, color=colour, label=label)
    labels = [
        f"{methods.label(str(row.method))}, {names.title(str(row.dataset))} {row.split}"
        + (", detected" if row.detected else "")
        for row in frame.itertuples()
    ]
    axes.set_yticks(rows, labels)
    axes.set(ylim=(len(frame) - 0.5, -0.5), xlabel="accuracy (%), with 95% intervals over images")
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def scorecard(results: str | Path) -> Section:
    """Write `README.md` and `scorecard.png` in the folder that holds each profile's results."""
    folder = Path(results).expanduser()
    saved = {
        name: Measurements.load(folder / name)
        for name in _PROFILES
        if holds_full_run(folder / name)
    }
    tables = [_table_row(table, saved) for table in _TABLES]
    claims = list(_claim_rows(folder, [*saved]))
    frame, figures = _plotted(saved), []
    if len(frame):
        figures = save_figure(_plot(frame), "scorecard", folder).figures
    parts = [
        "# Scorecard",
        _INTRODUCTION,
        _headline(tables, claims),
        *(["![Measured beside published](scorecard.png)"] if figures else []),
        "## Tables",
        _ON_TABLES,
        _markdown(["", "Published", "Measured", "On", "Verdict", "Notebook"], tables),
        "## Claims",
        _ON_CLAIMS.format(notebook=_link("13_claims")),
        _markdown(["", "From", "Holds", "Cannot tell", "Fails"], claims),
        "## Figures",
        _markdown(["", "State", "Notebook"], list(_figure_rows(folder, saved))),
        "The papers' other figures are diagrams.",
        "## The profiles",
        "\n".join(f"- [{name}]({name}/README.md)" for name in saved) or "None has been run.",
    ]
    write_text(folder / "README.md", "\n\n".join(parts) + "\n")
    return Section("\n\n".join(part for part in parts if not part.startswith("![")), figures, frame)
