"""A model's diagram: boxes on a grid, and arrows between them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from matplotlib.figure import Figure

from nmtree.errors import unknown
from nmtree.explain.style import GREY, MODULE_COLOURS, styled

_CELL = 1.75, 0.95  # in inches


@styled
def plot_diagram(
    rows: Sequence[Sequence[str]], arrows: str, details: Mapping[str, str] | None = None
) -> Figure:
    """`rows` name the boxes, with "" for a gap. `arrows` are chains of them: "a > b > c; d > b".

    `details` has the text under a name. Single, Sum and Comp have their usual colours.
    """
    columns, boxes = max(map(len, rows)), {}
    figure = Figure(figsize=(_CELL[0] * columns, _CELL[1] * len(rows)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()
    for y, row in enumerate(rows):
        for x, name in enumerate(row):
            if name:
                colour = MODULE_COLOURS.get(name, GREY)
                frame = {"boxstyle": "round,pad=0.45", "fc": "white", "ec": colour, "lw": 1.4}
                text = "\n".join(filter(None, [name, (details or {}).get(name)]))
                boxes[name] = axes.text(x, y, text, ha="center", va="center", size=9, bbox=frame)
    for chain in arrows.split(";"):
        path = [name.strip() for name in chain.split(">")]
        if strange := set(path) - set(boxes):
            raise unknown("box", min(strange), boxes)
        for start, end in pairwise(boxes[name] for name in path):
            ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
            look = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 1, "shrinkB": 1, **ends}
            axes.annotate("", end.get_position(), start.get_position(), arrowprops=look, zorder=4)
    return figure
