"""From layers to arrays and outlines. Whatever the user may edit during a run is copied."""

import sys
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.runtime import Array
from ..compute.shapes.polygons import Outline
from ..files.raster import Raster
from ..files.units import converted, unit_named

SOURCE = "shape_prior_source"
"""The key in a layer's metadata under which our readers keep what the file said."""

RESULT = "shape_prior_result"
"""The key under which a layer keeps the result that it shows, with the whole masks."""
DERIVED = "shape_prior_derived"
"""The key that marks maps and previews, which are unlikely to be meant as input."""
MODEL = "shape_prior_model"
"""The key under which a model's layer keeps it."""
_AXES = {
    "t": "T",
    "time": "T",
    "frame": "T",
    "c": "C",
    "channel": "C",
    "z": "Z",
    "y": "Y",
    "x": "X",
}


@dataclass(frozen=True, eq=False)
class Drawing:
    """Outlines, and the affine from their coordinates to the world if they came from a layer."""

    outlines: list[Outline]
    affine: Array | None = None
    unit: str = ""
    name: str = "the starts"


def title_of(name: str) -> str:
    """A layer's own name, from the one by which messages call it."""
    return name[len("the layer '") : -1] if name.startswith("the layer '") else name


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
    return placement | {
        "affine": layer.affine.affine_matrix.copy(),
        "units": tuple(map(str, layer.units)),
    }


def snapshot(layer: Any) -> Raster | Drawing:
    """The contents of an Image, Labels, Points or Shapes layer, as they are now."""
    from napari.layers import Image, Labels, Points, Shapes

    affine, name = affine_of(layer), f"the layer '{layer.name}'"
    units = [unit_named(str(unit)) for unit in layer.units]
    unit = units[-1]
    affine[:-1] *= np.array([converted(1, own, unit) for own in units])[:, None]
    source = dict(layer.metadata.get(SOURCE, {}))
    if isinstance(layer, Points | Shapes):
        # Outlines from a file are in pixels, of whichever image they are used with.
        unplaced = bool(source) and np.array_equal(affine, np.eye(len(affine)))
        return Drawing(_outlines(layer), None if unplaced else affine, unit, name)
    if not isinstance(layer, Image | Labels):
        raise TypeError(
            f"{layer.name!r} is a {type(layer).__name__} layer. "
            "Use Image, Labels, Points or Shapes."
        )
    data = layer.data[0] if layer.multiscale else layer.data
    if isinstance(layer, Labels):
        data = np.array(data)
    axes = "".join(_AXES.get(str(label).lower(), "?") for label in layer.axis_labels)
    if "?" in axes:
        named = axes[: len(axes) - len(axes.lstrip("TC"))]
        axes = named and named + "ZYX"[len(named) - layer.ndim :]
    if getattr(layer, "rgb", False):
        axes = (axes or "TZYX"[-layer.ndim :]) + "C"
    if not source and layer.source.path:
        source["path"] = Path(layer.source.path)
    placement, result = placement_of(layer), layer.metadata.get(RESULT)
    return Raster(
        data,
        axes,
        affine,
        unit,
        name=name,
        placement=placement,
        in_viewer=affine,
        result=result,
        **source,
    )


def _outlines(layer: Any) -> list[Outline]:
    """Our own layers number their points and curves, so that deleting one renumbers no other."""
    if hasattr(layer, "shape_type"):
        found = [Outline.drawn(kind, np.array(v)) for kind, v in zip(layer.shape_type, layer.data)]
    else:
        found = [Outline("point", np.array([point], float)) for point in layer.data]
    column = "label" if hasattr(layer, "shape_type") else "landmark"
    if column not in layer.features or not {RESULT, SOURCE} & layer.metadata.keys():
        return found
    numbers = [int(number) for number in layer.features[column]]
    places = {(n, *o.vertices[0, :-2]) for n, o in zip(numbers, found)}
    return (
        [replace(o, number=n) for n, o in zip(numbers, found)]
        if len(places) == len(found)
        else found
    )
