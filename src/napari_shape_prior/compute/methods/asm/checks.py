"""Name the specimens that cannot share a model with the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.measure import euler_number

from ...core.examples import main_parts
from ...core.filters import blur
from ...core.results import Object
from ...core.runtime import Array
from ...registration.transforms import similarity_between
from .pdm import aligned_to, centroid_size, mirrored


def check_counts(names: Sequence[str], specimens: Sequence[Array]) -> None:
    usual = Counter(len(points) for points in specimens).most_common(1)[0][0]
    for name, points in zip(names, specimens):
        if len(points) != usual:
            raise ValueError(
                f"{name} has {len(points)} landmarks, where the others have {usual}. "
                "Digitise it again, or leave it out."
            )
        known = points[~np.isnan(points).any(1)]
        if len(known) < 3 or not centroid_size(known):
            raise ValueError(
                f"{name} has fewer than 3 distinct landmarks. Place more, or leave it out."
            )


def check_order(names: Sequence[str], specimens: Array) -> None:
    """A specimen is odd if it is far from the median shape, and near it mirrored or renumbered."""
    whole = specimens[~np.isnan(specimens).any((1, 2))]
    if len(whole) < 2:
        raise ValueError("Fewer than 2 specimens have all their landmarks. Complete some more.")
    some = whole[:: len(whole) // 30 + 1]
    typical = some[np.argmin([np.median([misfit(a, b) for b in some]) for a in some])]
    median = np.median([aligned_to(points, typical) for points in whole], 0)
    misfits = np.array([misfit(points, median) for points in specimens])
    for name, points, off in zip(names, specimens, misfits):
        if off < 1.5 * np.median(misfits) + 1e-6:
            continue
        if misfit(mirrored(points), median) < 0.4 * off:
            raise ValueError(
                f"{name} is a mirror image of the other specimens. "
                "Flip it with its image, or leave it out."
            )
        order = _best_order(points, median)
        if misfit(points[order], median) < 0.6 * off:
            moved = ", ".join(
                str(k + 1) for k in np.flatnonzero(order != np.arange(len(order)))[:12]
            )
            raise ValueError(
                f"{name} has its landmarks in another order than the other specimens: "
                f"see {moved}. Renumber them, or leave it out."
            )


def misfit(points: Array, mean: Array) -> float:
    known = ~np.isnan(points).any(1)
    moved = similarity_between(points[known], mean[known])(points[known])
    return float(np.linalg.norm(moved - mean[known]) / centroid_size(mean[known]))


def _best_order(points: Array, mean: Array) -> Array:
    """The numbering under which points lie closest to a mean, as they face now or aligned."""
    order, known = np.arange(len(points)), np.flatnonzero(~np.isnan(points).any(1))
    own, theirs = points[known], mean[known] - mean[known].mean(0)
    size, tried = centroid_size(theirs), []
    for placed in ((own - own.mean(0)) / centroid_size(own) * size, aligned_to(own, theirs) * size):
        for _ in range(3):
            found = linear_sum_assignment(cdist(theirs, placed, "sqeuclidean"))[1]
            placed = similarity_between(own[found], theirs)(own)
        tried.append(found)
    order[known] = known[min(tried, key=lambda found: misfit(own[found], theirs))]
    return order


def check_topology(names: Sequence[str], objects: Sequence[Object]) -> None:
    """Specks and pinholes do not count; pieces, holes and tunnels of some size do."""
    kinds = [_topology(item) for item in objects]
    usual, count = Counter(kinds).most_common(1)[0]
    for name, item, kind in zip(names, objects, kinds):
        if kind != usual and count > len(kinds) / 2:
            raise ValueError(
                f"Label {item.label} in {name} has another topology than the others: "
                f"{kind[0]} piece(s) and "
                f"{kind[1]} hole(s), not {usual[0]} and {usual[1]}. Mend the mask, or leave it out."
            )


def _topology(item: Object) -> tuple[int, int]:
    closed = np.pad(item.mask, 3)
    closed |= blur(closed, np.full(closed.ndim, 1.2)) > 0.3
    parts = len(main_parts(Object(1, tuple(slice(0, n) for n in closed.shape), closed)))
    sizes = np.bincount(ndimage.label(~closed)[0].ravel())[2:]
    holes = int((sizes > 0.02 * item.mask.sum()).sum())
    if closed.ndim == 3:
        solid = ndimage.binary_fill_holes(closed)
        holes += max(ndimage.label(solid, np.ones((3, 3, 3)))[1] - euler_number(solid, 3), 0)
    return parts, holes
