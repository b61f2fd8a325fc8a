"""The README of a results folder, gathered from the tables and figures that are saved there."""

from pathlib import Path

from nmtree.data import names
from nmtree.experiment.measurements import Measurements
from nmtree.files import read_csv, write_text
from nmtree.report.layouts import layout, table_names
from nmtree.report.markup import escape
from nmtree.report.section import Section

_FIGURES = {
    "table1": "NMTree's Table 1: each point is a seed",
    "qualitative_tree_1": "NMTree: each node's scores, from the leaves to the root",
    "qualitative_comp": "Inside Comp: its context, and its output",
    "cmn_shapes": "CMN's Figure 3: the baseline's scores, and CMN's for subject and object",
    "wordclouds": "NMTree's Figure 3: the words that became Sum, and Comp",
    "comp_shares": "How often each frequent word became Comp",
    "training_photos": "NMTree on RefCOCO+, by the number of training photos; one seed",
    "reliability": "nmtree.ground: how often it is right, by its confidence",
    "learning_curves": "Learning curves",
}


def _verdicts(path: Path) -> list[str]:
    if not path.exists():
        return []
    whole, _, split_up = path.read_text("utf-8").strip().partition("\n\n**By ")
    if split_up:
        whole += "\n\n[By expression length and tree depth](tables/claims.md)"
    return [whole]


def gather(results: str | Path, title: str, description: str = "") -> Section:
    """Write `README.md`: the verdicts, the figures, and the tables that have a measured cell."""
    folder = Path(results).expanduser()
    saved = Measurements.load(folder)
    metrics, changes = saved.metrics, escape("; ".join(saved.changes))
    datasets = ", ".join(map(names.title, metrics.dataset.unique())) or "none"
    parts = [
        f"# Results: {escape(title)}",
        f"{escape(description)} Datasets: {escape(datasets)}. `metrics.csv` has {len(metrics):,} "
        f"measurements of {metrics.run.nunique()} runs. `nmtree reproduce` writes this folder.",
        *([f"**This is not the profile's full run.** It has {changes}."] if changes else []),
        *_verdicts(folder / "tables" / "claims.md"),
    ]
    shown = [name for name in _FIGURES if (folder / "figures" / f"{name}.png").exists()]
    if shown:
        parts += ["## Figures", "[figures/](figures/) has them all, as PNG and PDF."]
        parts += [f"{_FIGURES[name]}.\n\n![{_FIGURES[name]}](figures/{name}.png)" for name in shown]
    absent = []
    for name in table_names():
        path = folder / "tables" / f"{name}.md"
        if not path.exists():
            absent.append(f"- {layout(name).title}")
        elif read_csv(path.with_suffix(".csv")).n.notna().any():
            parts.append(path.read_text("utf-8").strip())
        else:
            absent.append(f"- [{layout(name).title}](tables/{name}.md)")
    for path in sorted(folder.glob("tables/*.md")):
        if path.stem not in ("claims", *table_names()):
            parts.append(path.read_text("utf-8").strip())
    absent.append("- NMTree's Figure 7 is a study with human raters, which code cannot reproduce.")
    text = "\n\n".join([*parts, "## Not run here", "\n".join(absent)])
    write_text(folder / "README.md", text + "\n")
    return Section("\n\n".join(part for part in text.split("\n\n") if not part.startswith("![")))
