"""Objects of an unusual look, which the network takes for occluders.

An occluder matters only where it lies over an object. A hidden patch that touches no visible object
is therefore offered as an object itself, and the boundary classifier then judges it like any other.
"""

import numpy as np
from scipy import ndimage

from ..core.grid import pad_box
from ..core.results import objects_in
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from .flows import flows_of
from .prediction import Prediction

_MIN_AREA = 100
"""In network pixels: a fifth of a typical instance. Smaller patches are dust."""
_RING = 2
"""In pixels: the two maps may differ by so much about where a patch ends."""
_MIN_VISIBLE = 0.3
"""Of that least area. With less of an object beside a patch, there is nothing to complete."""
_INTENSITIES = (-0.6, 1.6)
"""Where the typical range is from 0 to 1. A patch whose mean lies beyond is debris."""
_MAX_CONSTANT = 0.5
"""A patch with more of its pixels at exactly one value was drawn on the image, like a scale bar."""
_UNSURE = 0.85
"""Under this visibility a pixel belongs to a patch."""
_LOGIT = 4.0
"""Inside such an object. It is half the most, so that the boundary classifier can overrule it."""


def offer_unusual_objects(prediction: Prediction, channels: Array, step: float) -> None:
    """Change the maps of instances in place. ``step`` is the length of a network pixel.

    ``channels`` (channels, *shape) are the normalised intensities on the prediction's grid.
    """
    visibility, flows, grid = prediction.visibility, prediction.flows, prediction.grid
    assert visibility is not None and flows is not None
    min_pixels = (_MIN_AREA**0.5 * step / grid.step).prod()
    for patch in objects_in(ndimage.label(visibility < _UNSURE)[0]):
        if patch.mask.sum() < min_pixels:
            continue
        box = pad_box(patch.box, _RING + _MIN_AREA**0.5 * step / grid.step, grid.shape)
        mask = patch.within(box)
        wide = ndimage.binary_dilation(mask, iterations=_RING)
        parts = ndimage.label((prediction.inside[0][box] > 0) & ~wide)[0]
        beside = (parts > 0) & np.isin(parts, parts[ndimage.binary_dilation(wide)])
        values = channels[:, *box][:, mask]
        is_debris = values.mean(1).min() < _INTENSITIES[0] or values.mean(1).max() > _INTENSITIES[1]
        is_debris |= (values == np.median(values, 1)[:, None]).all(0).mean() > _MAX_CONSTANT
        if is_debris or beside.sum() >= _MIN_VISIBLE * min_pixels:
            continue
        hidden = 1 - visibility[box]
        logits = _LOGIT * np.clip(2 * hidden / np.median(hidden[mask]) - 1, -1, 1)
        logits = np.maximum(logits, prediction.inside[0][box])[wide]
        prediction.inside[0][box][wide] = prediction.core[0][box][wide] = logits
        visibility[box][wide] = 1
        positions = grid.part(box).positions()[mask] - grid.origin
        flows[:, *box][:, mask] = flows_of(SignedDistance.of(patch, grid.step), positions).T
