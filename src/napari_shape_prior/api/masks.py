"""What the values of a mask mean. Training, starts and review all read masks through here.

A label image has 0 for its background and one whole number for each object. Masks that were saved
in another way are brought to that form, or refused with the cause.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.measure import label

from ..compute.examples import separate_objects
from ..compute.results import Object, best_overlaps
from ..compute.runtime import Array
from ..files.raster import Raster
from .images import MAX_COLOURS

_MIN_RAMP_VALUES = 3
"""A thin outer class has one value between the background and the object. Blending makes more."""
_MAX_UNEVEN_EDGES = 0.25
"""In a label image, few pixels at the background differ from the next one further in."""
_MAX_LONE_PIXELS = 0.6
"""For each change of value along a line, the pixels that differ from both their neighbours.
Noise and smooth maps come near 1; a brain with 140 structures at 2 mm stays under 0.4."""
_MIN_FOREGROUND = 64
"""With a lower value, blended pixels cannot be told from other labels or from JPEG's noise."""
_RIM = 2
"""How far, in pixels, resizing or anti-aliasing may blend the edge of a mask."""
_WINDOW = 5
"""The side, in pixels, of the windows over which a mask's deviation from two values is averaged."""
_MAX_DEVIATION = 0.01
_MAX_JPEG_DEVIATION = 0.1
"""As fractions of the foreground's value. JPEG's ringing reaches across its 8-pixel blocks."""
_SURE_BACKGROUND = 0.8
_LIKELY_BACKGROUND = 0.5
"""The shares of the image's border at which a value is, or may be, the background."""


def is_verbatim(raster: Raster) -> bool:
    """Whether the values are known to number objects, as in a result, and need no interpreting."""
    return raster.verbatim or raster.result is not None or bool(raster.names)


def label_values(raster: Raster) -> Raster:
    """A mask as an array of whole numbers, without its colours, alpha or JPEG noise."""
    values = np.asarray(raster.data)
    if has_colours(raster):
        values = _from_colours(values, raster)
        raster = replace(raster, axes=raster.axes[:-1])
    if values.dtype.kind == "f":
        whole = np.rint(values)
        if not (np.abs(values - whole) < 1e-3).all() or np.abs(whole).max() > 2**53:
            raise ValueError(
                f"There are fractions or NaNs in {raster.name}, as in a probability map or a "
                "resized mask. Labels must be whole numbers: threshold it first."
            )
        values = whole.astype(np.int64)
    if values.dtype.kind == "i" and values.min() < 0:
        raise ValueError(f"There are negative values in {raster.name}. Use 0 for the background.")
    native = np.uint8 if values.dtype == bool else values.dtype.newbyteorder("=")
    values = values.astype(native, copy=False)
    if raster.lossy and values.any():
        values = _thresholded(values, raster)
    return replace(raster, data=values)


def has_colours(raster: Raster) -> bool:
    """Whether the last axis of a mask holds grey or red, green and blue, and perhaps alpha."""
    return raster.axes.endswith("C") and raster.data.shape[-1] <= MAX_COLOURS


def _from_colours(pixels: Array, raster: Raster) -> Array:
    """One value for each pixel of a picture (..., channels) that is grey or has one colour."""
    if pixels.shape[-1] in (2, 4):
        alpha = pixels[..., -1]
        pixels = pixels[..., :-1]
        if alpha.min() < alpha.max():
            visible = pixels[alpha > 0]
            pixels = pixels * (alpha > 0)[..., None]
            # One colour on a transparent ground, or a cut-out of the image itself.
            if (visible == visible[0]).all() or _is_blended(pixels.max(-1)):
                return alpha
    values = pixels.max(-1)
    if (pixels == values[..., None]).all():
        return values
    inside = values > values.max() / 2 if raster.lossy else values > 0
    hues = pixels[inside] / values.max()
    tolerance = _MAX_JPEG_DEVIATION if raster.lossy else _MAX_DEVIATION
    if raster.lossy:
        hues = pixels[ndimage.binary_erosion(inside, iterations=_RIM)] / values.max()
    brightest = hues[hues.max(1).argmax()] if len(hues) else np.nan
    deviation = np.abs(hues - hues.max(1, keepdims=True) * brightest).max(1)
    if not len(hues) or (deviation > tolerance).mean() > _MAX_DEVIATION * raster.lossy:
        raise ValueError(
            f"{raster.name} is a colour picture, not a label image. Save the label values."
        )
    return values


def without_blending(values: Array, raster: Raster) -> Array:
    """Labels (..., y, x) whose rims were blended by resizing or anti-aliasing, cleaned of that."""
    return _thresholded(values, raster) if _is_blended(values) else values


def _is_blended(values: Array) -> bool:
    """Whether values change gradually along y and x, where labels would change in one step."""
    changes = lone = edges = uneven_edges = 0
    ramp_values: set[float] = set()
    for lines in (values, values.swapaxes(-1, -2)):
        before, pixel, after = lines[..., :-2], lines[..., 1:-1], lines[..., 2:]
        differs = pixel != before
        changes += int(np.count_nonzero(differs))
        is_edge = (pixel > 0) & ((before > 0) != (after > 0))
        edges += int(np.count_nonzero(is_edge))
        is_lone = differs & (pixel != after)
        uneven_edges += int(np.count_nonzero(is_edge & is_lone))
        before, pixel, after = before[is_lone], pixel[is_lone], after[is_lone]
        lone += int(np.count_nonzero((before > 0) | (after > 0)))
        ramp_values.update(np.unique(pixel[(before < pixel) == (pixel < after)]).tolist())
    return len(ramp_values) >= _MIN_RAMP_VALUES and (
        uneven_edges > _MAX_UNEVEN_EDGES * edges or lone > _MAX_LONE_PIXELS * changes
    )


def _thresholded(values: Array, raster: Raster) -> Array:
    """The two-valued mask that blended values (..., y, x) came from. Any other is refused."""
    top = values.max()
    clean = np.where(values > top / 2, top, 0).astype(values.dtype)
    plane = (1,) * (values.ndim - 2)
    # A resized volume is blended across its slices too.
    rim = ndimage.maximum_filter(clean, 2 * _RIM + 1) != ndimage.minimum_filter(clean, 2 * _RIM + 1)
    deviation = np.where(rim, 0, np.abs(values.astype(np.float32) - clean))
    worst = ndimage.uniform_filter(deviation, (*plane, _WINDOW, _WINDOW)).max()
    limit = _MAX_JPEG_DEVIATION if raster.lossy else _MAX_DEVIATION
    if top >= _MIN_FOREGROUND and worst <= limit * top:
        return clean
    if raster.lossy:
        raise ValueError(
            f"{raster.name} is a JPEG, whose compression has changed the label values. "
            "Save the labels again from their source, as PNG or TIFF."
        )
    raise ValueError(
        f"The values of {raster.name} change gradually, so they are no labels. If it is a "
        "probability map, threshold it. If labels were resized or smoothed, resize them again "
        "with nearest-neighbour interpolation."
    )


def without_background_class(values: Array, name: str) -> Array:
    """Labels (..., y, x) with 0 for the background, where the file had another value for it.

    The background is what lies along the border and surrounds the rest. Where nothing does, and no
    pixel is 0, the objects are confluent.
    """
    border = _border(values)
    candidates, counts = np.unique(border, return_counts=True)
    value = candidates[counts.argmax()]
    has_zeros = not values.all()
    if value == 0 or values.min() == values.max():
        return values
    region = values == value
    if has_zeros:
        if _is_inverted(region, values == 0):
            raise ValueError(
                f"{name} seems inverted: the value {value} surrounds regions of 0. Save it with 0 "
                "for the background. If the value is an object, erase its pixels on the border."
            )
        return values
    if counts.max() >= _SURE_BACKGROUND * len(border):
        return np.where(region, 0, values)
    if _enclosed_by(region).any() or label(values).max() > 2 * len(np.unique(values)):
        raise ValueError(
            f"{name} has no pixel of value 0, and seems to give the background a class of its "
            "own, as ilastik's Simple Segmentation does. Set that class to 0."
        )
    return values


def _border(values: Array) -> Array:
    """The first and last rows and columns. Objects often reach through all slices and frames."""
    return np.concatenate([values[..., [0, -1], :].ravel(), values[..., [0, -1]].ravel()])


def _enclosed_by(region: Array) -> Array:
    """The pixels that a region (..., y, x) cuts off from the border, in their own plane."""
    within_plane = ndimage.generate_binary_structure(2, 1)
    return ndimage.binary_fill_holes(region, within_plane, axes=(-2, -1)) & ~region


def _is_inverted(region: Array, zeros: Array) -> bool:
    """Whether one piece of a region is the background, and the zeros are the objects."""
    if _border(region).mean() < _LIKELY_BACKGROUND:
        return False
    # Confluent cells with lines between them cover the border too, but in many pieces.
    pieces = _border(ndimage.label(region)[0])
    share = np.bincount(pieces)[1:].max() / len(pieces)
    if share >= _SURE_BACKGROUND:
        return True
    enclosed = np.count_nonzero(_enclosed_by(region) & zeros)
    return bool(share >= _LIKELY_BACKGROUND and enclosed > np.count_nonzero(zeros) / 4)


def holds_one_mask_each(planes: Array, raster: Raster, are_channels: bool) -> bool:
    """Whether the planes of labels (planes, ...) are one mask for each object, or label images.

    ``are_channels`` says that the planes match the image's channels, as in a Labels layer that
    napari made for it.
    """
    filled = [plane for plane in planes if plane.any()]
    is_repeated = len(filled) > 1 and all(np.array_equal(filled[0], plane) for plane in filled[1:])
    if len(planes) == 1 or (is_repeated and not raster.names):
        return False
    values = [np.unique(plane[plane > 0]) for plane in filled]
    are_masks = all(len(own) == 1 for own in values)
    if are_channels and not raster.names:
        return are_masks and len(filled) > 1 and len(np.unique(values)) == 1
    if not are_masks:
        raise ValueError(
            f"{raster.name} has an axis that the image lacks, and its planes hold several labels "
            "each. Give one plane, or one mask for each object, or name the image's axes."
        )
    return True


def as_separate_objects(objects: list[Object]) -> list[Object]:
    """The connected parts, numbered from 1, of a mask in which one value marks several objects.

    In a time-lapse, a part has the number of the one that it overlaps most in the frame before.
    """
    if len({item.label for item in objects}) != 1:
        return objects
    frames = [separate_objects(item) for item in objects]
    if max(map(len, frames)) == 1:
        return objects
    found: list[Object] = []
    before: list[Object] = []
    count = 0
    for parts in frames:
        earlier = best_overlaps(before, parts)
        for index, part in enumerate(parts):
            if index not in earlier:
                count += 1
            number = before[earlier[index]].label if index in earlier else count
            parts[index] = replace(part, label=number)
        found += parts
        before = parts
    return found
