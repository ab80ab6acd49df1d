"""The line along the middle of a shape."""

import heapq

import numpy as np

from ..core.interpolation import as_triples, as_volume
from ..core.runtime import Array, kernel
from .distance import SignedDistance

_MIN_DEPTH = 0.1
"""In inradii. Added to the depth, so that the midline can reach the boundary at a finite cost."""
_MIDLINE_STRIDE = 5
"""The midline keeps about one in so many grid points, so that pixel stairs add no length."""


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
