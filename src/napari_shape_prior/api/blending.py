"""Tell labels from values that resizing, smoothing or JPEG has blended, and undo that if possible.

Arrays are (..., y, x), with whole numbers from 0.
"""

import numpy as np
from scipy import ndimage
from skimage.measure import label

from ..compute.core.runtime import Array

RIM = 2
"""How far, in pixels, resizing or anti-aliasing may blend the edge of a mask."""
MAX_DEVIATION = 0.01
MAX_JPEG_DEVIATION = 0.1
"""How far a mask may be off its two values beyond the rim, as fractions of the foreground's.
JPEG's ringing reaches across its blocks of 8 pixels."""
MAX_REGIONS_PER_VALUE = 3
"""With more connected regions for each value, the values do not number objects."""
_WINDOW = 5
"""The side, in pixels, of the windows over which the deviation is averaged."""
_MIN_FOREGROUND = 64
"""With a lower value, blended pixels cannot be told from other labels or from JPEG's noise."""
_MOSTLY_THIN = 0.6
"""A thin pixel differs from both its neighbours along a line. In noise and smooth maps, nearly each
change of value is at one; in a brain with 140 structures in 8 mm pixels, fewer than half are."""
_RARELY_THIN = 0.1
"""Below this share, thin pixels are only the tips of objects."""
_MOSTLY_BETWEEN = 0.75
"""The share of thin pixels whose value lies between their neighbours'. By chance, a third do."""
_SINGLE_VALUE = 0.9
"""A rim with this share of one value is a class of its own, such as a membrane."""
_FRAGMENT_PIXELS = 3
"""Blending leaves most regions this small."""
_COATED_SHARE = 0.25
_MIN_COATED_PIXELS = 20
"""Interpolation puts a thin pixel of a lower class on at least this share of a class's outline.
Where objects merely meet, a few pixels lie like that by chance."""


def commonest(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def is_blended(values: Array) -> bool:
    """Whether values change gradually along y and x, where labels would change in one step."""
    before, pixel, after = _around_changes(values)
    distinct = np.unique(pixel[pixel > 0])
    is_thin = (pixel != before) & (pixel != after) & ((before > 0) | (after > 0))
    if len(distinct) < 2 or not is_thin.any():
        return False
    if _has_thin_rim(values, distinct, pixel[is_thin]):
        return True
    is_between = is_thin & ((before < pixel) == (pixel < after))
    if _has_coated_class(values, np.array([before, pixel, after]), is_between):
        return True
    if len(distinct) == 2:  # an object and its outline
        return False
    thin_share = is_thin.sum() / (pixel != before).sum()
    if thin_share > _MOSTLY_THIN:
        return True
    counts = np.unique(pixel[is_between], return_counts=True)[1]
    is_interpolated = (
        thin_share > _RARELY_THIN
        and counts.sum() > _MOSTLY_BETWEEN * is_thin.sum()
        and counts.max() < _SINGLE_VALUE * counts.sum()
    )
    return bool(is_interpolated or _has_ringing(distinct)) and _is_fragmented(values, distinct)


def _around_changes(values: Array) -> Array:
    """The runs (3, n) of three pixels along y or x that do not have a single value."""
    runs = []
    for axis in (-2, -1):
        lines = np.moveaxis(values, axis, 0)
        before, pixel, after = lines[:-2], lines[1:-1], lines[2:]
        changes = (pixel != before) | (pixel != after)
        runs.append([before[changes], pixel[changes], after[changes]])
    return np.concatenate(runs, axis=1)


def _has_thin_rim(values: Array, distinct: Array, thin: Array) -> bool:
    """Whether all values below the highest are thin, and they are no small label numbers."""
    top = distinct[-1]
    if top < _MIN_FOREGROUND or distinct[-2] < MAX_JPEG_DEVIATION * top:
        return False
    thin_count = np.count_nonzero((thin > 0) & (thin < top))
    return bool(thin_count > _MOSTLY_THIN * np.count_nonzero((values > 0) & (values < top)))


def _has_coated_class(values: Array, runs: Array, is_between: Array) -> bool:
    """Whether a class has a thin coat of a lower one, as 1 is put between 0 and 2 by interpolation.

    A membrane or a layer is thin all over, whereas such a coat has the value of a solid object.
    """
    before, pixel, after = runs
    higher = np.maximum(before, after)[is_between]
    for coated, count in zip(*np.unique(higher, return_counts=True)):
        if count < _MIN_COATED_PIXELS:
            continue
        is_outline = pixel == coated
        outline = (is_outline & (before < pixel)).sum() + (is_outline & (after < pixel)).sum()
        coat = pixel[is_between][higher == coated]
        if count > _COATED_SHARE * outline and _is_solid(values == commonest(coat)):
            return True
    return False


def _is_solid(mask: Array) -> bool:
    """Whether most of a mask is thicker than two rims."""
    solid = ndimage.grey_opening(mask, 2 * RIM + 1, axes=(-2, -1))
    return bool(solid.sum() > mask.sum() / 2)


def _has_ringing(distinct: Array) -> bool:
    """A mask that was once a JPEG has values just off 0 and just off its highest, and no others."""
    top = distinct[-1]
    margin = MAX_JPEG_DEVIATION * top
    is_near_either = np.minimum(distinct, top - distinct) < margin
    return bool(top >= _MIN_FOREGROUND and distinct[-2] > top - margin and is_near_either.all())


def _is_fragmented(values: Array, distinct: Array) -> bool:
    sizes = np.bincount(label(values).ravel())[1:]
    is_scattered = len(sizes) > MAX_REGIONS_PER_VALUE * len(distinct)
    return bool(is_scattered or np.median(sizes) <= _FRAGMENT_PIXELS)


def thresholded(values: Array, name: str, is_jpeg: bool) -> Array:
    """The two-valued mask that blended values came from. Any other origin is refused."""
    top = commonest(values[values > values.max() / 2])
    clean = np.where(values > top / 2, top, 0).astype(values.dtype)
    # The rim reaches along every axis, as a resized volume is blended across its slices too.
    rim = ndimage.morphological_gradient(clean, 2 * RIM + 1) > 0
    deviation = np.abs(values.astype(np.float32) - clean) / top
    worst = ndimage.uniform_filter(np.where(rim, 0, deviation), _WINDOW, axes=(-2, -1)).max()
    limit = MAX_JPEG_DEVIATION if is_jpeg else MAX_DEVIATION
    # In noise, every pixel is on a rim. The median tells that from a mask.
    if top >= _MIN_FOREGROUND and max(worst, np.median(deviation)) <= limit:
        return clean
    if is_jpeg:
        raise ValueError(
            f"{name} is a JPEG, whose compression has changed the label values. "
            "Save the labels again from their source, as PNG or TIFF."
        )
    raise ValueError(
        f"The values of {name} change gradually, so they are no labels. If it is a probability "
        "map, threshold it. If labels were resized or smoothed, resize them again with "
        "nearest-neighbour interpolation."
    )
