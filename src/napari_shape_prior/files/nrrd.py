"""NRRD and NHDR, and 3D Slicer's segmentations."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..compute.core.axes import shared_axes
from ..compute.core.runtime import Array
from .axes import affine_for, in_unit, with_axes
from .detached import check_present, data_files, decoded
from .raster import Raster
from .safety import check_size
from .supplement import KEY, supplement_of, supplemented
from .units import converted, unit_named

_LPS = "left-posterior-superior"
_SIGNS = {
    "right-anterior-superior": (-1, -1),
    "ras": (-1, -1),
    "left-anterior-superior": (1, -1),
    "las": (1, -1),
}
"""Those that take x and y from each space to LPS, or back."""
_SPATIAL_KINDS = ("domain", "space", "time", "none", "???")


def _read_header(path: Path, file: BinaryIO) -> tuple[dict[str, Any], list[Path]]:
    """The fields and the data files. With no data file, ``file`` is left at the voxels."""
    import nrrd

    # pynrrd is given text, as it would drop the µ of a unit, and the accents of a name.
    lines: list[str] = []
    files: list[Path] = []
    while line := decoded(file.readline()).rstrip():
        if match := re.fullmatch(r"data ?file: +(.*)", line):
            files = data_files(path, match[1], file)
        else:
            lines.append(line)
    return dict(nrrd.read_header(lines or [""])), files


def nrrd_data_files(path: Path) -> list[Path]:
    with path.open("rb") as file:
        return _read_header(path, file)[1]


def read_nrrd(path: Path) -> Raster:
    import nrrd

    with path.open("rb") as file:
        header, files = _read_header(path, file)
        check_size(tuple(header["sizes"]), 2)
        check_present(files)
        flat = header | {"dimension": 1, "sizes": header["sizes"].prod(keepdims=True)}
        flat["sizes"] //= len(files) or 1
        parts = [nrrd.read_data(flat | {"data file": str(part.absolute())}) for part in files]
        data = np.concatenate(parts) if parts else nrrd.read_data(flat, file)
    axes = _axes(header)
    affine, unit = _geometry(header, axes)
    raster = Raster(
        data.reshape(header["sizes"][::-1]).T,
        axes,
        affine,
        unit,
        anatomical="space directions" in header,
        header=header,
    )
    raster = with_axes(raster, shared_axes("TZYXC", axes))
    if "Segment0_ID" in header:
        raster = _segments(raster)
    return supplemented(raster, header.get(KEY, ""), raster.axes)


def _axes(header: dict[str, Any]) -> str:
    """A letter for each axis, the fastest first."""
    axes = ""
    unused = list("XYZT")
    for k in range(header["dimension"]):
        kind = header["kinds"][k].lower() if "kinds" in header else "domain"
        is_placed = "space directions" not in header or _direction(header, k) is not None
        if kind == "time" or f"axis {k} index type" in header:  # the latter is Slicer's sequence
            axes += "T"
        elif kind in _SPATIAL_KINDS and is_placed and unused:
            axes += unused.pop(0)
        else:
            axes += "C"
    if len(set(axes)) < len(axes) or "Y" not in axes:
        raise ValueError(
            f"its {len(axes)} axes are not two or three of space, with at most one of time and one "
            "of channels. Save one image in each file."
        )
    return axes


def _direction(header: dict[str, Any], axis: int) -> Array | None:
    vector = header["space directions"][axis]
    return None if vector is None or np.isnan(vector).any() else np.asarray(vector)


def _geometry(header: dict[str, Any], axes: str) -> tuple[Array | None, str]:
    """The affine for the axes in the file's order, and its unit. The default is ITK's, the mm."""
    if "space directions" in header:
        directions = {a: _direction(header, k) for k, a in enumerate(axes) if a != "C"}
        columns = {a: vector for a, vector in directions.items() if vector is not None}
        size = len(columns["X"])
        affine = np.eye(size + 1)
        affine[:-1, : len(columns)] = np.transpose(list(columns.values()))
        affine[:-1, -1] = np.nan_to_num(header.get("space origin", 0))
        affine[:2] *= _signs(header)
        # A slice has fewer axes than its space.
        placed = "".join(columns) + "?" * (size - len(columns))
        units = dict(zip(placed, header.get("space units", [])))
    elif "spacings" in header:
        spacings = np.nan_to_num(header["spacings"], nan=1)
        placed = axes.replace("C", "")
        affine = np.diag([*(spacings[axes.index(a)] for a in placed), 1])
        units = dict(zip(axes, header.get("units", [])))
    else:
        return None, ""
    unit = unit_named(units.get("X") or "mm")
    for row, axis in enumerate(placed):
        affine[row] *= converted(1, unit_named(units.get(axis, "")), unit)
    return affine_for(affine, placed, axes), unit


def _signs(header: dict[str, Any]) -> Array:
    space = re.sub("-time$|(?<=s)t$", "", header.get("space", _LPS).lower())
    return np.array(_SIGNS.get(space, (1, 1)))[:, None]


def _segments(raster: Raster) -> Raster:
    """3D Slicer's segments: a label image, or one mask for each if they are in several layers."""
    header = raster.header
    numbers = sorted(int(m[1]) for key in header if (m := re.fullmatch(r"Segment(\d+)_ID", key)))
    values = [int(header.get(f"Segment{k}_LabelValue", 1)) for k in numbers]
    names = [header.get(f"Segment{k}_Name", "") for k in numbers]
    spatial = raster.axes.replace("C", "")
    layers = with_axes(raster, "C" + spatial).data
    if len(layers) == 1:
        return replace(raster, data=layers[0], axes=spatial, names=dict(zip(values, names)))
    used = [int(header.get(f"Segment{k}_Layer", k)) for k in numbers]
    masks = np.array([layers[layer] == value for layer, value in zip(used, values)])
    return replace(raster, data=masks, axes="C" + spatial, names=dict(enumerate(names, 1)))


def write_nrrd(path: Path, raster: Raster) -> None:
    """Write as ITK does, for which the frames of a 2D movie are slices."""
    _write(path, raster, with_axes(raster, shared_axes("TZYXC", raster.axes)), {})


def write_segmentation(path: Path, raster: Raster) -> None:
    """Write the label values as the segments of a 3D Slicer segmentation, which is always 3D."""
    axes = shared_axes("TZYX", raster.axes) if len(raster.axes) > 2 else "ZYX"
    if "C" in raster.axes or len(axes) > 3:
        raise ValueError(
            f"{path.name} cannot hold labels with the axes {raster.axes}. Use .nrrd or .tif."
        )
    stored = with_axes(raster, axes)
    if stored.affine is None:
        stored = replace(stored, affine=np.eye(4))
    extent = " ".join(f"0 {length - 1}" for length in reversed(stored.data.shape))
    fields = {}
    for k, value in enumerate(int(value) for value in np.unique(stored.data) if value):
        name = " ".join(raster.names.get(value, f"label {value}").split())
        segment = {"ID": f"Segment_{value}", "Name": name, "LabelValue": value}
        for key, text in (segment | {"Layer": 0, "Extent": extent}).items():
            fields[f"Segment{k}_{key}"] = str(text)
    _write(path, replace(raster, names={}), stored, fields)


def _write(path: Path, raster: Raster, stored: Raster, fields: dict[str, str]) -> None:
    """``stored`` is the raster with its axes in the order of the file, the slowest first."""
    import nrrd

    spatial = stored.axes.replace("C", "")
    channels = ["vector"] if "C" in stored.axes else []
    header = {"kinds": channels + ["domain"] * len(spatial)} | _space_fields(stored)
    if supplement := supplement_of(raster, "TZYX"[-len(spatial) :] + "C" * len(channels)):
        fields = fields | {KEY: supplement}
    buffer = io.BytesIO()
    nrrd.write(buffer, stored.data, header, compression_level=1, index_order="C")
    text, _, voxels = buffer.getvalue().partition(b"\n\n")
    # pynrrd writes only ASCII, and a comment with the time, which would make each file differ.
    lines = [line for line in text.decode().splitlines() if not line.startswith("#")]
    lines += [f"{key}:={value}" for key, value in fields.items()]
    path.write_bytes("\n".join(lines).encode() + b"\n\n" + voxels)


def _space_fields(raster: Raster) -> dict[str, Any]:
    """The geometry, in LPS and in mm, which ITK assumes whatever unit a header states.

    A raster that was read from NRRD keeps that header's space and unit, and so lies on its source.
    """
    if raster.affine is None:
        return {}
    source = raster.header if isinstance(raster.header, dict) else {}
    stated = [unit_named(name) for key in ("space units", "units") for name in source.get(key, [])]
    unit = raster.unit if raster.unit in stated and raster.unit else "mm"
    spatial = raster.axes.replace("C", "")
    affine = in_unit(raster, unit).affine
    assert affine is not None
    affine = affine_for(affine, spatial, spatial[::-1])
    fields: dict[str, Any] = {"space dimension": len(spatial)}
    if len(spatial) == 3:
        space = source.get("space", _LPS)
        fields = {"space": space if space.lower() in _SIGNS else _LPS}
        affine[:2] *= _signs(fields)
    directions = affine[:-1, :-1].T
    if "C" in raster.axes:
        directions = np.vstack([np.full(len(spatial), np.nan), directions])
    if unit != "mm":
        fields["space units"] = ["" if axis == "T" else unit for axis in reversed(spatial)]
    return fields | {"space directions": directions, "space origin": affine[:-1, -1]}
