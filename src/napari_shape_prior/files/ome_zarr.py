"""OME-Zarr up to version 0.5, with its series, wells and labels, and bare Zarr arrays."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.axes import shared_axes
from ..compute.core.runtime import Array
from .axes import long_axes, scaling, spacing_by_axis, with_axes
from .raster import Raster
from .safety import reading
from .supplement import KEY, supplement_of, supplemented
from .units import FULL_NAMES, converted, unit_named

_ORDER = "TCZYX"
_TYPES = {"T": "time", "C": "channel"}
"""Of the axes that are not of the type "space"."""
_LETTERS = {kind: letter for letter, kind in _TYPES.items()}


def _opened(path: Path) -> Any:
    import zarr

    return zarr.open(path, mode="r")


def _attributes(node: Any) -> dict[str, Any]:
    """Version 0.5 keeps under "ome" what earlier versions keep at the top."""
    return dict(node.attrs.get("ome", node.attrs))


def zarr_images(path: Path) -> list[Path]:
    """The folder of each image: the store itself, its series, or the fields of its wells."""
    node = _opened(path)
    attributes = _attributes(node)
    if "multiscales" in attributes or hasattr(node, "shape"):
        return [path]
    if "well" in attributes:
        return [path / field["path"] for field in attributes["well"]["images"]]
    if "plate" in attributes:
        members = [well["path"] for well in attributes["plate"]["wells"]]
    else:
        members = sorted(node.keys(), key=lambda name: (name.isdecimal() and len(name), name))
    return [image for member in members for image in zarr_images(path / member)]


def zarr_labels(image: Path) -> list[Path]:
    """The folders of an image's label images."""
    if not (image / "labels").is_dir():
        return []
    names = _attributes(_opened(image / "labels")).get("labels")
    return [image / "labels" / name for name in names] if names else zarr_images(image / "labels")


@dataclass(frozen=True)
class _CheckedArray:
    """A Zarr array that names its file if a chunk, read long after opening, is damaged."""

    array: Any
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int

    def __getitem__(self, index: Any) -> Array:
        with reading(self.path):
            return np.asarray(self.array[index])


def read_zarr(image: Path, as_labels: bool) -> Raster:
    """The full resolution of an image, read lazily."""
    import dask.array

    node = _opened(image)
    attributes = _attributes(node)
    multiscale = None if hasattr(node, "shape") else attributes["multiscales"][0]
    array = node if multiscale is None else node[multiscale["datasets"][0]["path"]]
    checked = _CheckedArray(array, image, array.shape, array.dtype, array.ndim)
    meta = np.empty((0,) * array.ndim, array.dtype)
    raster = Raster(dask.array.from_array(checked, array.chunks, name=False, meta=meta))
    if not as_labels and array.nchunks_initialized < array.nchunks:
        note = (
            f"Some chunks of {image.name} are absent, and count as blank. If it should have none "
            "that are blank, copy it again."
        )
        raster = replace(raster, notes=(note,))
    if multiscale is None:
        return raster
    labelled = attributes.get("image-label", {}).get("properties", [])
    names = {int(p["label-value"]): str(p["name"]) for p in labelled if "name" in p}
    raster = _placed(replace(raster, names=names), multiscale)
    return supplemented(raster, node.attrs.get(KEY, ""), long_axes(raster))


def _placed(raster: Raster, multiscale: dict[str, Any]) -> Raster:
    """The raster with its axes and geometry. Versions before 0.4 have no more than axis names."""
    if "coordinateSystems" in multiscale:
        raise ValueError("it is newer than OME-Zarr 0.5. Save it as version 0.5 or 0.4.")
    entries = [a if isinstance(a, dict) else {"name": a} for a in multiscale.get("axes", _ORDER)]
    axes = "".join(_LETTERS.get(a.get("type", ""), a["name"].upper()) for a in entries)
    if len(axes) != raster.data.ndim or not set("YX") <= set(axes) <= set(_ORDER):
        names = ", ".join(entry["name"] for entry in entries)
        raise ValueError(f"its axes are {names}. Save it with axes among t, c, z, y and x.")
    scale = np.ones(len(axes))
    origin = np.zeros(len(axes))
    for owner in (multiscale["datasets"][0], multiscale):  # the second applies after the first
        for transform in owner.get("coordinateTransformations") or []:
            if transform["type"] == "scale":
                scale *= transform["scale"]
                origin *= transform["scale"]
            elif transform["type"] != "identity":
                origin += transform["translation"]
    units = [unit_named(entry.get("unit") or "") for entry in entries]
    unit = units[axes.index("X")]
    factors = np.array([converted(1, own, unit) for own in units])
    affine = scaling(axes, dict(zip(axes, scale * factors)), dict(zip(axes, origin * factors)))
    is_calibrated = unit or not np.array_equal(affine, np.eye(len(affine)))
    return replace(raster, axes=axes, affine=affine if is_calibrated else None, unit=unit)


def write_zarr(path: Path, raster: Raster) -> None:
    """Write version 0.5. It holds a flip, as a negative scale, but no rotation."""
    import zarr

    stored = with_axes(raster, shared_axes(_ORDER, raster.axes))
    letters = stored.axes.replace("C", "")
    affine = np.eye(len(letters) + 1) if stored.affine is None else stored.affine
    scale = dict(zip(letters, np.diag(affine).tolist()))
    origin = dict(zip(letters, affine[:-1, -1].tolist()))
    directions = affine[:-1, :-1] / np.linalg.norm(affine[:-1, :-1], axis=0)
    is_rotated = not np.allclose(np.abs(directions), np.eye(len(letters)), atol=1e-6)
    if is_rotated:
        warnings.warn(
            f"{path.name} cannot hold the rotation of this image, so other programs will show it "
            "unrotated, at the origin. To keep its place in them, save it as .nii.gz or .nrrd.",
            stacklevel=1,
        )
        scale = spacing_by_axis(stored)
        origin = {}
    axes = [{"name": a.lower(), "type": _TYPES.get(a, "space")} for a in stored.axes]
    for axis in axes:
        if axis["type"] == "space" and raster.unit:
            axis["unit"] = FULL_NAMES[raster.unit]
    transforms = [
        {"type": "scale", "scale": [scale.get(a, 1.0) for a in stored.axes]},
        {"type": "translation", "translation": [origin.get(a, 0.0) for a in stored.axes]},
    ]
    dataset = {"path": "0", "coordinateTransformations": transforms}
    multiscale = {"name": "image", "axes": axes, "datasets": [dataset]}
    attributes: dict[str, Any] = {"ome": {"version": "0.5", "multiscales": [multiscale]}}
    if supplement := supplement_of(raster, long_axes(stored), is_rotated or raster.anatomical):
        attributes[KEY] = supplement
    array = zarr.open_group(path, mode="w", zarr_format=3, attributes=attributes).create_array(
        "0",
        shape=stored.data.shape,
        dtype=stored.data.dtype,
        dimension_names=list(stored.axes.lower()),
        config={"write_empty_chunks": True},  # so that an absent chunk means a broken copy
    )
    array[...] = stored.data
