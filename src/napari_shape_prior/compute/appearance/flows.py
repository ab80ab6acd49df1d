"""The flows of a shape, which tell the pixels of touching objects apart."""

import numpy as np
import skfmm

from ..core.interpolation import sample, unit_vectors
from ..core.runtime import Array
from ..shapes.distance import SignedDistance

_OUTSIDE_SPEED = 0.2
"""Of the front that defines the flows. Inside, it gains up to 1 towards the object's middle."""


def flows_of(shape: SignedDistance, positions: Array) -> Array:
    """Unit vectors at positions (n, ndim), along the quickest way to the shape's middle.

    As in Cellpose (Stringer et al., 2021), all pixels of an object flow to one point, whatever its
    form. Travel is fastest far from the boundary, so the flows of touching objects point apart.
    """
    depth = np.maximum(-shape.phi, 0) / shape.inradius
    deep = np.argwhere(depth >= 0.5)
    middle = deep[((shape.grid.positions(deep) - shape.centre) ** 2).sum(1).argmin()]
    source = np.ones(depth.shape)
    source[tuple(middle)] = -1
    speed = np.ascontiguousarray(_OUTSIDE_SPEED + np.sqrt(depth), float)
    time = np.asarray(skfmm.travel_time(source, speed, dx=shape.grid.step, order=1))
    indices = shape.grid.indices(positions)
    uphill = [sample(slope, indices) for slope in np.gradient(time, *shape.grid.step)]
    return -unit_vectors(np.stack(uphill, 1))
