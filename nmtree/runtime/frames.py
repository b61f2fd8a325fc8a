"""CSV files that keep users' text as text."""

from pathlib import Path

import pandas as pd

from nmtree.runtime.files import write_text

_TEXTS = (
    *("image", "expression", "expression_id", "word", "tag", "category", "true_category"),
    *("dataset", "method", "variant", "features", "run", "kind"),
)


def csv_text(frame: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe."""

    def inert(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    safe = frame.rename(columns=inert)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(inert)
    return safe.to_csv(index=False, lineterminator="\n")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    write_text(path, csv_text(frame))


def read_csv(path: Path) -> pd.DataFrame:
    """What `write_csv` wrote. An empty number is NaN, but "NA" and "007" stay text."""
    types = dict.fromkeys(_TEXTS, str)
    frame = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    for column in set(_TEXTS) & set(frame):
        frame[column] = frame[column].fillna("").str.replace(r"^'(?=\s*[=+\-@])", "", regex=True)
    return frame
