"""What the evidence says by itself, with no shape in mind: cores, and the basins around them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ..core.grid import Grid, box_between
from ..core.results import Object, objects_in
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.templates import Placements
from .evidence import Evidence


@dataclass(frozen=True, eq=False)
class Basin:
    """A region around a seed or a core. It is ``alone`` if no other seed shares its core."""

    shape: SignedDistance
    alone: bool


def shape_on(grid: Grid, item: Object) -> SignedDistance:
    """The shape of an object whose box is in the cells of a grid."""
    shape = SignedDistance.of(item, grid.step)
    return SignedDistance(
        shape.phi, Grid(shape.grid.origin + grid.origin, shape.grid.step, shape.phi.shape)
    )


def parts_of(mask: Array, least: float) -> Array:
    """Labels for the connected parts that have at least ``least`` cells."""
    parts = ndimage.label(mask)[0]
    large = np.bincount(parts.ravel()) >= least
    large[0] = False
    return (np.cumsum(large, dtype=np.int32) * large).take(parts)


def flood(evidence: Evidence, markers: Array) -> Array:
    """Spread markers over everything that is inside, meeting where the cores are weakest."""
    region = (evidence.inside > 0.5) | (markers > 0)
    rest = region & (markers == 0)
    # Only the markers' own borders take part, which spares the watershed most of its work.
    active = rest | (region & ndimage.binary_dilation(rest))
    spread = watershed(-evidence.height, markers * active, mask=active, compactness=0.1)
    return np.where(active, spread, markers)


def basins(
    evidence: Evidence, seeds: Array, speck: float
) -> tuple[list[Basin | None], list[Object]]:
    """The basin of each seed, and those of the cores that hold no seed.

    Cores of less than the volume ``speck`` are passed over.
    """
    grid, count = evidence.grid, len(seeds)
    cores = parts_of(evidence.core > 0.5, speck / grid.step.prod())
    cells = tuple(np.clip(np.round(grid.indices(seeds)).astype(int), 0, np.array(grid.shape) - 1).T)
    held = cores[cells]
    for k in np.flatnonzero(held == 0):  # a seed on a rim belongs to the free core beside it
        reach = evidence.boundary + grid.step
        near = cores[grid.around(seeds[k] - reach, seeds[k] + reach)]
        free = np.setdiff1d(near, np.append(held, 0))
        held[k] = free[0] if len(free) else 0
    sharers = np.bincount(held, minlength=cores.max() + 1)
    alone = (held > 0) & (sharers[held] == 1)
    marker_of = np.where(sharers == 0, count + np.arange(len(sharers)), 0).astype(np.int32)
    marker_of[0] = 0
    marker_of[held[alone]] = np.flatnonzero(alone) + 1
    markers = marker_of.take(cores)
    for k in np.flatnonzero(~alone):  # wide enough not to drown in a dip of the relief
        box = grid.around(seeds[k] - evidence.boundary / 2, seeds[k] + evidence.boundary / 2)
        markers[box][(markers[box] == 0) & (evidence.inside[box] > 0.5)] = k + 1
    markers[cells] = np.arange(1, count + 1)
    found = {item.label: item for item in objects_in(flood(evidence, markers))}
    seeded = [found.pop(k + 1, None) for k in range(count)]
    own = [
        Basin(shape_on(grid, item), bool(one)) if item else None for item, one in zip(seeded, alone)
    ]
    return own, list(found.values())


def painted(placements: Placements, grid: Grid) -> tuple[Array, Array]:
    """For each cell, the distance to the nearest fit, and its number counting from 1, or 0."""
    nearest, number = np.full(grid.shape, np.inf, np.float32), np.zeros(grid.shape, np.int32)
    for row, (low, high) in enumerate(
        zip(grid.indices(placements.boundary.min(1)), grid.indices(placements.boundary.max(1)))
    ):
        box = box_between(low - 3, high + 4, grid.shape)
        phi = placements.render(row, grid.part(box))
        number[box][phi < nearest[box]] = row + 1
        np.minimum(nearest[box], phi, out=nearest[box])
    return nearest, number
