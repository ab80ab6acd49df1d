"""The pixel size that a TIFF states in its OME metadata, ImageJ's description or its tags."""

import math
from typing import Any

import tifffile

from .units import converted, unit_named

_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}
"""By the value of the tag ResolutionUnit."""
_NOMINAL_DPI = (72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350)
"""What screens, cameras and drawing programs state, whatever the picture shows."""


def calibration_of(file: tifffile.TiffFile, index: int) -> tuple[dict[str, float], str]:
    """The spacing of a series by the letter of each axis that has one, and its unit."""
    series = file.series[index]
    x, y = (1 / n if n else 0 for n in series.keyframe.resolution)
    imagej = file.imagej_metadata or {}
    pixels = _ome_pixels(file, index) if series.kind == "ome" else {}
    if "PhysicalSizeX" in pixels:
        given = {a: float(pixels[key]) for a in "XYZ" if (key := f"PhysicalSize{a}") in pixels}
        units = {a: unit_named(str(pixels.get(f"PhysicalSize{a}Unit", "um"))) for a in given}
        unit = units["X"]
    elif "unit" in imagej:
        given = {"X": x, "Y": y, "Z": float(imagej.get("spacing", 1))}
        units = {a: unit_named(str(imagej.get(f"{a.lower()}unit", imagej["unit"]))) for a in given}
        unit = units["X"]
        if _is_nominal(x, unit):
            return {}, ""
    else:
        stated = _RESOLUTION_UNITS.get(series.keyframe.resolutionunit)
        if stated is None or x == y == 1 or _is_nominal(x, stated):
            return {}, ""
        given = {"X": x, "Y": y}
        units = dict.fromkeys(given, stated)
        unit = "um"
    spacing = {a: abs(converted(given[a], units[a], unit)) for a in given if given[a]}
    if "X" not in spacing or (not unit and set(spacing.values()) == {1}):
        return {}, ""
    return spacing, unit


def _is_nominal(size: float, unit: str) -> bool:
    """Whether a pixel size is one of the usual dpi, perhaps rounded to pixels per centimetre."""
    inches = converted(size, unit, "in")
    return unit in ("in", "cm") and any(
        math.isclose(inches * dpi, 1, rel_tol=0.002) for dpi in _NOMINAL_DPI
    )


def _ome_pixels(file: tifffile.TiffFile, index: int) -> dict[str, Any]:
    """The attributes of a series' Pixels element."""
    found = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]
    images = found if isinstance(found, list) else [found]
    if len(images) == len(file.series):
        return dict(images[index]["Pixels"])
    # The metadata also describe images whose files are elsewhere.
    named = [image for image in images if str(image.get("Name")) == file.series[index].name]
    return dict((named or images)[0]["Pixels"])
