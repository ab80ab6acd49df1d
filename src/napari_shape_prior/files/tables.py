"""Tables as CSV that spreadsheets open safely."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from .safety import reading, replacing, text_of

IMAGE_COLUMNS = ("image", "file", "filename", "file name", "file_name")
"""What users call the column of a table that names their images."""


def rows_of(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def read_table(path: Path) -> list[dict[str, str]]:
    """The rows of a table with commas, semicolons or tabs, whichever divide its header most."""
    with reading(path):
        text = text_of(path).lstrip("\r\n")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        lines = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        rows = [cells for line in lines if any(cells := [cell.strip() for cell in line])]
        if len(rows) < 2:
            raise ValueError("it needs a row of column names, and a row for each image.")
        names = [name for name in rows[0] if name]
        if len(set(names)) < len(names):
            raise ValueError("two of its columns have the same name.")
        for cells in rows[1:]:
            if any(cell and not name for name, cell in zip_longest(rows[0], cells)):
                raise ValueError(
                    f"the row of {cells[0]!r} has a value in a column with no name. The first row "
                    "must name all columns, with no title above it."
                )
    return [
        {name: cell for name, cell in zip_longest(rows[0], cells, fillvalue="") if name}
        for cells in rows[1:]
    ]


def printable(text: str) -> str:
    """Text in which the bytes of a file name that is not UTF-8 are spelt out, as in ``\\xb5``."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        text = printable(value)
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.7g}"
    return value


def write_table(path: Path, names: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(map(_cell, names))
        table.writerows([_cell(row.get(name, "")) for name in names] for row in rows)
