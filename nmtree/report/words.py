"""NMTree's Figure 3: the words that the assembler gave to Sum, and those it gave to Comp."""

import pandas as pd
from matplotlib.figure import Figure
from wordcloud import WordCloud

from nmtree.data import names
from nmtree.explanation.style import MODULE_COLOURS, styled


def _cloud(counts: dict[str, int], colour: str) -> WordCloud:
    options = {"max_words": 60, "max_font_size": 110, "prefer_horizontal": 1, "random_state": 0}
    cloud = WordCloud(None, 640, 300, background_color="white", **options)
    cloud.color_func = lambda *_args, **_options: colour
    return cloud.generate_from_frequencies(counts)


@styled
def plot_wordclouds(counts: pd.DataFrame) -> Figure:
    """Two clouds for each dataset, from the columns `dataset`, `module`, `word` and `nodes`."""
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
            title = f"{names.title(dataset)}: {module}, {own.nodes.sum():,} nodes"
            axes.set(title=title, xticks=[], yticks=[], box_aspect=300 / 640)
    return figure
