"""Register one image to another, from their intensities or from landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compute.core.grid import Grid
from ..compute.core.image import Image
from ..compute.core.progress import serial_blas
from ..compute.core.runtime import Array
from ..compute.methods.atlas.library import overview
from ..compute.registration.dense import register_dense
from ..compute.registration.linear import register_linear
from ..compute.registration.texture import contrast_pyramid, pyramid_steps
from ..compute.registration.transforms import Affine, Transform, through_landmarks, warp
from ..files.units import converted
from .images import Layout, Source, source_of

_KINDS = ("rigid", "similarity", "affine", "radial-basis", "deformable")
_MOST_CELLS = 1_200_000


@dataclass(frozen=True, eq=False)
class Registration:
    """``fit`` is the correlation of local contrast, from 0 to 1; NaN if landmarks were given."""

    _transform: Transform
    _fixed: Image
    _moving: Image
    fit: float

    def fixed_to_moving(self, pixels: Array) -> Array:
        """Where positions (..., ndim) in the fixed image's pixels lie in the moving image's."""
        return (
            self._transform(np.asarray(pixels, float) * self._fixed.spacing) / self._moving.spacing
        )

    def warp(self, array: Array, *, labels: bool = False) -> Array:
        """Carry an array from the moving grid to the fixed one. ``labels`` keep their values."""
        if np.shape(array) != self._moving.shape:
            raise ValueError(
                f"The array has shape {np.shape(array)}, the moving image {self._moving.shape}."
            )
        positions = self._transform(Grid.over(self._fixed.box, self._fixed.spacing).positions())
        return warp(
            np.asarray(array), Grid.over(self._moving.box, self._moving.spacing), positions, labels
        )


def register(
    fixed: Any,
    moving: Any,
    transform: str = "deformable",
    *,
    landmarks: tuple[Array, Array] | None = None,
    spacing: Sequence[float] | None = None,
) -> Registration:
    """Find where each place of the ``fixed`` image lies in the ``moving`` one.

    ``transform`` is ``"rigid"``, ``"similarity"``, ``"affine"``, ``"radial-basis"`` or
    ``"deformable"``. ``landmarks`` are matching points in the fixed and the moving image, in
    pixels; with them, the intensities are not looked at.
    """
    if transform not in _KINDS:
        raise ValueError(f"transform is {transform!r}; choose one of {', '.join(_KINDS)}.")
    sources = [source_of(image, Layout(spacing)) for image in (fixed, moving)]
    first, second = (source.frames[0] for source in sources)
    if first.ndim != second.ndim or any(source.timed for source in sources):
        raise ValueError("Register two 2D images or two volumes.")
    second = second.measured_in(first.pixel and converted(first.pixel, first.unit, second.unit))
    if landmarks is not None:
        ours, theirs = (
            np.asarray(points, float) * p.spacing for points, p in zip(landmarks, (first, second))
        )
        return Registration(through_landmarks(ours, theirs, transform), first, second, np.nan)
    grid = Grid.over(first.box, first.spacing)
    cells = pyramid_steps(grid, _MOST_CELLS)
    with serial_blas():
        pyramids = [
            contrast_pyramid(overview(picture, cells[-1]), cells) for picture in (first, second)
        ]
        linear = transform if transform in _KINDS[:2] else "affine"
        found: Transform
        found, fit = register_linear(pyramids[0], pyramids[1], linear, _by_headers(*sources))
        if transform in _KINDS[3:]:
            found, fit = register_dense(pyramids[0], pyramids[1], found)
    if transform == "radial-basis":
        count = 12 if first.ndim == 2 else 7
        knots = Grid(
            grid.origin, (grid.end - grid.origin) / (count - 1), (count,) * first.ndim
        ).positions()
        knots = knots.reshape(-1, first.ndim).astype(float)
        found = through_landmarks(knots, found(knots), transform)
    return Registration(found, first, second, fit)


def _by_headers(fixed: Source, moving: Source) -> Affine:
    """Where the images' origins and directions say that they lie to each other."""
    first, second, ndim = fixed.frames[0], moving.frames[0], fixed.frames[0].ndim
    ours, theirs = fixed.spatial_affine, moving.spatial_affine
    if ours is None or theirs is None:
        return Affine.identity(ndim)
    theirs[:-1] *= converted(1, second.unit, first.unit)
    pixels = Affine.of(np.linalg.solve(theirs, ours))
    spacing = second.measured_in(
        first.pixel and converted(first.pixel, first.unit, second.unit)
    ).spacing
    return Affine(pixels.linear * spacing[:, None] / first.spacing, pixels.shift * spacing)
