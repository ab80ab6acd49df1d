"""Outlines and points from napari, ImageJ and QuPath, and whole masks back to the last two."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from ...compute.shapes.polygons import Outline
from ..landmarks import read_pts
from ..safety import FARTHEST, MOST_OUTLINES, reading, text_of
from .geojson import read_geojson, write_geojson
from .imagej import plane_at, read_rois, write_rois
from .napari_csv import read_csv

__all__ = ["plane_at", "read_outlines", "write_geojson", "write_rois"]


def read_outlines(path: Path) -> list[Outline]:
    """The outlines in a file of any kind, in pixels whose centres are at whole numbers."""
    with reading(path):
        found = list(islice(_outlines_in(path), MOST_OUTLINES + 1))
        if len(found) > MOST_OUTLINES:
            raise ValueError(f"it holds more than {MOST_OUTLINES:,} outlines. Split it.")
        for number, outline in enumerate(found, 1):
            rings = (outline.vertices, *outline.rings)
            if not all(len(ring) and (np.abs(ring) < FARTHEST).all() for ring in rings):
                raise ValueError(f"outline {number} has no vertices, or one that is no position.")
    return list(_without_repeated_numbers(found))


def _outlines_in(path: Path) -> Iterable[Outline]:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        return read_csv(text_of(path))
    if suffix == ".pts":
        return [Outline("point", point[None], axes="YX") for point in read_pts(text_of(path))]
    if suffix in (".roi", ".zip"):
        return read_rois(path)
    return read_geojson(text_of(path))


def _without_repeated_numbers(outlines: list[Outline]) -> Iterator[Outline]:
    """An object has one outline in each plane. A further one with its number is a new object.

    ImageJ and QuPath keep the name, and so the number, when the user copies or splits an outline.
    """
    seen = set()
    for outline in outlines:
        key = (outline.number, outline.axes, *outline.vertices[0, :-2])
        yield replace(outline, number=0) if key in seen else outline
        seen.add(key)
