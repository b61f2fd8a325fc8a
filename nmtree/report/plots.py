"""Plots of many runs: learning curves, and a table's intervals and seeds."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nmtree import methods
from nmtree.data import names
from nmtree.explain.style import styled
from nmtree.metrics import of_test

_MEASURES = {"train_loss": "training loss", "val_accuracy": "validation accuracy (%)"}
_REGIONS = {"gt_boxes": "predicted categories", "det": "detected boxes", "choices": "four choices"}


@styled
def plot_curves(curves: pd.DataFrame) -> Figure:
    """Loss and accuracy by epoch, as means over seeds, from what `Study.curves` gives."""
    import seaborn  # slow to load

    models = pd.Series(map(methods.label, curves.method, curves.variant), curves.index)
    if curves.groupby(["dataset", models]).features.nunique().max() > 1:
        models += " (" + curves.features + ")"
    datasets = curves.groupby("dataset", sort=False)
    figure = Figure(figsize=(3.2 * len(datasets) + 2.4, 5.2), layout="constrained")
    grid = figure.subplots(2, len(datasets), squeeze=False)
    palette = seaborn.color_palette("colorblind", models.nunique())
    for column, (dataset, rows) in zip(grid.T, datasets, strict=True):
        for axes, measure in zip(column, _MEASURES, strict=True):
            for number, model in enumerate(models.unique()):
                line = (
                    rows[models[curves.dataset == dataset] == model]
                    .groupby("epoch")[measure]
                    .mean()
                )
                axes.plot(line, color=palette[number], marker="osD^vP*Xhp<>"[number % 12], ms=4)
            axes.set(xlabel="epoch", ylabel=_MEASURES[measure])
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        column[0].set_title(names.title(str(dataset)))
    figure.legend(grid[0, 0].lines, models.unique(), loc="outside right center")
    figure.frame = curves.drop(columns="seconds", errors="ignore").round(4)  # type: ignore[attr-defined]
    return figure


@styled
def plot_table(cells: pd.DataFrame) -> Figure:
    """A panel for each test split of a table's frame, with each row's seeds and its interval."""
    import seaborn  # slow to load

    cells = cells[cells.n.notna()]
    cells = cells if of_test(cells).empty else of_test(cells)
    has_several = cells.groupby("label").features.transform("nunique") > 1
    cells = cells.assign(label=cells.label.mask(has_several, cells.label + ", " + cells.features))
    labels = list(cells.label.unique())
    panels = cells.groupby(["metric", "regions", "dataset", "split"], sort=False)
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(
        (2.3 * columns + 2.6, (0.2 * len(labels) + 0.7) * rows + 0.3), layout="constrained"
    )
    for number, ((metric, regions, dataset, split), own) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        seeds = own.assign(value=own.by_seed.str.split()).explode("value", ignore_index=True)
        seaborn.stripplot(
            x=seeds.value.astype(float), y=seeds.label, order=labels, jitter=False, size=4, ax=axes
        )
        axes.hlines(own.label.map(labels.index), own.ci_low, own.ci_high, "silver", linewidth=5)
        title = f"{names.title(dataset)} {split}\n{_REGIONS.get(regions, 'true boxes')}"
        axes.set(title=title, xlabel=f"{metric} (%)", ylabel="", ylim=(len(labels) - 0.5, -0.5))
        axes.tick_params(labelleft=number % columns == 0)
    figure.supxlabel("Points: seeds. Bars: 95% intervals over images.", fontsize=9)
    return figure
