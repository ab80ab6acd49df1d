"""Measure objects from their whole masks, in the image's own unit of length."""

import heapq
from collections.abc import Sequence

import numpy as np
from skimage.measure import mesh_surface_area

from ..core.grid import bounds
from ..core.image import Image
from ..core.interpolation import as_triples, as_volume
from ..core.results import Object
from ..core.runtime import Array, kernel
from ..shapes.distance import SignedDistance, mask_to_level_set, surface_of
from ..shapes.polygons import arc_lengths, rings_of


def measure(image: Image, item: Object, axes: str = "") -> dict[str, float]:
    """Size, boundary, midline, position and mean intensities, named with their units.

    ``axes`` names those of the image, if they are not in the order z, y, x.
    """
    unit, pixel, ndim = image.length_unit, image.pixel or 1.0, image.ndim
    spacing = image.spacing * pixel
    if ndim == 2:
        level = mask_to_level_set(np.pad(item.mask, 2))
        boundary = sum(arc_lengths(np.r_[ring, ring[:1]] * spacing)[-1] for ring in rings_of(level))
    else:
        vertices, faces = surface_of(item)
        boundary = mesh_surface_area(vertices * spacing, faces)
    line = item.curve * image.spacing if item.curve is not None and not item.closed else None
    length = arc_lengths(midline(SignedDistance.of(item, image.spacing)) if line is None else line)[
        -1
    ]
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
    """The path between a shape's two farthest ends that keeps to its middle."""
    depth = as_volume(np.pad(np.maximum(-shape.phi, 0), 1))
    ndim, strides = shape.phi.ndim, np.array(depth.strides) // depth.itemsize
    moves = np.indices((3,) * ndim).reshape(ndim, -1).T - 1
    moves = moves[moves.any(1)]
    offsets, lengths = (
        as_triples(moves).astype(np.int64) @ strides,
        np.linalg.norm(moves * shape.grid.step, axis=1),
    )
    inside, before = depth.ravel() > 0, np.empty(depth.size, np.int64)
    ends = [int(depth.argmax())]
    for _ in range(2):
        ends.append(_spread(inside.astype(np.float64), ends[-1], offsets, lengths, before))
    _spread(
        inside / (depth.ravel() + np.float64(0.1 * shape.inradius)),
        ends[1],
        offsets,
        lengths,
        before,
    )
    path = [ends[2]]
    while path[-1] != ends[1]:
        path.append(before[path[-1]])
    points = shape.grid.positions(np.transpose(np.unravel_index(path, depth.shape))[:, -ndim:] - 1)
    few = points[
        np.linspace(0, len(path) - 1, len(path) // 5 + 2).round().astype(int)
    ]  # no pixel stairs
    for end, inner in ((0, 1), (-1, -2)):  # the ends are cells; go on to the boundary
        onward = few[end] - few[inner]
        few[end] -= shape.at(few[end][None]) * onward / (np.linalg.norm(onward) or 1)
    return few


@kernel
def _spread(cost: Array, source: int, offsets: Array, lengths: Array, before: Array) -> int:
    """Dijkstra's search over the cells of positive cost. Returns the one that is reached last."""
    best = np.full(len(cost), np.inf)
    best[source], queue, last = 0.0, [(0.0, source)], source
    while queue:
        distance, cell = heapq.heappop(queue)
        if distance == best[cell]:
            last = cell
            for k in range(len(offsets)):
                other = cell + offsets[k]
                new = distance + lengths[k] * cost[other]
                if cost[other] > 0 and new < best[other]:
                    best[other], before[other] = new, cell
                    heapq.heappush(queue, (new, other))
    return last


def doubts(fit: Sequence[float] | Array, atypicality: Sequence[float] | Array) -> Array:
    """How much each object deserves a look: how far it stands out from the rest in either score."""
    total = np.zeros(len(fit))
    for badness, least in ((-np.asarray(fit, float), 0.02), (np.asarray(atypicality, float), 0.15)):
        if np.isfinite(badness).any():
            low, middle, high = np.nanquantile(badness, [0.25, 0.5, 0.75])
            total += np.nan_to_num(np.maximum(badness - middle, 0)) / max(high - low, least)
    return total
