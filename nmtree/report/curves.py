"""Learning curves."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nmtree import methods
from nmtree.data import names
from nmtree.explain.style import styled

_MEASURES = {"train_loss": "training loss", "val_accuracy": "validation accuracy (%)"}


@styled
def plot_curves(curves: pd.DataFrame) -> Figure:
    """Loss and accuracy by epoch, as means over seeds, from what `Study.curves` gives."""
    import seaborn  # slow to load

    curves = curves.assign(model=list(map(methods.label, curves.method, curves.variant)))
    if curves.groupby(["dataset", "model"]).features.nunique().max() > 1:
        curves["model"] += " (" + curves.features + ")"
    datasets, models = list(curves.dataset.unique()), list(curves.model.unique())
    figure = Figure(figsize=(3.2 * len(datasets) + 2.4, 5.2), layout="constrained")
    grid = figure.subplots(2, len(datasets), squeeze=False)
    palette = seaborn.color_palette("colorblind", len(models))
    for column, dataset in zip(grid.T, datasets, strict=True):
        for axes, (measure, title) in zip(column, _MEASURES.items(), strict=True):
            for number, model in enumerate(models):
                own = curves[(curves.dataset == dataset) & (curves.model == model)]
                line = own.groupby("epoch")[measure].mean()
                look = {"color": palette[number], "marker": "osD^vP*Xhp<>"[number % 12]}
                axes.plot(line.index, line, label=model, markersize=4, linewidth=1.2, **look)
            axes.set(xlabel="epoch", ylabel=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        column[0].set_title(names.title(dataset))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure
