"""The two generated datasets: CMN's `shapes` (its Section 4.1) and `nested_shapes`.

Both are drawn on a 5 x 5 grid. A relation means the adjacent cell, exactly one object fits an
expression, and several would fit without its last relation.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmtree.data.records import Expression, Mask, Regions, Scene, Source
from nmtree.files import digest

if TYPE_CHECKING:
    from PIL.Image import Image

    from nmtree.data.catalog import Dataset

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
_CELLS, _FILLED = GRID**2, 20
_EVERY_CELL, _RELATIONS = frozenset(range(_CELLS)), list(STEPS)
_SHARES = {"train": 0.8, "val": 0.1, "test": 0.1}
_WORDINGS = {
    "left": ("left of", "to the left of", "on the left of"),
    "right": ("right of", "to the right of", "on the right of"),
    "above": ("above", "over", "on top of", "directly above"),
    "below": ("below", "under", "beneath", "directly below"),
}
# Only the first relation may stand bare: a later one could then describe either noun before it.
_CLAUSES = ("that is ", "which is ")
_FIRST_LINKS = ("", "", "located ", *_CLAUSES)


class Shape(NamedTuple):
    size: str
    colour: str
    kind: str

    def described(self, sized: bool, coloured: bool) -> tuple[str, ...]:
        return (self.size,) * sized + (self.colour,) * coloured + (self.kind,)


@functools.cache
def _neighbour(cell: int, relation: str) -> int | None:
    row, column = cell // GRID + STEPS[relation][0], cell % GRID + STEPS[relation][1]
    return row * GRID + column if 0 <= row < GRID and 0 <= column < GRID else None


def _cell_box(cell: int) -> tuple[int, int, int, int]:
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
def _outline(cell: int, kind: str, size: str) -> tuple[tuple[int, ...], Mask]:
    """The tight box and the mask of a shape in a cell."""
    x1, y1, x2, y2 = _cell_box(cell)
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


class _Chain(NamedTuple):
    cells: list[int]
    phrases: list[tuple[str, ...]]
    relations: list[str]


def _draw(rng: Random, colours: list[str]) -> Drawing:
    filled, sizes = set(rng.sample(range(_CELLS), _FILLED)), list(SIZES)
    return Drawing(
        tuple(
            Shape(rng.choice(sizes), rng.choice(colours), rng.choice(SHAPES))
            if cell in filled
            else None
            for cell in range(_CELLS)
        )
    )


@functools.lru_cache(maxsize=4096)
def _moved(cells: frozenset[int], relation: str) -> frozenset[int]:
    steps = (_neighbour(cell, relation) for cell in cells)
    return frozenset(cell for cell in steps if cell is not None)


def _chain(
    rng: Random, picture: Drawing, depth: int, sized: float, coloured: float
) -> _Chain | None:
    """A walk of `depth` relations whose last one settles the answer, if one is found."""
    matching = functools.cache(picture.matching)
    for _ in range(400):
        cells: list[int] = []
        phrases: list[tuple[str, ...]] = []
        relations: list[str] = []
        cell: int | None = rng.randrange(_CELLS)
        ends = _EVERY_CELL  # where the walk would be by now, from each object that fits it so far
        while cell is not None and cell not in cells and (shape := picture.cells[cell]):
            phrase = shape.described(rng.random() < sized, rng.random() < coloured)
            cells.append(cell)
            phrases.append(phrase)
            ends &= matching(phrase)
            if len(relations) == depth and len(ends) == 1:
                return _Chain(cells, phrases, relations)
            if len(relations) == depth or len(ends) == 1:
                break
            relations.append(rng.choice(_RELATIONS))
            cell, ends = _neighbour(cell, relations[-1]), _moved(ends, relations[-1])
    return None


def _say(chain: _Chain, links: list[str], split: str, regions: list[int]) -> Expression:
    text, nouns = "the " + " ".join(chain.phrases[0]), []
    for link, phrase in zip(links, chain.phrases[1:], strict=True):
        text += f" {link} a {' '.join(phrase)}"
        nouns.append(len(text) - len(phrase[-1]))
    target, *context = (regions.index(cell) for cell in chain.cells)
    return Expression(text, split, target, tuple(context), tuple(nouns))


def _seeded(name: str, count: int, shares: dict[str, float]) -> Iterator[tuple[str, str, Random]]:
    for split, share in shares.items():
        for number in range(max(1, round(count * share))):
            yield f"{split}-{number}", split, Random(f"{name}/{split}/{number}")


def cmn_shapes(count: int) -> Source:
    """One "[subject] [relation] [object]" a scene. All 25 cells are candidates."""
    cells = list(range(_CELLS))
    regions = Regions(np.array([_cell_box(c) for c in cells], np.float32), ("",) * _CELLS)
    scenes = []
    for key, split, rng in _seeded("shapes", count, _SHARES):
        chain = None
        while chain is None:
            picture = _draw(rng, list(COLOURS))
            chain = _chain(rng, picture, 1, sized=0.3, coloured=1.0)
        expression = _say(chain, [_WORDINGS[chain.relations[0]][0]], split, cells)
        scenes.append(Scene(key, SIDE, SIDE, regions, (expression,), picture))
    rate = _guessing_rate([scene for scene in scenes if scene.expressions[0].split == "test"])
    note = f"Guessing among the cells that match the subject scores {rate:.2f} on test."
    return Source(scenes, notes=[note])


def _guessing_rate(scenes: list[Scene]) -> float:
    """The accuracy of a guess among the cells that match the subject."""
    chances = []
    for scene in scenes:
        assert isinstance(scene.picture, Drawing)
        words = scene.expressions[0].text.split()
        noun = next(number for number, word in enumerate(words) if word in SHAPES)
        chances.append(100 / len(scene.picture.matching(tuple(words[1 : noun + 1]))))
    return sum(chances) / len(chances)


def nested_shapes(count: int) -> Source:
    """Expressions of one, two and three chained relations a scene; `test_deep` has four."""
    scenes = []
    shares = {"train": 0.76, "val": 0.08, "test": 0.1, "test_deep": 0.06}
    for key, split, rng in _seeded("nested_shapes", count, shares):
        chains: list[_Chain] = []
        while not chains:
            picture = _draw(rng, list(COLOURS)[:3])
            depths = (4, 4) if split == "test_deep" else (1, 2, 3)
            found = [_chain(rng, picture, depth, sized=0.0, coloured=0.6) for depth in depths]
            chains = [c for number, c in enumerate(found) if c and c not in found[:number]]
        shapes = {cell: shape for cell, shape in enumerate(picture.cells) if shape}
        expressions = []
        for chain in chains:
            links = [
                rng.choice(_CLAUSES if number else _FIRST_LINKS) + rng.choice(_WORDINGS[relation])
                for number, relation in enumerate(chain.relations)
            ]
            expressions.append(_say(chain, links, split, list(shapes)))
        outlines = [_outline(cell, s.kind, s.size) for cell, s in shapes.items()]
        boxes, masks = zip(*outlines, strict=True)
        regions = Regions(np.array(boxes, np.float32), ("",) * len(boxes), masks=masks)
        scenes.append(Scene(key, SIDE, SIDE, regions, tuple(expressions), picture))
    return Source(scenes)


def read(dataset: "Dataset") -> Source:
    return (cmn_shapes if dataset.name == "shapes" else nested_shapes)(dataset.scenes)
