"""Read plain TIFF, ImageJ's hyperstacks and OME-TIFF."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from ..compute.core.runtime import Array
from .axes import scaling
from .bitmaps import ORIENTATION, TRANSPOSED, upright
from .raster import INCOMPLETE, Raster
from .safety import check_size
from .supplement import PREFIX, supplemented
from .tiff_calibration import calibration_of

_LAZY_BYTES = 256 << 20
"""A larger image is mapped into memory, if it is not compressed."""
_DESCRIBING_TAGS = {270, 305}
"""ImageDescription and Software, whose values may be the last thing in a file."""
_PLAIN = ("generic", "uniform", "shaped")
"""tifffile's kinds of series that are not from ImageJ, OME or an instrument."""
_LOSSY = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)


def _opened(path: Path) -> tifffile.TiffFile:
    """Micro-Manager's files are read as the OME-TIFF that they are, a series for each position."""
    return tifffile.TiffFile(path, is_mmstack=False)


def _images(file: tifffile.TiffFile) -> list[int]:
    """The indices of the series that are this file's images.

    Thumbnails are not. Nor are series that begin in another file of an OME set, if this one has
    any of its own.
    """
    if _is_stack_of_series(file):
        return [0]
    whole = [k for k, series in enumerate(file.series) if not series.keyframe.is_reduced] or [0]
    return [k for k in whole if _first_file(file.series[k]) == Path(file.filehandle.path)] or whole


def _is_stack_of_series(file: tifffile.TiffFile) -> bool:
    """Whether the file is one stack whose pages were written one by one."""
    shapes = {series.shape for series in file.series}
    return len(file.series) > 1 and len(shapes) == 1 and file.series[0].kind != "ome"


def _files(series: Any) -> list[Path]:
    pages = series.pages if series.is_multifile else [series.keyframe]
    return [Path(page.parent.filehandle.path) for page in pages if page is not None]


def _first_file(series: Any) -> Path:
    return _files(series)[0]


def tiff_series_names(path: Path) -> list[str]:
    """The name of each image in a file, or "" for one that has none."""
    with _opened(path) as file:
        return [file.series[k].name for k in _images(file)]


def tiff_files(path: Path) -> list[Path]:
    """The files that hold the pages of a file's images, in the order of the pages."""
    with _opened(path) as file:
        return list(dict.fromkeys(p for k in _images(file) for p in _files(file.series[k])))


def read_tiff(path: Path, number: int = 0, as_labels: bool = False) -> Raster:
    """One image of a file, counted from 0."""
    with _opened(path) as file:
        index = _images(file)[number]
        series = file.series[index]
        _check_whole(file, series)
        if _is_stack_of_series(file):
            check_size((len(file.series), *series.shape), series.dtype.itemsize)
            data = np.array([one.asarray() for one in file.series])
            axes = "Q" + series.axes
        elif series.nbytes > _LAZY_BYTES and series.dataoffset is not None:
            data = tifffile.memmap(path, series=index, mode="r")
            axes = series.axes
        else:
            check_size(series.shape, series.dtype.itemsize)
            data = series.asarray()
            axes = series.axes
        orientation = 1
        if series.kind in _PLAIN:
            data, axes = _as_shown(data, axes, series, as_labels)
            if "YX" in axes:
                orientation = series.keyframe.tags.valueof(ORIENTATION, 1)
                data = upright(data, orientation, axes.index("YX"))
        # Colour goes last in labels, and where no letter will be left to say which axis it is.
        is_planar = axes.endswith("SYX") and series.kind != "shaped"
        if is_planar and (as_labels or not set(axes) <= set("TZSYX")):
            data = np.moveaxis(data, -3, -1)
            axes = axes[:-3] + "YXS"
        raster = _described(file, index, data, axes, orientation in TRANSPOSED)
    return replace(raster, notes=()) if as_labels else raster


def tiff_geometry(path: Path) -> Raster:
    """A file's first image as it is stored, with blank data in place of its pixels."""
    with _opened(path) as file:
        index = _images(file)[0]
        series = file.series[index]
        return _described(file, index, np.broadcast_to(np.uint8(0), series.shape), series.axes)


def _check_whole(file: tifffile.TiffFile, series: Any) -> None:
    """Refuse a truncated file, of which tifffile would read the pages that are left."""
    tiff = file.tiff

    def number_at(offset: int, layout: str) -> int | None:
        file.filehandle.seek(offset)
        content = file.filehandle.read(struct.calcsize(layout))
        return (
            struct.unpack(layout, content)[0] if len(content) == struct.calcsize(layout) else None
        )

    start = file.pages.first.offset
    count = number_at(start, tiff.tagnoformat) or 0
    places = [start + tiff.tagnosize + k * tiff.tagsize for k in range(count)]
    stated = {number_at(place, tiff.byteorder + "H") for place in places}
    lost = stated - {tag.code for tag in file.pages.first.tags}
    has_last_page = number_at(file.pages.next_page_offset or 0, tiff.offsetformat) == 0
    imagej_pages = (file.imagej_metadata or {}).get("images", 1)
    has_imagej_stack = series.kind not in _PLAIN or len(file.pages) >= imagej_pages
    if lost & _DESCRIBING_TAGS or not has_last_page or not has_imagej_stack:
        raise ValueError(INCOMPLETE)
    for page in [series.keyframe] if series.dataoffset is not None else series.pages:
        if page is None:
            raise ValueError(
                "some of its planes are missing. Copy it again, with any other files of its set."
            )
        ends = [offset + size for offset, size in zip(page.dataoffsets, page.databytecounts)]
        if max(ends) > page.parent.filehandle.size:
            raise ValueError(INCOMPLETE)


def _as_shown(data: Array, axes: str, series: Any, as_labels: bool) -> tuple[Array, str]:
    """Apply WhiteIsZero and a palette. In ImageJ's and OME's files these are only for display."""
    page = series.keyframe
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if data.dtype.kind == "u":
            data = (2**page.bitspersample - 1) - data
        elif data.dtype == bool and series.kind != "shaped":  # tifffile marks all its masks so
            data = ~data
    elif page.photometric == PHOTOMETRIC.PALETTE and not as_labels and page.colormap is not None:
        colours = page.colormap.T
        is_ramp = (np.diff(colours.sum(1, dtype=int)) > 0).all()  # which only tints intensities
        if not is_ramp:
            colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
            return colours[data.astype(np.uint16)], axes + "S"
    return data, axes


def _described(
    file: tifffile.TiffFile, index: int, data: Array, axes: str, transposed: bool = False
) -> Raster:
    """Data with the axes and geometry of their series. ``axes`` are in tifffile's letters."""
    series = file.series[index]
    stack = axes.replace("S", "")
    # By default tifffile stores any stack of three or four planes as planar colour.
    is_guess = series.kind == "shaped" and "axes" not in (file.shaped_metadata or [{}])[0]
    if (is_guess and axes == "SYX") or not set(stack) <= set("TCZYX") or {"C", "S"} <= set(axes):
        stack = "ZYX"
        axes = ""
    raster = Raster(data, axes.replace("S", "C"), lossy=series.keyframe.compression in _LOSSY)
    spacing, unit = calibration_of(file, index)
    if spacing:
        if transposed:
            spacing |= {"X": spacing.get("Y", spacing["X"]), "Y": spacing["X"]}
        raster = replace(raster, affine=scaling(stack, spacing), unit=unit)
    if spacing and "Z" in stack and "Z" not in spacing:
        note = (
            f"{file.filename} states no distance between slices, so a volume's are taken to be one "
            "pixel apart. If they are not, give the spacing."
        )
        raster = replace(raster, notes=(note,))
    supplement = series.keyframe.software.partition(PREFIX)[2]
    return supplemented(raster, supplement, raster.axes)
