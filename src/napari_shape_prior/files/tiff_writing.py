"""Write TIFF so that Fiji shows its axes and its calibration."""

import hashlib
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..compute.core.axes import shared_axes
from .axes import long_axes, scaling, spacing_by_axis, with_axes
from .raster import Raster
from .supplement import PREFIX, supplement_of

_IMAGEJ_TYPES = ("uint8", "uint16", "float32")
_OME_UNITS = {"um": "µm", "angstrom": "Å", "": "pixel"}
_IMAGEJ_UNITS = {"in": "inch", "": "pixel"}


def write_tiff(path: Path, raster: Raster) -> None:
    """Write a hyperstack where ImageJ has the data type, and OME-TIFF otherwise.

    An uncalibrated array that neither would give back in its shape is stored as it is.
    """
    is_colour = raster.axes.endswith("C") and raster.data.shape[-1] == 3
    is_colour = is_colour and raster.data.dtype == np.uint8
    order = "TZYXC" if is_colour else "TZCYX"
    stored = with_axes(raster, shared_axes(order, long_axes(raster)))
    spacing = spacing_by_axis(stored)
    is_ome = path.name.lower().endswith((".ome.tif", ".ome.tiff"))
    is_plain = not spacing and (stored.axes != raster.axes or stored.axes in ("", "YX"))
    # In a hyperstack, tifffile would take a width of 1 for the number of colours.
    fits_imagej = stored.data.dtype.name in _IMAGEJ_TYPES and stored.data.shape[-1] > 1
    if is_plain and not is_ome:
        stored = raster
        options: dict[str, Any] = {"metadata": {}}
    elif fits_imagej and not is_ome:
        options = _imagej_options(spacing, raster.unit)
    else:
        options = _ome_options(spacing, stored)
    if stored.axes:
        options["metadata"]["axes"] = stored.axes.replace("C", "S") if is_colour else stored.axes
    is_held = (
        raster.affine is not None
        and raster.axes == stored.axes
        and not raster.anatomical
        and np.array_equal(raster.affine, scaling(raster.axes, spacing))
    )
    if supplement := supplement_of(raster, stored.axes, geometry=not is_held):
        options["software"] = PREFIX + supplement  # which a program that edits the image replaces
    tifffile.imwrite(
        path,
        stored.data,
        photometric="rgb" if is_colour else "minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        **options,
    )


def _imagej_options(spacing: dict[str, float], unit: str) -> dict[str, Any]:
    if not spacing:
        return {"imagej": True, "metadata": {}}
    metadata: dict[str, Any] = {"unit": _IMAGEJ_UNITS.get(unit, unit)}
    if "Z" in spacing:
        metadata["spacing"] = spacing["Z"]
    resolution = (1 / spacing["X"], 1 / spacing["Y"])
    return {"imagej": True, "resolution": resolution, "metadata": metadata}


def _ome_options(spacing: dict[str, float], raster: Raster) -> dict[str, Any]:
    if raster.data.dtype.name in ("int64", "uint64"):
        raise ValueError("OME-TIFF cannot hold values of more than 32 bits. Use .nrrd or .zarr.")
    # A random identifier would make the files of two equal results differ.
    digest = hashlib.sha256(np.ascontiguousarray(raster.data).data).digest()
    metadata: dict[str, Any] = {"UUID": uuid.UUID(bytes=digest[:16], version=4).urn}
    for axis, length in spacing.items():
        metadata[f"PhysicalSize{axis}"] = length
        metadata[f"PhysicalSize{axis}Unit"] = _OME_UNITS.get(raster.unit, raster.unit)
    return {"ome": True, "metadata": metadata}
