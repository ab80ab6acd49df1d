"""Turn what users pass, be it a file, a layer or an array, into a raster or a drawing."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.axes import arranged_affine, without
from ..files.folders import OUTLINES, suffix_of
from ..files.images import geometry_of, read_image
from ..files.outlines import read_outlines
from ..files.raster import Raster, Series
from ..layers.reading import SOURCE, Drawing, LayerRaster, is_layer, snapshot


def opened(value: Any, as_labels: bool = False) -> Any:
    """Read a path or a series, and take a snapshot of a layer. Anything else is returned as is."""
    if isinstance(value, Series):
        return read_image(value, as_labels)
    if isinstance(value, str | PathLike):
        path = Path(value)
        if as_labels and suffix_of(path) in OUTLINES:
            return Drawing(read_outlines(path), name=path.name)
        return read_image(path, as_labels)
    if not is_layer(value):
        return value
    found = snapshot(value)
    if isinstance(found, LayerRaster) and SOURCE not in value.metadata:
        return _with_file_geometry(found)
    return found


def _with_file_geometry(layer: LayerRaster) -> LayerRaster:
    """Give a layer the axes and the calibration that napari's own reader dropped from its file.

    Axis labels, a scale or a unit that the user gave the layer come first.
    """
    file = geometry_of(layer.path) if layer.path and layer.path.is_file() else None
    if file is None or file.data.shape != layer.data.shape:
        return layer
    if layer.axes and layer.axes.find("C") != file.axes.find("C"):
        return layer
    if layer.as_opened and not layer.unit:
        return replace(layer.described_by(file), axes=layer.axes or file.axes)
    if layer.axes or not file.axes:
        return layer
    affine = arranged_affine(layer.viewer_affine, file.axes, without(file.axes, "C"))
    return replace(layer, axes=file.axes, affine=affine)


def as_raster(value: Any, name: str = "the image", as_labels: bool = False) -> Raster:
    """Open an image or a label image. ``name`` is what messages call a bare array."""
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
