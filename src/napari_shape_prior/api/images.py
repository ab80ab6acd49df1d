"""Work out what the axes of an image are, and how far apart its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..compute.core.axes import UNUSED, arranged, arranged_affine, shared_axes, spacing_of, without
from ..compute.core.image import Image, rounded
from ..compute.core.options import numbers_in
from ..compute.core.runtime import Array
from ..files.models import Model
from ..files.raster import Raster
from ..files.units import converted, split_unit
from ..layers.display import Display
from ..layers.reading import LayerRaster
from .opening import as_raster

MAX_COLOURS = 4
"""An unnamed first or last axis up to this length is taken for channels, as RGBA has four."""
_MAX_ANISOTROPY = 1000
"""A greater ratio between the spacings of two axes is a mistake in their units."""


@dataclass(frozen=True)
class Layout:
    """What the user says about an image that its file or layer does not.

    ``spacing`` may be a text that ends in a unit, such as ``"0.065um"``.
    """

    spacing: Sequence[float] | float | str | None = None
    axes: str | None = None
    channels: Sequence[int] | int | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """An image with its axes and geometry settled.

    Attributes
    ----------
    raster
        The image, with the axes and the affine of a label image for it: T first, and no C.
    frames
        For each frame, a picture of the channels to segment.
    all_channels
        For each frame, a picture of the channels to measure.
    axes
        The axes of the image's own array.
    file_axes
        What its file or layer calls them, which the user may have overruled.
    display
        Where napari shows it.
    """

    raster: Raster
    frames: list[Image]
    all_channels: list[Image]
    axes: str
    file_axes: str
    display: Display
    tps_scale: float | None = None

    @property
    def timed(self) -> bool:
        return "T" in self.axes

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis."""
        return dict(zip(self.axes, self.raster.data.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a label image for it."""
        return tuple(self.sizes[axis] for axis in self.raster.axes)

    @property
    def spatial_axes(self) -> str:
        """The axes of each picture, and so of each object."""
        return _spatial_axes(self.axes, self.raster.data.shape)

    @property
    def object_axes(self) -> str:
        """The axes that locate an object: the frame, if there are frames, and the spatial ones."""
        return shared_axes("T", self.axes) + self.spatial_axes

    @property
    def spatial_affine(self) -> Array | None:
        """From the pixels of a picture to the world, if the image has a geometry."""
        if self.raster.affine is None:
            return None
        return arranged_affine(self.raster.affine, self.raster.axes, self.spatial_axes)

    def with_names(self, names: dict[int, str]) -> Source:
        """The same image, for a result whose labels have these names."""
        return replace(self, raster=replace(self.raster, names=names))


def source_of(image: Any, layout: Layout, ndim: int | None = None) -> Source:
    """``ndim`` is the number of spatial axes, where a model or the labels settle it."""
    given = as_raster(image)
    axes = axes_of(given, layout.axes, ndim)
    spatial = _spatial_axes(axes, given.data.shape)
    raster = with_label_axes(given, axes, layout.spacing)
    data = given.data
    if not hasattr(data, "transpose"):
        import dask.array

        data = dask.array.from_array(data, chunks=getattr(data, "chunks", "auto"))
    data = arranged(data, axes, f"T{spatial}C")
    if layout.channels is None:
        segmented = _without_repeated_colours(data)
        measured = segmented if axes.endswith("C") else data
    else:
        segmented = data[..., _chosen_channels(layout.channels, data.shape[-1])]
        measured = data
    picture = _calibrated_picture(raster, spatial, has_spacing=layout.spacing is not None)

    def frames_of(stack: Any) -> list[Image]:
        stack = stack[..., 0] if stack.shape[-1] == 1 else stack
        return [replace(picture, data=stack[frame]) for frame in range(stack.shape[0])]

    display = display_of(raster, axes, given.axes)
    file_axes = given.axes or axes
    return Source(raster, frames_of(segmented), frames_of(measured), axes, file_axes, display)


def _spatial_axes(axes: str, shape: tuple[int, ...]) -> str:
    """A single slice is a 2D image."""
    return "".join(a for a, size in zip(axes, shape) if a in "YX" or (a == "Z" and size > 1))


def axes_of(raster: Raster, given: str | None, ndim: int | None) -> str:
    """A letter for each axis: the user's, or else the file's, or else a guess from the shape."""
    shape = tuple(raster.data.shape)
    axes = (given or raster.axes).upper() or _guessed_axes(shape, ndim)
    if "C" in raster.axes and "C" not in axes and len(axes) == len(shape) - 1:
        position = raster.axes.index("C")
        axes = axes[:position] + "C" + axes[position:]
    if len(axes) < len(shape):
        longer = tuple(size for size in shape if size > 1)
        axes = around_single_axes(axes or _guessed_axes(longer, ndim), shape)
    named = without(axes, UNUSED)
    if (
        len(axes) != len(shape)
        or len(set(named)) < len(named)
        or not set("YX") <= set(named) <= set("TCZYX")
        or any(axis == UNUSED and size > 1 for axis, size in zip(axes, shape))
    ):
        raise ValueError(
            f"The shape of {raster.name} is "
            f"{shape}{f', and {ndim} of its axes must be spatial' if ndim else ''}. "
            "Name each axis with one of T, C, Z, Y and X, for example axes='TYX' or 'CYX'."
        )
    return axes


def around_single_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Give letters to the axes longer than 1, and mark the rest as unused; or return nothing."""
    if len(axes) != sum(size > 1 for size in shape):
        return ""
    letters = iter(axes)
    return "".join(next(letters) if size > 1 else UNUSED for size in shape)


def _guessed_axes(shape: tuple[int, ...], ndim: int | None) -> str:
    """Short axes at either end are channels, and others are spatial. Nothing is taken for time."""
    if len(shape) < 2:
        return ""
    if len(shape) > (ndim or 2) and shape[-1] <= MAX_COLOURS:
        spatial_count = len(shape) - 1
        return "ZYX"[-spatial_count:] + "C" if spatial_count <= (ndim or 3) else ""
    if ndim and len(shape) == ndim + 1 and shape[0] <= MAX_COLOURS:
        return "C" + "ZYX"[-ndim:]
    return "ZYX"[-len(shape) :] if len(shape) <= (ndim or 3) else ""


def _chosen_channels(chosen: Sequence[int] | int, count: int) -> list[int]:
    kept = np.atleast_1d(chosen).tolist()
    if not kept or not all(isinstance(k, int) and 0 <= k < count for k in kept):
        raise ValueError(f"channels is {chosen}, but the image has channels 0 to {count - 1}.")
    return kept


def _without_repeated_colours(data: Any) -> Any:
    """Drop an opaque alpha channel, and see grey RGB as grey. The channels are the last axis."""
    if not isinstance(data, np.ndarray):
        return data
    if data.shape[-1] == 4 and data[..., 3].min() == data[..., 3].max() > 0:
        data = data[..., :3]
    if data.shape[-1] == 3 and all(np.array_equal(data[..., 0], data[..., k]) for k in (1, 2)):
        return data[..., :1]
    return data


def affine_along(affine: Array, raster: Raster, axes: str, wanted: str) -> Array:
    """An affine of a raster for the axes ``wanted``, where ``axes`` renames the raster's own."""
    covered = "".join(axis for axis, own in zip(axes, raster.axes or axes) if own != "C")
    if not raster.axes:
        # A layer's affine covers every axis. A file's covers no more than the last three.
        covered = axes if len(affine) > len(axes) else without(axes, "C")[1 - len(affine) :]
    out = arranged_affine(affine, covered, wanted)
    if "Z" in wanted and "Z" not in covered:  # the file has no spacing for what it calls channels
        out[wanted.index("Z"), wanted.index("Z")] = spacing_of(affine)[-1]
    return out


def with_label_axes(raster: Raster, axes: str, spacing: Any) -> Raster:
    """The raster with the axes of its label image, and with its affines for exactly those."""
    label_axes = shared_axes("T", axes) + shared_axes(axes, "ZYX")
    spatial = _spatial_axes(axes, raster.data.shape)
    own = () if raster.affine is None else (raster.affine, *raster.other_affines)
    affines = [affine_along(affine, raster, axes, label_axes).copy() for affine in own]
    if isinstance(spacing, str):
        numbers, unit = split_unit(spacing)
        spacing, factor = numbers_in(numbers) or 0, converted(1, raster.unit, unit)
        for affine in affines if factor != 1 else ():
            affine[[k for k, axis in enumerate(label_axes) if axis != "T"]] *= factor
        raster = replace(raster, unit=unit or raster.unit)
    if spacing is not None:
        lengths: Array = np.atleast_1d(np.asarray(spacing, float))
        # The spacing of a single slice may be given with its thickness, or without.
        scaled = without(label_axes, "T") if len(lengths) == len("ZYX") else spatial
        if lengths.shape not in ((1,), (len(scaled),)) or not (lengths > 0).all():
            raise ValueError(
                f"spacing is {spacing}; give {len(spatial)} positive lengths, one for each "
                "spatial axis."
            )
        affine = affines[0].copy() if affines else np.eye(len(label_axes) + 1)
        columns = [label_axes.index(axis) for axis in scaled]
        affine[:, columns] *= lengths / spacing_of(affine)[columns]
        affines.insert(0, affine)
    first = affines[0] if affines else None
    return replace(raster, axes=label_axes, affine=first, other_affines=tuple(affines[1:]))


def _calibrated_picture(raster: Raster, spatial: str, has_spacing: bool) -> Image:
    """A picture without pixels, with the spacing and the direction of a raster."""
    affine = np.eye(len(raster.axes) + 1) if raster.affine is None else raster.affine
    columns = [raster.axes.index(axis) for axis in spatial]
    lengths = spacing_of(affine)[columns]
    if not (np.isfinite(lengths).all() and 0 < lengths.max() < _MAX_ANISOTROPY * lengths.min()):
        raise ValueError(
            f"The spacing of {raster.name} is {tuple(lengths.tolist())}. "
            "Give one that is positive and plausible."
        )
    is_calibrated = bool(raster.unit) or has_spacing or not np.allclose(lengths, 1)
    pixel = float(lengths.min()) if is_calibrated else None
    direction = None
    if raster.anatomical:
        direction = arranged_affine(affine, raster.axes, spatial)[:-1, :-1] / lengths
    return Image(None, rounded(lengths / lengths.min()), pixel, raster.unit, direction)


def display_of(raster: Raster, axes: str, file_axes: str) -> Display:
    """Where napari shows an image: as its layer is, or as our reader would.

    ``raster`` is from ``with_label_axes``, and its array has ``axes``. These keep their order, as
    with napari's own reader, so that points saved from either have the same columns.
    """
    shape = raster.data.shape
    if isinstance(raster, LayerRaster):
        layer_axes = axes[: len(raster.viewer_affine) - 1]
        display = Display(layer_axes, raster.viewer_affine, raster.viewer_attributes)
    else:
        layer_axes = axes
        if axes.endswith("C"):  # napari shows the last two axes, or takes the last for colours
            is_rgb = shape[-1] in (3, 4) and raster.data.dtype == np.uint8
            layer_axes = axes[:-1] if is_rgb else "C" + axes[:-1]
        affine = np.eye(len(layer_axes) + 1)
        if raster.affine is not None:
            affine = arranged_affine(raster.affine, raster.axes, layer_axes)
        file_letters = dict(zip(axes, file_axes))
        labels = "".join(file_letters.get(axis, "") for axis in layer_axes)
        display = Display.of_geometry(layer_axes, affine, raster.unit, labels)
    return replace(display, channels=dict(zip(axes, shape)).get("C", 1))


def fitted_to(picture: Image, model: Model, name: str) -> Image:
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
