"""Transforms. Each takes positions in the fixed image to positions in the moving one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RBFInterpolator

from ..core.grid import Grid
from ..core.interpolation import sample
from ..core.runtime import Array

Transform = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Affine:
    """``x -> linear @ x + shift``."""

    linear: Array
    shift: Array

    def __call__(self, positions: Array) -> Array:
        kind = np.result_type(positions, np.float32)
        return positions @ self.linear.T.astype(kind) + self.shift.astype(kind)

    @classmethod
    def of(cls, matrix: Array) -> Affine:
        return cls(matrix[:-1, :-1], matrix[:-1, -1])

    @classmethod
    def identity(cls, ndim: int) -> Affine:
        return cls(np.eye(ndim), np.zeros(ndim))

    @property
    def matrix(self) -> Array:
        out = np.eye(len(self.shift) + 1)
        out[:-1] = np.c_[self.linear, self.shift]
        return out

    @property
    def inverse(self) -> Affine:
        return Affine.of(np.linalg.inv(self.matrix))

    def after(self, first: Affine) -> Affine:
        """The composition: ``first``, and then this transform."""
        return Affine.of(self.matrix @ first.matrix)


@dataclass(frozen=True, eq=False)
class Deformation:
    """``x -> affine(x + displacement(x))``, with the displacement (ndim, *shape) on a grid."""

    affine: Affine
    displacement: Array
    grid: Grid

    def __call__(self, positions: Array) -> Array:
        indices = self.grid.indices(positions)
        return self.affine(
            positions + np.stack([sample(d, indices) for d in self.displacement], -1)
        )


def similarity_between(
    fixed: Array, moving: Array, weights: Array | None = None, scaled: bool = True
) -> Affine:
    """The rotation, shift and perhaps scale, with no reflection, that fit best (Umeyama, 1991)."""
    weights = np.full(len(fixed), 1 / len(fixed)) if weights is None else weights / weights.sum()
    a, b = fixed - weights @ fixed, moving - weights @ moving
    left, values, right = np.linalg.svd((b.T * weights) @ a)
    signs = np.r_[np.ones(len(values) - 1), np.sign(np.linalg.det(left @ right))]
    scale = values @ signs / (weights @ (a**2).sum(1)) if scaled else 1
    linear = scale * (left * signs) @ right
    return Affine(linear, weights @ moving - linear @ (weights @ fixed))


def through_landmarks(fixed: Array, moving: Array, kind: str) -> Transform:
    """A rigid, similarity or affine transform by least squares, or a thin-plate spline."""
    rigid = kind in ("rigid", "similarity")
    ndim = fixed.shape[-1]
    min_points = ndim if rigid else ndim + 1
    if fixed.shape != moving.shape or not np.isfinite([fixed, moving]).all():
        raise ValueError(
            f"The landmarks have shapes {fixed.shape} and {moving.shape}. "
            "Give matching pairs, with no NaN."
        )
    if np.linalg.matrix_rank(fixed - fixed[0]) < min_points - 1:
        raise ValueError(
            f"These landmarks do not settle a {kind} transform. "
            f"Give at least {min_points}, well spread out."
        )
    if rigid:
        return similarity_between(fixed, moving, scaled=kind == "similarity")
    if kind == "affine":
        solution = np.linalg.lstsq(np.c_[fixed, np.ones(len(fixed))], moving)[0]
        return Affine(solution[:-1].T, solution[-1])
    spline = RBFInterpolator(
        fixed, moving, kernel="thin_plate_spline" if ndim == 2 else "linear", degree=1
    )
    return lambda positions: spline(positions.reshape(-1, ndim)).reshape(positions.shape)


def warp(values: Array, grid: Grid, positions: Array, nearest: bool = False) -> Array:
    """Values on a grid, read at positions (..., ndim).

    With ``nearest``, as for labels, nothing is interpolated, and values beyond the grid are 0.
    """
    indices = grid.indices(positions)
    if not nearest:
        return sample(values, indices)
    index = np.floor(indices + 0.5).astype(np.int32)
    flat = np.ravel_multi_index(tuple(np.moveaxis(index, -1, 0)), values.shape, mode="clip")
    return values.ravel()[flat] * grid.contains(positions)
