"""MetaImage (MHA and MHD): lines of ``Key = value``, then the voxels, in LPS and millimetres."""

import math
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..compute.core.axes import shared_axes
from ..compute.core.runtime import Array
from .axes import affine_for, in_unit, with_axes
from .detached import check_present, data_files, decoded
from .raster import INCOMPLETE, Raster
from .safety import check_size
from .supplement import KEY, supplement_of, supplemented

_TYPES = {
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}
_SYNONYMS = {
    "Position": "Offset",
    "Origin": "Offset",
    "Orientation": "TransformMatrix",
    "Rotation": "TransformMatrix",
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_MAX_VALUE_LENGTH = 250
"""ITK cannot open a file that has a very long line, so we spread ours over several."""


def _read_header(path: Path, file: BinaryIO) -> tuple[dict[str, str], list[Path]]:
    """The fields and the data files. With no data file, ``file`` is left at the voxels."""
    header: dict[str, str] = {}
    for line in file:
        key, _, value = (part.strip() for part in decoded(line).partition("="))
        if key == "ElementDataFile":
            return header, [] if value.upper() == "LOCAL" else data_files(path, value, file)
        header[_SYNONYMS.get(key, key)] = value
    raise ValueError("it has no line ElementDataFile. Check that it is a whole MetaImage file.")


def metaimage_data_files(path: Path) -> list[Path]:
    with path.open("rb") as file:
        return _read_header(path, file)[1]


def read_metaimage(path: Path) -> Raster:
    with path.open("rb") as file:
        header, files = _read_header(path, file)
        shape = [int(length) for length in reversed(header["DimSize"].split())]
        if not 2 <= len(shape) <= 4:
            raise ValueError(f"it has {len(shape)} dimensions. Save it with 2, 3 or 4.")
        spatial = "TZYX"[-len(shape) :]
        shape.append(int(header.get("ElementNumberOfChannels", 1)))
        dtype = np.dtype(_TYPES[header["ElementType"].removesuffix("_ARRAY")])
        check_size(tuple(shape), dtype.itemsize)
        check_present(files)
        parts = [part.read_bytes() for part in files] or [file.read()]
    count = math.prod(shape) // len(parts)
    data = np.concatenate([_voxels(part, header, dtype, count) for part in parts])
    raster = Raster(
        data.reshape(shape),
        spatial + "C",
        affine_for(_affine(header, len(spatial)), spatial[::-1], spatial),
        "mm",
        anatomical="Offset" in header or "TransformMatrix" in header,
    )
    supplement = "".join(header[key] for key in sorted(header) if key.startswith(KEY))
    return supplemented(raster, supplement, raster.axes if shape[-1] > 1 else spatial)


def _is_set(header: dict[str, str], key: str, default: str = "False") -> bool:
    return header.get(key, default).upper().startswith(("T", "1"))


def _voxels(content: bytes, header: dict[str, str], dtype: np.dtype, count: int) -> Array:
    """The ``count`` values in one data file."""
    size = count * dtype.itemsize
    skip = int(header.get("HeaderSize", 0))  # -1 says that the values end the file
    if not _is_set(header, "BinaryData", "True"):
        content = np.array(content.split(), float).astype(dtype).tobytes()
    elif _is_set(header, "CompressedData"):
        content = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(content[max(skip, 0) :], size)
    else:
        content = content[skip:] if skip >= 0 else content[-size:]
    if len(content) < size:
        raise ValueError(INCOMPLETE)
    if _is_set(header, "BinaryData", "True") and _is_set(header, "BinaryDataByteOrderMSB"):
        dtype = dtype.newbyteorder(">")
    return np.frombuffer(content, dtype, count)


def _affine(header: dict[str, str], ndim: int) -> Array:
    """In the order x, y, z. Each row of the header's matrix is the direction of one axis."""

    def numbers(key: str, default: Array) -> Array:
        if key not in header:
            return default
        return np.array(header[key].split()[: default.size], float).reshape(default.shape)

    spacing = numbers("ElementSpacing", numbers("ElementSize", np.ones(ndim)))
    affine = np.eye(ndim + 1)
    affine[:-1, :-1] = numbers("TransformMatrix", np.eye(ndim)).T * spacing
    affine[:-1, -1] = numbers("Offset", np.zeros(ndim))
    return affine


def write_metaimage(path: Path, raster: Raster) -> None:
    """The format has no time axis, so the frames of a 2D movie become slices."""
    stored = with_axes(in_unit(raster, "mm"), shared_axes("TZYXC", raster.axes))
    spatial = stored.axes.replace("C", "")
    channels = stored.data.shape[-1] if "C" in stored.axes else 1
    voxels = zlib.compress(stored.data.tobytes(), level=1)
    header: dict[str, object] = {
        "ObjectType": "Image",
        "NDims": len(spatial),
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": len(voxels),
    }
    if stored.affine is not None:
        affine = affine_for(stored.affine, spatial, spatial[::-1])
        spacing = np.linalg.norm(affine[:-1, :-1], axis=0)
        header["TransformMatrix"] = _joined((affine[:-1, :-1] / spacing).T)
        header["Offset"] = _joined(affine[:-1, -1])
        header["ElementSpacing"] = _joined(spacing)
    header["DimSize"] = _joined(np.array(stored.data.shape[: len(spatial)][::-1]))
    header["ElementNumberOfChannels"] = channels
    stored_axes = "TZYX"[-len(spatial) :] + ("C" if channels > 1 else "")
    # Values lose the spaces at their ends, so these are spelled as JSON's escape.
    supplement = supplement_of(raster, stored_axes).replace(" ", r"\u0020")
    for start in range(0, len(supplement), _MAX_VALUE_LENGTH):
        header[f"{KEY}_{start:08}"] = supplement[start : start + _MAX_VALUE_LENGTH]
    header["ElementType"] = _TYPE_NAMES[stored.data.dtype.str[1:]]
    header["ElementDataFile"] = "LOCAL"
    lines = "".join(f"{key} = {value}\n" for key, value in header.items())
    path.write_bytes(lines.encode() + voxels)


def _joined(numbers: Array) -> str:
    return " ".join(map(str, numbers.ravel().tolist()))
