"""From results to layers that lie on their source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..compute.grid import corners
from ..compute.results import Object, Result
from ..compute.runtime import Array
from ..compute.shapes.distance import surface_of
from ..files.models import Model
from ..files.raster import Raster
from .reading import DERIVED, MODEL, RESULT, SOURCE

LayerData: TypeAlias = tuple[Any, dict[str, Any], str]

_MOST_DENSE_ROWS = 100_000


def kept_of(raster: Raster) -> dict[str, Any]:
    """The metadata by which a layer remembers its file."""
    return {
        SOURCE: {
            "anatomical": raster.anatomical,
            "header": raster.header,
            "names": raster.names,
            "path": raster.path,
        }
    }


def features_of(result: Result) -> dict[str, list[Any]]:
    """The scores of a result such that row n describes label n, as napari's table assumes.

    In a time-lapse they are those of each object's last frame.
    """
    rows = {item.label: item.scores for item in result.objects}
    top = max(rows, default=0)
    index = list(range(top + 1)) if top < _MOST_DENSE_ROWS else sorted(rows)
    names = dict.fromkeys(name for scores in rows.values() for name in scores)
    return {"index": index} | {n: [rows.get(k, {}).get(n, np.nan) for k in index] for n in names}


def labels_layer(result: Result, name: str) -> LayerData:
    metadata = {RESULT: result} | (kept_of(result.source.raster) if result.source else {})
    hulls = len(result.shape) == 2 and any(
        o.points is not None and o.curve is None for o in result.objects
    )
    attributes = {
        "name": name,
        "features": features_of(result),
        "metadata": metadata,
        "visible": not hulls,
    }
    return result.labels.copy(), attributes | result.placement, "labels"


def in_frame(item: Object, vertices: Array) -> Array:
    """Vertices with the object's frame as a first coordinate, if it has one."""
    return vertices if item.frame is None else np.insert(vertices, 0, item.frame, 1)


def curves_layer(result: Result, name: str) -> LayerData:
    items = [item for item in result.objects if item.curve is not None]
    attributes = {
        "name": name,
        "shape_type": ["polygon" if item.closed else "path" for item in items],
        "features": {"label": [item.label for item in items]},
        "metadata": {RESULT: result},
        "face_color": "transparent",
        "edge_color": "yellow",
        "ndim": len(result.shape) + bool(result.frames),
    }
    curves = [in_frame(item, item.curve) for item in items if item.curve is not None]
    return curves, attributes | result.placement, "shapes"


def points_layer(result: Result, name: str) -> LayerData:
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
    vertices = np.concatenate([in_frame(item, points) for item, points in found])
    return vertices, attributes | result.placement, "points"


def surface_layer(result: Result, name: str) -> LayerData:
    """One mesh of all objects in a volume, coloured by label."""
    vertices, faces, values = [], [], []
    count = 0
    for item in result.objects:
        points, triangles = surface_of(item)
        vertices.append(in_frame(item, points))
        faces.append(triangles + count)
        values.append(np.full(len(points), float(item.label)))
        count += len(points)
    mesh = tuple(np.concatenate(part) for part in (vertices, faces, values))
    top = max(item.label for item in result.objects) + 1
    attributes = {"name": name, "colormap": "turbo", "contrast_limits": (0, top)}
    return mesh, attributes | result.placement, "surface"


def layers_of(result: Result, name: str, surface: bool = False) -> list[LayerData]:
    """Labels, and whatever else a result has: maps, curves and landmarks."""
    layers: list[LayerData] = []
    for title, values in result.maps.items():
        look = {
            "name": f"{name} {title}",
            "colormap": "magma",
            "visible": False,
            "metadata": {DERIVED: True},
        }
        layers.append((values, look | result.placement, "image"))
    layers.append(labels_layer(result, name))
    if any(item.curve is not None for item in result.objects):
        layers.append(curves_layer(result, f"{name} curves"))
    if any(item.points is not None for item in result.objects):
        layers.append(points_layer(result, f"{name} points"))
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
    parts = np.split(np.array(points)[:, -len(result.shape) :], np.cumsum(counts)[:-1])
    return replace(
        result, objects=tuple(replace(o, points=p) for o, p in zip(result.objects, parts))
    )


def paint_in(layer: Any, objects: Sequence[Object], instead_of: int = 0) -> None:
    """Add objects to a Labels layer, on its empty pixels only, in one step that can be undone."""
    with layer.block_history():
        if instead_of:
            layer.data_setitem(np.nonzero(layer.data == instead_of), 0)
        for item in objects:
            pixels = in_frame(item, np.argwhere(item.mask) + corners(item.box)[0])
            layer.data_setitem(tuple(pixels[layer.data[tuple(pixels.T)] == 0].T), item.label)
    if result := layer.metadata.get(RESULT):
        kept = (*(item for item in result.objects if item.label != instead_of), *objects)
        layer.metadata[RESULT] = replace(result, objects=kept)
        layer.features = features_of(layer.metadata[RESULT])


def add_layer(viewer: Any, layer: LayerData) -> Any:
    data, attributes, kind = layer
    return getattr(viewer, f"add_{kind}")(data, **attributes)


def add_result(
    viewer: Any, result: Result, name: str = "objects", *, surface: bool = False
) -> list[Any]:
    """Add a result to a napari viewer, on top of its source, and return the new layers."""
    return [add_layer(viewer, layer) for layer in layers_of(result, name, surface)]
