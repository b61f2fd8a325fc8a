"""NMTree's Figure 3: the words that the assembler gave to Sum, and those it gave to Comp."""

import pandas as pd
from matplotlib.figure import Figure
from wordcloud import WordCloud

from nmtree.data.names import TITLES
from nmtree.experiment.study import Study
from nmtree.report.section import Section
from nmtree.report.style import MODULE_COLOURS, save_both, styled


def _cloud(counts: dict[str, int], colour: str) -> WordCloud:
    options = {"max_words": 60, "max_font_size": 110, "prefer_horizontal": 1, "random_state": 0}
    cloud = WordCloud(None, 640, 300, background_color="white", **options)
    cloud.color_func = lambda *_args, **_options: colour
    return cloud.generate_from_frequencies(counts)


@styled
def _draw(counts: pd.DataFrame) -> Figure:
    datasets = list(counts.dataset.unique())
    figure = Figure(figsize=(9, 2.4 * len(datasets)), layout="constrained")
    for row, dataset in zip(
        figure.subplots(len(datasets), 2, squeeze=False), datasets, strict=True
    ):
        for axes, module in zip(row, ("Sum", "Comp"), strict=True):
            own = counts[(counts.dataset == dataset) & (counts.module == module)]
            if len(own):
                frequencies = dict(zip(own.word, own.nodes, strict=True))
                axes.imshow(_cloud(frequencies, MODULE_COLOURS[module]).to_array())
            title = f"{TITLES.get(dataset, dataset)}: {module}, {own.nodes.sum():,} nodes"
            axes.set(title=title, xticks=[], yticks=[], box_aspect=300 / 640)
    return figure


def wordclouds(study: Study) -> Section:
    """Write `figures/wordclouds.png`, from the evaluation splits of each dataset's first run."""
    found: dict[str, pd.DataFrame] = {}
    for run in study._runs_of("nmtree", "nmtree_plus"):
        dataset = run.record["dataset"]
        if dataset not in found and (nodes := run.table(dataset, part=".modules")) is not None:
            found[dataset] = nodes.assign(dataset=dataset)
    if not found:
        return Section("No run of this study has a learned assembly, so there are no word clouds.")
    groups = pd.concat(found.values()).groupby(["dataset", "module", "word"], sort=False)
    counts = groups.size().rename("nodes").reset_index()
    path = save_both(_draw(counts), study.results / "figures", "wordclouds")
    text = "A word's size is how often it became that module. Leaves and roots are always Single."
    return Section(text, [path], counts)
