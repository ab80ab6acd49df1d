"""GeoJSON as QuPath exports and imports it, in pixels.

A feature's ``classification`` is our object's class, and its ``name`` our object's number.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...compute.core.results import Object
from ...compute.core.runtime import Array
from ...compute.shapes.polygons import Outline, filled, signed_area
from ..safety import write_text
from .coordinates import PIXEL_CENTRE, in_plane, traced_slices

_AXES = "TZYX"
_NUMBER = re.compile(r"[1-9][0-9]{0,17}")
_SUBCLASS = ": "
"""What QuPath puts between the parts of a derived class, as in ``Tumor: Positive``."""
_GEOMETRIES = ("Point", "LineString", "Polygon")


def read_geojson(text: str) -> Iterator[Outline]:
    """The outlines of a collection of features, a list of them, one feature or a bare geometry."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {error.lineno} is not JSON ({error.msg}). Export GeoJSON from QuPath."
        ) from None
    for feature in _features_in(document):
        yield from _outlines_of(feature)


def _features_in(node: Any) -> Iterator[dict[str, Any]]:
    """Every feature, also those that QuPath nests in their parents."""
    if isinstance(node, list):
        for child in node:
            yield from _features_in(child)
    elif not isinstance(node, dict):
        raise ValueError(f"it holds {node!r:.40} in place of a feature. Export it from QuPath.")
    elif "features" in node:
        yield from _features_in(node["features"])
    else:
        yield node
        yield from _features_in((node.get("properties") or {}).get("childObjects", []))


def _outlines_of(feature: dict[str, Any]) -> Iterator[Outline]:
    """A feature's area as one outline, or else each of its lines and points.

    A cell's ``geometry`` is the whole cell; its ``nucleusGeometry`` is no object of its own.
    """
    geometry = feature.get("geometry", feature)
    if geometry is None or feature.get("geometry") == {}:  # such as QuPath's root object
        return
    properties = feature.get("properties") or {}
    name = _class_name(properties.get("classification"))
    indices = geometry.get("plane") or {}  # QuPath leaves out the first plane
    plane = {"T": int(indices.get("t", 0)), "Z": int(indices.get("z", 0))}

    def vertices(positions: Any) -> Array:
        xy = np.array([position[:2] for position in positions], float).reshape(len(positions), 2)
        return in_plane(xy - PIXEL_CENTRE, plane)

    members = list(_members_of(geometry))
    areas = [
        [_unclosed(vertices(ring)) for polygon in parts for ring in polygon]
        for kind, parts in members
        if kind == "Polygon"
    ]
    if areas:
        first, *others = (ring for area in areas for ring in area)
        title = str(properties.get("name"))
        number = int(title) if _NUMBER.fullmatch(title) else 0
        ring_counts = tuple(map(len, areas)) if len(areas) > 1 else ()
        yield Outline("polygon", first, tuple(others), name, number, _AXES, ring_counts)
        return
    for kind, parts in members:
        for part in parts:
            if kind == "Point":
                yield Outline("point", vertices([part]), name=name, axes=_AXES)
            else:
                yield Outline("path", vertices(part), name=name, axes=_AXES)


def _members_of(geometry: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """The kind of each geometry that is not empty, and the coordinates of each of its parts."""
    kind = geometry.get("type", "value")
    if kind == "GeometryCollection":
        for member in geometry.get("geometries", []):
            yield from _members_of(member)
        return
    if "coordinates" not in geometry:
        raise ValueError(f"it holds a {kind} with no coordinates. Export GeoJSON from QuPath.")
    if kind.removeprefix("Multi") not in _GEOMETRIES:
        raise ValueError(f"{kind!r:.40} is no kind of geometry. Export GeoJSON from QuPath.")
    parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
    if any(parts):
        yield kind.removeprefix("Multi"), [part for part in parts if part]


def _unclosed(ring: Array) -> Array:
    """GeoJSON repeats a ring's first vertex at its end."""
    return ring[:-1] if len(ring) > 1 and np.array_equal(ring[0], ring[-1]) else ring


def _class_name(classification: Any) -> str:
    """A class is a string, a list of its parts, or an object with a ``name`` or with ``names``."""
    if isinstance(classification, dict):
        classification = classification.get("names") or classification.get("name")
    if isinstance(classification, list):
        return _SUBCLASS.join(map(str, classification))
    return "" if classification is None else str(classification)


def write_geojson(path: Path, objects: Sequence[Object], names: Mapping[int, str]) -> None:
    """QuPath annotations with each object's whole mask, plane by plane, and its scores.

    ``names`` are the classes of the labels.
    """
    features = []
    for item in objects:
        scores = {name: float(value) for name, value in item.scores.items() if np.isfinite(value)}
        properties = {"objectType": "annotation", "name": str(item.label), "measurements": scores}
        if name := names.get(item.label):
            parts = name.split(_SUBCLASS)
            properties["classification"] = {"names": parts} if len(parts) > 1 else {"name": name}
        for z, rings in traced_slices(item):
            geometry = _geometry_of(rings)
            if item.mask.ndim > 2 or item.frame is not None:
                geometry["plane"] = {"c": -1, "z": z, "t": int(item.frame or 0)}
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    write_text(path, json.dumps({"type": "FeatureCollection", "features": features}))


def _geometry_of(rings: list[Array]) -> dict[str, Any]:
    polygons = [[[*ring.tolist(), ring[0].tolist()] for ring in part] for part in _nested(rings)]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _nested(rings: list[Array]) -> list[list[Array]]:
    """Group rings, given largest first, into outer ones that are each followed by their holes."""
    outer_sign = np.sign(signed_area(rings[0]))
    parts: list[list[Array]] = []
    for ring in rings:
        if np.sign(signed_area(ring)) == outer_sign:
            parts.append([ring])
        else:
            smallest_around = next(part for part in parts[::-1] if _encloses(part[0], ring[0]))
            smallest_around.append(ring)
    return parts


def _encloses(ring: Array, point: Array) -> bool:
    return bool(filled([ring - point], (1, 1))[0, 0])
