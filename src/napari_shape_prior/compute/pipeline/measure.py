"""Measure objects from their whole masks, in the image's own unit of length."""

import heapq

import numpy as np
from skimage.measure import mesh_surface_area

from ..core.grid import bounds
from ..core.image import Image
from ..core.interpolation import as_triples, as_volume
from ..core.results import Object
from ..core.runtime import Array, kernel
from ..shapes.distance import SignedDistance, mask_to_level_set, surface_of
from ..shapes.polygons import arc_lengths, rings_of

_MIN_DEPTH = 0.1
"""In inradii. Added to the depth, so that the midline can reach the boundary at a finite cost."""
_MIDLINE_STRIDE = 5
"""The midline keeps about one in so many grid points, so that pixel stairs add no length."""


def measure(image: Image, item: Object, axes: str = "") -> dict[str, float]:
    """Size, boundary, midline, position and mean intensities, named with their units.

    ``axes`` names those of the image, if they are not in the order z, y, x.
    """
    unit, ndim = image.length_unit, image.ndim
    pixel = image.pixel or 1.0
    spacing = image.spacing * pixel
    if ndim == 2:
        level = mask_to_level_set(np.pad(item.mask, 2))
        boundary = sum(arc_lengths(np.r_[ring, ring[:1]] * spacing)[-1] for ring in rings_of(level))
    else:
        vertices, faces = surface_of(item)
        boundary = mesh_surface_area(vertices * spacing, faces)
    if item.curve is not None and not item.closed:
        line = item.curve * image.spacing
    else:
        line = midline(SignedDistance.of(item, image.spacing))
    length = arc_lengths(line)[-1]
    centre = (np.argwhere(item.mask).mean(0) + bounds(item.box)[0]) * spacing
    centres = dict(zip(axes.lower() or "zyx"[-ndim:], centre))
    pixels = np.asarray(image.data[item.box])[item.mask]
    means = np.atleast_1d(pixels.mean(0, dtype=np.float64))
    values = {
        (f"area_{unit}2" if ndim == 2 else f"volume_{unit}3"): item.mask.sum() * spacing.prod(),
        (f"perimeter_{unit}" if ndim == 2 else f"surface_{unit}2"): boundary,
        f"midline_length_{unit}": length * pixel,
        **{f"centre_{axis}_{unit}": centres[axis] for axis in "zyx"[-ndim:]},
        **{f"mean_intensity_channel_{k}": value for k, value in enumerate(means)},
    }
    return {name: float(value) for name, value in values.items()}


def midline(shape: SignedDistance) -> Array:
    """Positions (n, ndim) along the middle of a shape, between its two farthest ends."""
    depth = as_volume(np.pad(np.maximum(-shape.phi, 0), 1))
    ndim = shape.phi.ndim
    strides = np.array(depth.strides) // depth.itemsize
    moves = np.indices((3,) * ndim).reshape(ndim, -1).T - 1
    moves = moves[moves.any(1)]
    offsets = as_triples(moves).astype(np.int64) @ strides
    lengths = np.linalg.norm(moves * shape.grid.step, axis=1)
    inside = depth.ravel() > 0
    before = np.empty(depth.size, np.int64)
    ends = [int(depth.argmax())]
    for _ in range(2):
        ends.append(_dijkstra(inside.astype(np.float64), ends[-1], offsets, lengths, before))
    cost = inside / (depth.ravel() + np.float64(_MIN_DEPTH * shape.inradius))
    _dijkstra(cost, ends[1], offsets, lengths, before)
    path = [ends[2]]
    while path[-1] != ends[1]:
        path.append(before[path[-1]])
    points = shape.grid.positions(np.transpose(np.unravel_index(path, depth.shape))[:, -ndim:] - 1)
    count = len(path) // _MIDLINE_STRIDE + 2
    vertices = points[np.linspace(0, len(path) - 1, count).round().astype(int)]
    for end, inner in ((0, 1), (-1, -2)):  # the ends are grid points; go on to the boundary
        onward = vertices[end] - vertices[inner]
        vertices[end] -= shape.at(vertices[end][None]) * onward / (np.linalg.norm(onward) or 1)
    return vertices


@kernel
def _dijkstra(cost: Array, source: int, offsets: Array, lengths: Array, before: Array) -> int:
    """Shortest paths (Dijkstra, 1959) over a flat grid. Returns the index that is reached last.

    A move adds one of ``offsets`` to the index, and costs its length times the ``cost`` where it
    ends. Points of zero cost are closed, and must line the grid. ``before`` gets the predecessors.
    """
    best = np.full(len(cost), np.inf)
    best[source] = 0.0
    queue = [(0.0, source)]
    last = source
    while queue:
        distance, index = heapq.heappop(queue)
        if distance == best[index]:
            last = index
            for k in range(len(offsets)):
                other = index + offsets[k]
                new = distance + lengths[k] * cost[other]
                if cost[other] > 0 and new < best[other]:
                    best[other], before[other] = new, index
                    heapq.heappush(queue, (new, other))
    return last
