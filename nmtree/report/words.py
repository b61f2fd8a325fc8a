"""NMTree's Figure 3: the words that the assembler gave to Sum, and those it gave to Comp.

Both plots take the columns `dataset`, `module`, `word` and `nodes`. If there is a column
`counting`, its values are drawn side by side.
"""

import math
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from wordcloud import WordCloud

from nmtree.data import names
from nmtree.explain.style import MODULE_COLOURS, styled

_MODULES = ("Sum", "Comp")


@styled
def plot_wordclouds(counts: pd.DataFrame) -> Figure:
    """A cloud for each dataset, module and counting. A word's size is its count."""
    counts = counts.assign(counting=counts.get("counting", ""))
    clouds = list(product(counts.dataset.unique(), _MODULES, counts.counting.unique()))
    columns = max(2, counts.counting.nunique())
    rows = len(clouds) // columns
    figure = Figure(figsize=(3.2 * columns, 1.9 * rows), layout="constrained")
    for axes, (dataset, module, counting) in zip(
        figure.subplots(rows, columns).flat, clouds, strict=True
    ):
        own = counts.query("dataset == @dataset and module == @module and counting == @counting")
        if len(own):
            cloud = WordCloud(None, 380, 170, max_words=50, prefer_horizontal=1, random_state=0)
            cloud.background_color, cloud.max_font_size = "white", 60
            cloud.color_func = lambda *_, module=module, **__: MODULE_COLOURS[module]
            axes.imshow(cloud.fit_words(dict(zip(own.word, own.nodes, strict=True))).to_array())
        title = f"{counting}\n{names.title(dataset)}: {module}, {own.nodes.sum():,} nodes"
        axes.set(title=title.strip(), xticks=[], yticks=[], box_aspect=170 / 380)
    return figure


@styled
def plot_comp_shares(counts: pd.DataFrame, words: int = 20) -> Figure:
    """How often each of the first counting's most frequent words goes to Comp."""
    counts = counts.assign(counting=counts.get("counting", ""))
    counts = counts.assign(as_comp=counts.nodes.where(counts.module == "Comp", 0))
    countings, datasets = counts.counting.unique(), counts.dataset.nunique()
    columns, thickness = min(3, datasets), 0.8 / len(countings)
    rows = math.ceil(datasets / columns)
    figure = Figure(figsize=(3.4 * columns, (0.22 * words + 1.4) * rows), layout="constrained")
    colours, bars = [MODULE_COLOURS["Comp"], "#333333", "#BBBBBB"], {}
    for number, (dataset, own) in enumerate(counts.groupby("dataset", sort=False), 1):
        sums = own.groupby(["counting", "word"])[["nodes", "as_comp"]].sum()
        total = sums.nodes[own.counting.iloc[0]].nlargest(words)
        shares = (
            (100 * sums.as_comp / sums.nodes).unstack(0).reindex(total.index, columns=countings)
        )
        axes = figure.add_subplot(rows, columns, number)
        for rank, counting in enumerate(countings):
            places = np.arange(len(total)) - 0.4 + (rank + 0.5) * thickness
            bars[counting] = axes.barh(places, shares[counting], thickness, color=colours[rank % 3])
        axes.set_yticks(range(len(total)), [f"{w[:15]} ({n:,})" for w, n in total.items()])
        axes.set(title=names.title(str(dataset)), xlabel="nodes that are Comp (%)")
        axes.set(xlim=(0, 100), ylim=(len(total) - 0.5, -0.5))
    if len(countings) > 1:
        figure.legend(bars.values(), bars, loc="outside upper center", frameon=False)
    return figure
