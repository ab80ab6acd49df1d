"""From layers to arrays and outlines. Whatever the user may edit during a run is copied."""

import sys
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compute.runtime import Array
from ..compute.shapes.polygons import Outline
from ..files.raster import Raster
from ..files.units import converted, unit_named

SOURCE = "shape_prior_source"
"""The key in a layer's metadata under which our readers keep what the file said."""

_AXES = {"t": "T", "time": "T", "frame": "T", "c": "C", "channel": "C", "z": "Z", "y": "Y", "x": "X"}


@dataclass(frozen=True, eq=False)
class Drawing:
    """Outlines, and the affine from their coordinates to the world if they came from a layer."""

    outlines: list[Outline]
    affine: Array | None = None
    unit: str = ""
    name: str = "the starts"


def is_layer(value: Any) -> bool:
    layers = sys.modules.get("napari.layers")
    return layers is not None and isinstance(value, layers.Layer)


def affine_of(layer: Any) -> Array:
    """From a layer's data coordinates to the world."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    affine = np.eye(layer.ndim + 1)
    affine[:-1, -1] = origin
    for axis, step in enumerate(np.eye(layer.ndim)):
        affine[:-1, axis] = layer.data_to_world(step) - origin
    return affine


def placement_of(layer: Any) -> dict[str, Any]:
    """The attributes that put a new layer exactly on this one."""
    names = ("scale", "translate", "rotate", "shear", "axis_labels")
    placement = {name: deepcopy(getattr(layer, name)) for name in names}
    return placement | {"affine": layer.affine.affine_matrix.copy(), "units": tuple(map(str, layer.units))}


def snapshot(layer: Any) -> Raster | Drawing:
    """The contents of an Image, Labels, Points or Shapes layer, as they are now."""
    from napari.layers import Image, Labels, Points, Shapes

    affine, name = affine_of(layer), f"the layer {layer.name!r}"
    units = [unit_named(str(unit)) for unit in layer.units]
    unit = units[-1]
    affine[:-1] *= np.array([converted(1, own, unit) for own in units])[:, None]
    if isinstance(layer, Points):
        return Drawing([Outline("point", np.array([p], float)) for p in layer.data], affine, unit, name)
    if isinstance(layer, Shapes):
        outlines = [Outline.drawn(kind, np.array(v)) for kind, v in zip(layer.shape_type, layer.data)]
        return Drawing(outlines, affine, unit, name)
    if not isinstance(layer, Image | Labels):
        raise TypeError(f"{layer.name!r} is a {type(layer).__name__} layer. Use Image, Labels, Points or Shapes.")
    data = layer.data[0] if layer.multiscale else layer.data
    if isinstance(layer, Labels):
        data = np.array(data)
    axes = "".join(_AXES.get(str(label).lower(), "?") for label in layer.axis_labels)
    if "?" in axes:
        axes = "" if "T" not in axes else "T" + "ZYX"[1 - layer.ndim :]
    if getattr(layer, "rgb", False):
        axes = (axes or "TZYX"[-layer.ndim :]) + "C"
    source = layer.metadata.get(SOURCE, {})
    return Raster(data, axes, affine, unit, name=name, placement=placement_of(layer), in_viewer=affine, **source)
