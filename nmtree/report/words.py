"""NMTree's Figure 3: the words that the assembler gave to Sum, and those it gave to Comp."""

import math

import pandas as pd
from matplotlib.figure import Figure
from wordcloud import WordCloud

from nmtree.data import names
from nmtree.explain.marks import MODULE_COLOURS
from nmtree.explain.style import styled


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


@styled
def plot_comp_shares(counts: pd.DataFrame, words: int = 20) -> Figure:
    """How often each of the most frequent words goes to Comp, from the same columns."""
    datasets = list(counts.dataset.unique())
    columns = min(3, len(datasets))
    rows = math.ceil(len(datasets) / columns)
    figure = Figure(figsize=(3.3 * columns, (0.19 * words + 0.9) * rows), layout="constrained")
    for number, dataset in enumerate(datasets, 1):
        own = counts[counts.dataset == dataset]
        total = own.groupby("word").nodes.sum().nlargest(words)
        as_comp = own[own.module == "Comp"].groupby("word").nodes.sum()
        share = (100 * as_comp.reindex(total.index, fill_value=0) / total).sort_values()
        axes = figure.add_subplot(rows, columns, number)
        labels = [f"{word[:15]} ({total[word]:,})" for word in share.index]
        axes.barh(labels, share, color=MODULE_COLOURS["Comp"])
        axes.set(title=names.title(dataset), xlim=(0, 100), xlabel="nodes that are Comp (%)")
    return figure
