"""Another model's boxes: reading them, matching them to the expressions, and judging them."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from nmtree.data import names
from nmtree.data.records import BOX_FORMATS, RIGHT_IOU, paired_iou, to_corners
from nmtree.data.spreadsheet import read_numbers, read_table
from nmtree.errors import InputError, unknown
from nmtree.evaluate import BOX, TRUE_BOX

# How many of each unit span the photo.
_UNITS = {"pixels": 0, "fraction": 1, "thousandths": 1000}
_NUMBER = r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NO_BOX = r"(?i)(nan|n/?a|none|null|[\[\], ])*"
# Another reading is clearly better if its boxes fit this much better, and well enough to be no
# accident. A box's fit rises from 0 to 1 as its IoU does from 0.5 to 1.
_BETTER, _LEAST_FIT = 1.25, 0.05


def _some(ids: pd.Series | list) -> str:
    return ", ".join(map(str, ids[:5])) + (f" and {len(ids) - 5:,} more" if len(ids) > 5 else "")


def _read(answers: pd.DataFrame | str | Path) -> tuple[pd.DataFrame, str]:
    """The rows, with their four numbers under BOX; and the format that their columns suggest."""
    if isinstance(answers, pd.DataFrame):
        source = answers.reset_index([*{*answers.index.names} - {None, *answers}])
    elif isinstance(answers, str | Path):
        source = Path(answers).expanduser()
    else:
        raise InputError(f"The answers are a DataFrame or a file, not {type(answers).__name__}.")
    rows = read_table(source, "expression_id or sent_id", "x1 or x or bbox")
    for columns in BOX, [*"xywh"], ["bbox"]:
        if {*columns} <= {*rows}:
            break
    else:
        raise InputError(
            f"{rows.index[0]}: a box is x1, y1, x2, y2, or x, y, w, h, or a list bbox."
        )
    rows["is_empty"] = rows[columns].sum(axis=1).str.fullmatch(_NO_BOX)
    if columns == ["bbox"]:
        lists = rows.bbox.str.findall(_NUMBER)
        rows[BOX] = np.array([own if len(own) == 4 else [np.nan] * 4 for own in lists], float)
    else:
        rows[BOX] = read_numbers(rows[columns])
    rows[[name for name in ("seed", "dataset", "image", "expression") if name not in rows]] = ""
    for where, seed in rows.seed[~rows.seed.str.fullmatch("[0-9]{0,18}")].items():
        raise InputError(f"{where}: seed is {seed!r}, not a whole number.")
    rows["seed"] = rows.seed.replace("", "0").astype(int)
    rows["id"] = rows["expressionid" if "expressionid" in rows else "sentid"]
    return rows, "xywh" if "w" in columns else "xyxy"


def _places(rows: pd.DataFrame, asked: pd.DataFrame) -> list[int]:
    """The row of `asked` that each answers. Datasets may share ids, and are then told by name."""
    known = asked.groupby(asked.expression_id.astype(str)).indices
    datasets, places, strays = [*asked.dataset], [], []
    is_told = rows.dataset.isin(names.NAMES) | (len({*datasets}) > 1)  # a table's may be any text
    for where, own, dataset in zip(
        rows.index, rows.id, rows.dataset.where(is_told, ""), strict=True
    ):
        found = known.get(own, known.get(own.removesuffix(".0"), []))  # as pandas may save it
        found = [place for place in found if dataset in ("", datasets[place])]
        if len(found) > 1:
            raise InputError(
                f"{where}: the id {own} names {len(found)} expressions. Score one dataset, or add "
                "the column dataset; within one, ids must differ."
            )
        if not found:
            strays.append((own or "(empty)") + (dataset and f" of {dataset}"))
        places += found
    if strays:
        raise InputError(f"{len(strays):,} ids are not among the expressions: {_some(strays)}.")
    return places


def _same_image(given: str, own: str) -> bool:
    """COCO's image 9 may be called train2014/COCO_train2014_000000000009.jpg."""
    numbers = [number.lstrip("0") for number in re.findall(r"\d+", given)]
    return own in numbers or PureWindowsPath(own).stem in (given, PureWindowsPath(given).stem)


def _same_words(given: str, own: str) -> bool:
    return re.findall(r"\w", given.lower()) == re.findall(r"\w", own.lower())


def _other_readings(truth: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[str, np.ndarray, bool]]:
    """The true boxes as a model may count them, and whether that is but for one scale."""
    for unit, span in (_UNITS | {"percent": 100}).items():
        yield unit, truth / sizes * span if span else truth, False
    width, height = sizes[:, :1], sizes[:, 1:2]
    side = np.maximum(width, height)
    for resized in 1, sizes, side, np.minimum(width, height), np.sqrt(width * height):
        yield "the pixels of a resized or padded copy", truth / resized, True
    padded = truth + (side - sizes) / 2
    for boxes in padded, padded / side, padded / side * sizes, truth / side * sizes:
        yield "a square to which the photo was padded", boxes, True


def _fit(boxes: np.ndarray, truth: np.ndarray) -> tuple[float, np.integer]:
    """Summed over the boxes; and how many are right."""
    iou = paired_iou(boxes, truth)
    return 2 * (iou - RIGHT_IOU).clip(0).sum(), (iou >= RIGHT_IOU).sum()


def _better_reading(
    numbers: np.ndarray, boxes: np.ndarray, truth: np.ndarray, sizes: np.ndarray
) -> str:
    """Says how the `numbers` would be clearly better than as `boxes`; empty if in no way."""
    fit, right = _fit(boxes, truth)
    least, found = max(_BETTER * fit, _LEAST_FIT * len(truth), 2), ""
    for words, counted, is_scaled in _other_readings(truth, sizes):
        for box_format in BOX_FORMATS:
            corners = to_corners(numbers, box_format)
            scale = np.median(corners.sum(1) / counted.sum(1)) if is_scaled else 1
            fit, count = _fit(corners, scale * counted)
            if fit > least and count > right:
                least = 1.02 * fit  # of two that are alike, the plainer comes first
                found = (
                    f"The boxes seem to be {box_format} ({BOX_FORMATS[box_format]}), in {words}: "
                    f"read so, {count:,} of {len(truth):,} are right, and as they stand {right:,}."
                )
    return found


def judged(
    asked: pd.DataFrame,
    answers: pd.DataFrame | str | Path,
    wanted: pd.Series,
    box_format: str | None,
    box_unit: str | None,
) -> pd.DataFrame:
    """The `wanted` rows of `asked` for each seed, with `answered`, the box, and `correct`."""
    for kind, name, known in (("format", box_format, BOX_FORMATS), ("unit", box_unit, _UNITS)):
        if name and name not in [*known]:
            raise unknown(f"box {kind}", name, known)
    rows, suggested = _read(answers)
    rows["place"] = _places(rows, asked)
    for column, agree in ("image", _same_image), ("expression", _same_words):
        for (where, given), own in zip(
            rows[column].items(), asked[column][rows.place], strict=True
        ):
            if given and not agree(given, own):
                raise InputError(
                    f"{where}: its {column} is {given!r}, but that of the id {rows.id[where]} is "
                    f"{own!r}. Take the ids from expressions()."
                )
    rows = rows.drop_duplicates(["seed", "place", *BOX])
    if len(repeated := rows.id[rows.duplicated(["seed", "place"])].drop_duplicates()):
        raise InputError(
            f"{len(repeated):,} ids are repeated with other boxes: {_some(repeated)}. Give one box "
            "for each, or tell several runs apart by a column seed."
        )

    reading, unit = box_format or suggested, box_unit or "pixels"
    own = asked.iloc[rows.place]
    numbers, truth = rows[BOX].where(np.isfinite).values, own[TRUE_BOX].values
    sizes = own[["width", "height"] * 2].values
    boxes = to_corners(numbers, reading, float) * (sizes / _UNITS[unit] if _UNITS[unit] else 1)
    known, doubt = np.isfinite(numbers + truth).all(1), ""
    if known.any():
        doubt = _better_reading(numbers[known], boxes[known], truth[known], sizes[known])
        if not doubt and unit == "pixels" and 0 < np.median(numbers[known].max(1)) < 1:
            doubt = "The boxes seem to be in the unit fraction, from 0 to 1."
    boxes[~(boxes[:, 2:] >= boxes[:, :2]).all(1)] = np.nan
    rows[BOX] = boxes
    if doubt and not (box_format and box_unit):
        raise InputError(
            f"{doubt} Convert them, or declare box_format and box_unit (--box-format, --box-unit). "
            "With both declared, they are scored as declared."
        )
    remarks = [doubt]
    if len(garbled := rows.id[rows.x1.isna() & ~rows.is_empty]):
        remarks.append(
            f"{len(garbled):,} boxes are reversed or not four numbers, and count as misses: "
            f"{_some(garbled)}. The format is {reading}."
        )
    frames = []
    for seed, given in rows.set_index("place").groupby("seed"):
        frame = asked[wanted].join(given[BOX]).assign(seed=seed)
        frame["answered"] = frame.index.isin(given.index)
        has_box = frame.index.isin(given.index[~given.is_empty])
        # Where nothing fits, the right answer is a row without a box.
        is_absent = frame.true_x1.isna() & frame.answered & ~has_box
        iou = paired_iou(frame[BOX].values, frame[TRUE_BOX].values)
        frame["correct"] = is_absent | (iou >= RIGHT_IOU)
        frames.append(frame)
        if len(missing := frame.expression_id[~(is_absent | has_box)]):
            remarks.append(
                f"{len(missing):,} of {len(frame):,} expressions are missing an answer"
                f"{f' of seed {seed}' if rows.seed.any() else ''}, and count as misses: "
                f"{_some(missing)}."
            )
            if len(right := frame.correct[frame.answered]):
                remarks[-1] += f" Of the {len(right):,} with a row, {right.mean():.2%} are right."
    for remark in filter(None, remarks):
        warnings.warn(remark, stacklevel=3)
    return pd.concat(frames, ignore_index=True)
