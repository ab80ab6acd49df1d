"""Proposals: the objects that the predicted maps show by themselves, with no shape in mind."""

import numpy as np
from scipy import ndimage
from scipy.special import expit
from skimage.segmentation import watershed

from ..appearance.prediction import Prediction
from ..core.filters import blur
from ..core.grid import Grid
from ..core.interpolation import as_triples
from ..core.results import Object, objects_in
from ..core.runtime import Array, kernel
from ..shapes.distance import SignedDistance
from .model import ObjectClass

_FLOW_STEPS = 60
_FLOW_STEP = 1.0
"""In core margins. In all its steps, a pixel can travel half the length of a very thin object."""
_SINK_WIDTH = 0.8
"""In core margins. Pixels that come to rest this close together belong to one object."""
MIN_CORE = 0.15
"""Of the least volume of an object."""
_COMPACTNESS = 0.1
_USUAL_CERTAINTY, _MAX_CERTAINTY = 0.62, 1.15
"""Nearly all true objects of five public sets reach the first. The second bounds the ratio."""


def propose(
    prediction: Prediction, index: int, object_class: ObjectClass, clicks: Array
) -> list[Object]:
    """Disjoint objects of the class with an ``index``, in pixels of the prediction's grid.

    Very small ones are debris, unless they hold one of the pixels ``clicks`` (n, ndim).
    """
    grid, margin = prediction.grid, object_class.core_margin
    inside, pixel = prediction.inside[index] > 0, grid.step.prod()
    if object_class.is_structure:
        labels = ndimage.label(inside, np.ones((3,) * inside.ndim))[0]
    elif prediction.flows is not None:
        labels = follow_flows(prediction.flows, inside, grid.step, margin)
    else:
        cores = ndimage.label(prediction.core[index] > 0)[0]
        cores = without_small(cores, MIN_CORE * object_class.min_volume / pixel, clicks)
        labels = flood(prediction.inside[index], prediction.core[index], cores, margin / grid.step)
    return objects_in(without_small(labels, object_class.min_volume / pixel, clicks))


def certainty_of(region: Object, prediction: Prediction) -> float:
    """How sure the network is that a region is one object, where 1 is usual. It is 1 with no flows.

    Where the network hesitates between directions, their mean is a short flow.
    """
    if prediction.flows is None or prediction.visibility is None:
        return 1.0
    inside = expit(prediction.inside[0][region.box][region.mask])
    lengths = np.linalg.norm(prediction.flows[:, *region.box][:, region.mask], axis=0)
    visible = prediction.visibility[region.box][region.mask] + 1e-6
    certainty = np.average(inside * lengths, weights=visible)
    return float(min(certainty / _USUAL_CERTAINTY, _MAX_CERTAINTY))


def follow_flows(flows: Array, inside: Array, step: Array, core_margin: float) -> Array:
    """Labels for the pixels of a mask, by where the flows (ndim, *shape) carry them."""
    ndim = inside.ndim
    ends = as_triples(np.argwhere(inside))
    volume = np.zeros((*(1,) * (3 - ndim), *inside.shape, 3), np.float32)
    volume[..., 3 - ndim :] = np.moveaxis(flows, 0, -1)
    length = max(core_margin * _FLOW_STEP, step.min())
    _advect(volume, ends, as_triples(length / step))
    pixels = tuple((ends[:, 3 - ndim :] + 0.5).astype(int).T)
    sinks = np.zeros(inside.shape, bool)
    sinks[pixels] = True
    width = np.maximum(np.round(_SINK_WIDTH * core_margin / step), 1).astype(int)
    joined = ndimage.label(ndimage.maximum_filter(sinks, width), np.ones((3,) * ndim))[0]
    labels = np.zeros(inside.shape, np.int32)
    labels[inside] = joined[pixels]
    return labels


@kernel
def _advect(flows: Array, points: Array, pixels_per_step: Array) -> None:
    """Move ``points`` (n, 3) in place, by Euler steps along the nearest pixel's flow."""
    for _ in range(_FLOW_STEPS):
        for i in range(len(points)):
            z, y, x = int(points[i, 0] + 0.5), int(points[i, 1] + 0.5), int(points[i, 2] + 0.5)
            for axis in range(3):
                moved = points[i, axis] + flows[z, y, x, axis] * pixels_per_step[axis]
                points[i, axis] = min(max(moved, 0), flows.shape[axis] - 1)


def flood(inside: Array, core: Array, markers: Array, margin: Array) -> Array:
    """A watershed from markers over positive ``inside`` logits, meeting where cores are weakest.

    ``margin`` is the core margin in pixels along each axis.
    """
    region = (inside > 0) | (markers > 0)
    rest = region & (markers == 0)
    # Only the markers' own borders take part, which spares the watershed most of its work.
    active = rest | (region & ndimage.binary_dilation(rest))
    height = (np.tanh(inside / 2) + np.tanh(core / 2)) / 2
    height += 2 * blur(height, margin)  # necks between cores become valleys too
    spread = watershed(-height, markers * active, mask=active, compactness=_COMPACTNESS)
    return np.where(active, spread, markers)


def split_at(
    item: Object, pixels: Array, prediction: Prediction, index: int, core_margin: float
) -> list[Object]:
    """Divide a proposal among some pixels (n, ndim) in it. Part k has the label k + 1."""
    low, margin = [span.start for span in item.box], core_margin / prediction.grid.step
    markers = np.zeros(item.mask.shape, np.int32)
    markers[tuple(np.clip(pixels - low, 0, np.array(markers.shape) - 1).T)] = (
        np.arange(len(pixels)) + 1
    )
    wide = ndimage.maximum_filter(markers, 2 * np.round(margin / 2).astype(int) + 1) * item.mask
    inside = np.where(item.mask, np.maximum(prediction.inside[index][item.box], 1e-3), -1)
    core = prediction.core[index][item.box]
    labels = flood(inside, core, np.where(markers > 0, markers, wide), margin)
    return [part.moved(np.array(low)) for part in objects_in(labels)]


def without_small(labels: Array, min_pixels: float, clicks: Array) -> Array:
    """The labels that have at least so many pixels or hold a click, numbered from 1."""
    large = np.bincount(labels.ravel()) >= min_pixels
    large[labels[tuple(clicks.T)]] = True
    large[0] = False
    return (np.cumsum(large, dtype=np.int32) * large).take(labels)


def shape_on(grid: Grid, item: Object) -> SignedDistance:
    """The shape of an object whose box is in the pixels of a grid."""
    shape = SignedDistance.of(item, grid.step)
    moved = Grid(shape.grid.origin + grid.origin, shape.grid.step, shape.phi.shape)
    return SignedDistance(shape.phi, moved)
