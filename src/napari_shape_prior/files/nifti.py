"""NIfTI. Its arrays run x, y, z, t, channels and its world is RAS; ours are reversed, and LPS."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.axes import shared_axes
from ..compute.core.runtime import Array
from .axes import affine_for, in_unit, long_axes, with_axes
from .raster import Raster
from .safety import check_size
from .supplement import PREFIX, supplement_of, supplemented

_STORED = "XYZTC"
_UNITS = {"meter": "m", "mm": "mm", "micron": "um", "unknown": "mm"}
_UNIT_NAMES = {"m": "meter", "mm": "mm", "um": "micron", "": "unknown"}
_RAS_LPS = np.diag([-1.0, -1, 1, 1])
"""Takes either world to the other."""
_ROUNDING = 1e-4
"""Affines that differ by less, in voxels, are the same. Headers store them in single precision."""


def read_nifti(path: Path) -> Raster:
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    check_size(image.shape, image.get_data_dtype().itemsize)
    data = np.asanyarray(image.dataobj)
    if data.dtype.names:  # RGB
        data = data.reshape(data.shape + (1,) * (4 - data.ndim))
        data = np.stack([data[name] for name in data.dtype.names], -1)
    header = image.header
    affine, *others = (affine_for(a, "XYZ", "TZYX") for a in _affines(header))
    raster = Raster(
        data.reshape(data.shape + (1,) * (len(_STORED) - data.ndim)).T,
        _STORED[::-1],
        affine,
        _UNITS[header.get_xyzt_units()[0]],
        anatomical=bool(header["sform_code"] or header["qform_code"]),
        header=header,
        other_affines=tuple(others),
    )
    comment = next((e.content.decode() for e in header.extensions if _is_supplement(e)), "")
    return supplemented(raster, comment.removeprefix(PREFIX), long_axes(raster))


def _is_supplement(extension: Any) -> bool:
    return bool(extension.content.startswith(PREFIX.encode()))


def _affines(header: Any) -> list[Array]:
    """From x, y, z to LPS: the sform, then a qform that differs. With neither, just the spacing."""
    forms = [header.get_sform(coded=True)[0], header.get_qform(coded=True)[0]]
    affines = [_RAS_LPS @ form for form in forms if form is not None]
    if len(affines) == 2 and _are_close(affines[0], affines[1]):
        return affines[:1]
    spacing = np.abs(header["pixdim"][1:4].astype(float))
    return affines or [np.diag([*np.where(spacing > 0, spacing, 1), 1])]


def _are_close(first: Array, second: Array) -> bool:
    voxel = np.linalg.norm(first[:-1, :-1], axis=0).min()
    return np.allclose(first, second, rtol=1e-6, atol=_ROUNDING * voxel)


def write_nifti(path: Path, raster: Raster) -> None:
    """Keep the header that the raster was read with, except for a geometry that has changed."""
    import nibabel

    is_own = isinstance(raster.header, nibabel.Nifti1Header)
    header: Any = raster.header.copy() if is_own else nibabel.Nifti1Header()
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    if is_own:
        stored = in_unit(raster, _UNITS[header.get_xyzt_units()[0]])
    else:
        stored = raster if raster.unit in _UNIT_NAMES else in_unit(raster, "mm")
        header.set_xyzt_units(_UNIT_NAMES[stored.unit])
    stored = with_axes(stored, shared_axes(_STORED, stored.axes))
    shape = header.get_data_shape()
    if stored.axes == "XYT" and shape == stored.data.shape:
        stored = replace(stored, axes="XYZ")  # a movie that came as a volume goes back as one
    _set_geometry(header, stored, is_own)

    ndim = _STORED.index(stored.axes[-1]) + 1
    if set(shape[ndim:]) == {1}:
        ndim = len(shape)
    if "C" in stored.axes or len(shape) == len(_STORED):
        header.set_intent("vector" if "C" in stored.axes else "none")
    header["cal_min"] = header["cal_max"] = 0
    header.extensions[:] = [e for e in header.extensions if not _is_supplement(e)]
    if supplement := supplement_of(raster, long_axes(stored)[::-1]):
        comment = (PREFIX + supplement).encode()
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", comment))
    data = with_axes(stored, _STORED[:ndim]).data
    nibabel.save(kind(data, None, header, dtype=data.dtype), path)


def _set_geometry(header: Any, raster: Raster, is_own: bool) -> None:
    """Make a header place the voxels where the raster has them."""
    spatial = shared_axes("XYZ", raster.axes)
    whole = _affines(header)[0]
    before = affine_for(whole, "XYZ", spatial)
    after = before if raster.affine is None else affine_for(raster.affine, raster.axes, spatial)
    if is_own and _are_close(before, after):
        return
    # A single slice keeps what its header says of the third dimension.
    change = affine_for(np.linalg.solve(before, after), spatial, "XYZ")
    affine = _RAS_LPS @ whole @ change
    header.set_sform(affine, int(header["sform_code"]) or "aligned")
    header.set_qform(affine, int(header["qform_code"]))
