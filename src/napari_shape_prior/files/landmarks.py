"""Landmark files: TPS, as tpsDig writes and geomorph reads it, and PTS."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..compute.runtime import Array
from .safety import FARTHEST, reading, text_of, write_text

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_KEY = re.compile(r"\s*([A-Za-z][A-Za-z0-9]*)\s*=\s*(.*?)[\s,;]*$")
_MISSING = ("na", "nan", "?")


@dataclass(frozen=True, eq=False)
class Record:
    """One specimen. ``points`` are as in the file: x, then y from the bottom; NaN if missing.

    ``notes`` holds its other lines, such as IMAGE, ID and SCALE.
    """

    points: Array
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def image(self) -> str:
        return re.split(r"[\\/]", self.notes.get("IMAGE", self.notes.get("ID", "")))[-1]

    @property
    def scale(self) -> float | None:
        return float(self.notes["SCALE"]) if "SCALE" in self.notes else None

    def pixels(self, shape: tuple[int, ...]) -> Array:
        """The landmarks as indices into an image."""
        return _flipped(self.points[:, ::-1], shape)

    @classmethod
    def at(cls, pixels: Array, shape: tuple[int, ...], notes: dict[str, str]) -> "Record":
        return cls(_flipped(pixels, shape)[:, ::-1], notes)


def _flipped(points: Array, shape: tuple[int, ...]) -> Array:
    out = np.array(points, float)
    if out.shape[1] == 2:
        out[:, 0] = shape[0] - 1 - out[:, 0]
    return out


def number_in(text: str, line: int, what: str = "a coordinate") -> float:
    """A number, with a decimal point or comma."""
    text = text.strip().replace("−", "-")
    if not _NUMBER.fullmatch(text) or not abs(value := float(text.replace(",", "."))) < FARTHEST:
        raise ValueError(f"line {line} has {text[:40]!r} where {what} belongs.")
    return value


def _point(text: str, line: int, size: int) -> list[float]:
    cells = re.split(r"[\s;]+", text.strip(" \t;"))
    if len(cells) != size or cells[0].endswith(","):
        cells = text.strip(" \t,").split(",")
    if len(cells) != size:
        raise ValueError(f"line {line} has {text.strip()[:40]!r} where {size} coordinates belong.")
    return [np.nan if cell.strip().lower() in _MISSING else number_in(cell, line) for cell in cells]


def read_tps(path: Path) -> list[Record]:
    """Read every specimen. Curves and outlines in the file are passed over."""
    records: list[Record] = []
    with reading(path):
        lines = iter(
            (n, t) for n, t in enumerate(text_of(path).splitlines(), 1) if t.strip(" \t,;")
        )
        in_curve = False
        for line, text in lines:
            found = _KEY.match(text)
            key, value = (found[1].upper(), found[2]) if found else ("", "")
            if key in ("LM", "LM3"):
                count, size = int(number_in(value, line, "a count")), 2 + (key == "LM3")
                rows = [_point(t, n, size) for _, (n, t) in zip(range(count), lines)]
                if len(rows) != count:
                    raise ValueError(
                        f"line {line} announces {count} landmarks, and {len(rows)} follow."
                    )
                points = np.reshape(rows, (count, size))
                points[(points == -1).all(1) | np.isnan(points).any(1)] = np.nan  # tpsDig's mark
                records.append(Record(points))
                in_curve = False
            elif key in ("CURVES", "OUTLINES", "POINTS"):
                in_curve = True
            elif key and records:
                records[-1].notes[key] = (
                    repr(number_in(value, line, "a scale")) if key == "SCALE" else value
                )
            elif records and not in_curve and _NUMBER.match(text.strip()):
                raise ValueError(f"line {line} holds a landmark beyond those that LM= announces.")
        if not records:
            raise ValueError("it has no line LM=, so it is no TPS file.")
    return records


def tps_text(records: Sequence[Record]) -> str:
    lines = []
    for record in records:
        lines.append(f"{'LM3' if record.points.shape[1] == 3 else 'LM'}={len(record.points)}")
        lines += [
            " ".join(f"{c:.5f}" for c in point) for point in np.nan_to_num(record.points, nan=-1)
        ]
        lines += [f"{key}={' '.join(value.splitlines())}" for key, value in record.notes.items()]
    return "".join(line + "\r\n" for line in lines)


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
