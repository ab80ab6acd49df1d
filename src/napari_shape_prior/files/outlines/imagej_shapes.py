"""The curves that ImageJ draws for a ROI, of which its file may hold only a few parameters.

All points here are (n, 2) arrays of x, y in ImageJ's coordinates.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy.interpolate import BPoly, CubicSpline

from ...compute.core.runtime import Array
from ...compute.shapes.polygons import arc_lengths
from ..safety import FARTHEST

if TYPE_CHECKING:
    from roifile import ImagejRoi

_MOVE, _LINE, _QUADRATIC, _CUBIC, _CLOSE = range(5)
"""The segments of a composite's path, as Java's PathIterator numbers them."""
_CONTROL_POINTS = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}
_ARC_VERTICES = 64
"""For a quarter turn. The polygon then strays by less than 0.0001 of the radius."""
_MIN_SPLINE_VERTICES = 100
_SPLINE_STEP = 2.0
"""ImageJ draws a spline with a vertex every so many pixels, and with 100 vertices at least."""
_SPLINE_OVERLAP = 7
"""ImageJ closes a spline by going on around for up to so many nodes at either end."""
_MIN_KNOT_STEP = 1e-3
"""What ImageJ puts between the knots of two nodes that coincide."""


def curves_of(roi: ImagejRoi, closed: bool) -> list[Array]:
    """The rings of an area, which is ``closed``, or the one curve of a line."""
    from roifile import ROI_OPTIONS, ROI_TYPE

    if roi.multi_coordinates is not None:
        return _rings_of_path(roi.multi_coordinates)
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        corner = np.array([roi.left, roi.top])
        size = np.array([roi.right, roi.bottom]) - corner
        if roi.subpixelrect:  # ImageJ fills and measures these by whole pixels too
            corner = np.trunc([roi.xd, roi.yd])
            size = np.ceil([roi.widthd, roi.heightd])
        diameters = size if roi.roitype == ROI_TYPE.OVAL else roi.rounded_rect_arc_size
        return [_rounded_box(corner, size, np.minimum(diameters, size) / 2)]
    nodes = np.asarray(roi.coordinates(), float)
    if roi.options & ROI_OPTIONS.SPLINE_FIT and len(nodes) > 2:
        return [_spline(nodes, closed)]
    return [nodes]


def path_of(rings: list[Array]) -> Array:
    """The path of a composite: for each ring, a move, lines, and a closing segment."""
    parts = []
    for ring in rings:
        segments = np.full(len(ring), _LINE)
        segments[0] = _MOVE
        parts += [np.column_stack([segments, ring]).ravel(), np.array([_CLOSE])]
    return np.concatenate(parts).astype(np.float32)


def _rings_of_path(path: Array) -> list[Array]:
    """Follow the segments of a composite's path. roifile does so only for straight ones."""
    rings: list[list[Array]] = []
    at = 0
    while at < len(path):
        segment = path[at]
        if segment not in _CONTROL_POINTS or (segment != _MOVE and not rings):
            raise ValueError("the path of a composite ROI is damaged. Save it again from ImageJ.")
        end = at + 1 + 2 * _CONTROL_POINTS[segment]
        points = path[at + 1 : end].astype(float).reshape(-1, 2)
        if segment == _MOVE:
            rings.append([points])
        elif segment == _LINE:
            rings[-1].append(points)
        elif segment != _CLOSE:
            controls = np.concatenate([rings[-1][-1][-1:], points])
            bezier = BPoly(controls[:, None], [0, 1])
            rings[-1].append(bezier(np.linspace(0, 1, _ARC_VERTICES)[1:]))
        at = end
    return [np.concatenate(ring) for ring in rings]


def _rounded_box(corner: Array, size: Array, radii: Array) -> Array:
    """A rectangle whose corners are quarter ellipses. With the largest radii it is an oval."""
    sides = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    centres = corner + size / 2 + sides * (size / 2 - radii)
    if not radii.any():
        return centres
    quarters = np.arange(4)[:, None] + np.linspace(0, 1, _ARC_VERTICES)
    angles = np.pi + quarters * np.pi / 2
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    ring = (centres[:, None] + radii * directions).reshape(-1, 2)
    return ring[~np.isclose(ring, np.roll(ring, 1, axis=0), rtol=0).all(1)]


def _spline(nodes: Array, closed: bool) -> Array:
    """ImageJ's Fit Spline: a natural cubic whose knots are the square roots of the chords apart."""
    before = min(_SPLINE_OVERLAP, len(nodes)) if closed else 0
    if closed:
        nodes = np.pad(nodes, ((before, before + 1), (0, 0)), "wrap")
    first, last = before, len(nodes) - 1 - before
    lengths = arc_lengths(nodes)
    if not lengths[-1] < FARTHEST:
        raise ValueError("a spline has a node that is no position. Save it again from ImageJ.")
    steps = np.maximum(np.sqrt(np.diff(lengths)), _MIN_KNOT_STEP)
    knots = np.concatenate([[0], steps.cumsum()])
    count = max(int((lengths[last] - lengths[first]) / _SPLINE_STEP), _MIN_SPLINE_VERTICES)
    spline = CubicSpline(knots, nodes, bc_type="natural")
    curve = spline(np.linspace(knots[first], knots[last], count))
    return curve[:-1] if closed else curve
