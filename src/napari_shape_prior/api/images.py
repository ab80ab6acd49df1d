"""Work out what the axes of an image are, and how far apart its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.picture import Picture, rounded
from ..compute.runtime import Array
from ..files.folders import OUTLINES, suffix_of
from ..files.images import geometry_of, read_image
from ..files.models import Model
from ..files.outlines import read_outlines
from ..files.raster import Raster
from ..files.units import converted
from ..layers.reading import Drawing, is_layer, snapshot


@dataclass(frozen=True)
class Layout:
    """What the user says about an image that its file or layer does not."""

    spacing: Sequence[float] | float | None = None
    axes: str | None = None
    channels: Sequence[int] | int | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """An image as pictures, one for each frame. ``raster`` has its axes and geometry settled."""

    raster: Raster
    frames: list[Picture]
    tps_scale: float | None = None

    @property
    def timed(self) -> bool:
        return "T" in self.raster.axes

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a label image for it."""
        return (len(self.frames),) * self.timed + self.frames[0].shape


def opened(value: Any, as_labels: bool = False) -> Any:
    """Read a path, and take a snapshot of a layer. Anything else is returned as it is."""
    if isinstance(value, str | PathLike):
        path = Path(value)
        if as_labels and suffix_of(path) in OUTLINES:
            return Drawing(read_outlines(path), name=path.name)
        return read_image(path, as_labels)
    return _with_file_geometry(snapshot(value)) if is_layer(value) else value


def _with_file_geometry(found: Any) -> Any:
    """Give an unplaced layer the calibration that napari's own reader dropped from its file."""
    if (
        not isinstance(found, Raster)
        or found.path is None
        or found.header is not None
        or found.unit
    ):
        return found
    assert found.affine is not None
    if not np.array_equal(found.affine, np.eye(len(found.affine))) or not found.path.is_file():
        return found
    described = geometry_of(found.path)
    if described is None or described.data.shape != found.data.shape:
        return found
    return replace(
        described,
        data=found.data,
        name=found.name,
        placement=found.placement,
        in_viewer=found.in_viewer,
        result=found.result,
    )


def as_raster(value: Any, name: str = "the image", as_labels: bool = False) -> Raster:
    value = opened(value, as_labels)
    raster = value if isinstance(value, Raster) else None
    if raster is None and not isinstance(value, Drawing) and value is not None:
        raster = Raster(value if hasattr(value, "shape") else np.asarray(value), name=name)
    if raster is None or np.dtype(raster.data.dtype).kind not in "biuf":
        raise TypeError(
            f"Give {name} as an array of real numbers, a file, or an Image or Labels layer."
        )
    if 0 in raster.data.shape or len(raster.data.shape) < 2:
        raise ValueError(
            f"The shape of {raster.name} is {raster.data.shape}. Give a 2D or 3D image."
        )
    return raster


def source_of(image: Any, layout: Layout, ndim: int | None = None) -> Source:
    """``ndim`` is the number of spatial axes, where a model or the labels settle it."""
    raster = as_raster(image)
    axes = _axes(raster, layout.axes, ndim)
    data = raster.data
    if not hasattr(data, "transpose"):
        import dask.array

        data = dask.array.from_array(data, chunks=getattr(data, "chunks", "auto"))
    outer = "T" * ("T" in axes) + "".join(a for a in axes if a in "ZYX")
    data = data.transpose([axes.index(a) for a in outer + "C" * ("C" in axes)])
    data = _with_channels(data, "C" in axes, layout.channels)
    raster = _with_geometry(raster, axes, outer, layout.spacing)
    size = len(outer.lstrip("T"))
    linear = (
        np.eye(size) if raster.affine is None else raster.affine[-size - 1 : -1, -size - 1 : -1]
    )
    lengths = np.linalg.norm(linear, axis=0)
    if not (
        np.isfinite(lengths).all() and lengths.min() > 0 and lengths.max() < 1000 * lengths.min()
    ):
        raise ValueError(
            f"The spacing of {raster.name} is {tuple(lengths.tolist())}. "
            "Give one that is positive and plausible."
        )
    calibrated = bool(raster.unit) or layout.spacing is not None or not np.allclose(lengths, 1)
    pixel = float(lengths.min()) if calibrated else None
    direction = linear / lengths if raster.anatomical else None
    picture = Picture(data, rounded(lengths / lengths.min()), pixel, raster.unit, direction)
    frames = (
        [replace(picture, data=data[t]) for t in range(data.shape[0])] if "T" in axes else [picture]
    )
    return Source(raster, frames)


def _axes(raster: Raster, given: str | None, ndim: int | None) -> str:
    shape = tuple(raster.data.shape)
    axes = (given or raster.axes).upper()
    if raster.axes.endswith("C") and "C" not in axes and len(axes) == len(shape) - 1:
        axes += "C"
    if not axes:
        colour = len(shape) > 2 and shape[-1] <= 4 and (ndim or 2) < len(shape)
        if not colour and ndim == len(shape) - 1 and shape[0] <= 4:
            axes = "C" + "ZYX"[-ndim:]
        elif len(shape) - colour <= (ndim or 3):
            axes = "ZYX"[colour - len(shape) :] + "C" * colour
    if (
        len(axes) != len(shape)
        or len(set(axes)) < len(axes)
        or not set("YX") <= set(axes) <= set("TCZYX")
    ):
        raise ValueError(
            f"The shape of {raster.name} is "
            f"{shape}{f', and {ndim} of its axes must be spatial' if ndim else ''}. "
            "Name each axis with one of T, C, Z, Y and X, for example axes='TYX' or 'CYX'."
        )
    return axes


def _with_channels(data: Any, present: bool, chosen: Sequence[int] | int | None) -> Any:
    """Keep the chosen channels. By default drop an opaque alpha, and see grey RGB as grey."""
    count = data.shape[-1] if present else 1
    if chosen is not None:
        kept = np.atleast_1d(chosen).tolist()
        if not kept or not all(isinstance(k, int) and 0 <= k < count for k in kept):
            raise ValueError(f"channels is {chosen}, but the image has channels 0 to {count - 1}.")
        return data[..., kept] if present else data
    if present and count in (3, 4) and isinstance(data, np.ndarray):
        if count == 4 and data[..., 3].min() == data[..., 3].max() > 0:
            data = data[..., :3]
        if data.shape[-1] == 3 and all(np.array_equal(data[..., 0], data[..., k]) for k in (1, 2)):
            return data[..., 0]
    return data


def _with_geometry(raster: Raster, axes: str, outer: str, spacing: Any) -> Raster:
    """The raster with an affine, and a placement, for exactly the axes of its label image."""
    affine, in_viewer = (_cut_to(a, axes, outer) for a in (raster.affine, raster.in_viewer))
    placement = raster.placement
    if placement and len(placement["affine"]) != len(outer) + 1:
        units = tuple(placement["units"][axes.index(a)] for a in outer)
        placement = {"affine": in_viewer, "units": units}
    if spacing is not None:
        size = len(outer.lstrip("T"))
        lengths: Array = np.atleast_1d(np.asarray(spacing, float))
        if lengths.shape not in ((1,), (size,)) or not (lengths > 0).all():
            raise ValueError(
                f"spacing is {spacing}; give {size} positive lengths, one for each spatial axis."
            )
        affine = np.eye(len(outer) + 1) if affine is None else affine.copy()
        spatial = affine[:-1, -size - 1 : -1]
        spatial *= lengths / np.linalg.norm(spatial, axis=0)
    return replace(raster, axes=outer, affine=affine, placement=placement, in_viewer=in_viewer)


def _cut_to(affine: Array | None, axes: str, outer: str) -> Array | None:
    """The part of an affine that concerns the axes ``outer``."""
    if affine is None:
        return None
    own = axes if len(affine) > len(axes) else axes.replace("C", "")
    if len(affine) <= len(own):  # a file that called this axis a channel has no size for it
        affine = np.pad(affine, (len(own) + 1 - len(affine), 0))
        affine[0, 0] = np.linalg.norm(affine[:-1, -2])
    kept = [*(own.index(a) for a in outer), -1]
    return affine[np.ix_(kept, kept)]


def fitted_to(picture: Picture, model: Model, name: str) -> Picture:
    """A picture measured in a model's pixels, after checking that the model applies to it."""
    if picture.ndim != model.ndim:
        raise ValueError(
            f"The model is {model.ndim}D, but {name} is {picture.ndim}D. If an axis is time or "
            "channels, say so, for example with axes='TYX'."
        )
    if model.channels not in (0, picture.channels):
        raise ValueError(
            f"The model learned from {model.channels} channel(s), but {name} has "
            f"{picture.channels}. "
            "Choose matching ones with channels=, or train on images like this one."
        )
    if picture.pixel is None and model.pixel is not None:
        return replace(picture, spacing=np.array(model.spacing))
    scaled = picture.measured_in(model.pixel and converted(model.pixel, model.unit, picture.unit))
    if not 1 / 16 < scaled.spacing.min() < 16:
        raise ValueError(
            f"The pixels of {name} are {scaled.spacing.min():.3g} times the size of the model's. "
            f"Give spacing= in the examples' unit, in which theirs was {model.pixel:.4g}."
        )
    return scaled
