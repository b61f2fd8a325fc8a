"""The rows of a CSV, TSV or JSON Lines file, as people really save them."""

import csv
import io
import json
import re
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from nmtree.errors import InputError
from nmtree.files import decode_text, read_bytes

_DELIMITERS = ",;\t|"


class Row(NamedTuple):
    where: str  # the file and the row, for messages
    cells: dict[str, str]


def _column(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def read_rows(path: Path, required: tuple[str, ...]) -> list[Row]:
    """Every cell as text, under column names in lower case without spaces."""
    content = read_bytes(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Export it as CSV.")
    text = decode_text(content)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson")
    rows = _json_lines(path, text) if is_json else _delimited(path, text, required)
    return _complete(rows, path, required)


def rows_of_frame(frame: Any, name: str, required: tuple[str, ...]) -> list[Row]:
    """The same for a DataFrame."""
    if frame.columns.has_duplicates:
        raise InputError(
            f"{name}: the column {frame.columns[frame.columns.duplicated()][0]!r} appears twice."
        )
    text = frame.to_json(orient="records", lines=True, default_handler=str)
    return _complete(_json_lines(name, text), name, required)


def _complete(rows: list[Row], path: Path | str, required: tuple[str, ...]) -> list[Row]:
    if not rows:
        raise InputError(f"{path} has no rows.")
    if lacking := next((row for row in rows if not set(required) <= set(row.cells)), None):
        raise InputError(
            f"{lacking.where}: each row needs the keys {' and '.join(required)}, and a box; "
            f"this one has {', '.join(lacking.cells) or 'none'}."
        )
    return rows


def _as_text(value: object) -> str:
    if isinstance(value, float):  # with enough digits that it cannot be read as thousands
        return str(int(value)) if value.is_integer() else f"{value:.10f}"
    return "" if value is None else str(value).strip()


def _json_lines(path: Path | str, text: str) -> list[Row]:
    rows = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip():
            where = f"{path}, row {number}"
            try:
                items = json.loads(line).items()
            except (ValueError, AttributeError) as error:
                raise InputError(f"{where}: not one JSON object ({error}).") from error
            rows += _for_each_expression(where, {_column(key): value for key, value in items})
    return rows


def _for_each_expression(where: str, values: dict[str, Any]) -> list[Row]:
    """A line may list several expressions for its box. Their ids are the line's, with -1, -2..."""
    cells, said = (
        {name: _as_text(value) for name, value in values.items()},
        values.get("expression"),
    )
    if not isinstance(said, list | dict):
        return [Row(where, cells)]
    if isinstance(said, dict) or not said or not all(isinstance(text, str) for text in said):
        raise InputError(f"{where}: the expression must be text, or a list of texts.")
    ids = {name: cells[name] for name in ("id", "expressionid") if cells.get(name)}
    return [
        Row(where, cells | {"expression": text.strip()} | {k: f"{v}-{n}" for k, v in ids.items()})
        for n, text in enumerate(said, 1)
    ]


def _delimited(path: Path, text: str, required: tuple[str, ...]) -> list[Row]:
    lines = list(io.StringIO(text, newline=""))
    for start, line in enumerate(lines[:50]):
        for delimiter in _DELIMITERS:
            header = [_column(cell) for cell in line.split(delimiter)]
            if set(required) <= set(header):
                return _under_header(path, lines[start:], start + 1, delimiter)
    raise InputError(f"{path} has no header row with the columns {' and '.join(required)}.")


def _under_header(path: Path, lines: list[str], first: int, delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    header, rows = [_column(cell) for cell in next(reader)], []
    if twice := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{path}, row {first}: the column {min(twice)!r} appears twice.")
    try:
        read = reader.line_num
        for number, record in enumerate(reader, first + 1):
            where, cells = f"{path}, row {number}", [cell.strip() for cell in record]
            own = lines[read : (read := reader.line_num)]
            if sum(line.count(delimiter) >= len(header) - 1 for line in own) > 1:
                raise InputError(
                    f"{where}: a quotation mark is not closed, and swallows the next rows. "
                    "Double any such mark, inside a quoted cell."
                )
            if any(cells[len(header) :]):
                raise InputError(f"{where}: more cells than columns. Quote any {delimiter!r}.")
            if any(cells):
                padded = cells + [""] * len(header)
                rows.append(Row(where, dict(zip(header, padded, strict=False))))
    except csv.Error as error:
        raise InputError(f"{path}, row {first + reader.line_num - 1}: {error}.") from error
    return rows


_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand, or a fraction?


def read_numbers(rows: list[Row], columns: tuple[str, ...]) -> list[list[float]]:
    """The columns as numbers. The cells that can be read only one way settle the decimal mark."""
    cells = [
        [re.sub(r"[\s'\u2019]", "", row.cells.get(c, "")).replace("\u2212", "-") for c in columns]
        for row in rows
    ]
    clear = (cell for line in cells for cell in line if not _GROUPED.fullmatch(cell))
    marks = {found[1] for cell in clear if (found := re.fullmatch(r"[^,]*?[\d.,]*([.,])\d+", cell))}
    # Alone, 1.240 may be thousands, but 240.500 is too large a number of pixels for that.
    if not marks and any(
        re.fullmatch(r"-?[2-9]\d\.\d{3}|-?\d{3}\.\d{3}", c) for c in chain(*cells)
    ):
        marks = {"."}

    def number(cell: str, column: str, where: str) -> float:
        if _GROUPED.fullmatch(cell):
            if len(marks) != 1:
                raise InputError(
                    f"{where}: {column} is {cell!r}, which may be thousands or a fraction. "
                    "Save numbers without thousands separators, and not with three decimals."
                )
            decimal = min(marks)
        else:
            decimal = "," if cell.rfind(",") > cell.rfind(".") else "."
        try:
            return float(cell.replace("." if decimal == "," else ",", "").replace(",", "."))
        except ValueError:
            raise InputError(f"{where}: {column} is {cell!r}, not a number.") from None

    return [
        [number(cell, column, row.where) for cell, column in zip(line, columns, strict=True)]
        for line, row in zip(cells, rows, strict=True)
    ]
