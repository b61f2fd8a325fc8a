"""The rows of a CSV, TSV, JSON or JSON Lines file, as people really save them."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd

from nmtree.data.names import squeezed
from nmtree.errors import InputError
from nmtree.files import decode_text, read_bytes


def _has(columns: set[str], required: tuple[str, ...]) -> bool:
    return all({*map(squeezed, names.split(" or "))} & columns for names in required)


def read_table(source: Path | pd.DataFrame, *required: str) -> pd.DataFrame:
    """Every cell as text, under column names of lower-case letters and digits.

    Each of the `required` columns may be "this or that". The index names the file and the row.
    """
    if isinstance(source, pd.DataFrame):
        name = "The DataFrame"
        rows = _json_rows(name, json_lines(source))
    else:
        name, content = str(source), read_bytes(source)
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or 0 in content[:2]:
            raise InputError(f"{name} is a workbook, or no plain text. Export it as CSV, in UTF-8.")
        text = decode_text(content)
        is_json = "json" in source.suffix.lower()
        rows = _json_rows(name, text) if is_json else _csv_rows(name, text, required)
    if not rows:
        raise InputError(f"{name} has no rows.")
    table = pd.DataFrame(rows.values(), [f"{name}, row {number}" for number in rows]).fillna("")
    if not _has({*table}, required):
        raise InputError(f"{name} needs {', and '.join(required)}; it has {', '.join(table)}.")
    return table


def json_lines(frame: pd.DataFrame) -> str:
    if twice := [*frame.columns[frame.columns.duplicated()]]:
        raise InputError(f"The DataFrame: the column {twice[0]!r} appears twice.")
    return frame.to_json(orient="records", lines=True, default_handler=str)


def _as_text(value: object) -> str:
    if isinstance(value, float):  # with enough digits that it cannot be read as thousands
        return str(int(value)) if value.is_integer() else f"{value:.10f}"
    return "" if value is None else str(value).strip()


def _json_rows(name: str, text: str) -> dict[int, dict]:
    rows, number = {}, 1
    is_list = text.lstrip().startswith("[")
    try:
        for number, line in enumerate(json.loads(text) if is_list else io.StringIO(text, None), 1):
            if is_list or line.strip():
                row = line if is_list else json.loads(line)
                rows[number] = {squeezed(key): _as_text(value) for key, value in row.items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{name}, row {number}: not a JSON list of objects, nor one object a line ({error})."
        ) from error
    return rows


def _csv_rows(name: str, text: str, required: tuple[str, ...]) -> dict[int, dict]:
    """The header is the first line that has the required columns, with any common delimiter."""
    lines = list(io.StringIO(text, newline=""))
    headers = (
        (start, delimiter)
        for start, line in enumerate(lines[:50])
        for delimiter in ",;\t|"
        if _has({*map(squeezed, line.split(delimiter))}, required)
    )
    start, delimiter = next(headers, (0, ""))
    if not delimiter:
        raise InputError(f"{name} has no header row with the columns {', and '.join(required)}.")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        header = [*map(squeezed, next(reader))]
        if twice := [column for column in header if column and header.count(column) > 1]:
            raise csv.Error(f"the column {twice[0]!r} appears twice")
        first = start + reader.line_num
        for number, record in enumerate(reader, start + 2):
            cells, end = [cell.strip() for cell in record], start + reader.line_num
            if sum(line.count(delimiter) >= len(header) - 1 for line in lines[first:end]) > 1:
                raise InputError(
                    f"{name}, row {number}: a quotation mark is not closed, and swallows the next "
                    "rows. Double any such mark, inside a quoted cell."
                )
            if any(cells[len(header) :]):
                raise csv.Error(f"more cells than columns. Quote any {delimiter!r}")
            if any(cells):
                rows[number] = dict(zip(header, cells + [""] * len(header), strict=False))
            first = end
    except csv.Error as error:
        raise InputError(f"{name}, row {start + reader.line_num}: {error}.") from error
    return rows


def read_numbers(table: pd.DataFrame) -> np.ndarray:
    """NaN where a cell holds none. Cells that can be read only one way settle the decimal mark."""
    cells = table.stack().str.normalize("NFKC")
    cells = cells.str.replace("[\\s'\u2019]", "", regex=True).str.replace("\u2212", "-")
    matches = cells.str.fullmatch
    is_grouped = matches(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand, or a fraction?
    has_comma = matches(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?")
    has_point = matches(r"[-+]?[\d,]*\.\d+")
    commas, points = has_comma[~is_grouped].any(), has_point[~is_grouped].any()
    # Alone, 1.240 may be thousands, but 240.500 is too large a number of pixels for that.
    points = points or (not commas and matches(r"-?([2-9]\d|\d{3})\.\d{3}").any())
    if is_grouped.any() and commas == points:
        (where, column), cell = next(iter(cells[is_grouped].items()))
        raise InputError(
            f"{where}: {column} is {cell!r}, which may be thousands or a fraction. "
            "Save numbers without thousands separators, and not with three decimals."
        )
    with_point = cells.str.replace(".", "").str.replace(",", ".")
    plain = with_point.where(has_comma.mask(is_grouped, commas), cells.str.replace(",", ""))
    return np.array(pd.to_numeric(plain, errors="coerce"), float).reshape(table.shape)
