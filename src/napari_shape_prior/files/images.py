"""Read and write images and label images, in the format that the suffix names."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..compute.core.runtime import Array
from .bitmaps import read_bitmap, write_png
from .folders import (
    IMAGES,
    MEDICAL,
    METAIMAGE,
    NIFTI,
    NRRD,
    OME_TIFF,
    TIFF,
    ZARR,
    advice_for,
    data_files_of,
    is_zarr,
    listed,
    suffix_of,
)
from .metaimage import read_metaimage, write_metaimage
from .nifti import read_nifti, write_nifti
from .nrrd import read_nrrd, write_nrrd, write_segmentation
from .ome_zarr import read_zarr, write_zarr, zarr_images, zarr_labels
from .raster import Raster, Series
from .safety import reading, replacing
from .tiff_reading import read_tiff, tiff_files, tiff_geometry, tiff_series_names
from .tiff_writing import write_tiff

_WRITERS: dict[str, Callable[[Path, Raster], None]] = {
    **dict.fromkeys(NIFTI, write_nifti),
    **dict.fromkeys(TIFF, write_tiff),
    **dict.fromkeys(ZARR, write_zarr),
    ".nrrd": write_nrrd,
    ".seg.nrrd": write_segmentation,
    ".mha": write_metaimage,
    ".png": write_png,
}
_MAX_NAME_LENGTH = 40
"""Of a series, whose name becomes a part of file names."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Like ``reading``, and add the likely cure to the errors of libraries, which name none."""
    with reading(path):
        try:
            yield
        except Exception as error:
            if type(error) in (ValueError, PermissionError, MemoryError):
                raise
            cause = " ".join(str(error).split()).rstrip(".")
            cure = "If it is truncated or damaged, copy it again, or export it again."
            raise ValueError(f"{cause}. {cure}") from error


def image_files(place: Path) -> list[Path]:
    """The image files in a folder. Of an OME-TIFF that spans several, only the first counts."""
    paths = listed(place, IMAGES)
    later: set[Path] = set()
    for path in paths:
        if suffix_of(path) in OME_TIFF and len(paths) > 1 and path.resolve() not in later:
            later.update(file.resolve() for file in _pixel_files(path)[1:])
    return [path for path in paths if path.resolve() not in later]


def series_in(path: Path) -> list[Series]:
    """The images in a file: its series, or the fields of the wells of an OME-Zarr plate."""
    with _reading(path):
        if is_zarr(path):
            names = [image.relative_to(path).as_posix() for image in zarr_images(path)]
        else:
            names = tiff_series_names(path) if suffix_of(path) in TIFF else [""]
        if not names:
            raise ValueError("it holds no image. Check that it was copied whole.")
    if len(names) == 1:
        return [Series(path)]
    names = [re.sub(r"[^A-Za-z0-9-]+", "_", name)[:_MAX_NAME_LENGTH].strip("_") for name in names]
    if not all(names) or len({name.casefold() for name in names}) < len(names):
        names = [f"series{number}" for number in range(1, len(names) + 1)]
    return [Series(path, index, name) for index, name in enumerate(names)]


def series_or_whole(path: Path) -> list[Series]:
    """A file that cannot be opened counts as one image. Reading it reports the cause."""
    try:
        return series_in(path)
    except ValueError:
        return [Series(path)]


def labels_in(image: Path | Series) -> list[Path]:
    """The label images that an OME-Zarr image holds. A path stands for its first image."""
    series = image if isinstance(image, Series) else Series(image)
    if not is_zarr(series.path):
        return []
    with _reading(series.path):
        return zarr_labels(zarr_images(series.path)[series.index])


def files_of(path: Path) -> list[Path]:
    """A file or Zarr folder, followed by any other files that its pixels come from."""
    return [path, *(file for file in _pixel_files(path) if file.resolve() != path.resolve())]


def _pixel_files(path: Path) -> list[Path]:
    """Those that a file names, in order. A broken file names none; reading it reports the cause."""
    try:
        with _reading(path):
            return tiff_files(path) if suffix_of(path) in TIFF else data_files_of(path)
    except ValueError:
        return []


def read_image(image: Path | Series, as_labels: bool = False) -> Raster:
    """A path stands for the first image in its file, and the raster's notes name the others.

    With ``as_labels``, a palette gives its indices, and an OME-Zarr image the labels that it holds.
    """
    if isinstance(image, Series):
        series, others = image, []
    else:
        series, *others = series_in(image)
    path = series.path
    with _reading(path):
        raster = _read_zarr(series, as_labels) if is_zarr(path) else _read_file(series, as_labels)
    notes = raster.notes
    if others:
        notes += (
            f"{path.name} holds {len(others) + 1} series, and only the first was read. Left out: "
            f"{', '.join(other.name for other in others)}. A batch segments them all.",
        )
    name = f"{path.name} ({series.name})" if series.name and not others else path.name
    return replace(raster, name=name, path=path, notes=notes)


def _read_file(series: Series, as_labels: bool) -> Raster:
    suffix = suffix_of(series.path)
    if suffix in NIFTI:
        return read_nifti(series.path)
    if suffix in NRRD:
        return read_nrrd(series.path)
    if suffix in METAIMAGE:
        return read_metaimage(series.path)
    if suffix in TIFF:
        return read_tiff(series.path, series.index, as_labels)
    if suffix in IMAGES:
        return read_bitmap(series.path, as_labels)
    raise ValueError(f"its kind is none of {' '.join(IMAGES)}. {advice_for(series.path)}")


def _read_zarr(series: Series, as_labels: bool) -> Raster:
    image = zarr_images(series.path)[series.index]
    labels = zarr_labels(image)
    if not labels:
        return read_zarr(image, as_labels)
    names = ", ".join(label.name for label in labels)
    if not as_labels:
        raster = read_zarr(image, as_labels)
        note = f"The labels in {series.path.name} were left out: {names}."
        return replace(raster, notes=(*raster.notes, note))
    if len(labels) > 1:
        raise ValueError(f"it holds several label images: {names}. Give one, such as {labels[0]}.")
    return read_zarr(labels[0], as_labels)


def geometry_of(path: Path) -> Raster | None:
    """What a TIFF or medical file says of its image, if anything. A TIFF's pixels are not read."""
    if suffix_of(path) in MEDICAL:
        return read_image(path)
    if suffix_of(path) not in TIFF:
        return None
    with _reading(path):
        return replace(tiff_geometry(path), path=path)


def write_image(path: Path, data: Array, like: Raster) -> None:
    """Write an array with the geometry of ``like``, and its axes, with or without the channels."""
    suffix = suffix_of(path)
    if suffix not in _WRITERS:
        raise ValueError(
            f"Cannot write {path.name}. Use .tif, .png, .nii.gz, .nrrd, .mha or .zarr."
        )
    is_store = suffix in ZARR and path.is_dir() and any(path.iterdir())
    if is_store and (len(series_in(path)) > 1 or labels_in(path)):
        raise ValueError(f"{path} holds other images, which would be lost. Choose another name.")
    with replacing(path) as temporary:
        _WRITERS[suffix](temporary, _to_write(np.asarray(data), like, suffix))
        if suffix in ZARR and path.is_dir():  # a folder cannot be replaced in one step
            shutil.move(path, temporary.with_name("earlier"))


def _to_write(data: Array, like: Raster, suffix: str) -> Raster:
    """The data in a type that the format has, with named axes unless it is a plain TIFF."""
    axes = like.axes if len(like.axes) == data.ndim else like.axes.replace("C", "")
    affine = like.affine
    if len(axes) != data.ndim:
        is_plain = suffix in TIFF and suffix not in OME_TIFF and affine is None
        if not is_plain and not 2 <= data.ndim <= 4:
            raise ValueError(f"An array of shape {data.shape} can only be saved as a plain .tif.")
        axes = "" if is_plain else "TZYX"[-data.ndim :]
    if like.affine is not None:
        size = len(axes.replace("C", "")) + 1
        affine = np.eye(size)
        kept = min(size, len(like.affine))
        affine[-kept:, -kept:] = like.affine[-kept:, -kept:]
    data = data.astype(_stored_type(data, suffix), copy=False)
    raster = replace(like, data=data, axes=axes, affine=affine, other_affines=())
    return raster if data.dtype.kind in "iu" else replace(raster, names={}, verbatim=False)


def _stored_type(data: Array, suffix: str) -> np.dtype:
    """Fiji opens no 64-bit integers, and PNG has only unsigned ones of 8 and 16 bits."""
    if data.dtype == bool:
        return np.dtype(np.uint8)
    if data.dtype == np.float16:
        return np.dtype(np.float32)
    is_wide = suffix in TIFF and data.dtype.itemsize == 8
    if data.dtype.kind in "iu" and (is_wide or (suffix == ".png" and data.dtype != np.uint8)):
        for kind in (np.uint16, np.uint32, np.int32):
            if np.iinfo(kind).min <= data.min() and data.max() <= np.iinfo(kind).max:
                return np.dtype(kind)
    return data.dtype.newbyteorder("<")
