"""What the user knows about each image, such as its well: from its name, or from a table."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..files.folders import stem_of
from ..files.raster import Series
from ..files.tables import IMAGE_COLUMNS, read_table
from ..files.units import split_unit
from .records import title_of

_PIXEL_SIZE = re.compile(r"pixel[ _]?size[ _(\[]*(\w*)[)\]]?", re.IGNORECASE)
"""The name of the column of pixel sizes, which may end in their unit."""
_FIELD = re.compile(r"\{(\w+)\}|(\*)")
_WELL = re.compile(r"([a-z]{1,2})0*(\d+)")
"""A1 and A01 are the same well."""
_OWN_COLUMNS = {"image", "label", "frame", "class", "name", "objects", "status", "problem", "fit"}
"""Those of our columns that a user's table is likely to have too."""


@dataclass(frozen=True)
class Description:
    """An image's ``columns``, and any ``spacing`` as ``Layout`` takes it."""

    columns: dict[str, str]
    spacing: str = ""


@dataclass(frozen=True, eq=False)
class Metadata:
    """``rows`` are the table's, by their values in the columns ``keys``."""

    pattern: re.Pattern[str] | None
    keys: tuple[str, ...]
    rows: dict[tuple[str, ...], dict[str, str]]

    @classmethod
    def of(cls, names: str = "", table: Path | None = None) -> Metadata:
        """The table is joined by its column of image names, or else by the pattern's fields."""
        pattern = _compiled(names) if names else None
        if table is None:
            return cls(pattern, (), {})
        rows = read_table(table)
        fields = {name.casefold() for name in pattern.groupindex} if pattern else set()
        keys = tuple(name for name in rows[0] if name.casefold() in IMAGE_COLUMNS)[:1]
        keys = keys or tuple(name for name in rows[0] if name.casefold() in fields)
        if not keys:
            raise ValueError(
                f"{table.name} has no column named image, and none that is a field of the pattern "
                "of names. Add one, so that its rows can be matched with the images."
            )
        by_key: dict[tuple[str, ...], dict[str, str]] = {}
        for row in rows:
            key = tuple(_comparable(name, row[name]) for name in keys)
            if by_key.setdefault(key, row) != row:
                raise ValueError(f"{table.name} has two different rows for {' '.join(key)}.")
        return cls(pattern, keys, by_key)

    def describe(self, image: Series) -> Description:
        """A ValueError says that the pattern or the table has nothing for the image."""
        stem = "_".join(filter(None, [stem_of(image.path), image.name]))
        columns: dict[str, str] = {}
        if self.pattern:
            found = self.pattern.fullmatch(stem) or self.pattern.fullmatch(image.path.name)
            if not found:
                raise ValueError(f"The name {title_of(image)} does not fit the pattern of names.")
            columns = found.groupdict()
        fields, spacing = {name.casefold(): value for name, value in columns.items()}, ""
        for name, value in (self._row(image, stem, fields) if self.keys else {}).items():
            if size := _PIXEL_SIZE.fullmatch(name):
                spacing = value and _spacing(value, size[1])
            elif name not in self.keys:
                columns[name] = value
        return Description(
            {f"given_{k}" if k in _OWN_COLUMNS else k: v for k, v in columns.items()}, spacing
        )

    def _row(self, image: Series, stem: str, fields: dict[str, str]) -> dict[str, str]:
        if self.keys[0].casefold() in IMAGE_COLUMNS:
            names = title_of(image), stem, image.path.name, stem_of(image.path)
            candidates: list[tuple[str, ...]] = [(name.casefold(),) for name in names]
        else:
            candidates = [tuple(_comparable(k, fields[k.casefold()]) for k in self.keys)]
        for key in candidates:
            if key in self.rows:
                return self.rows[key]
        raise ValueError(f"The table has no row for {title_of(image)}. Add one.")


def _compiled(names: str) -> re.Pattern[str]:
    """``{name}`` stands for a field and ``*`` for anything. All else stands for itself."""
    parts = _FIELD.split(names)
    fields = list(filter(None, parts[1::3]))
    if not fields or len(set(fields)) < len(fields) or not all(map(str.isidentifier, fields)):
        raise ValueError(
            f"The pattern {names!r} needs fields with different names, as in {{plate}}_{{well}}_*."
        )
    gaps = [f"(?P<{field}>.+?)" if field else ".*" for field in parts[1::3]]
    return re.compile("".join(re.escape(text) + gap for text, gap in zip(parts[::3], [*gaps, ""])))


def _comparable(column: str, value: str) -> str:
    well = column.casefold() == "well" and _WELL.fullmatch(value.casefold())
    return "".join(well.groups()) if well else value.casefold()


def _spacing(value: str, column_unit: str) -> str:
    """Lengths in a cell are divided by spaces or an x, since a comma may be the decimal mark."""
    numbers, unit = split_unit(value)
    lengths = re.sub("[x×]", " ", numbers).replace(",", ".").split()
    return ",".join(lengths) + (unit or split_unit(column_unit)[1])
