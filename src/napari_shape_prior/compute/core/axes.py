"""Rearrange arrays, points and affines by the names of their axes.

Axes are named by a string with one letter for each: T, C, Z, Y or X.
"""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from .runtime import Array

UNUSED = "_"
"""Stands for an axis without a meaning, such as an unnamed one of length 1. It may repeat."""
_MAX_TILT = 1e-4
"""A smaller angle, in radians, comes from the rounding in a header."""


def without(axes: str, letters: str) -> str:
    """Some axes, less those with certain letters."""
    return "".join(axis for axis in axes if axis not in letters)


def shared_axes(axes: str, others: str) -> str:
    """Those of ``axes`` that are among ``others`` too, in the order of ``axes``."""
    return "".join(axis for axis in without(axes, UNUSED) if axis in others)


def arranged(data: Any, axes: str, wanted: str) -> Any:
    """A view with other axes. A new axis has length 1; of a dropped one, index 0 is kept."""
    kept = shared_axes(axes, wanted)
    data = data[tuple(slice(None) if axis in kept else 0 for axis in axes)]
    data = data.transpose([kept.index(axis) for axis in wanted if axis in kept])
    return data[tuple(slice(None) if axis in kept else None for axis in wanted)]


def arranged_points(points: Array, axes: str, wanted: str) -> Array:
    """Points (n, len(axes)) as (n, len(wanted)). A new coordinate is 0."""
    out = np.zeros((len(points), len(wanted)))
    for axis in shared_axes(axes, wanted):
        out[:, wanted.index(axis)] = points[:, axes.index(axis)]
    return out


def arranged_affine(affine: Array, axes: str, wanted: str) -> Array:
    """An affine for other axes, of both the array and the world. A new axis is left unscaled."""
    kept = shared_axes(axes, wanted)
    old = [axes.index(axis) for axis in kept]
    new = [wanted.index(axis) for axis in kept]
    along_dropped = np.abs(np.delete(affine[:-1, old], old, axis=0))
    if (along_dropped > _MAX_TILT * spacing_of(affine)[old]).any():
        # The kept axes point partly along a dropped one, as those of one sagittal slice do.
        affine = axis_aligned(affine)
    out = np.eye(len(wanted) + 1)
    out[np.ix_([*new, -1], [*new, -1])] = affine[np.ix_([*old, -1], [*old, -1])]
    return out


def spacing_of(affine: Array) -> Array:
    """The length in the world of one step along each axis of the array."""
    return np.linalg.norm(affine[:-1, :-1], axis=0)


def axis_aligned(affine: Array) -> Array:
    """A diagonal affine, in a world that is turned to lie along the axes of the array.

    An axis that runs backwards keeps a negative sign. So flipped and cropped copies of one grid
    still lie on each other.
    """
    spacing = spacing_of(affine)
    direction = affine[:-1, :-1] / spacing
    columns, rows = linear_sum_assignment(-np.abs(direction.T))
    signs = np.sign(direction[rows, columns])
    out = np.diag([*(signs * spacing), 1.0])
    out[:-1, -1] = np.linalg.solve(direction * signs, affine[:-1, -1])
    return out
