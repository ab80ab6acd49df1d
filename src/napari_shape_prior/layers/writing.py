"""From results to layers that lie on their source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..compute.core.axes import arranged, arranged_affine, arranged_points, without
from ..compute.core.grid import bounds
from ..compute.core.results import Object, Result
from ..compute.core.runtime import Array
from ..compute.shapes.distance import surface_of
from ..files.models import Model
from ..files.raster import Raster
from .display import Display
from .reading import DERIVED, MODEL, RESULT, SOURCE, Origin

type LayerData = tuple[Any, dict[str, Any], str]

_MOST_DENSE_ROWS = 100_000


def origin_of(raster: Raster, display: Display) -> Origin:
    """What a layer remembers of a raster that has the axes of a label image."""
    axes = without(display.axes, "C")
    own = () if raster.affine is None else (raster.affine, *raster.other_affines)
    affines = [arranged_affine(affine, raster.axes, axes) for affine in own]
    file = replace(
        raster,
        data=None,
        axes=display.axes,
        affine=affines[0] if affines else None,
        other_affines=tuple(affines[1:]),
        result=None,
    )
    return Origin(file, display)


def _display_for(result: Result) -> Display:
    """Where the layers of a result go: on its image, in all of its channels."""
    if result.source is not None:
        return result.source.display.for_all_channels()
    axes = _object_axes(result)
    return Display(axes, np.eye(len(axes) + 1), {})


def _object_axes(result: Result) -> str:
    if result.source is not None:
        return result.source.object_axes
    return ("T" if result.frames else "") + "ZYX"[-len(result.shape) :]


def _axes_in(layer: Any, result: Result) -> str:
    """The axes of a layer that shows a result, be it one that we added or the user's own."""
    forms = [_display_for(result).axes, _object_axes(result)]
    if result.source is not None:
        forms += [result.source.display.axes, result.source.raster.axes, result.source.spatial_axes]
    return next(axes for axes in forms if len(axes) == layer.ndim)


def _pixels_along(result: Result, values: Array, axes: str) -> Array:
    """An array with as many pixels as the labels of a result, along the axes of a layer."""
    shape = (result.frames, *result.shape) if result.frames else result.shape
    return arranged(values.reshape(shape), _object_axes(result), axes)


def _points_along(result: Result, item: Object, vertices: Array, axes: str) -> Array:
    """Vertices (n, spatial axes) of an object, along the axes of a layer."""
    return arranged_points(in_frame(item, vertices), _object_axes(result), axes)


def points_in_layer(layer: Any, result: Result, item: Object, vertices: Array) -> Array:
    """Vertices (n, spatial axes) of one of a result's objects, in a layer's data coordinates."""
    return _points_along(result, item, vertices, _axes_in(layer, result))


def points_from_layer(layer: Any, result: Result, points: Array) -> Array:
    """Points in a layer's data coordinates, as any frame and then the result's spatial axes."""
    return arranged_points(points, _axes_in(layer, result), _object_axes(result))


def marks_layer(result: Result, attributes: dict[str, Any]) -> LayerData:
    """An empty Points layer on a result's image."""
    display = _display_for(result)
    attributes = attributes | {"metadata": {DERIVED: True}} | dict(display.attributes)
    return np.empty((0, len(display.axes))), attributes, "points"


def labels_in_layer(layer: Any, result: Result) -> Array:
    """The data of a result's Labels layer, as painted by now, with the axes of its ``labels``."""
    own = result.source.raster.axes if result.source else _object_axes(result)
    return arranged(np.asarray(layer.data), _axes_in(layer, result), "C" + own).max(0)


def pixels_layer(result: Result, values: Array, attributes: dict[str, Any], kind: str) -> LayerData:
    """An Image or Labels layer, on a result's image, of an array like the result's labels."""
    display = _display_for(result)
    if result.source is not None:
        raster = replace(result.source.raster, notes=(), lossy=False, verbatim=kind == "labels")
        metadata = attributes.get("metadata", {}) | {SOURCE: origin_of(raster, display)}
        attributes = attributes | {"metadata": metadata}
    return _pixels_along(result, values, display.axes), {**attributes, **display.attributes}, kind


def features_of(result: Result) -> dict[str, list[Any]]:
    """A result's names and scores, such that row n describes label n, as napari's table assumes.

    In a time-lapse they are those of each object's last frame.
    """
    rows = {item.label: item.scores for item in result.objects}
    top = max(rows, default=0)
    index = list(range(top + 1)) if top < _MOST_DENSE_ROWS else sorted(rows)
    names = dict.fromkeys(name for scores in rows.values() for name in scores)
    titles = result.source.raster.names if result.source else {}
    return (
        {"index": index}
        | ({"name": [titles.get(k, "") for k in index]} if titles else {})
        | {n: [rows.get(k, {}).get(n, np.nan) for k in index] for n in names}
    )


def labels_layer(result: Result, name: str) -> LayerData:
    hulls = len(result.shape) == 2 and any(
        o.points is not None and o.curve is None for o in result.objects
    )
    attributes = {
        "name": name,
        "features": features_of(result),
        "metadata": {RESULT: result},
        "visible": not hulls,
    }
    return pixels_layer(result, result.labels.copy(), attributes, "labels")


def in_frame(item: Object, vertices: Array) -> Array:
    """Vertices with the object's frame as a first coordinate, if it has one."""
    return vertices if item.frame is None else np.insert(vertices, 0, item.frame, 1)


def curves_layer(result: Result, name: str) -> LayerData:
    display = _display_for(result)
    items = [item for item in result.objects if item.curve is not None]
    attributes = {
        "name": name,
        "shape_type": ["polygon" if item.closed else "path" for item in items],
        "features": {"label": [item.label for item in items]},
        "metadata": {RESULT: result},
        "face_color": "transparent",
        "edge_color": "yellow",
        "ndim": len(display.axes),
    }
    curves = [
        _points_along(result, item, item.curve, display.axes)
        for item in items
        if item.curve is not None
    ]
    return curves, {**attributes, **display.attributes}, "shapes"


def points_layer(result: Result, name: str) -> LayerData:
    display = _display_for(result)
    found = [(item, item.points) for item in result.objects if item.points is not None]
    features = {
        "label": [item.label for item, points in found for _ in points],
        "landmark": [k + 1 for _, points in found for k in range(len(points))],
    }
    attributes = {
        "name": name,
        "features": features,
        "metadata": {RESULT: result},
        "face_color": "yellow",
        "size": max(3, max(result.shape) / 90),
    }
    if len(found[0][1]) < 40:
        attributes["text"] = {"string": "{landmark}", "color": "red", "anchor": "upper_left"}
    vertices = np.concatenate([_points_along(result, *pair, display.axes) for pair in found])
    return vertices, {**attributes, **display.attributes}, "points"


def inferred_layer(result: Result, name: str) -> LayerData:
    """Points along the parts of the outlines that were not seen."""
    display = _display_for(result)
    found = [(item, item.inferred) for item in result.objects if item.inferred is not None]
    attributes = {
        "name": name,
        "features": {"label": [item.label for item, points in found for _ in points]},
        "metadata": {DERIVED: True},
        "face_color": "magenta",
        "border_width": 0,
        "size": max(1.5, max(result.shape) / 250),
    }
    vertices = np.concatenate([_points_along(result, *pair, display.axes) for pair in found])
    return vertices, {**attributes, **display.attributes}, "points"


def surface_layer(result: Result, name: str) -> LayerData:
    """One mesh of all objects in a volume, coloured by label."""
    display = _display_for(result)
    vertices, faces, values = [], [], []
    count = 0
    for item in result.objects:
        points, triangles = surface_of(item)
        vertices.append(_points_along(result, item, points, display.axes))
        faces.append(triangles + count)
        values.append(np.full(len(points), float(item.label)))
        count += len(points)
    mesh = tuple(np.concatenate(part) for part in (vertices, faces, values))
    top = max(item.label for item in result.objects) + 1
    attributes = {"name": name, "colormap": "turbo", "contrast_limits": (0, top)}
    return mesh, {**attributes, **display.attributes}, "surface"


def layers_of(
    result: Result, name: str, surface: bool = False, inferred: bool = False
) -> list[LayerData]:
    """Labels, and whatever else a result has: maps, curves and landmarks."""
    layers: list[LayerData] = []
    for title, values in result.maps.items():
        look = {
            "name": f"{name} {title}",
            "colormap": "magma",
            "visible": False,
            "metadata": {DERIVED: True},
        }
        layers.append(pixels_layer(result, values, look, "image"))
    layers.append(labels_layer(result, name))
    if any(item.curve is not None for item in result.objects):
        layers.append(curves_layer(result, f"{name} curves"))
    if any(item.points is not None for item in result.objects):
        layers.append(points_layer(result, f"{name} points"))
    if inferred and any(
        item.inferred is not None and len(item.inferred) for item in result.objects
    ):
        layers.append(inferred_layer(result, f"{name} inferred"))
    if surface:
        layers.append(surface_layer(result, f"{name} surface"))
    return layers


def model_layer(model: Model, name: str) -> LayerData:
    """An empty layer that stands for a model, so that it is listed, saved and removed like any."""
    attributes = {"name": name, "visible": False, "units": (model.unit or "pixel",) * 2}
    return np.empty((0, 2)), attributes | {"metadata": {MODEL: model}}, "points"


def renew(layer: Any, new: LayerData) -> None:
    """Make a layer show a later result."""
    data, attributes, kind = new
    layer.data = list(zip(data, attributes["shape_type"])) if kind == "shapes" else data
    layer.features = attributes["features"]
    layer.metadata.update(attributes["metadata"])


def with_points(result: Result, points: Array) -> Result:
    """A result with the points of its Points layer, which the user may have moved."""
    counts = [0 if item.points is None else len(item.points) for item in result.objects]
    if not sum(counts) or sum(counts) != len(points):
        raise ValueError("Points of the fit were added or deleted. Undo that, or fit again.")
    spatial = without(_object_axes(result), "T")
    points = arranged_points(np.array(points), _display_for(result).axes, spatial)
    parts = np.split(points, np.cumsum(counts)[:-1])
    return replace(
        result, objects=tuple(replace(o, points=p) for o, p in zip(result.objects, parts))
    )


def paint_in(layer: Any, objects: Sequence[Object]) -> None:
    """Add objects to a Labels layer, on its empty pixels only, in one step that can be undone."""
    result = layer.metadata.get(RESULT)
    with layer.block_history():
        for item in objects:
            pixels = np.argwhere(item.mask) + bounds(item.box)[0]
            pixels = points_in_layer(layer, result, item, pixels).astype(int)
            layer.data_setitem(tuple(pixels[layer.data[tuple(pixels.T)] == 0].T), item.label)
    if result:
        layer.metadata[RESULT] = replace(result, objects=(*result.objects, *objects))
        layer.features = features_of(layer.metadata[RESULT])


def add_layer(viewer: Any, layer: LayerData) -> Any:
    data, attributes, kind = layer
    return getattr(viewer, f"add_{kind}")(data, **attributes)


def add_result(
    viewer: Any,
    result: Result,
    name: str = "objects",
    *,
    surface: bool = False,
    inferred: bool = False,
) -> list[Any]:
    """Add a result to a napari viewer, on top of its source, and return the new layers.

    ``surface`` adds a volume's objects as a mesh. ``inferred`` marks the parts of the outlines that
    a manifold model inferred.
    """
    return [add_layer(viewer, layer) for layer in layers_of(result, name, surface, inferred)]
