"""Between our pixel coordinates and those of ImageJ and QuPath.

They give x before y, and put a pixel's corner at whole numbers. We, like napari, give y before x,
and put its centre there.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ...compute.core.grid import bounds
from ...compute.core.results import Object
from ...compute.core.runtime import Array
from ...compute.shapes.polygons import rings_of

PIXEL_CENTRE = 0.5
"""Where the centre of the first pixel is, counted from its corner."""


def in_plane(xy: Array, plane: Mapping[str, int]) -> Array:
    """From (n, 2) points as x, y to vertices whose columns are the plane's axes, then y and x."""
    return np.column_stack([np.tile(list(plane.values()), (len(xy), 1)), xy[:, ::-1]])


def traced_slices(item: Object) -> Iterator[tuple[int, list[Array]]]:
    """Each slice that an object has pixels in, and the rings around them, the largest first.

    A 2D object is in slice 0. The rings are x, y from the image's corner.
    """
    low = bounds(item.box)[0]
    first = int(low[0]) if item.mask.ndim > 2 else 0
    for z, mask in enumerate(item.mask if item.mask.ndim > 2 else item.mask[None], first):
        if mask.any():
            padded_origin = low[-2:] - 1 + PIXEL_CENTRE
            yield z, [(ring + padded_origin)[:, ::-1] for ring in rings_of(0.5 - np.pad(mask, 1))]
