"""NMTree's Figure 3: the words that the assembler gave to Sum, and those it gave to Comp.

Both plots take the columns `dataset`, `module`, `word` and `nodes`. If there is a column
`counting`, its values are drawn side by side.
"""

import math
from itertools import product

import pandas as pd
from matplotlib.figure import Figure
from wordcloud import WordCloud

from nmtree.data import names
from nmtree.explain.style import BLACK, MODULE_COLOURS, RED, styled


@styled
def plot_wordclouds(counts: pd.DataFrame) -> Figure:
    """A cloud for each dataset, module and counting. A word's size is its count."""
    counts = counts.assign(counting=counts.get("counting", ""))
    clouds = list(product(counts.dataset.unique(), ("Sum", "Comp"), counts.counting.unique()))
    columns = max(2, counts.counting.nunique())
    rows = len(clouds) // columns
    figure = Figure(figsize=(3.2 * columns, 1.9 * rows), layout="constrained")
    for number, (dataset, module, counting) in enumerate(clouds, 1):
        axes = figure.add_subplot(rows, columns, number)
        own = counts.query("dataset == @dataset and module == @module and counting == @counting")
        if len(own):
            cloud = WordCloud(None, 380, 170, max_words=50, prefer_horizontal=1, random_state=0)
            cloud.background_color, cloud.max_font_size = "white", 60
            cloud.color_func = lambda *_, module=module, **__: MODULE_COLOURS[module]
            axes.imshow(cloud.fit_words(own.set_index("word").nodes).to_array())
        title = f"{counting}\n{names.title(dataset)}: {module}, {own.nodes.sum():,} nodes"
        axes.set(title=title.strip(), xticks=[], yticks=[], box_aspect=170 / 380)
    figure.frame = counts.groupby("dataset", as_index=False).nodes.sum()  # type: ignore[attr-defined]
    return figure


@styled
def plot_comp_shares(counts: pd.DataFrame, words: int = 20) -> Figure:
    """How often each of the first counting's most frequent words goes to Comp."""
    counts = counts.assign(counting=counts.get("counting", ""))
    countings, datasets = counts.counting.unique(), counts.dataset.nunique()
    columns = min(3, datasets)
    rows = math.ceil(datasets / columns)
    figure = Figure(figsize=(3.4 * columns, (0.22 * words + 1.4) * rows), layout="constrained")
    for number, (dataset, own) in enumerate(counts.groupby("dataset", sort=False), 1):
        nodes = own.pivot_table("nodes", "word", "counting", "sum")
        comp = own[own.module == "Comp"].pivot_table("nodes", "word", "counting", "sum")
        total = nodes[own.counting.iloc[0]].nlargest(words)
        shares = 100 * comp.div(nodes, fill_value=0).reindex(total.index, columns=countings)
        shares.index = [f"{word[:15]} ({count:,.0f})" for word, count in total.items()]
        axes = figure.add_subplot(rows, columns, number)
        shares.plot.barh(ax=axes, width=0.8, color=[RED, BLACK, "silver"], legend=False)
        axes.set(title=names.title(dataset), xlim=(0, 100), xlabel="nodes that are Comp (%)")
        axes.invert_yaxis()
    if len(countings) > 1:
        figure.legend(axes.containers, countings, loc="outside upper center", frameon=False)  # type: ignore[call-overload]
    figure.frame = counts.groupby("dataset", as_index=False).nodes.sum()  # type: ignore[attr-defined]
    return figure
