"""NIfTI, NRRD and MHA, with their geometry. Arrays are in z, y, x order, as ITK has them."""

from pathlib import Path
from typing import Any

import numpy as np

from ..compute.runtime import Array
from .raster import Raster
from .safety import check_size

_UNITS = {"meter": "m", "mm": "mm", "micron": "um", "unknown": "mm"}


def _in_array_order(affine: Array, timed: bool = False) -> Array:
    """Reverse the axes of an x, y, z affine, and give it a leading time axis if asked."""
    size = len(affine) - 1
    order = [*range(size - 1, -1, -1), size]
    out = np.eye(size + 1 + timed)
    out[timed:, timed:] = affine[np.ix_(order, order)]
    return out


def read_nifti(path: Path) -> Raster:
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    check_size(image.shape, image.get_data_dtype().itemsize)
    data = np.asanyarray(image.dataobj)
    if data.dtype.names:
        data = np.stack([data[name] for name in data.dtype.names], -1)[:, :, :, None]
    data = data.reshape(data.shape + (1,) * (5 - data.ndim))
    present = [True, True, *(n > 1 for n in data.shape[2:5])]
    axes = "".join(letter for letter, kept in zip("XYZTC", present) if kept)
    data = data.reshape([n for n, kept in zip(data.shape, present) if kept])
    affine = np.diag([-1.0, -1, 1, 1]) @ image.affine
    if not present[2]:  # a single slice keeps its spacing, and its direction if it is axial
        flat = affine[np.ix_([0, 1, 3], [0, 1, 3])]
        is_axial = np.allclose(affine[2, :2], 0, atol=1e-4)
        affine = flat if is_axial else np.diag([*np.linalg.norm(affine[:3, :2], axis=0), 1])
    unit = _UNITS[image.header.get_xyzt_units()[0]]
    return Raster(
        data.T, axes[::-1], _in_array_order(affine, "T" in axes), unit, True, image.header
    )


def write_nifti(path: Path, data: Array, like: Raster) -> None:
    import nibabel

    header = like.header if isinstance(like.header, nibabel.Nifti1Header) else None
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    array = data.T if "T" not in like.axes or "Z" in like.axes else data.T[:, :, None]
    if header is None:
        affine = np.diag([-1.0, -1, 1, 1]) @ _volume_affine(like, data.ndim)
        image = kind(array, affine, dtype=data.dtype)
        image.header.set_xyzt_units({"m": "meter", "um": "micron"}.get(like.unit, "mm"))
    else:
        if header.get_data_shape()[: array.ndim + 1] == (*array.shape, 1):
            array = array[..., None]
        image = kind(array, None, header, dtype=data.dtype)
        image.header["cal_min"] = image.header["cal_max"] = 0
    nibabel.save(image, path)


def _volume_affine(like: Raster, ndim: int) -> Array:
    """The spatial part of a raster's affine as 4 by 4, in x, y, z order."""
    spatial = min(ndim - ("T" in like.axes), 3)
    out = np.eye(4)
    if like.affine is not None:
        part = _in_array_order(like.affine[-spatial - 1 :, -spatial - 1 :])
        out[:spatial, :spatial], out[:spatial, 3] = part[:-1, :-1], part[:-1, -1]
    return out


def read_itk(path: Path) -> Raster:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO")
    reader.ReadImageInformation()
    check_size((*reader.GetSize(), reader.GetNumberOfComponents()), 2)
    image = reader.Execute()
    size = image.GetDimension()
    affine = np.eye(size + 1)
    affine[:-1, :-1] = np.reshape(image.GetDirection(), (size, size)) * image.GetSpacing()
    affine[:-1, -1] = image.GetOrigin()
    data = SimpleITK.GetArrayFromImage(image)
    axes = "TZYX"[-size:] + "C" * (data.ndim > size)
    header = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    names: dict[int, str] = {}
    if "Segment0_ID" in header:
        data, axes, names = _segments(data.reshape(*data.shape[:size], -1), header)
    return Raster(data, axes, _in_array_order(affine), "mm", True, header, names)


def _segments(layers: Array, header: dict[str, str]) -> tuple[Array, str, dict[int, str]]:
    """3D Slicer's segments: a label image, or one mask for each if they are in several layers."""
    keys = [
        key.removesuffix("ID")
        for key in header
        if key.startswith("Segment") and key.endswith("_ID")
    ]
    keys.sort(key=lambda key: int(key[7:-1]))
    values = [int(header.get(key + "LabelValue", 1)) for key in keys]
    names = [header.get(key + "Name", "") for key in keys]
    if layers.shape[-1] == 1:
        return layers[..., 0], "ZYX", dict(zip(values, names))
    planes = [int(header.get(key + "Layer", k)) for k, key in enumerate(keys)]
    masks = np.array([layers[..., plane] == value for plane, value in zip(planes, values)])
    return masks, "CZYX", dict(enumerate(names, 1))


def write_itk(path: Path, data: Array, like: Raster, names: dict[int, str] | None = None) -> None:
    """With ``names``, the label values become the segments of a 3D Slicer segmentation."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(data, isVector=False)
    if like.affine is not None:
        affine = _in_array_order(like.affine[-data.ndim - 1 :, -data.ndim - 1 :])
        spacing = np.linalg.norm(affine[:-1, :-1], axis=0)
        image.SetDirection((affine[:-1, :-1] / spacing).ravel().tolist())
        to_mm = {"um": 1e-3, "nm": 1e-6, "m": 1e3, "cm": 10}.get(like.unit, 1)
        image.SetSpacing((spacing * to_mm).tolist())
        image.SetOrigin((affine[:-1, -1] * to_mm).tolist())
    for k, (value, name) in enumerate((names or {}).items()):
        extent = " ".join(f"0 {n - 1}" for n in image.GetSize())
        fields = {"ID": f"Segment_{value}", "Name": " ".join(name.split()), "LabelValue": value}
        for key, text in (fields | {"Layer": 0, "Extent": extent}).items():
            image.SetMetaData(f"Segment{k}_{key}", str(text))
    SimpleITK.WriteImage(image, str(path), useCompression=True)
