"""Tables of label values and their names, as ITK-SNAP, FreeSurfer and 3D Slicer keep them."""

import colorsys
import re
from collections.abc import Mapping
from pathlib import Path

from .safety import reading, text_of, write_text
from .tables import read_table

_ITK_SNAP = re.compile(r'(\d+)(?:\s+[\d.,]+){6}\s+"(.*)"')
"""The value; red, green, blue, opacity and two flags; and the name."""
_LOOKUP = re.compile(r"(\d+)\s+(\S+)(?:\s+\d+){3,4}(?:\s*#.*)?")
"""FreeSurfer's and Slicer's: the value, the name, red, green, blue, and perhaps an opacity."""
_SLICER_COLUMNS = "LabelValue", "Name"
_ROWS = {
    ".txt": '{value} {colour} 1 1 1 "{name}"',
    ".label": '{value} {colour} 1 1 1 "{name}"',
    ".lut": "{value} {word} {colour} 0",
    ".ctbl": "{value} {word} {colour} 255",
}
"""By suffix: twice ITK-SNAP's, FreeSurfer's and Slicer's. FreeSurfer gives a transparency."""
LABEL_TABLES = tuple(_ROWS)
_HUE_STEP, _SATURATION = 0.618, 0.7
"""The golden ratio keeps the colours of consecutive values far apart."""


def read_label_table(path: Path) -> dict[int, str]:
    """The name of each value but 0. Slicer's tables may be CSV files too."""
    if path.suffix.lower() == ".csv":
        table = read_table(path)
        with reading(path):
            if not set(_SLICER_COLUMNS) <= table[0].keys():
                raise ValueError(f"it lacks Slicer's columns {' and '.join(_SLICER_COLUMNS)}.")
            return _names([tuple(row[name] for name in _SLICER_COLUMNS) for row in table])
    with reading(path):
        rows = []
        for number, line in enumerate(map(str.strip, text_of(path).splitlines()), 1):
            if found := _ITK_SNAP.fullmatch(line) or _LOOKUP.fullmatch(line):
                rows.append(found.groups())
            elif line and not line.startswith("#"):
                raise ValueError(
                    f"line {number} is no row of a label table: {line[:40]!r}. Save the table "
                    "from ITK-SNAP, FreeSurfer or Slicer."
                )
        return _names(rows)


def _names(rows: list[tuple[str, ...]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for value, name in rows:
        if not value.isdecimal():
            raise ValueError(f"{value[:40]!r} stands where a label value belongs.")
        if names.setdefault(int(value), name) != name:
            raise ValueError(f"it has two names for the value {value}.")
    if not names.keys() - {0}:
        raise ValueError("it names no label.")
    return {value: name for value, name in names.items() if value}


def write_label_table(path: Path, names: Mapping[int, str]) -> None:
    """The suffix says for which program, as in ``LABEL_TABLES``. The colours are arbitrary."""
    if (row := _ROWS.get(path.suffix.lower())) is None:
        raise ValueError(
            f"{path.name} does not say which kind of label table it is to be. End it in .txt for "
            "ITK-SNAP, .lut for FreeSurfer or .ctbl for Slicer."
        )
    lines = []
    for value, name in sorted({**names, 0: "Background"}.items()):
        rgb = colorsys.hsv_to_rgb(value * _HUE_STEP % 1, _SATURATION, bool(value))
        words = name.replace('"', "'").split() or [f"label_{value}"]
        colour = " ".join(str(round(255 * part)) for part in rgb)
        lines.append(
            row.format(value=value, colour=colour, name=" ".join(words), word="_".join(words))
        )
    write_text(path, "".join(f"{line}\n" for line in lines))
