"""What the values of a mask mean. Training, starts and review all read masks through here.

A label image has 0 for its background and one whole number for each object. Masks that were saved
in another way are brought to that form, or refused with the cause.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.measure import label

from ..compute.core.examples import main_parts, separate_objects
from ..compute.core.results import Object, best_overlaps, objects_in
from ..compute.core.runtime import Array
from ..files.raster import Raster
from .blending import (
    MAX_DEVIATION,
    MAX_JPEG_DEVIATION,
    MAX_REGIONS_PER_VALUE,
    RIM,
    commonest,
    is_blended,
    thresholded,
)
from .images import MAX_COLOURS

_MAX_OFF_COLOUR = 0.01
"""The share of a JPEG mask's pixels whose colour the compression may have changed."""
_SURE_BACKGROUND = 0.8
_LIKELY_BACKGROUND = 0.5
"""The shares of the image's border at which a value is, or may be, the background."""
_MIN_ENCLOSED_ZEROS = 0.25
"""In an inverted mask, at least this share of the objects' pixels is away from the border."""
_MIN_BACKGROUND_AREA = 0.3
"""A background leaves at least this share of the image, where a net of membranes has less."""
_MANY_HOLES = 3
"""A ring has one hole, and a chest without its lungs has two."""
_MIN_INNER_OUTLINE = 1.5
"""The pixel edges of an outline for each one on the border: 1 for a corner, 2 for half a disc."""


def is_ours(raster: Raster) -> bool:
    """Whether labels are a result, as a layer or a file, so that each value is one object."""
    return raster.verbatim or raster.result is not None


def is_verbatim(raster: Raster) -> bool:
    """Whether the values of labels need no interpreting: they are ours, or named segments."""
    return is_ours(raster) or bool(raster.names)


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
        values = thresholded(values, raster.name, raster.lossy)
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
            if (visible == visible[0]).all() or is_blended(pixels.max(-1)):
                return alpha
    values = pixels.max(-1)
    if (pixels == values[..., None]).all():
        return values
    inside = values > 0
    tolerance, allowed_share = MAX_DEVIATION, 0.0
    if raster.lossy:  # JPEG smears colours across edges, and rings beside them
        inside = ndimage.binary_erosion(values > values.max() / 2, iterations=RIM)
        tolerance, allowed_share = MAX_JPEG_DEVIATION, _MAX_OFF_COLOUR
    hues = pixels[inside] / values.max()
    # With a single colour, each pixel is that colour times its own brightness.
    total = hues.sum(0)
    colour = total / total.max() if len(hues) else total
    is_off_colour = np.abs(hues - hues.max(1, keepdims=True) * colour).max(1) > tolerance
    if is_off_colour.sum() > allowed_share * len(hues):
        raise ValueError(
            f"{raster.name} is a colour picture, not a label image. Save the label values."
        )
    return values


def without_blending(values: Array, raster: Raster) -> Array:
    """Labels (..., y, x) whose rims were blended by resizing or anti-aliasing, cleaned of that."""
    return thresholded(values, raster.name, raster.lossy) if is_blended(values) else values


def without_background_class(values: Array, name: str) -> Array:
    """Labels (..., y, x) with 0 for the background, where the file had another value for it.

    The background is what lies along the border and surrounds the rest. Where nothing does, and no
    pixel is 0, the objects are confluent.
    """
    border = _border(values)
    if not border.any() or values.min() == values.max():
        return values
    value = commonest(border[border > 0])
    region = values == value
    # Confluent cells with lines between them cover the border too, but in many pieces.
    parts = ndimage.label(region)[0]
    on_border = np.bincount(_border(parts))[1:]
    share = on_border.max() / len(border)
    if not values.all():
        if _surrounds_objects(parts == 1 + on_border.argmax(), values == 0, share):
            raise ValueError(
                f"{name} seems inverted: the value {value} surrounds regions of 0. Save it with 0 "
                "for the background. If the value is an object, erase its pixels on the image's "
                "border."
            )
        return values
    if share >= _SURE_BACKGROUND:
        return np.where(region, 0, values)
    are_classes = label(values).max() > MAX_REGIONS_PER_VALUE * len(np.unique(values))
    if are_classes or (share >= _LIKELY_BACKGROUND and _enclosed_by(region).any()):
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


def _surrounds_objects(region: Array, zeros: Array, border_share: float) -> bool:
    """Whether a region is the background of objects of 0, rather than one large object.

    Such objects are its holes, or reach into it from the border. The less of the border the
    region covers, the more signs of them are needed.
    """
    is_large = region.mean() >= _MIN_BACKGROUND_AREA
    if border_share < _LIKELY_BACKGROUND and not is_large:
        return False
    holes = _enclosed_by(region) & zeros
    has_holes = holes.sum() > _MIN_ENCLOSED_ZEROS * zeros.sum()
    has_cut_objects = _reaches_inwards(zeros & ~holes)
    if border_share >= _SURE_BACKGROUND:
        return bool(has_holes or has_cut_objects)
    if not has_holes:
        return False
    if border_share >= _LIKELY_BACKGROUND and has_cut_objects:
        return True
    return bool(is_large) and len(main_parts(objects_in(holes.view(np.uint8))[0])) >= _MANY_HOLES


def _reaches_inwards(mask: Array) -> bool:
    """Whether a mask at the border is like cut objects, not like the corners beside a large one."""
    inner_outline = np.diff(mask, axis=-2).sum() + np.diff(mask, axis=-1).sum()
    return bool(inner_outline > _MIN_INNER_OUTLINE * _border(mask).sum())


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
