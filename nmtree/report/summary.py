"""`metrics.csv`, and the README of a results folder."""

from nmtree._files import write_text
from nmtree.data.names import TITLES, short
from nmtree.experiment.runs import write_csv
from nmtree.experiment.study import Study
from nmtree.report.cells import LAYOUTS
from nmtree.report.section import Section, escape
from nmtree.report.tables import table
from nmtree.report.verdicts import claims

_FIGURES = {
    "qualitative_plus_top_down_1": "NMTree+, top-down: the region that each word stands for",
    "qualitative_tree_1": "NMTree: each node's scores, from the leaves to the root",
    "qualitative_comp": "Inside Comp: its context, and its output",
    "cmn_shapes": "CMN's Figure 3: the baseline's scores, and CMN's for subject and object",
    "wordclouds": "NMTree's Figure 3: the words that became Sum, and Comp",
    "learning_curves": "Learning curves",
}


def write_metrics(study: Study) -> Section:
    """Write `metrics.csv`: a row for each finished run and measurement."""
    metrics = study.metrics()
    write_csv(metrics, study.results / "metrics.csv")
    text = f"`metrics.csv` has {len(metrics):,} measurements of {metrics.run.nunique()} runs."
    return Section(text, frame=metrics)


def write_report(study: Study) -> Section:
    """Write `README.md`: the verdicts, the figures that are there, and the measured tables."""
    datasets = ", ".join(TITLES.get(name, short(name)) for name in study._datasets)
    parts = [
        f"# Results: {escape(study._profile.name)}",
        f"{escape(study._profile.description)} Datasets: {escape(datasets)}. "
        f"{write_metrics(study).text} `nmtree reproduce` writes this folder.",
    ]
    verdicts, _, split_up = claims(study).text.partition("\n\n### ")
    more = " ([by expression length and tree depth](tables/claims.md))" * bool(split_up)
    parts.append(verdicts.replace("\n", f"{more}\n", 1))
    shown = [name for name in _FIGURES if (study.results / "figures" / f"{name}.png").exists()]
    if shown:
        parts += ["## Figures", "[figures/](figures/) has them all, as PNG and PDF."]
        parts += [f"{_FIGURES[name]}.\n\n![{_FIGURES[name]}](figures/{name}.png)" for name in shown]
    absent = []
    for name, layout in LAYOUTS.items():
        section = table(study, name)
        assert section.frame is not None
        if section.frame.n.notna().any():
            parts.append(section.text)
        else:
            absent.append(f"- [{layout.title}](tables/{name}.md)")
    absent.append("- NMTree's Figure 7 is a study with human raters, which code cannot reproduce.")
    text = "\n\n".join([*parts, "## Not run here", "\n".join(absent)])
    write_text(study.results / "README.md", text + "\n")
    return Section("\n\n".join(part for part in text.split("\n\n") if not part.startswith("![")))
