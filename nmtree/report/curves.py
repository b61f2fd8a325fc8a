"""Learning curves."""

import pandas as pd
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nmtree.data.names import TITLES
from nmtree.experiment.study import Study
from nmtree.report.cells import label
from nmtree.report.section import Section
from nmtree.report.style import save_both, styled

_MEASURES = {"train_loss": "training loss", "val_accuracy": "validation accuracy (%)"}


@styled
def _draw(curves: pd.DataFrame) -> Figure:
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
        column[0].set_title(TITLES.get(dataset, dataset))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def learning_curves(study: Study) -> Section:
    """Write `figures/learning_curves.png`."""
    curves = study.curves()
    if curves.empty:
        return Section("Nothing was trained, so there are no learning curves.")
    curves["model"] = list(map(label, curves.method, curves.variant))
    if curves.groupby(["dataset", "model"]).features.nunique().max() > 1:
        curves["model"] += " (" + curves.features + ")"
    path = save_both(_draw(curves), study.results / "figures", "learning_curves")
    return Section("Means over seeds. Each run keeps its best epoch on validation.", [path], curves)
