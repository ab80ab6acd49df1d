"""Distances between shapes, given as signed distance functions on one grid."""

import numpy as np
from scipy.spatial.distance import cdist

from ..core.runtime import Array

_MEAN_SAMPLES = 16
"""The mean of about so many rows is subtracted, since small numbers keep differences exact."""
_ROUNDING = 1e-5
"""Of the squared lengths. A smaller squared distance is the rounding error of float32."""


def features(fields: Array, step: float, metric: str) -> Array:
    """One row for each of ``fields`` (n, *grid), in the form that ``distances`` compares."""
    count = len(fields)
    pixel_volume = step ** (fields.ndim - 1)
    if metric == "sobolev":
        parts = [fields, *(np.diff(fields, axis=a) / step for a in range(1, fields.ndim))]
        return np.concatenate([part.reshape(count, -1) for part in parts], 1) * pixel_volume**0.5
    if metric == "symmetric-difference":
        return (fields < 0).reshape(count, -1) * np.float32(pixel_volume**0.5)
    return np.maximum(fields, 0).reshape(count, -1)


def distances(first: Array, second: Array, metric: str) -> Array:
    """All distances (n, m) between two sets of ``features``, of n and of m shapes.

    sobolev
        The W^{1,2} norm: ``sqrt(|a - b|^2 + |grad a - grad b|^2)``, both in L².
    symmetric-difference
        The area or volume that lies in just one of the shapes.
    hausdorff
        The largest difference between the distances to the two shapes, which equals the
        Hausdorff distance of the filled shapes.
    """
    if metric == "hausdorff":
        return cdist(first, second, "chebyshev")
    mean = second[:: len(second) // _MEAN_SAMPLES + 1].mean(0)
    a, b = first - mean, second - mean

    lengths = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    squares = (lengths - 2 * a @ b.T).astype(np.float64)
    squares[squares < _ROUNDING * lengths] = 0
    return np.sqrt(squares) if metric == "sobolev" else squares
