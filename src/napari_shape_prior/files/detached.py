"""The data files that an NRRD or MetaImage header names. Both formats spell them alike."""

import re
from collections.abc import Iterable
from pathlib import Path

_NUMBERED = re.compile(r"(.*%\d*d.*?)\s+(\d+)\s+(\d+)\s+(-?\d+)(\s+\d)?")
_MAX_FILES = 100_000
"""More slices than any scanner makes."""


def data_files(header: Path, value: str, following: Iterable[bytes]) -> list[Path]:
    """One name, a pattern such as ``s%03d.raw 1 40 1``, or ``LIST`` and the following lines."""
    if re.fullmatch(r"LIST(\s+\dD?)?", value):
        names = [decoded(line).strip() for line in following if line.strip()]
    elif match := _NUMBERED.fullmatch(value):
        first, last, step = map(int, match.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        names = [match[1] % number for number in numbers[:_MAX_FILES]]
    else:
        names = [value]
    return [header.parent / name for name in names]


def check_present(files: list[Path]) -> None:
    for file in files:
        if not file.is_file():
            raise ValueError(f"its data file {file.name} is missing. Copy it beside the header.")


def decoded(line: bytes) -> str:
    """A line of a header. Programs on Windows write the µ of a unit in Latin-1."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")
