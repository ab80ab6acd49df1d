"""From layers to arrays and outlines. Whatever the user may edit during a run is copied."""

import sys
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.axes import arranged_affine, spacing_of, without
from ..compute.core.orientation import Reorientation
from ..compute.core.runtime import Array
from ..compute.shapes.polygons import Outline
from ..files.raster import Raster
from ..files.units import converted, unit_named
from .display import Display

SOURCE = "shape_prior_source"
"""The key under which a layer of pixels that we made keeps its ``Origin``."""
OUTLINE_FILE = "shape_prior_outline_file"
"""The key that marks the Points and Shapes that our reader took from a file."""
RESULT = "shape_prior_result"
"""The key under which a layer keeps the result that it shows, with the whole masks."""
DERIVED = "shape_prior_derived"
"""The key that marks maps and previews, which are unlikely to be meant as input."""
MODEL = "shape_prior_model"
"""The key under which a model's layer keeps it."""
STACK_INDEX = "plane"
"""The label of an axis that holds ImageJ's flat stack index, P."""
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


@dataclass(frozen=True, eq=False)
class Origin:
    """What a layer's file says, as a ``raster`` without pixels, and where we put the layer.

    ``turn`` is how the spatial axes were reordered, for labels to lie on their image.
    """

    raster: Raster
    display: Display
    turn: Reorientation | None = None


@dataclass(frozen=True, eq=False)
class LayerRaster(Raster):
    """The pixels of a layer. ``affine`` is what its file says, with the user's corrections.

    ``viewer_attributes`` and ``viewer_affine`` are where the layer lies in the viewer. It is
    ``as_opened`` unless the user has placed it there; a corrected scale does not count.
    """

    viewer_attributes: Mapping[str, Any] = field(default_factory=dict)
    viewer_affine: Array = field(default_factory=lambda: np.eye(3))
    as_opened: bool = True

    def described_by(self, file: Raster) -> LayerRaster:
        """The same layer, with all that a file says about its pixels."""
        said = {f.name: getattr(file, f.name) for f in fields(Raster)}
        return replace(replace(self, **said), data=self.data, name=self.name, result=self.result)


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


def in_one_unit(affine: Array, attributes: Mapping[str, Any]) -> tuple[Array, str]:
    """A layer's affine with all lengths in the unit of its last axis, and that unit."""
    units = [unit_named(name) for name in attributes.get("units", [""] * (len(affine) - 1))]
    factors = [converted(1, unit, units[-1]) for unit in units]
    return np.diag([*factors, 1.0]) @ affine, units[-1]


def axes_labelled(labels: Iterable[Any], letters: Mapping[str, str] = _AXES) -> str:
    """The letters for a layer's axis labels, or nothing if these do not say enough."""
    axes = "".join(letters.get(str(label).lower(), "?") for label in labels)
    if "?" not in axes:
        return axes
    spatial = axes.lstrip("TC")
    if spatial == axes or len(spatial) > len("ZYX"):
        return ""
    return axes.removesuffix(spatial) + "ZYX"[-len(spatial) :]


def snapshot(layer: Any) -> LayerRaster | Drawing:
    """The contents of an Image, Labels, Points or Shapes layer, as they are now."""
    from napari.layers import Image, Labels, Points, Shapes

    name = f"the layer '{layer.name}'"
    attributes = placement_of(layer)
    viewer_affine = affine_of(layer)
    affine, unit = in_one_unit(viewer_affine, attributes)
    is_unplaced = np.array_equal(affine, np.eye(len(affine)))
    if isinstance(layer, Points | Shapes):
        # Outlines from a file are in pixels, of whichever image they are used with.
        in_pixels = is_unplaced and OUTLINE_FILE in layer.metadata
        return Drawing(_outlines(layer), None if in_pixels else affine, unit, name)
    if not isinstance(layer, Image | Labels):
        raise TypeError(
            f"{layer.name!r} is a {type(layer).__name__} layer. "
            "Use Image, Labels, Points or Shapes."
        )
    data = layer.data[0] if layer.multiscale else layer.data
    axes = axes_labelled(layer.axis_labels)
    if "C" in axes:
        affine = arranged_affine(affine, axes, without(axes, "C"))
    if getattr(layer, "rgb", False):
        axes = (axes or "TZYX"[-layer.ndim :]) + "C"
    raster = LayerRaster(
        np.array(data) if isinstance(layer, Labels) else data,
        axes,
        affine,
        unit,
        name=name,
        path=Path(layer.source.path) if layer.source.path else None,
        result=layer.metadata.get(RESULT),
        viewer_attributes=attributes,
        viewer_affine=viewer_affine,
        as_opened=is_unplaced,
    )
    origin = layer.metadata.get(SOURCE)
    # A layer that napari made from ours, such as a projection, has a copy of its metadata.
    if origin is None or len(origin.display.axes) != layer.ndim:
        return raster
    return _with_origin(raster, origin)


def _with_origin(raster: LayerRaster, origin: Origin) -> LayerRaster:
    """Give a layer its file's axes and geometry, changed as the user has changed the layer."""
    file, shown = origin.raster, origin.display
    labelled = axes_labelled(raster.viewer_attributes["axis_labels"])
    is_relabelled = labelled != axes_labelled(shown.attributes.get("axis_labels", ()))
    now, unit = in_one_unit(raster.viewer_affine, raster.viewer_attributes)
    before, unit_before = in_one_unit(shown.affine, shown.attributes)
    is_in_place = np.allclose(now / [*spacing_of(now), 1], before / [*spacing_of(before), 1])
    found = replace(raster.described_by(file), as_opened=is_in_place)
    if unit != unit_before or not np.allclose(now, before, rtol=1e-6, atol=0):
        own_axes = without(shown.axes, "C")
        now = arranged_affine(now, shown.axes, own_axes)
        before = arranged_affine(before, shown.axes, own_axes)
        if file.affine is not None and np.allclose(spacing_of(before), spacing_of(file.affine)):
            # The viewer's world may be turned against the file's, so turn the layer's affine back.
            now = file.affine @ np.linalg.solve(before, now)
        earlier = () if file.affine is None else (file.affine, *file.other_affines)
        found = replace(found, affine=now, unit=unit, other_affines=earlier)
    if is_relabelled and raster.axes:
        if raster.axes.find("C") != file.axes.find("C"):
            return replace(found, axes=raster.axes, affine=raster.affine, other_affines=())
        return replace(found, axes=raster.axes)
    return found


def _outlines(layer: Any) -> list[Outline]:
    """Our own layers number their points and shapes, so that deleting one renumbers no other."""
    is_shapes = hasattr(layer, "shape_type")
    if is_shapes:
        found = [Outline.drawn(kind, np.array(v)) for kind, v in zip(layer.shape_type, layer.data)]
    else:
        found = [Outline("point", np.array([point], float)) for point in layer.data]
    axes = axes_labelled(layer.axis_labels, _AXES | {STACK_INDEX: "P"})
    found = [replace(outline, axes=axes) for outline in found]
    if not {RESULT, OUTLINE_FILE} & layer.metadata.keys():
        return found
    if "name" in layer.features:
        found = [replace(o, name=str(name)) for o, name in zip(found, layer.features["name"])]
    column = "label" if is_shapes else "landmark"
    if column not in layer.features:
        return found
    numbered = [replace(o, number=int(n)) for o, n in zip(found, layer.features[column])]
    # A number that repeats in a plane is that of a copy or of another specimen, and tells nothing.
    places = [(o.number, *o.vertices[0, :-2]) for o in numbered if o.number]
    return numbered if len(set(places)) == len(places) else found
