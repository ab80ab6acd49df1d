"""Choose at most one candidate for each owner, so that together they explain the image best."""

import numpy as np
from scipy.sparse import csr_array

from ..core.grid import connected_groups, intersecting_pairs
from ..core.runtime import Array
from .candidates import Candidates

_OVERLAP_POINTS = 24
_MAX_SWEEPS = 6


def overlaps(candidates: Candidates) -> csr_array:
    """The volume that each pair of candidates with different owners shares, as (n, n)."""
    outlines, count = candidates.outlines, len(candidates)
    pairs = intersecting_pairs(outlines.boundary.min(1), outlines.boundary.max(1))
    pairs = pairs[candidates.owner[pairs[:, 0]] != candidates.owner[pairs[:, 1]]]
    rows, others = np.concatenate([pairs, pairs[:, ::-1]]).T
    inside = candidates.distance(others, outlines.interior[rows, :_OVERLAP_POINTS]) < 0
    shared = csr_array((inside.mean(1) * outlines.volume[rows], (rows, others)), (count, count))
    return (shared + shared.T) / 2


def select(merit: Array, cost: csr_array, owner: Array, required: int) -> Array:
    """The candidates with a high sum of ``merit`` less the ``cost`` of each pair, by owner.

    Each owner below ``required`` gets one, and each other owner at most one.
    """
    owners, index = np.unique(owner, return_inverse=True)
    chosen = []
    for group in connected_groups(len(owners), index[np.transpose(cost.nonzero())]):
        rows = np.flatnonzero(np.isin(index, group))
        among = cost[rows][:, rows].toarray() if len(group) > 1 else np.zeros((len(rows),) * 2)
        chosen.append(rows[_select_in_group(merit[rows], among, owner[rows], required)])
    found = np.concatenate(chosen)
    return found[np.argsort(owner[found])]


def _select_in_group(merit: Array, cost: Array, owner: Array, required: int) -> Array:
    """Iterated conditional modes, two owners at a time, so that neighbours can swap parts."""
    nothing, owners = len(merit), np.unique(owner)
    member = (owner == owners[:, None]).astype(np.float32)
    pairs = np.argwhere(np.triu(member @ cost @ member.T > 0, 1))
    merit, cost = np.append(merit, 0), np.pad(cost, (0, 1))
    options = [np.flatnonzero(np.append(owner == k, k >= required)) for k in owners]
    chosen = np.array([own[merit[own].argmax()] for own in options], int)
    for _ in range(_MAX_SWEEPS):
        before = chosen.copy()
        total_cost = cost[chosen].sum(0)
        for i, j in pairs:
            a, b = options[i], options[j]
            total_cost -= cost[chosen[i]] + cost[chosen[j]]
            gain = merit - total_cost
            best_a, best_b = divmod(
                int((gain[a, None] + gain[b] - cost[a[:, None], b]).argmax()), len(b)
            )
            chosen[i], chosen[j] = a[best_a], b[best_b]
            total_cost += cost[chosen[i]] + cost[chosen[j]]
        if (chosen == before).all():
            break
    return chosen[chosen != nothing]
