"""Outlines and points from napari, ImageJ and QuPath, and whole masks back to the last two.

ImageJ and QuPath put a pixel's corner at whole numbers; napari, and we, put its centre there.
"""

import csv
import json
import zipfile
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.grid import corners
from ..compute.results import Object
from ..compute.runtime import Array
from ..compute.shapes.polygons import Outline, filled, rings_of, signed_area
from .landmarks import number_in, read_pts
from .safety import (
    FARTHEST,
    MOST_OUTLINES,
    MOST_TEXT_BYTES,
    reading,
    replacing,
    text_of,
    write_text,
)


def read_outlines(path: Path) -> list[Outline]:
    suffix = path.suffix.lower()
    with reading(path):
        if suffix == ".csv":
            found = list(_napari_csv(text_of(path)))
        elif suffix == ".pts":
            found = [Outline("point", point[None]) for point in read_pts(text_of(path))]
        elif suffix in (".roi", ".zip"):
            found = list(_imagej(path))
        else:
            found = list(_geojson(json.loads(text_of(path))))
        if len(found) > MOST_OUTLINES:
            raise ValueError(f"it holds more than {MOST_OUTLINES:,} outlines. Split it.")
        for number, outline in enumerate(found, 1):
            rings = (outline.vertices, *outline.rings)
            if not all(len(ring) and (np.abs(ring) < FARTHEST).all() for ring in rings):
                raise ValueError(f"outline {number} has no vertices, or one that is no position.")
    return found


def _napari_csv(text: str) -> Iterator[Outline]:
    lines = text.splitlines()
    top = next((k for k, line in enumerate(lines) if "axis-1" in _plain(line)), None)
    if top is None:
        raise ValueError(
            "it has no columns axis-0 and axis-1. Save a Points or Shapes layer from napari."
        )
    table = csv.reader(
        lines[top:], delimiter=max(",;\t|", key=lines[top].count), skipinitialspace=True
    )
    header = [_plain(name) for name in next(table)]
    axes = [f"axis-{k}" for k in range(5) if f"axis-{k}" in header]
    if axes != [f"axis-{k}" for k in range(max(len(axes), 2))] or any(
        header.count(a) > 1 for a in axes
    ):
        raise ValueError("its axis columns are not axis-0, axis-1 and so on, once each.")
    rows = []
    for cells in table:
        if any(cell.strip() for cell in cells) and [_plain(cell) for cell in cells] != header:
            row = dict(zip(header, cells))
            line = top + table.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"line {line} has more cells than the header. Use points for decimals."
                )
            if index := row.get("index", "").strip():
                number_in(index, line, "an index")
            if table.dialect.delimiter == "," and any("," in row.get(axis, "") for axis in axes):
                raise ValueError(f"line {line} has a comma in a number. Use points for decimals.")
            vertex = [number_in(row.get(axis, ""), line) for axis in axes]
            rows.append((index, _plain(row.get("shape-type", "")), vertex))
    if "shape-type" not in header:
        yield from (Outline("point", np.array([vertex])) for _, _, vertex in rows)
        return
    for (_, kind), group in groupby(rows, key=lambda row: row[:2]):
        if kind not in ("polygon", "rectangle", "ellipse", "line", "path"):
            raise ValueError(f"{kind!r} is no kind of napari shape.")
        yield Outline.drawn(kind, np.array([vertex for _, _, vertex in group]))


def _plain(name: str) -> str:
    return (
        name.strip()
        .lower()
        .replace("_", "-")
        .replace("axis ", "axis-")
        .replace("shape ", "shape-")
        .replace(" ", "-")
    )


def _from_corners(xy: Any, planes: Sequence[int] = ()) -> Array:
    yx = np.asarray(xy, float).reshape(len(xy), -1)[:, 1::-1] - 0.5
    return np.c_[np.tile(planes, (len(yx), 1)), yx]


def _imagej(path: Path) -> Iterator[Outline]:
    from roifile import ROI_TYPE, ImagejRoi

    if path.suffix.lower() == ".roi":
        blobs = [path.read_bytes()]
    else:
        with zipfile.ZipFile(path) as archive:
            entries = [e for e in archive.infolist() if e.filename.lower().endswith(".roi")]
            entries = [e for e in entries if not Path(e.filename).name.startswith(".")]
            if sum(entry.file_size for entry in entries) > MOST_TEXT_BYTES:
                raise ValueError(f"it unpacks to more than {MOST_TEXT_BYTES >> 20} MB. Split it.")
            blobs = [archive.read(entry) for entry in entries]
    for roi in map(ImagejRoi.frombytes, blobs):
        planes = [n - 1 for n in (roi.t_position, roi.z_position) if n] or [
            roi.position - 1
        ] * bool(roi.position)
        rings = [_from_corners(ring, planes) for ring in roi.coordinates(multi=True)]
        centres = rings[0] + ([0] * len(planes) + [0.5, 0.5])  # points and lines count from there
        if roi.roitype == ROI_TYPE.POINT:
            yield from (Outline("point", point[None], name=roi.name) for point in centres)
        elif roi.roitype in (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE):
            yield Outline("path", centres, name=roi.name)
        elif roi.roitype == ROI_TYPE.OVAL:
            box = [
                (roi.left, roi.top),
                (roi.right, roi.top),
                (roi.right, roi.bottom),
                (roi.left, roi.bottom),
            ]
            yield Outline.drawn("ellipse", _from_corners(box, planes))
        else:
            yield Outline("polygon", rings[0], tuple(rings[1:]), roi.name)


def _geojson(document: Any) -> Iterator[Outline]:
    for feature in document if isinstance(document, list) else document.get("features", [document]):
        geometry = feature.get("geometry", feature) or {}
        kind, plane = geometry.get("type", ""), geometry.get("plane", {})
        if "coordinates" not in geometry:
            raise ValueError(
                f"it holds a {kind or 'value'} with no coordinates. Export GeoJSON from QuPath."
            )
        planes = [int(plane[axis]) for axis in "tz" if axis in plane]
        parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
        name = str(((feature.get("properties") or {}).get("classification") or {}).get("name", ""))
        if kind.endswith("Point"):
            yield from (
                Outline("point", _from_corners([point], planes), name=name) for point in parts
            )
        elif kind.endswith("LineString"):
            yield from (Outline("path", _from_corners(line, planes), name=name) for line in parts)
        else:
            rings = [_from_corners(ring, planes) for part in parts for ring in part]
            yield Outline("polygon", rings[0], tuple(rings[1:]), name)


def _slices(item: Object) -> Iterator[tuple[int, list[Array]]]:
    """For each plane of an object, the rings around its pixels as x, y from pixel corners."""
    low = corners(item.box)[0]
    for z, mask in enumerate(
        item.mask.reshape(-1, *item.mask.shape[-2:]), low[0] if len(low) > 2 else 0
    ):
        if mask.any():
            yield (
                int(z),
                [(ring - 0.5 + low[-2:])[:, ::-1] for ring in rings_of(0.5 - np.pad(mask, 1))],
            )


def write_rois(
    path: Path,
    objects: Sequence[Object],
    names: dict[int, str] | None = None,
    shape: tuple[int, ...] = (),
    axes: str = "",
) -> None:
    """An ImageJ RoiSet with each object's whole mask, plane by plane, named by its label."""
    from roifile import ROI_TYPE, ImagejRoi

    with (
        replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for item in objects:
            for z, rings in _slices(item):
                roi = ImagejRoi.frompoints(np.concatenate(rings).astype(np.float32))
                roi.roitype = ROI_TYPE.POLYGON
                if len(rings) > 1:  # a composite: move to, line to, ..., close
                    steps = [[*np.c_[np.arange(len(r)) > 0, r].ravel(), 4] for r in rings]
                    path_of = np.concatenate(steps).astype(np.float32)
                    box: dict[str, Any] = {
                        "left": roi.left,
                        "top": roi.top,
                        "right": roi.right,
                        "bottom": roi.bottom,
                    }
                    roi = ImagejRoi(
                        roitype=ROI_TYPE.RECT,
                        multi_coordinates=path_of,
                        shape_roi_size=len(path_of),
                        **box,
                    )
                roi.z_position = (z + 1) * (item.mask.ndim > 2)
                roi.t_position = 0 if item.frame is None else item.frame + 1
                roi.name = "-".join(
                    str(n) for n in (item.label, roi.t_position, roi.z_position) if n
                )
                archive.writestr(
                    zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED
                )


def write_geojson(
    path: Path, objects: Sequence[Object], names: dict[int, str] | None = None
) -> None:
    """QuPath annotations with each object's whole mask, plane by plane, and its scores."""
    features = []
    for item in objects:
        scores = {name: value for name, value in item.scores.items() if np.isfinite(value)}
        for z, rings in _slices(item):
            polygons = [
                [[*ring.tolist(), ring[0].tolist()] for ring in part] for part in _nested(rings)
            ]
            geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": polygons}
            if len(polygons) == 1:
                geometry = {"type": "Polygon", "coordinates": polygons[0]}
            if item.mask.ndim > 2 or item.frame is not None:
                geometry["plane"] = {"c": -1, "z": z, "t": item.frame or 0}
            properties = {
                "objectType": "annotation",
                "name": str(item.label),
                "measurements": scores,
            }
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    write_text(path, json.dumps({"type": "FeatureCollection", "features": features}))


def _nested(rings: list[Array]) -> list[list[Array]]:
    """Group rings, given largest first, into outer ones that are each followed by their holes."""
    parts: list[list[Array]] = []
    for ring in rings:
        if signed_area(ring) * signed_area(rings[0]) > 0:
            parts.append([ring])
        else:
            next(p for p in parts[::-1] if filled([p[0] - ring[0] + 1e-3], (1, 1))[0, 0]).append(
                ring
            )
    return parts
