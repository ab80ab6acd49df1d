"""Read and write images and label images, in the format that the suffix names."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..compute.runtime import Array
from . import medical, microscopy
from .folders import IMAGES, MEDICAL, TIFF, ZARR, suffix_of
from .raster import Raster, Series
from .safety import reading, replacing


def series_in(path: Path) -> list[Series]:
    """The images in a file."""
    return [Series(path)]


def labels_in(image: Path | Series) -> list[Path]:
    """The label groups of an OME-Zarr image."""
    return []


def files_of(path: Path) -> list[Path]:
    """Every file that an image's pixels come from."""
    return [path]


def read_image(image: Path | Series, as_labels: bool = False) -> Raster:
    path = image.path if isinstance(image, Series) else image
    suffix = suffix_of(path)
    with reading(path):
        if suffix in (".nii", ".nii.gz"):
            raster = medical.read_nifti(path)
        elif suffix in MEDICAL:
            raster = medical.read_itk(path)
        elif suffix in TIFF:
            raster = microscopy.read_tiff(path)
        elif suffix in ZARR:
            raster = microscopy.read_zarr(path)
        elif suffix in IMAGES:
            raster = microscopy.read_picture(path, as_labels)
        else:
            raise ValueError(f"its kind is none of {' '.join(IMAGES)}.")
    return replace(raster, name=path.name, path=path)


def write_image(path: Path, data: Array, like: Raster) -> None:
    """Write an array that has the axes of ``like`` other than its channels, with its geometry."""
    suffix = suffix_of(path)
    with replacing(path) as temporary:
        if suffix in (".nii", ".nii.gz"):
            medical.write_nifti(temporary, data, like)
        elif suffix == ".seg.nrrd":
            names = {int(v): like.names.get(int(v), f"label {v}") for v in np.unique(data) if v}
            medical.write_itk(temporary, data, like, names)
        elif suffix in (".nrrd", ".mha"):
            medical.write_itk(temporary, data, like)
        elif suffix in TIFF:
            microscopy.write_tiff(temporary, data, like)
        elif suffix in ZARR:
            microscopy.write_zarr(temporary, data, like)
            if path.is_dir():  # a folder cannot be replaced in one step; the old one goes last
                shutil.move(path, temporary.with_name("earlier"))
        elif suffix == ".png":
            microscopy.write_picture(temporary, data)
        else:
            raise ValueError(
                f"Cannot write {path.name}. Use .tif, .png, .nii.gz, .nrrd, .mha or .zarr."
            )


def geometry_of(path: Path) -> Raster | None:
    """What a TIFF or medical file says of its image, if anything. A TIFF's pixels are not read."""
    if suffix_of(path) in MEDICAL:
        return read_image(path)
    if suffix_of(path) not in TIFF:
        return None
    with reading(path):
        return replace(microscopy.read_tiff(path, pixels=False), path=path)
