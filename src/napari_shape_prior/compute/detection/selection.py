"""Choose one candidate for each object, so that together they explain the image best."""

import numpy as np

from ..core.grid import intersecting_pairs
from ..core.runtime import Array
from ..shapes.templates import Placements


def overlaps(placements: Placements, wanted: Array) -> Array:
    """The volume that each pair of fits shares, as (n, n), for the pairs marked in ``wanted``."""
    pairs = intersecting_pairs(placements.boundary.min(1), placements.boundary.max(1))
    pairs = pairs[wanted[tuple(pairs.T)]]
    rows, others = np.concatenate([pairs, pairs[:, ::-1]]).T
    shared = np.zeros(wanted.shape, np.float32)
    inside = placements.distance(others, placements.interior[rows, :24]) < 0
    shared[rows, others] = inside.mean(1) * placements.volume[rows]
    return (shared + shared.T) / 2


def choose(merit: Array, cost: Array, owner: Array, required: int) -> Array:
    """Candidates with a high sum of ``merit`` less the ``cost`` of each pair, ordered by owner.

    Each owner below ``required`` gets one, and each other owner at most one. Owners change their
    choice two at a time, so that neighbours can swap what they explain.
    """
    nothing, owners = len(merit), np.unique(owner)
    member = (owner == owners[:, None]).astype(np.float32)
    pairs = np.argwhere(np.triu(member @ cost @ member.T > 0, 1))
    merit, cost = np.append(merit, 0), np.pad(cost, (0, 1))
    groups = [np.flatnonzero(np.append(owner == k, k >= required)) for k in owners]
    chosen = np.array([group[merit[group].argmax()] for group in groups], int)
    for _ in range(6):
        before = chosen.copy()
        burden = cost[chosen].sum(0)
        for i, j in pairs:
            a, b = groups[i], groups[j]
            burden -= cost[chosen[i]] + cost[chosen[j]]
            together = (
                (merit[a] - burden[a])[:, None] + (merit[b] - burden[b]) - cost[a[:, None], b]
            )
            best_a, best_b = divmod(int(together.argmax()), len(b))
            chosen[i], chosen[j] = a[best_a], b[best_b]
            burden += cost[chosen[i]] + cost[chosen[j]]
        if (chosen == before).all():
            break
    return chosen[chosen != nothing]
