"""PNG, JPEG and BMP, as a viewer shows them."""

from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.axes import shared_axes
from ..compute.core.runtime import Array
from .axes import long_axes, with_axes
from .raster import Raster
from .safety import check_size
from .supplement import KEY, supplement_of, supplemented

ORIENTATION = 274
"""The tag of EXIF and TIFF that says how to turn the stored pixels for display."""
TRANSPOSED = (5, 6, 7, 8)
"""The orientations that exchange rows and columns, after the flips below."""
_ROWS_REVERSED = (3, 4, 6, 7)
_COLUMNS_REVERSED = (2, 3, 7, 8)
_PNG_BIT_DEPTH = 24
"""The place of that byte in every PNG file."""


def upright(data: Array, orientation: int, y_axis: int = 0) -> Array:
    """Pixels as they are shown under an EXIF orientation. X is the axis after ``y_axis``."""
    if orientation in _ROWS_REVERSED:
        data = np.flip(data, y_axis)
    if orientation in _COLUMNS_REVERSED:
        data = np.flip(data, y_axis + 1)
    return data.swapaxes(y_axis, y_axis + 1) if orientation in TRANSPOSED else data


def read_bitmap(path: Path, as_labels: bool) -> Raster:
    """In a label image, a palette's indices are the labels."""
    from PIL import Image, ImageSequence

    with Image.open(path) as image:
        is_jpeg = image.format in ("JPEG", "MPO")  # whose further frames are previews
        count = 1 if is_jpeg else getattr(image, "n_frames", 1)
        check_size((count, *image.size), len(image.getbands()))
        orientation = image.getexif().get(ORIENTATION, 1)
        if count > 1:
            frames = [_pixels(frame, as_labels) for frame in ImageSequence.Iterator(image)]
            return Raster(upright(np.array(frames), orientation, y_axis=1))
        data = _deep_colour(path) if _has_deep_colour(path, image) else _pixels(image, as_labels)
        supplement = image.info.get(KEY, "")
    if data.shape[2:] == (2,) and data[..., 1].min() == data[..., 1].max():
        data = data[..., 0]  # grey, with an alpha channel that hides nothing
    raster = Raster(upright(data, orientation), "YXC"[: data.ndim], lossy=is_jpeg)
    return supplemented(raster, supplement, raster.axes)


def _pixels(image: Any, as_labels: bool) -> Array:
    if image.mode == "P" and as_labels:
        return _palette_labels(image)
    return np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK", "YCbCr") else image)


def _palette_labels(image: Any) -> Array:
    """A palette's indices. If just one of them is transparent, it changes places with 0."""
    indices = np.asarray(image)
    if "transparency" not in image.info:
        return indices
    transparent = np.unique(indices[np.asarray(image.convert("RGBA"))[..., 3] == 0])
    labels = np.arange(256, dtype=np.uint8)
    if len(transparent) == 1:
        labels[0] = transparent[0]
        labels[transparent[0]] = 0
    return labels[indices]


def _has_deep_colour(path: Path, image: Any) -> bool:
    """Whether this is a PNG of 16 bits in several channels, of which Pillow would keep 8."""
    with path.open("rb") as file:
        start = file.read(_PNG_BIT_DEPTH + 1)
    return image.format == "PNG" and len(image.getbands()) > 1 and start[_PNG_BIT_DEPTH] == 16


def _deep_colour(path: Path) -> Array:
    import imagecodecs

    return np.asarray(imagecodecs.png_decode(path.read_bytes()))


def write_png(path: Path, raster: Raster) -> None:
    from PIL import Image, PngImagePlugin

    axes = long_axes(raster)
    stored = with_axes(raster, shared_axes("TZYXC", axes))
    data = stored.data
    is_grey = stored.axes == "YX" and data.dtype in (np.uint8, np.uint16)
    is_colour = stored.axes == "YXC" and data.dtype == np.uint8 and data.shape[2] in (3, 4)
    if not (is_grey or is_colour):
        raise ValueError(f"{path.name} cannot hold {data.ndim}D {data.dtype} values. Use .tif.")
    text = PngImagePlugin.PngInfo()
    if supplement := supplement_of(raster, stored.axes, geometry=True):
        text.add_text(KEY, supplement)
    Image.fromarray(data).save(path, pnginfo=text)
