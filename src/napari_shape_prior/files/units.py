"""Units of length, under the names that files and layers give them."""

import re

_METRES = {
    "pm": 1e-12,
    "nm": 1e-9,
    "um": 1e-6,
    "mm": 1e-3,
    "cm": 1e-2,
    "m": 1.0,
    "in": 0.0254,
    "angstrom": 1e-10,
}
FULL_NAMES = {
    "pm": "picometer",
    "nm": "nanometer",
    "um": "micrometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "in": "inch",
    "angstrom": "angstrom",
}
_SPELLINGS = {
    **{name: unit for unit, name in FULL_NAMES.items()},
    "micron": "um",
    "µm": "um",
    "μm": "um",
    "\\u00b5m": "um",
    "\\u00c5": "angstrom",
    "å": "angstrom",
}


def unit_named(name: str) -> str:
    """The short name of a unit of length; empty for pixels, and for anything else."""
    name = name.strip().lower().replace("metre", "meter").replace("inches", "inch")
    name = _SPELLINGS.get(name.removesuffix("s"), name)
    return name if name in _METRES else ""


def split_unit(text: str) -> tuple[str, str]:
    """The numbers in a text such as ``2, 0.5, 0.5 µm``, and the short name of any unit."""
    found = re.fullmatch(r"(.*?)([^\W\d_]*)", text.strip(), re.DOTALL)
    assert found is not None
    numbers, name = found.groups()
    if name and not unit_named(name):
        raise ValueError(f"{name!r} in {text!r} is no unit of length. Use {', '.join(_METRES)}.")
    return numbers, unit_named(name)


def converted(length: float, unit: str, to: str) -> float:
    """A length in another unit. If either is unknown, they are taken to be the same."""
    return length * _METRES[unit] / _METRES[to] if unit and to else length
