"""Drawn outlines: points, polygons, ellipses and paths, and the pixels that they cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from skimage.measure import find_contours

from ..core.grid import bounds, box_between
from ..core.results import HALF_DIAGONAL, Object
from ..core.runtime import Array, kernel

_ELLIPSE_VERTICES = 180
_ON_LINE = 1e-3
"""In pixels: a centre this near to a line lies on it, but for rounding."""


@dataclass(frozen=True, eq=False)
class Outline:
    """Vertices (n, axes) in pixels, of kind ``point``, ``polygon`` or ``path``.

    A polygon may have further ``rings``, which are holes or other parts, by the even-odd rule.
    If it is the union of several such areas, ``ring_counts`` says how many rings each takes.
    On axes before the last two, a polygon's coordinates are constant: it lies in one plane.

    ``axes`` names the columns of the vertices with letters from ``TCZYX``. ``P`` is ImageJ's flat
    stack index, from 0, in which channels run fastest, then slices, then frames. Unnamed columns
    are the axes of the image's array, or those without its channels, or its spatial ones.

    ``number`` is the number of the object or landmark, or 0 if it has none. Outlines with one
    number in one frame are one object. ``name`` is the name of its class or structure.
    """

    kind: str
    vertices: Array
    rings: tuple[Array, ...] = ()
    name: str = ""
    number: int = 0
    axes: str = ""
    ring_counts: tuple[int, ...] = ()

    @classmethod
    def drawn(cls, kind: str, vertices: Array) -> Outline:
        """An outline from a napari shape. An ellipse is given by the corners of its box."""
        vertices = np.asarray(vertices, float)
        if kind == "ellipse":
            if len(vertices) != 4:
                raise ValueError("An ellipse needs the four corners of its box.")
            angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)[:, None]
            first, second = (vertices[1] - vertices[0]) / 2, (vertices[3] - vertices[0]) / 2
            vertices = vertices.mean(0) + np.cos(angles) * first + np.sin(angles) * second
        return cls("path" if kind in ("line", "path") else "polygon", vertices)


def arc_lengths(curve: Array) -> Array:
    """The distance (n,) along a curve (n, ndim) from its first vertex to each."""
    return np.concatenate([[0], np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()])


def along(curve: Array, fractions: Array) -> Array:
    """The points (k, ndim) at ``fractions`` (k,) of the length of an open curve (n, ndim)."""
    lengths = arc_lengths(curve)
    return np.stack([np.interp(fractions * lengths[-1], lengths, c) for c in curve.T], 1)


def signed_area(ring: Array) -> float:
    """Positive when the outward normal is the tangent (dy, dx) turned to (dx, -dy)."""
    y, x = ring.T
    return float(y[:-1] @ x[1:] - y[1:] @ x[:-1] + y[-1] * x[0] - y[0] * x[-1]) / 2


def rings_of(phi: Array) -> list[Array]:
    """The closed zero-level curves of a 2D function, as (n, 2) indices, the largest first."""
    padded = np.pad(phi, 1, "edge")
    padded[[0, -1]], padded[:, [0, -1]] = np.abs(padded[[0, -1]]), np.abs(padded[:, [0, -1]])
    rings = [ring[:-1] - 1 for ring in find_contours(padded, 0) if len(ring) > 3]
    return sorted(rings, key=lambda ring: -abs(signed_area(ring)))


def filled(rings: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The mask of the pixels whose centres lie inside rings (n, 2), by the even-odd rule."""
    flips = np.zeros((shape[0], shape[1] + 1), bool)
    for ring in rings:
        _mark_crossings(np.ascontiguousarray(ring, np.float64), flips)
    return np.logical_xor.accumulate(flips[:, :-1], axis=1)


def distance_to(curve: Array, shape: tuple[int, ...], step: Array, band: float) -> Array:
    """The distance from each grid point to an open curve of (n, 2) indices, up to ``band``.

    The result and ``band`` are in the unit of ``step`` (2,).
    """
    out = np.full(shape, band, np.float32)
    _near_segments(np.ascontiguousarray(curve * step), step.astype(float), float(band), out)
    return out


def covered(outline: Outline, label: int, shape: tuple[int, ...]) -> Object:
    """The pixels of a polygon or a path, in a 2D image or in one plane of a volume."""
    rings = [outline.vertices, *outline.rings]
    vertices = np.concatenate(rings)
    if np.ptp(vertices[:, :-2], axis=0).any():
        raise ValueError(f"Outline {label} does not lie in one plane. Draw it on a single slice.")
    box = box_between(np.round(vertices.min(0)), np.round(vertices.max(0)) + 1, shape)
    low, high = bounds(box)
    flat = [(ring - low)[:, -2:] for ring in rings]
    size = tuple((high - low)[-2:])
    if outline.kind == "polygon":
        mask = np.zeros(size, bool)
        for start, stop in pairwise(np.cumsum([0, *(outline.ring_counts or [len(rings)])])):
            mask |= filled(flat[start:stop], size)
        if len(rings) == 1 and (outline.vertices == np.round(outline.vertices)).all():
            # Vertices on pixel centres mean that the pixels under the line belong to the shape.
            mask |= distance_to(np.r_[flat[0], flat[0][:1]], size, np.ones(2), 1) < _ON_LINE
    else:
        mask = distance_to(flat[0], size, np.ones(2), 1) < HALF_DIAGONAL
    mask &= bool(((vertices[0] > -1) & (vertices[0] < shape))[:-2].all())
    curve = outline.vertices if len(shape) == 2 and len(rings) == 1 else None
    mask = mask.reshape(high - low)
    return Object(label, box, mask, curve=curve, closed=outline.kind == "polygon")


@kernel
def _mark_crossings(ring: Array, flips: Array) -> None:
    """In each row that a side of the ring crosses, toggle the first pixel to the right of it."""
    for k in range(len(ring)):
        y0, x0, y1, x1 = ring[k - 1, 0], ring[k - 1, 1], ring[k, 0], ring[k, 1]
        first, last = max(np.ceil(min(y0, y1)), 0), min(np.ceil(max(y0, y1)), flips.shape[0])
        for y in range(int(min(first, last)), int(last)):
            x = int(min(max(np.ceil(x0 + (y - y0) / (y1 - y0) * (x1 - x0)), 0), flips.shape[1] - 1))
            flips[y, x] = not flips[y, x]


@kernel
def _near_segments(curve: Array, step: Array, band: float, out: Array) -> None:
    """Lower ``out`` to the distance from each segment of a curve, within ``band`` of it."""
    for k in range(len(curve) - 1):
        y0, x0 = curve[k, 0], curve[k, 1]
        dy, dx = curve[k + 1, 0] - y0, curve[k + 1, 1] - x0
        top, bottom = (y0 + min(dy, 0) - band) / step[0], (y0 + max(dy, 0) + band) / step[0]
        left, right = (x0 + min(dx, 0) - band) / step[1], (x0 + max(dx, 0) + band) / step[1]
        for y in range(int(max(top, 0)), int(min(bottom + 1, out.shape[0]))):
            for x in range(int(max(left, 0)), int(min(right + 1, out.shape[1]))):
                py, px = y * step[0] - y0, x * step[1] - x0
                t = min(max((py * dy + px * dx) / (dy * dy + dx * dx + 1e-12), 0.0), 1.0)
                out[y, x] = min(out[y, x], np.sqrt((py - t * dy) ** 2 + (px - t * dx) ** 2))
