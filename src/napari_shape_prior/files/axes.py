"""Rearrange the named axes of a raster together with its geometry."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..compute.runtime import Array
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


def spacing_of(raster: Raster) -> dict[str, float]:
    """The distance between pixels along each spatial axis, in the raster's unit, if known."""
    if raster.affine is None:
        return {}
    lengths = np.linalg.norm(raster.affine[:-1, :-1], axis=0).tolist()
    return {a: length for a, length in zip(raster.axes.replace("C", ""), lengths) if a != "T"}


def in_order(axes: str, order: str) -> str:
    """Some axes, sorted as they are in ``order``. Those that it lacks are left out."""
    return "".join(axis for axis in order if axis in axes)


def long_axes(raster: Raster) -> str:
    """Y, X, and the other axes that are longer than 1."""
    return "".join(a for a, n in zip(raster.axes, raster.data.shape) if n > 1 or a in "YX")


def with_axes(raster: Raster, axes: str) -> Raster:
    """The same pixels along other axes: reordered, and with axes of length 1 added or removed."""
    if axes == raster.axes:
        return raster
    added = [axis for axis in axes if axis not in raster.axes]
    kept = [axis for axis in raster.axes if axis in axes]
    index = [slice(None) if axis in axes else 0 for axis in raster.axes] + [None] * len(added)
    data = raster.data[tuple(index)].transpose([(kept + added).index(axis) for axis in axes])
    return replace(
        raster,
        data=data,
        axes=axes,
        affine=None if raster.affine is None else affine_for(raster.affine, raster.axes, axes),
        other_affines=tuple(affine_for(a, raster.axes, axes) for a in raster.other_affines),
    )


def affine_for(affine: Array, axes: str, new_axes: str) -> Array:
    """The affine of an array after its axes were reordered, added or removed.

    A slice that does not lie in the plane of the remaining world axes keeps only its spacing.
    """
    axes = axes.replace("C", "")
    new_axes = new_axes.replace("C", "")
    old = [k for k, axis in enumerate(axes) if axis in new_axes]
    new = [new_axes.index(axes[k]) for k in old]
    lengths = np.linalg.norm(affine[:-1, old], axis=0)
    part = affine[np.ix_([*old, -1], [*old, -1])]
    if not np.allclose(np.linalg.norm(part[:-1, :-1], axis=0), lengths, rtol=1e-8, atol=0):
        part = np.diag([*lengths, 1])
    result = np.eye(len(new_axes) + 1)
    result[np.ix_([*new, -1], [*new, -1])] = part
    return result


def in_unit(raster: Raster, unit: str) -> Raster:
    """The raster with its lengths converted. One with no unit stays as it is."""
    if raster.affine is None or not raster.unit:
        return raster
    factor = converted(1, raster.unit, unit)
    rows = [1 if axis == "T" else factor for axis in raster.axes.replace("C", "")]
    return replace(raster, affine=np.diag([*rows, 1]) @ raster.affine, unit=unit)
