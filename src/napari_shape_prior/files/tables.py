"""Tables as CSV that spreadsheets open safely."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .safety import replacing


def rows_of(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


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
