"""Rearrange the named axes of a raster together with its geometry."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..compute.core.axes import arranged, arranged_affine, spacing_of, without
from ..compute.core.runtime import Array
from .raster import Raster
from .units import converted


def scaling(
    axes: str, spacing: Mapping[str, float], origin: Mapping[str, float] | None = None
) -> Array:
    """The affine for a spacing and an origin by letter. An axis with no spacing is like X."""
    affine = np.eye(len(axes.replace("C", "")) + 1)
    for k, axis in enumerate(axes.replace("C", "")):
        if axis != "T":
            affine[k, k] = spacing.get(axis, spacing["X"])
            affine[k, -1] = (origin or {}).get(axis, 0)
    return affine


def spacing_by_axis(raster: Raster) -> dict[str, float]:
    """The distance between pixels along each spatial axis, in the raster's unit, if known."""
    if raster.affine is None:
        return {}
    lengths = spacing_of(raster.affine).tolist()
    return {a: length for a, length in zip(raster.axes.replace("C", ""), lengths) if a != "T"}


def long_axes(raster: Raster) -> str:
    """Y, X, and the other axes that are longer than 1."""
    return "".join(a for a, n in zip(raster.axes, raster.data.shape) if n > 1 or a in "YX")


def with_axes(raster: Raster, axes: str) -> Raster:
    """The same pixels along other axes: reordered, and with axes of length 1 added or removed."""
    if axes == raster.axes:
        return raster
    return replace(
        raster,
        data=arranged(raster.data, raster.axes, axes),
        axes=axes,
        affine=None if raster.affine is None else affine_for(raster.affine, raster.axes, axes),
        other_affines=tuple(affine_for(a, raster.axes, axes) for a in raster.other_affines),
    )


def affine_for(affine: Array, axes: str, new_axes: str) -> Array:
    """A raster's affine for other axes. It has no row or column for the channels."""
    return arranged_affine(affine, without(axes, "C"), without(new_axes, "C"))


def in_unit(raster: Raster, unit: str) -> Raster:
    """The raster with its lengths converted. One with no unit stays as it is."""
    if raster.affine is None or not raster.unit:
        return raster
    factor = converted(1, raster.unit, unit)
    rows = [1 if axis == "T" else factor for axis in raster.axes.replace("C", "")]
    return replace(raster, affine=np.diag([*rows, 1]) @ raster.affine, unit=unit)
