"""The CSV files in which napari saves Points and Shapes layers. Their axes have no names."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ...compute.shapes.polygons import Outline
from ..landmarks import number_in

_SHAPE_TYPES = ("polygon", "rectangle", "ellipse", "line", "path")
_MAX_AXES = len("TCZYX")


@dataclass(frozen=True)
class _Row:
    line: int
    index: str
    shape_type: str
    vertex: list[float]


def read_csv(text: str) -> Iterator[Outline]:
    """The points of a Points layer, or the shapes of a Shapes layer."""
    lines = text.splitlines()
    top = next((k for k, line in enumerate(lines) if "axis-1" in _plain(line)), None)
    if top is None:
        raise ValueError(
            "it has no columns axis-0 and axis-1. Save a Points or Shapes layer from napari."
        )
    delimiter = max(",;\t|", key=lines[top].count)
    table = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True)
    header = [_plain(name) for name in next(table)]
    axes = _axis_columns(header)
    has_shapes = "shape-type" in header or "vertex-index" in header
    if has_shapes and not {"index", "shape-type"} <= set(header):
        raise ValueError("its shapes need the columns index and shape-type. Save it from napari.")
    rows = [
        _row(top + table.line_num, cells, header, axes, delimiter)
        for cells in table
        if any(cell.strip() for cell in cells) and [_plain(cell) for cell in cells] != header
    ]
    if not has_shapes:
        yield from (Outline("point", np.array([row.vertex])) for row in rows)
        return
    for _, group in groupby(rows, key=lambda row: (row.index, row.shape_type)):
        yield _shape(list(group))


def _axis_columns(header: list[str]) -> list[str]:
    names = [f"axis-{k}" for k in range(_MAX_AXES)]
    found = sorted(name for name in header if name in names)
    if found != names[: max(len(found), 2)]:
        raise ValueError("its axis columns are not axis-0, axis-1 and so on, once each.")
    return found


def _row(line: int, cells: list[str], header: list[str], axes: list[str], delimiter: str) -> _Row:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise ValueError(f"line {line} has more cells than the header. Use points for decimals.")
    named = dict(zip(header, cells))
    if index := named.get("index", "").strip():
        number_in(index, line, "an index")
    coordinates = [named.get(axis, "") for axis in axes]
    if delimiter == "," and any("," in cell for cell in coordinates):
        raise ValueError(f"line {line} has a comma in a number. Use points for decimals.")
    vertex = [number_in(cell, line) for cell in coordinates]
    return _Row(line, index, _plain(named.get("shape-type", "")), vertex)


def _shape(rows: list[_Row]) -> Outline:
    first = rows[0]
    if first.shape_type not in _SHAPE_TYPES:
        raise ValueError(
            f"line {first.line} has {first.shape_type[:40]!r}, which is no kind of napari shape. "
            f"Use one of {', '.join(_SHAPE_TYPES)}."
        )
    if len(rows) == 1:
        raise ValueError(
            f"the shape in line {first.line} has a single vertex. "
            "Sort the rows by index, and then by vertex-index."
        )
    return Outline.drawn(first.shape_type, np.array([row.vertex for row in rows]))


def _plain(name: str) -> str:
    """A heading or a shape's type as napari spells it."""
    return re.sub("[_ ]", "-", name.strip().lower())
