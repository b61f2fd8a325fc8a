"""Shapes on a 5 x 5 grid: how they are drawn, and which cells a description fits."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmtree.data.records import Mask
from nmtree.files import digest

if TYPE_CHECKING:
    from PIL.Image import Image

GRID, CELL = 5, 32
SIDE = GRID * CELL
SHAPES = ("circle", "square", "triangle")
# From the Okabe-Ito palette, which colour-blind readers can tell apart.
COLOURS = {
    "red": (213, 64, 0),
    "green": (0, 158, 115),
    "blue": (0, 84, 198),
    "yellow": (240, 200, 40),
}
SIZES = {"small": 16, "large": 26}
# "A left of B": the step in rows and columns from A to B, which is in the adjacent cell.
STEPS = {"left": (0, 1), "right": (0, -1), "above": (1, 0), "below": (-1, 0)}


class Shape(NamedTuple):
    size: str
    colour: str
    kind: str

    def described(self, sized: bool, coloured: bool) -> tuple[str, ...]:
        return (self.size,) * sized + (self.colour,) * coloured + (self.kind,)


@functools.cache
def neighbour(cell: int, relation: str) -> int | None:
    row, column = cell // GRID + STEPS[relation][0], cell % GRID + STEPS[relation][1]
    return row * GRID + column if 0 <= row < GRID and 0 <= column < GRID else None


def cell_box(cell: int) -> tuple[int, int, int, int]:
    x, y = cell % GRID * CELL, cell // GRID * CELL
    return x, y, x + CELL, y + CELL


@functools.cache
def _stencil(kind: str, size: str) -> np.ndarray:
    y, x = (np.indices((CELL, CELL)) + 0.5 - CELL / 2) / (SIZES[size] / 2)
    square = (abs(x) < 1) & (abs(y) < 1)
    forms = {"circle": x**2 + y**2 < 1, "square": square, "triangle": 2 * abs(x) < y + 1.1}
    return forms[kind] & square


@functools.cache
def _tile(shape: Shape | None) -> np.ndarray:
    tile = np.full((CELL, CELL, 3), 255, np.uint8)
    if shape:
        tile[_stencil(shape.kind, shape.size)] = COLOURS[shape.colour]
    return tile


@functools.cache
def outline(cell: int, kind: str, size: str) -> tuple[tuple[int, ...], Mask]:
    """The tight box and the mask of a shape in a cell."""
    x1, y1, x2, y2 = cell_box(cell)
    mask = np.zeros((SIDE, SIDE), bool)
    mask[y1:y2, x1:x2] = _stencil(kind, size)
    rows, columns = mask.nonzero()
    changes = np.flatnonzero(np.diff(mask.ravel("F"))) + 1
    counts = np.diff(changes, prepend=0, append=mask.size).tolist()
    box = tuple(map(int, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)))
    return box, {"size": [SIDE, SIDE], "counts": counts}


@dataclass(frozen=True)
class Drawing:
    cells: tuple[Shape | None, ...]

    def open(self) -> "Image":
        from PIL import Image  # a prepared file trains without it

        tiles = np.stack([_tile(shape) for shape in self.cells]).reshape(GRID, GRID, CELL, CELL, 3)
        return Image.fromarray(tiles.swapaxes(1, 2).reshape(SIDE, SIDE, 3))

    def digest(self) -> str:
        return digest(self.cells)

    def matching(self, words: tuple[str, ...]) -> set[int]:
        """The cells whose shape is all of `words`."""
        wanted = set(words)
        return {cell for cell, shape in enumerate(self.cells) if shape and wanted.issubset(shape)}
