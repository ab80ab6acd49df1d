"""Name the specimens that cannot share a model with the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ...core.examples import main_parts
from ...core.filters import blur
from ...core.results import Object
from ...core.runtime import Array
from ...registration.transforms import similarity_between
from .pdm import aligned_to, centroid_size, mirrored

_MIN_LANDMARKS = 3
_MEDOID_CANDIDATES = 30
"""The most typical specimen is sought among about so many."""
_MIN_SUSPECT_DISTANCE = 1.5
"""Of the median Procrustes distance. A specimen that lies nearer is not checked."""
_MAX_MIRRORED_DISTANCE, _MAX_RENUMBERED_DISTANCE = 0.4, 0.6
"""Mirroring, or renumbering, explains a specimen if it leaves less of its distance than this."""
_MAX_LISTED = 12
_ASSIGNMENT_ROUNDS = 3
_CLOSING_SIGMA, _CLOSING_LEVEL, _CLOSING_MARGIN = 1.2, 0.3, 3
"""Gaps of a pixel or two are closed by a blur, in pixels, a threshold, and room for both."""
_MIN_HOLE = 0.02
"""Of the object's pixels."""


def check_counts(names: Sequence[str], specimens: Sequence[Array]) -> None:
    commonest = Counter(len(points) for points in specimens).most_common(1)[0][0]
    for name, points in zip(names, specimens):
        if len(points) != commonest:
            raise ValueError(
                f"{name} has {len(points)} landmarks, where the others have {commonest}. "
                "Digitise it again, or leave it out."
            )
        known = points[~np.isnan(points).any(1)]
        if len(known) < _MIN_LANDMARKS or not centroid_size(known):
            raise ValueError(
                f"{name} has fewer than {_MIN_LANDMARKS} distinct landmarks. "
                "Place more, or leave it out."
            )


def check_order(names: Sequence[str], specimens: Array) -> None:
    """A specimen is odd if it is far from the median shape, and near it mirrored or renumbered."""
    whole = specimens[~np.isnan(specimens).any((1, 2))]
    if len(whole) < 2:
        raise ValueError("Fewer than 2 specimens have all their landmarks. Complete some more.")
    subsample = whole[:: len(whole) // _MEDOID_CANDIDATES + 1]
    medians = [np.median([procrustes_distance(a, b) for b in subsample]) for a in subsample]
    typical = subsample[np.argmin(medians)]
    median = np.median([aligned_to(points, typical) for points in whole], 0)
    distances = np.array([procrustes_distance(points, median) for points in specimens])
    for name, points, distance in zip(names, specimens, distances):
        if distance < _MIN_SUSPECT_DISTANCE * np.median(distances) + 1e-6:
            continue
        if procrustes_distance(mirrored(points), median) < _MAX_MIRRORED_DISTANCE * distance:
            raise ValueError(
                f"{name} is a mirror image of the other specimens. "
                "Flip it with its image, or leave it out."
            )
        order = _best_order(points, median)
        if procrustes_distance(points[order], median) < _MAX_RENUMBERED_DISTANCE * distance:
            moved = ", ".join(
                str(k + 1) for k in np.flatnonzero(order != np.arange(len(order)))[:_MAX_LISTED]
            )
            raise ValueError(
                f"{name} has its landmarks in another order than the other specimens: "
                f"see {moved}. Renumber them, or leave it out."
            )


def procrustes_distance(points: Array, mean: Array) -> float:
    """The distance after a similarity fit, in centroid sizes. Points that are NaN are left out."""
    known = ~np.isnan(points).any(1)
    moved = similarity_between(points[known], mean[known])(points[known])
    return float(np.linalg.norm(moved - mean[known]) / centroid_size(mean[known]))


def _best_order(points: Array, mean: Array) -> Array:
    """The numbering under which points lie closest to a mean, as they face now or aligned."""
    order = np.arange(len(points))
    known = np.flatnonzero(~np.isnan(points).any(1))
    source, target = points[known], mean[known] - mean[known].mean(0)
    size = centroid_size(target)
    tried = []
    for placed in (
        (source - source.mean(0)) / centroid_size(source) * size,
        aligned_to(source, target) * size,
    ):
        for _ in range(_ASSIGNMENT_ROUNDS):
            found = linear_sum_assignment(cdist(target, placed, "sqeuclidean"))[1]
            placed = similarity_between(source[found], target)(source)
        tried.append(found)
    order[known] = known[min(tried, key=lambda found: procrustes_distance(source[found], target))]
    return order


def check_topology(names: Sequence[str], objects: Sequence[Object]) -> None:
    """Specks and pinholes do not count; pieces and enclosed holes of some size do.

    Nor do tunnels in 3D, since a thin wall in thick slices is full of them.
    """
    kinds = [_topology(item) for item in objects]
    commonest, count = Counter(kinds).most_common(1)[0]
    for name, item, kind in zip(names, objects, kinds):
        if kind != commonest and count > len(kinds) / 2:
            raise ValueError(
                f"Label {item.label} in {name} has another topology than the others: "
                f"{kind[0]} piece(s) and {kind[1]} hole(s), "
                f"not {commonest[0]} and {commonest[1]}. Mend the mask, or leave it out."
            )


def _topology(item: Object) -> tuple[int, int]:
    """The number of main components, and that of enclosed holes."""
    closed = np.pad(item.mask, _CLOSING_MARGIN)
    closed |= blur(closed, np.full(closed.ndim, _CLOSING_SIGMA)) > _CLOSING_LEVEL
    parts = len(main_parts(Object(1, tuple(slice(0, n) for n in closed.shape), closed)))
    sizes = np.bincount(ndimage.label(~closed)[0].ravel())[2:]
    return parts, int((sizes > _MIN_HOLE * item.mask.sum()).sum())
