"""Plots of many runs, NMTree's Figure 3, and a model's diagram."""

import tomllib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn
from matplotlib import pyplot
from matplotlib.figure import Figure
from wordcloud import WordCloud

from nmtree import methods
from nmtree.data import names
from nmtree.errors import unknown
from nmtree.explain.style import GREY, MODULE_COLOURS, RED, styled
from nmtree.metrics import of_test

_MEASURES = {"train_loss": "training loss", "val_accuracy": "validation accuracy (%)"}
WORDING = tomllib.loads(Path(__file__).with_name("wording.toml").read_text())
REGIONS = WORDING["regions"]


def _figure(grid: seaborn.FacetGrid, title: str = "{col_name}") -> Figure:
    """Taken from pyplot, which would keep it for ever and show it twice in a notebook."""
    pyplot.close(grid.figure)
    return grid.set_titles(title).tight_layout().figure


def _titled(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(dataset=rows.dataset.map(names.title))


@styled
def plot_curves(curves: pd.DataFrame) -> Figure:
    """Loss and accuracy by epoch, as means over seeds, from what `Study.curves` gives."""
    rows = _titled(curves).rename(columns=_MEASURES)
    rows["model"] = list(map(methods.label, rows.method, rows.variant))
    if rows.groupby(["dataset", "model"]).features.nunique().max() > 1:
        rows["model"] += " (" + rows.features + ")"
    grid = seaborn.relplot(
        rows.melt(["dataset", "model", "epoch"], _MEASURES.values()),
        kind="line",
        x="epoch",
        y="value",
        hue="model",
        style="model",
        row="variable",
        col="dataset",
        errorbar=None,
        markers=True,
        palette="colorblind",
        height=2.8,
        facet_kws={"sharex": "col", "sharey": False},
    )
    return _figure(grid.set_ylabels(""), "{col_name}: {row_name}")


@styled
def plot_table(cells: pd.DataFrame) -> Figure:
    """A panel for each test split of a table's frame, with each row's seeds and its interval."""
    cells = cells.dropna(subset="n")
    cells = _titled(cells if of_test(cells).empty else of_test(cells))
    place = cells.dataset + " " + cells.split + ", " + cells.metric
    cells["panel"] = place + "\n" + cells.regions.map(REGIONS)
    cells["label"] += " (" + cells.features + ")"
    cells["seed"] = cells.by_seed.fillna(cells.value).astype(str).str.split()
    rows, columns = cells.label.nunique(), min(3, cells.panel.nunique())
    height = 0.2 * rows + 1.1
    grid = seaborn.catplot(
        cells.explode("seed", ignore_index=True).astype({"seed": float}),
        x="seed",
        y="label",
        col="panel",
        col_wrap=columns,
        sharex=False,
        jitter=False,
        height=height,
        aspect=(3 + max(map(len, cells.label)) / 12 / columns) / height,
    )
    grid.map(pyplot.hlines, "label", "ci_low", "ci_high", color="silver", linewidth=5)
    return _figure(grid.set_axis_labels("seeds, and 95% interval (%)", "").set(ylim=(rows, -1)))


def _cloud(data: pd.DataFrame, **_: Any) -> None:
    cloud = WordCloud(None, 380, 170, max_words=50, prefer_horizontal=1, random_state=0)
    cloud.background_color, cloud.max_font_size = "white", 60
    cloud.color_func = lambda *_, **__: MODULE_COLOURS[data.module.iloc[0]]
    pyplot.imshow(cloud.fit_words(data.set_index("word").nodes))
    pyplot.xlabel(f"{data.nodes.sum():,} nodes", visible=True)


@styled
def plot_wordclouds(counts: pd.DataFrame) -> Figure:
    """NMTree's Figure 3: a cloud for each `dataset` and `module`, of each `word` by its `nodes`.

    If there is a column `counting`, its values are drawn side by side.
    """
    rows = _titled(counts).assign(counting=counts.get("counting", ""))
    rows["row"] = rows.dataset + ": " + rows.module
    order = [f"{name}: {module}" for name in rows.dataset.unique() for module in ("Sum", "Comp")]
    grid = seaborn.FacetGrid(rows, row="row", col="counting", row_order=order, height=2, aspect=1.6)
    return _figure(grid.map_dataframe(_cloud).set(xticks=[], yticks=[]), "{col_name}\n{row_name}")


@styled
def plot_comp_shares(counts: pd.DataFrame, words: int = 20) -> Figure:
    """From the same rows: how often the first counting's most frequent words go to Comp."""
    if "counting" in counts:
        counts = counts[counts.counting == counts.counting.iloc[0]]
    counts = _titled(counts).assign(comp=counts.nodes * (counts.module == "Comp"))
    rows = counts.groupby(["dataset", "word"], as_index=False)[["comp", "nodes"]].sum()
    rows = rows.sort_values(["dataset", "nodes"], ascending=[True, False])
    rows = rows.groupby("dataset").head(words)
    grid = seaborn.catplot(
        kind="bar",
        x=100 * rows.comp / rows.nodes,
        y=rows.word.str[:15] + rows.nodes.map(" ({:,})".format),
        col=rows.dataset,
        col_wrap=min(3, rows.dataset.nunique()),
        sharey=False,
        color=RED,
        aspect=0.7,
    )
    return _figure(grid.set_axis_labels("nodes that are Comp (%)", "").set(xlim=(0, 100)))


@styled
def plot_diagram(
    rows: Sequence[Sequence[str]], arrows: str, details: Mapping[str, str] | None = None
) -> Figure:
    """`rows` name the boxes, with "" for a gap. `arrows` are chains of them: "a > b > c; d > b".

    `details` has the text under a name. Single, Sum and Comp have their usual colours.
    """
    columns, boxes = max(map(len, rows)), {}
    figure = Figure((1.75 * columns, 0.95 * len(rows)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    for y, row in enumerate(rows):
        for x, name in enumerate(row):
            frame = {"boxstyle": "round,pad=0.45", "fc": "w", "ec": MODULE_COLOURS.get(name, GREY)}
            text = f"{name}\n{(details or {}).get(name, '')}".strip()
            boxes[name] = axes.text(x, y, text, ha="center", va="center", bbox=frame)
    for chain in arrows.split(";"):
        path = [name.strip() for name in chain.split(">")]
        if strange := set(path) - set(boxes):
            raise unknown("box", min(strange), filter(None, boxes))
        for start, end in pairwise(boxes[name] for name in path):
            look = {
                "patchA": start.get_bbox_patch(),
                "patchB": end.get_bbox_patch(),
                "arrowstyle": "-|>",
                "color": GREY,
            }
            axes.annotate("", end.get_position(), start.get_position(), arrowprops=look, zorder=4)
    return figure
