"""Another model's boxes: reading them, matching them to the expressions, and judging them."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nmtree.data import names
from nmtree.data.spreadsheet import Row, read_numbers, read_rows, rows_of_frame
from nmtree.errors import InputError
from nmtree.evaluate import BOX, TRUE_BOX

_ID = ("expressionid",)
_RIGHT = 0.5  # in IoU
_NO_NUMBER = ("", "nan", "na", "n/a", "none", "null")
_TELLING_SHARE = 0.15  # of the answers that another format must get right before it is blamed


def _some(ids: Sequence[object]) -> str:
    return ", ".join(map(str, ids[:5])) + (f" and {len(ids) - 5:,} more" if len(ids) > 5 else "")


def _rows(answers: pd.DataFrame | str | Path) -> list[Row]:
    if isinstance(answers, pd.DataFrame):
        is_indexed = "expression_id" in answers.index.names and "expression_id" not in answers
        rows = rows_of_frame(answers.reset_index() if is_indexed else answers, "The answers", _ID)
    elif isinstance(answers, str | Path):
        rows = read_rows(Path(answers).expanduser(), _ID)
    else:
        raise InputError(f"The answers are a DataFrame or a file, not {type(answers).__name__}.")
    if not set(BOX) <= set().union(*(row.cells for row in rows)):
        raise InputError(
            f"{rows[0].where}: a box is pixels under x1, y1, x2, y2, but the columns are "
            f"{', '.join(rows[0].cells)}. From x, y, w, h: x2 = x + w, and y2 = y + h."
        )
    return rows


def _boxes(rows: list[Row]) -> np.ndarray:
    """NaN for a row that has none."""
    has_box = [any(row.cells.get(c, "").lower() not in _NO_NUMBER for c in BOX) for row in rows]
    given = [row for row, has in zip(rows, has_box, strict=True) if has]
    numbers = np.array(read_numbers(given, tuple(BOX))).reshape(-1, 4)
    for wrong, cause in (
        (~np.isfinite(numbers).all(1), "hold NaN or infinity"),
        ((numbers[:, 2:] < numbers[:, :2]).any(1), "are reversed, as x, y, w, h would be"),
    ):
        if wrong.any():
            raise InputError(
                f"{given[wrong.argmax()].where}: {wrong.sum():,} boxes, this one first, {cause}. "
                "Give pixels as x1, y1, x2, y2."
            )
    if len(numbers) and np.abs(numbers).max() <= 1.5 and (numbers % 1).any():
        raise InputError("The boxes look normalised to 0..1. Give pixels as x1, y1, x2, y2.")
    boxes = np.full((len(rows), 4), np.nan)
    boxes[has_box] = numbers
    return boxes


def _places(rows: list[Row], asked: pd.DataFrame) -> np.ndarray:
    """The row of `asked` that each answers. Datasets may share ids, and are then told by name."""
    known: dict[str, list[int]] = {}
    for place, own in enumerate(asked.expression_id.astype(str)):
        known.setdefault(own, []).append(place)
    datasets, places, unknown = asked.dataset.tolist(), [], []
    has_several = asked.dataset.nunique() > 1
    for row in rows:
        own, dataset = row.cells["expressionid"], row.cells.get("dataset", "")
        found = known.get(own) or known.get(own.removesuffix(".0"), [])  # as pandas may save it
        if dataset in names.NAMES or has_several:  # a table's own name may be any text
            found = [place for place in found if dataset in ("", datasets[place])]
            own += f" of {dataset}" if dataset else ""
        if len(found) > 1:
            where = ", ".join(dict.fromkeys(datasets[place] for place in found))
            raise InputError(
                f"{row.where}: the id {own} names {len(found)} expressions, in {where}. Score one "
                "dataset, or add the column dataset; within one, ids must differ."
            )
        places += found
        unknown += [] if found else [own or "(empty)"]
    if unknown:
        raise InputError(f"{len(unknown):,} ids are not among the expressions: {_some(unknown)}.")
    return np.array(places)


def _is_right(boxes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, 2:], truth[:, 2:]) - np.maximum(boxes[:, :2], truth[:, :2])
    both = sides.clip(0).prod(1)
    areas = sum((each[:, 2:] - each[:, :2]).clip(0).prod(1) for each in (boxes, truth))
    return (both > 0) & (both >= _RIGHT * (areas - both))


def _other_readings(boxes: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    first, second = boxes[:, :2], boxes[:, 2:]
    yield "x, y, w, h", np.hstack([first, first + second])
    yield "a centre and a size", np.hstack([first - second / 2, first + second / 2])
    yield "y1, x1, y2, x2", boxes[:, [1, 0, 3, 2]]
    yield "percent of the photo", boxes * np.tile(sizes, 2) / 100
    yield "thousandths of the photo", boxes * np.tile(sizes, 2) / 1000


def _check_format(boxes: np.ndarray, asked: pd.DataFrame) -> None:
    truth, given = asked[TRUE_BOX].to_numpy(), int(np.isfinite(boxes[:, 0]).sum())
    right = _is_right(boxes, truth).sum()
    for form, other in _other_readings(boxes, asked[["width", "height"]].to_numpy()):
        if (count := _is_right(other, truth).sum()) > max(2, 2 * right, _TELLING_SHARE * given):
            raise InputError(
                f"The boxes seem to be {form}: read so, {count:,} of {given:,} are right, and as "
                f"they stand {right:,}. Give pixels as x1, y1, x2, y2."
            )


def _seed(row: Row) -> int:
    if not (text := row.cells.get("seed") or "0").isdecimal():
        raise InputError(f"{row.where}: seed is {text!r}, not a whole number.")
    return int(text)


def judged(
    asked: pd.DataFrame, answers: pd.DataFrame | str | Path, wanted: np.ndarray
) -> pd.DataFrame:
    """The `wanted` rows of `asked` for each seed, with that seed's box and whether it is right."""
    rows = _rows(answers)
    places, boxes, seeds = _places(rows, asked), _boxes(rows), np.array([*map(_seed, rows)])
    _check_format(boxes, asked.iloc[places])
    frames = []
    for seed in np.unique(seeds).tolist():
        own, counts = np.full((len(asked), 4), np.nan), np.bincount(places[seeds == seed])
        if len(repeated := asked.expression_id.iloc[np.flatnonzero(counts > 1)].tolist()):
            raise InputError(
                f"{len(repeated):,} ids are repeated: {_some(repeated)}. Give one box for each, "
                "or tell several runs apart by a column seed."
            )
        own[places[seeds == seed]] = boxes[seeds == seed]
        # Where nothing fits, the right answer is a row without a box.
        says_absent = np.isnan(own[:, 0]) & np.isin(np.arange(len(asked)), places[seeds == seed])
        is_absent = says_absent & asked.true_x1.isna().to_numpy()
        if missing := asked.expression_id[np.isnan(own[:, 0]) & ~is_absent & wanted].tolist():
            of_seed = f" of seed {seed}" if seeds.any() else ""
            warnings.warn(
                f"{len(missing):,} of {wanted.sum():,} expressions are missing an answer"
                f"{of_seed}, and count as misses: {_some(missing)}.",
                stacklevel=4,
            )
        frame = asked.assign(
            seed=seed, correct=_is_right(own, asked[TRUE_BOX].to_numpy()) | is_absent
        )
        frame[BOX] = own
        frames.append(frame[wanted])
    return pd.concat(frames, ignore_index=True)
