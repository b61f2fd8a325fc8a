"""The two generated datasets: CMN's `shapes` (its Section 4.1) and `nested_shapes`.

Both are drawn on a 5 x 5 grid. A relation means the adjacent cell, exactly one object fits an
expression, and several would fit without its last relation.
"""

import functools
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image

from nmtree.data.catalog import Dataset
from nmtree.data.records import Expression, Mask, Regions, Scene, Source
from nmtree.files import digest

type _Cell = tuple[int, int]  # a row and a column
# For each object of an expression: the relation that leads to it, its cell, and its words.
type _Chain = list[tuple[str, _Cell, tuple[str, ...]]]

GRID, CELL = 5, 32
SIDE = GRID * CELL
_CELLS = [*np.ndindex(GRID, GRID)]
_CELL_BOXES = tuple(CELL * np.array([x, y, x + 1, y + 1]) for y, x in _CELLS)
_FILLED = 20
# From the Okabe-Ito palette, which colour-blind readers can tell apart.
COLOURS = {
    "red": (213, 64, 0),
    "green": (0, 158, 115),
    "blue": (0, 84, 198),
    "yellow": (240, 200, 40),
}
_RADII = {"small": 8, "large": 13}
# "A left of B": the step in rows and columns from A to B, which is in the adjacent cell.
_STEPS = {"left": (0, 1), "right": (0, -1), "above": (1, 0), "below": (-1, 0)}
_WORDINGS = {
    "left": ("left of", "to the left of", "on the left of"),
    "right": ("right of", "to the right of", "on the right of"),
    "above": ("above", "over", "on top of", "directly above"),
    "below": ("below", "under", "beneath", "directly below"),
}
# Only the first relation may stand bare: a later one could then describe either noun before it.
_CLAUSES = "that is ", "which is "
_FIRST_LINKS = "", "", "located ", *_CLAUSES
_SHARES = {
    "shapes": {"train": 0.8, "val": 0.1, "test": 0.1},
    "nested_shapes": {"train": 0.76, "val": 0.08, "test": 0.1, "test_deep": 0.06},
}


class Shape(NamedTuple):
    size: str
    colour: str
    kind: str


@functools.cache
def _mask(shape: Shape) -> Image.Image:
    """Within its cell."""
    y, x = (np.indices((CELL, CELL)) + 0.5 - CELL / 2) / _RADII[shape.size]
    square = (abs(x) < 1) & (abs(y) < 1)
    forms = {"circle": x**2 + y**2 < 1, "square": square, "triangle": 2 * abs(x) < y + 1.1}
    return Image.fromarray(forms[shape.kind] & square)


@functools.cache
def _outline(cell: _Cell, shape: Shape) -> tuple[object, Mask]:
    """Its tight box, and its run lengths down the columns."""
    mask = np.array(Drawing({cell: shape}).open()).min(2) < 255
    counts = np.diff(np.flatnonzero(np.diff(mask.ravel("F"))) + 1, prepend=0, append=mask.size)
    return Image.fromarray(mask).getbbox(), {"size": [SIDE, SIDE], "counts": counts.tolist()}


class Drawing(NamedTuple):
    shapes: dict[_Cell, Shape]

    def open(self) -> Image.Image:
        image = Image.new("RGB", (SIDE, SIDE), "white")
        for (row, column), shape in self.shapes.items():
            image.paste(COLOURS[shape.colour], (CELL * column, CELL * row), _mask(shape))
        return image

    def digest(self) -> str:
        return digest([*map(self.shapes.get, _CELLS)])

    def matching(self, words: tuple[str, ...]) -> set[_Cell]:
        """The cells whose shape is all of `words`."""
        wanted = set(words)
        return {cell for cell, shape in self.shapes.items() if wanted.issubset(shape)}


def _chain(rng: Random, picture: Drawing, depth: int, is_nested: bool) -> _Chain:
    """A walk of `depth` relations whose last one settles the answer; empty if none is found."""
    sized, coloured = (0, 0.6) if is_nested else (0.3, 1)  # how often a noun comes with each
    matching = functools.cache(picture.matching)
    for _ in range(400):
        chain, relation = [], ""
        cell = rng.choice(_CELLS)
        ends = set(_CELLS)  # where the walk would be by now, from each object that fits it so far
        unvisited = picture.shapes.copy()
        while shape := unvisited.pop(cell, None):
            words = (shape.size,) * (rng.random() < sized)
            words += (shape.colour,) * (rng.random() < coloured) + (shape.kind,)
            chain.append((relation, cell, words))
            ends &= matching(words)
            if len(chain) > depth and len(ends) == 1:
                return chain
            if len(chain) > depth or len(ends) == 1:
                break
            relation = rng.choice([*_STEPS])
            down, across = _STEPS[relation]
            cell = cell[0] + down, cell[1] + across
            ends = {(row + down, column + across) for row, column in ends}
    return []


def _say(rng: Random, chain: _Chain, is_nested: bool, split: str, cells: list) -> Expression:
    text, nouns = "the " + " ".join(chain[0][2]), list[int]()
    for relation, _, words in chain[1:]:
        link = _WORDINGS[relation][0]
        if is_nested:
            link = rng.choice(_CLAUSES if nouns else _FIRST_LINKS) + rng.choice(_WORDINGS[relation])
        text += f" {link} a {' '.join(words)}"
        nouns.append(text.rindex(" ") + 1)
    target, *context = (cells.index(cell) for _, cell, _ in chain)
    return Expression(text, split, target, tuple(context), tuple(nouns))


def read(dataset: Dataset) -> Source:
    """`shapes` has one relation a scene, and its candidates are the 25 cells. `nested_shapes` has
    one, two and three, or in `test_deep` four; its candidates are the 20 shapes."""
    is_nested = dataset.name != "shapes"
    options = [*_RADII], [*COLOURS][: 3 if is_nested else 4], ["circle", "square", "triangle"]
    scenes, chances = [], []
    for split, share in _SHARES[dataset.name].items():
        depths = [4, 4] if split == "test_deep" else [1, 2, 3] if is_nested else [1]
        for number in range(max(1, round(dataset.scenes * share))):
            rng = Random(f"{dataset.name}/{split}/{number}")
            chains: list[_Chain] = []
            while not chains:
                cells = sorted(rng.sample(_CELLS, _FILLED))
                picture = Drawing({cell: Shape(*map(rng.choice, options)) for cell in cells})
                for depth in depths:
                    chain = _chain(rng, picture, depth, is_nested)
                    if chain and chain not in chains:
                        chains.append(chain)
            boxes, masks = zip(*map(_outline, cells, picture.shapes.values()), strict=True)
            if not is_nested:
                cells, boxes, masks = _CELLS, _CELL_BOXES, ()
                if split == "test":
                    chances.append(100 / len(picture.matching(chains[0][0][2])))
            regions = Regions(np.array(boxes, np.float32), ("",) * len(cells), masks=masks)
            said = tuple(_say(rng, chain, is_nested, split, cells) for chain in chains)
            scenes.append(Scene(f"{split}-{number}", SIDE, SIDE, regions, said, picture))
    note = "Guessing among the cells that match the subject scores {:.2f} on test."
    return Source(scenes, notes=[note.format(np.mean(chances))] if chances else [])
