"""Landmark files: TPS, as tpsDig writes and geomorph reads it, and PTS."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from ..compute.core.results import Object
from ..compute.core.runtime import Array
from .safety import FARTHEST, reading, text_of, write_text

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_KEY = re.compile(r"\s*([A-Za-z][A-Za-z0-9]*)\s*=\s*(.*?)[\s,;]*$")
_MISSING = ("na", "nan", "?")
_MISSING_COORDINATE = -1
"""tpsDig gives a missing landmark this value on every axis."""
_OTHER_DATA = ("CURVES", "OUTLINES", "CHAIN", "RADII")
"""Keys after which there may be rows of numbers that are not points."""


@dataclass(frozen=True, eq=False)
class Record:
    """One specimen. ``points`` are as in the file: x, then y from the bottom; NaN if missing.

    ``notes`` holds its other lines, such as IMAGE, ID and SCALE. ``curves`` holds the points of
    each curve or outline that was traced beside the landmarks.
    """

    points: Array
    notes: dict[str, str] = field(default_factory=dict)
    curves: list[Array] = field(default_factory=list)

    @property
    def image(self) -> str:
        return re.split(r"[\\/]", self.notes.get("IMAGE", self.notes.get("ID", "")))[-1]

    @property
    def scale(self) -> float | None:
        return float(self.notes["SCALE"]) if "SCALE" in self.notes else None

    @property
    def all_points(self) -> Array:
        """The landmarks, and then the points of each curve."""
        return np.concatenate([self.points, *self.curves])

    def pixels(self, shape: tuple[int, ...]) -> Array:
        """All points as indices into an image."""
        return _flipped(self.all_points[:, ::-1], shape)

    def object_in(self, shape: tuple[int, ...]) -> Object:
        """The specimen in an image."""
        counts = tuple(len(curve) for curve in self.curves if len(curve))
        return Object.of_points(self.pixels(shape), shape, semilandmarks=counts)

    @classmethod
    def at(
        cls,
        pixels: Array,
        shape: tuple[int, ...],
        notes: dict[str, str],
        curves: Sequence[Array] = (),
    ) -> Record:
        """From landmarks, and any curves, as indices into an image."""
        points, *traced = (_flipped(own, shape)[:, ::-1] for own in (pixels, *curves))
        return cls(points, notes, traced)


def _flipped(points: Array, shape: tuple[int, ...]) -> Array:
    out = np.array(points, float)
    if out.shape[1] == 2:
        out[:, 0] = shape[0] - 1 - out[:, 0]
    return out


def number_in(text: str, line: int, what: str = "a coordinate") -> float:
    """A number, with a decimal point or comma."""
    text = text.strip().replace("−", "-")
    if not _NUMBER.fullmatch(text) or not abs(value := float(text.replace(",", "."))) < FARTHEST:
        raise ValueError(f"line {line} has {text[:40]!r} where {what} belongs. Correct the line.")
    return value


def _point(text: str, line: int, size: int) -> list[float]:
    cells = re.split(r"[\s;]+", text.strip(" \t;"))
    if len(cells) != size or cells[0].endswith(","):
        cells = text.strip(" \t,").split(",")
    if len(cells) != size:
        raise ValueError(f"line {line} has {text.strip()[:40]!r} where {size} coordinates belong.")
    return [np.nan if cell.strip().lower() in _MISSING else number_in(cell, line) for cell in cells]


def read_tps(path: Path) -> list[Record]:
    with reading(path):
        records = _records_in(text_of(path))
        if not records:
            raise ValueError("it has no line LM=, so it is no TPS file.")
        if not any(len(record.all_points) for record in records):
            raise ValueError("it has neither landmarks nor curves. Digitise the specimens first.")
    return records


def _records_in(text: str) -> list[Record]:
    records: list[Record] = []
    lines = ((n, row) for n, row in enumerate(text.splitlines(), 1) if row.strip(" \t,;"))
    in_other_data = False
    for line, row in lines:
        found = _KEY.match(row)
        key, value = (found[1].upper(), found[2]) if found else ("", "")
        if key in ("LM", "LM3"):
            records.append(Record(_points_after(line, value, lines, 3 if key == "LM3" else 2)))
            in_other_data = False
        elif not records:  # a title
            continue
        elif key == "POINTS":
            records[-1].curves.append(
                _points_after(line, value, lines, records[-1].points.shape[1])
            )
            in_other_data = False
        elif key in _OTHER_DATA:
            in_other_data = True
        elif key == "SCALE":
            records[-1].notes[key] = repr(number_in(value, line, "a scale"))
        elif key:
            records[-1].notes[key] = value
        elif not in_other_data and _NUMBER.match(row.strip()):
            raise ValueError(
                f"line {line} holds a point beyond those that LM= or POINTS= announces."
            )
    return records


def _points_after(line: int, announced: str, lines: Iterator[tuple[int, str]], size: int) -> Array:
    """Take as many points from the numbered ``lines`` as ``line`` has announced."""
    count = number_in(announced, line, "a count")
    if count < 0 or not count.is_integer():
        raise ValueError(f"line {line} has {announced[:40]!r} where a count belongs.")
    rows = [_point(row, n, size) for n, row in islice(lines, int(count))]
    if len(rows) != count:
        raise ValueError(f"line {line} announces {count:.0f} points, and {len(rows)} follow.")
    points = np.array(rows, float).reshape(len(rows), size)
    points[(points == _MISSING_COORDINATE).all(1) | np.isnan(points).any(1)] = np.nan
    return points


def tps_text(records: Sequence[Record]) -> str:
    lines = []
    for record in records:
        lines += _point_lines("LM3" if record.points.shape[1] == 3 else "LM", record.points)
        if record.curves:
            lines.append(f"CURVES={len(record.curves)}")
        for curve in record.curves:
            lines += _point_lines("POINTS", curve)
        lines += [f"{key}={' '.join(value.splitlines())}" for key, value in record.notes.items()]
    return "".join(line + "\r\n" for line in lines)


def _point_lines(key: str, points: Array) -> list[str]:
    rows = np.nan_to_num(points, nan=_MISSING_COORDINATE)
    return [f"{key}={len(rows)}", *(" ".join(f"{c:.5f}" for c in row) for row in rows)]


def write_tps(path: Path, records: Sequence[Record]) -> None:
    write_text(path, tps_text(records))


def read_pts(text: str) -> Array:
    """The points of a PTS file as indices. The file has x, y, and counts from one."""
    found = re.search(r"n_points\s*:\s*(\d{1,7})[^{]*\{([^}]*)\}", text, re.IGNORECASE)
    if not found:
        raise ValueError("it has no n_points and list of points in braces, so it is no PTS file.")
    first = text[: found.start(2)].count("\n") + 1
    rows = [_point(t, n, 2) for n, t in enumerate(found[2].splitlines(), first) if t.strip(" \t,;")]
    if len(rows) != int(found[1]):
        raise ValueError(f"it announces {found[1]} points, and {len(rows)} follow.")
    return np.reshape(rows, (-1, 2))[:, ::-1] - 1
