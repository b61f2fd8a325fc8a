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
from nmtree.explain.style import BLACK, BLUE, RED, styled
from nmtree.files import read_csv, write_text
from nmtree.report.cells import PLACE, cells, over_seeds, with_interval
from nmtree.report.layouts import layout, published
from nmtree.report.section import Section, save_figure
from nmtree.report.verdicts import ASSEMBLY, SMALLER, against_published

_PROFILES = ("paper", "photos", "layout", "paper_layout", "demo")  # the nearest to the papers first
_GOOGLE = "refcocog_google"  # it has no test split, and its epoch is not chosen on val


class _Table(NamedTuple):
    title: str
    name: str
    notebook: str
    where: str  # a query for the cells that stand for it

    @property
    def method(self) -> str:
        return "cmn" if self.name.startswith("cmn") else "nmtree"


_WEAK = "variant == 'weak' and metric == 'p@1_subj'"
_TABLES = (
    _Table("NMTree Table 1, true boxes", "table1", "03_table1", "regions != 'det'"),
    _Table("NMTree Table 2, detected boxes", "table2", "04_table2", "regions == 'det'"),
    _Table("NMTree Table 3, masks", "table3", "05_table3", "metric == 'pr@0.5'"),
    _Table("CMN Table 1, shapes", "cmn_table1", "08_cmn_shapes", "regions != 'det'"),
    _Table("CMN Table 2, Visual Genome", "cmn_table2", "09_cmn_visual_genome", _WEAK),
    _Table("CMN Table 3, Google-Ref", "cmn_table3", "10_cmn_google_ref", "regions != 'det'"),
    _Table("CMN Table 4, Visual7W", "cmn_table4", "11_cmn_visual7w", "regions != 'det'"),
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
_CLAIMS = {
    "The tree beats the chain": "NMTree Table 1",
    "Learned assembly beats the rule": "NMTree Table 1",
    "NMTree beats CMN": "NMTree Table 2",
    ASSEMBLY: "NMTree Figure 3",
    "CMN's relation beats localization alone": "CMN Tables 1 to 4",
    "CMN's attention beats the parser": "CMN Tables 3 and 4",
}
_TABLE_STATES = ("Reproduces", "Falls short", "Too few photos to tell", "Not run")
_VERDICTS = ("holds", SMALLER, "cannot tell", "fails")
_INTRODUCTION = """\
What the two papers published, and what we measure. Our models are compact, their features are
frozen, and they saw only a part of the photos, so a table that falls short here does not refute its
paper; [Fidelity](../docs/fidelity.md) has every difference. `nmtree reproduce` writes this page
from the folders beside it."""
_ON_TABLES = """\
Each is shown by the mean over its test splits of the paper's own model, from the profile nearest to
the paper's set-up that has it. Beside that is the split on which we are furthest behind. A table
**reproduces** if on every test split the published figure is within or below our 95% interval, and
otherwise **falls short**."""
_ON_CLAIMS = """\
Paired tests, in {notebook}, one for each profile and dataset. A claim holds
if the 95% intervals over images and over seeds both lie above zero. Its effect is smaller than
published if they have zero in them, but lie below the paper's difference. In brackets is our
difference in points."""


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


def _of_test(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[(cells.split != "val") | (cells.dataset == _GOOGLE)]


def _verdict(own: pd.DataFrame) -> str:
    own = own[own.ci_high.notna()]
    if own.empty:
        return "too few photos to tell"
    if short := int((own.ci_high < own.published).sum()):
        return "**falls short**" + (f" on {short} of {len(own)} splits" if len(own) > 1 else "")
    return "**reproduces**"


def _table_row(table: _Table, saved: dict[str, Measurements]) -> list[str]:
    both = _beside(table.name, table.method, saved)
    own = _of_test(both.query(table.where)) if len(both) else both
    if own.empty:
        theirs = _of_test(
            published(table.name).query(f"method == '{table.method}' and {table.where}")
        )
        mean = theirs.groupby(["dataset", "split"]).value.max().mean()
        return [table.title, f"{mean:.1f}", "", "", "", "not run", _link(table.notebook)]
    own = own[own.profile == own.profile.iloc[0]].drop_duplicates(["dataset", "split"])
    worst: Any = own.loc[(own.value - own.published).idxmin()]
    behind = (
        f"{names.title(worst.dataset)} {worst.split}: {with_interval(f'{worst.value:.1f}', worst)} "
        f"against {worst.published:.1f}"
    )
    share = "" if own.n_official.isna().any() else f" of {own.n_official.sum():,}"
    link = f"[{worst.profile}]({worst.profile}/tables/{table.name}.md)"
    means = f"{own.published.mean():.1f}", f"{own.value.mean():.1f}"
    data = f"{own.n.sum():,}{share} expressions, in {link}"
    return [table.title, *means, behind, data, _verdict(own), _link(table.notebook)]


def _headline(tables: list[list[str]]) -> str:
    """The tables, gathered by their verdicts."""
    groups: dict[str, list[str]] = defaultdict(list)
    for title, *_, verdict, _notebook in tables:
        groups[verdict.partition(" on ")[0].strip("*").capitalize()].append(f"{title}.")
    return "\n".join(
        f"- **{key}:** {' '.join(groups[key])}" for key in _TABLE_STATES if key in groups
    )


def _tests(folder: Path, profiles: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every profile's verdicts on whole splits: on people's expressions, and on generated ones."""
    paths = {profile: folder / profile / "tables" / "claims.csv" for profile in profiles}
    frames = [read_csv(path).assign(profile=name) for name, path in paths.items() if path.exists()]
    if not frames:
        return (pd.DataFrame(columns=["claim", "verdict"]),) * 2
    frame = against_published(pd.concat(frames, ignore_index=True))
    is_whole, is_generated = frame.subset == "all", frame.dataset.isin(names.WORDED_BY_US)
    return frame[is_whole & ~is_generated], frame[is_whole & is_generated]


def _tally(claim: str, tests: pd.DataFrame) -> str:
    """The commonest verdict first; of equally common ones, the less kind to the claim."""
    counts = tests.verdict[tests.claim == claim].value_counts()
    order = sorted(counts.index, key=lambda verdict: (-counts[verdict], -_VERDICTS.index(verdict)))
    if not order:
        return "not run"
    first = f"**{order[0]}** in {counts[order[0]]} of {counts.sum()}"
    return "; ".join([first, *(f"{verdict} in {counts[verdict]}" for verdict in order[1:])])


def _difference(test: Any) -> str:
    theirs = "" if pd.isna(test.published) else f", published {test.published:+.1f}"
    seeds = ", one seed" if test.seeds == 1 else ""
    return f"{names.title(test.dataset)} ({test.difference:+.1f}{theirs}{seeds})"


def _claim_table(tests: pd.DataFrame) -> str:
    rows = []
    for claim in _CLAIMS:
        found: dict[str, list[str]] = {verdict: [] for verdict in _VERDICTS}
        for verdict in set(tests.verdict[tests.claim == claim]):
            own = tests[(tests.claim == claim) & (tests.verdict == verdict)]
            for profile, its in own.groupby("profile", sort=False):
                each = ", ".join(map(_difference, its.itertuples()))
                found[verdict].append(f"[{profile}]({profile}/tables/claims.md): {each}")
        rows.append([claim, *("; ".join(each) for each in found.values())])
    return _markdown(["", *map(str.capitalize, _VERDICTS)], rows)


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
    frame = _of_test(frame)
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
    of_people, generated = _tests(folder, [*saved])
    claims = [
        [claim, source, _tally(claim, of_people), _tally(claim, generated)]
        for claim, source in _CLAIMS.items()
    ]
    frame, figures = _plotted(saved), []
    if len(frame):
        figures = save_figure(_plot(frame), "scorecard", folder).figures
    parts = [
        "# Scorecard",
        _INTRODUCTION,
        _headline(tables),
        _markdown(["Claim", "From", "On people's expressions", "On generated ones"], claims),
        *(["![Measured beside published](scorecard.png)"] if figures else []),
        "## Tables",
        _ON_TABLES,
        _markdown(
            ["", "Published", "Measured", "Worst split", "On", "Verdict", "Notebook"], tables
        ),
        "## Claims",
        _ON_CLAIMS.format(notebook=_link("13_claims")),
        *("### On people's expressions", _claim_table(of_people)),
        *("### On generated expressions", _claim_table(generated)),
        "## Figures",
        _markdown(["", "State", "Notebook"], list(_figure_rows(folder, saved))),
        "The papers' other figures are diagrams.",
        "## The profiles",
        "\n".join(f"- [{name}]({name}/README.md)" for name in saved) or "None has been run.",
    ]
    write_text(folder / "README.md", "\n\n".join(parts) + "\n")
    return Section("\n\n".join(part for part in parts if not part.startswith("![")), figures, frame)
