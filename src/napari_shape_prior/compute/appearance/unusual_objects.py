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
"""In pixels: how far around a patch a visible object is looked for."""
_MAX_TOUCHING = 0.03
"""The share of that ring which may be inside, since the outlines of both maps differ a little."""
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
        box = pad_box(patch.box, _RING, grid.shape)
        mask = patch.within(box)
        wide = ndimage.binary_dilation(mask, iterations=_RING)
        touching = prediction.inside[0][box][wide & ~mask] > 0
        values = channels[:, *box][:, mask]
        is_debris = values.mean(1).min() < _INTENSITIES[0] or values.mean(1).max() > _INTENSITIES[1]
        is_debris |= (values == np.median(values, 1)[:, None]).all(0).mean() > _MAX_CONSTANT
        if is_debris or touching.sum() >= _MAX_TOUCHING * touching.size:
            continue
        hidden = 1 - visibility[box]
        logits = _LOGIT * np.clip(2 * hidden / np.median(hidden[mask]) - 1, -1, 1)
        logits = np.maximum(logits, prediction.inside[0][box])[wide]
        prediction.inside[0][box][wide] = prediction.core[0][box][wide] = logits
        visibility[box][wide] = 1
        positions = grid.part(box).positions()[mask] - grid.origin
        flows[:, *box][:, mask] = flows_of(SignedDistance.of(patch, grid.step), positions).T
