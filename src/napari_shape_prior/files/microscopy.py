"""TIFF with ImageJ or OME calibration, OME-Zarr, and plain pictures."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..compute.runtime import Array
from .raster import Raster
from .safety import check_size
from .units import converted, unit_named

_LAZY_BYTES = 256 << 20


def _scaling(axes: str, sizes: dict[str, float], origin: dict[str, float] | None = None) -> Array:
    """An affine from pixel sizes. An axis without one is taken to be like x."""
    letters = axes.replace("C", "")
    affine = np.diag([*(1.0 if a == "T" else sizes.get(a, sizes["X"]) for a in letters), 1])
    affine[:-1, -1] = [0 if a == "T" else (origin or {}).get(a, 0) for a in letters]
    return affine


def read_tiff(path: Path, pixels: bool = True) -> Raster:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        data: Array
        if not pixels:
            data = np.broadcast_to(np.uint8(0), series.shape)
        elif series.nbytes > _LAZY_BYTES and series.dataoffset is not None:
            data = tifffile.memmap(path, mode="r")
        else:
            check_size(series.shape, series.dtype.itemsize)
            data = series.asarray()
            if (
                len(file.series) > 1
                and series.kind != "ome"
                and all(s.shape == series.shape for s in file.series)
            ):
                return Raster(np.array([s.asarray() for s in file.series]))
        axes = series.axes.replace("S", "C")
        if not set(axes) <= set("TCZYX") or axes.count("C") > 1:
            axes = ""
        sizes, unit = _calibration(file)
    if not sizes:
        # Without calibration, a stack may be anything, whatever its writer called it by default.
        return Raster(
            data, "" if axes == "CYX" and series.kind != "ome" and not file.is_imagej else axes
        )
    return Raster(data, axes, _scaling(axes or "ZYX"[-data.ndim :], sizes), unit)


def _calibration(file: tifffile.TiffFile) -> tuple[dict[str, float], str]:
    if file.is_ome and file.ome_metadata:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        given = {a: float(pixels[key]) for a in "XYZ" if (key := f"PhysicalSize{a}") in pixels}
        units = {a: str(pixels.get(f"PhysicalSize{a}Unit", "um")) for a in given}
    elif (notes := file.imagej_metadata) and "unit" in notes:
        x, y = file.pages.first.resolution
        given = {"X": 1 / x, "Y": 1 / y, "Z": float(notes.get("spacing", 1))}
        units = {a: str(notes.get(f"{a.lower()}unit", notes["unit"])) for a in given}
    else:
        return {}, ""
    if "X" not in given:
        return {}, ""
    unit = unit_named(units["X"])
    if not unit and set(given.values()) == {1}:
        return {}, ""
    return {a: abs(converted(given[a], unit_named(units[a]), unit)) for a in given}, unit


def write_tiff(path: Path, data: Array, like: Raster) -> None:
    """Write ImageJ's calibration where ImageJ has the data type, and OME's otherwise."""
    axes = like.axes.replace("C", "")
    options: dict[str, Any] = {
        "photometric": "minisblack",
        "compression": "zlib",
        "compressionargs": {"level": 1},
    }
    metadata: dict[str, Any] = {"axes": axes} if len(axes) == data.ndim else {}
    if like.affine is not None and metadata:
        lengths = np.linalg.norm(like.affine[:-1, :-1], axis=0)
        sizes = {a: float(n) for a, n in zip(axes[::-1], lengths[::-1]) if a != "T"}
        if data.dtype.name in ("uint8", "uint16", "float32") and not path.name.lower().endswith(
            (".ome.tif", ".ome.tiff")
        ):
            options |= {"imagej": True, "resolution": (1 / sizes["X"], 1 / sizes["Y"])}
            metadata |= {"unit": like.unit or "pixel"} | (
                {"spacing": sizes["Z"]} if "Z" in sizes else {}
            )
        else:
            options["ome"] = True
            unit = {"um": "µm", "angstrom": "Å", "": "pixel"}.get(like.unit, like.unit)
            for axis, size in sizes.items():
                metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
    tifffile.imwrite(path, data, metadata=metadata, **options)


def read_zarr(path: Path) -> Raster:
    """The full resolution of an OME-Zarr image, or a bare Zarr array, read lazily."""
    import dask.array
    import zarr

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return Raster(dask.array.from_zarr(node))
    import ngff_zarr

    image = ngff_zarr.from_ngff_zarr(str(path)).images[0]
    kept = [k for k, (a, n) in enumerate(zip(image.dims, image.data.shape)) if n > 1 or a in "yx"]
    data = image.data[tuple(slice(None) if k in kept else 0 for k in range(image.data.ndim))]
    axes = "".join(image.dims[k] for k in kept).upper()
    units = {
        a.upper(): unit_named(u or "") for a, u in (image.axes_units or {}).items() if a in "zyx"
    }
    unit = units.get("X", "")
    sizes, origin = (
        {a.upper(): converted(n, units.get(a.upper(), ""), unit) for a, n in given.items()}
        for given in (image.scale, image.translation)
    )
    return Raster(data, axes, _scaling(axes, sizes, origin), unit)


def write_zarr(path: Path, data: Array, like: Raster) -> None:
    import ngff_zarr

    dims: Any = list((like.axes.replace("C", "") or "TZYX")[-data.ndim :].lower())
    affine = np.eye(data.ndim + 1) if like.affine is None else like.affine
    names = {
        "nm": "nanometer",
        "um": "micrometer",
        "mm": "millimeter",
        "cm": "centimeter",
        "m": "meter",
    }
    units: Any = {a: names[like.unit] for a in dims if a != "t" and like.unit in names}
    scale = dict(zip(dims, np.linalg.norm(affine[:-1, :-1], axis=0).tolist()))
    origin = dict(zip(dims, affine[:-1, -1].tolist()))
    image = ngff_zarr.to_ngff_image(data, dims, scale, origin, axes_units=units or None)
    ngff_zarr.to_ngff_zarr(
        str(path), ngff_zarr.to_multiscales(image, scale_factors=[], cache=False)
    )


def read_picture(path: Path, as_labels: bool) -> Raster:
    """PNG, JPEG and BMP. In a label image, a palette's indices are the labels."""
    from PIL import Image

    with Image.open(path) as picture:
        plain = picture.mode not in ("P", "CMYK", "YCbCr") or (as_labels and picture.mode == "P")
        data = np.asarray(picture if plain else picture.convert("RGB"))
        return Raster(
            data[..., 0] if picture.mode == "LA" else data,
            "YX" if picture.mode == "LA" else "YXC"[: data.ndim],
        )


def write_picture(path: Path, data: Array) -> None:
    from PIL import Image

    if data.ndim != 2 or data.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"{path.name} cannot hold {data.ndim}D {data.dtype} values. Use .tif.")
    Image.fromarray(data).save(path)
