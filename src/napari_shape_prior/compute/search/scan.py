"""Try every coarse template in every pose around a position, at a few dozen points each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..runtime import Array, in_threads, kernel
from ..sampling import as_triples, as_volume, spread
from ..shapes.pose import orientations
from ..shapes.templates import Fits, Templates
from .evidence import Evidence

_POINTS = 24
_GLANCE = 8
_MOST_POSES = {2: 400_000, 3: 600_000}


@dataclass(frozen=True, eq=False)
class Poses:
    """The poses to try. One of each template's ``pins`` (templates, k, ndim) goes on the seed."""

    templates: Templates
    rotations: Array
    pins: Array

    @classmethod
    def of(cls, templates: Templates, tilt: float | None, centred: bool = False) -> "Poses":
        """Poses as fine as the shapes are thin. A seed is anywhere inside, or near the centre."""
        anatomy, ndim = templates.anatomy, templates.ndim
        depth = float(np.median(anatomy.depth))
        step = float(np.clip(depth / np.linalg.norm(anatomy.rim, axis=2).max(1).mean(), 0.1, 0.5))
        if centred:
            ticks = np.linspace(-0.3, 0.3, 5 if ndim == 2 and depth < 0.6 else 3)
            near = np.stack(np.meshgrid(*[ticks] * ndim), -1).reshape(-1, ndim)
            pins = np.tile(near, (templates.coarse, 1, 1))
        else:
            count = int(np.clip(np.median(anatomy.volume) / (0.9 * depth) ** ndim, 16, 32))
            pins = anatomy.inner[: templates.coarse, :count]
        limit = None if tilt is None else tilt + 0.2
        step = step if tilt is None else min(step, 0.25)
        while (
            len(rotations := orientations(ndim, step, limit)) * pins[..., 0].size
            > _MOST_POSES[ndim]
        ):
            step *= 1.1
        return cls(templates, rotations.astype(np.float32), pins.astype(np.float32))

    @cached_property
    def _turned(self) -> Array:
        """(templates, rotations, points, 3): interior points, rim points, then pins."""
        anatomy, count = self.templates.anatomy, len(self.pins)
        points = [anatomy.inner[:count, :_POINTS], anatomy.rim[:count, :_POINTS], self.pins]
        return as_triples(np.concatenate(points, 1)[:, None] @ self.rotations.transpose(0, 2, 1))

    def scan(self, evidence: Evidence, seeds: Array, scales: Array, keep: int) -> Fits:
        """The ``keep`` best, unlike placements for each seed, at its ``scales`` (seeds, k)."""
        ndim, anatomy = self.templates.ndim, self.templates.anatomy
        maps = [evidence.inside + evidence.core - 1, 0.5 - 1.5 * evidence.core]
        within, on_rim = (as_volume(np.pad(values, 1)) for values in maps)
        cells = as_triples(evidence.grid.cells(seeds) + 1.5)
        per_cell = as_triples(1 / evidence.grid.step)
        turned, volumes = self._turned, anatomy.volume[: len(self.pins), None, None]

        def around(seed: Array, cell: Array, sizes: Array) -> Fits:
            scores = np.empty((*turned.shape[:2], len(sizes)), np.float32)
            pins = np.empty(scores.shape, np.int64)
            _scan(within, on_rim, cell, per_cell, turned, sizes.astype(np.float32), scores, pins)
            scores = (scores - min(0.0, scores.max() - 0.3)) * (volumes * sizes**ndim) ** 0.5
            count = min(6 * keep, scores.size)
            best = np.argpartition(-scores.ravel(), count - 1)[:count]
            best = best[np.argsort(-scores.ravel()[best], kind="stable")]
            anchor, rotation, size = np.unravel_index(best, scores.shape)
            linear = self.rotations[rotation] * sizes[size, None, None]
            pin = self.pins[anchor, pins.ravel()[best]]
            fits = self.templates.place(anchor, linear, seed - np.einsum("nij,nj->ni", linear, pin))
            return fits[spread(extent(fits), keep)]

        return Fits.join(in_threads(around, seeds, cells, scales))


def extent(fits: Fits) -> Array:
    """How far each fit reaches along the axes and diagonals: a cheap way to tell fits apart."""
    ndim = fits.templates.ndim
    directions = np.indices((3,) * ndim, np.float32).reshape(ndim, -1).T - 1
    return (directions @ fits.inner.transpose(0, 2, 1)).max(2)


@kernel
def _scan(
    within: Array,
    on_rim: Array,
    seed: Array,
    per_cell: Array,
    turned: Array,
    sizes: Array,
    scores: Array,
    pins: Array,
) -> None:
    nz, ny, nx = within.shape
    best_glance = -1e9
    for t in range(turned.shape[0]):
        for r in range(turned.shape[1]):
            points = turned[t, r]
            for s in range(len(sizes)):
                sz, sy, sx = sizes[s] * per_cell[0], sizes[s] * per_cell[1], sizes[s] * per_cell[2]
                scores[t, r, s], pins[t, r, s] = -2.0, 0
                for pin in range(2 * _POINTS, len(points)):
                    z0 = seed[0] - sz * points[pin, 0]
                    y0 = seed[1] - sy * points[pin, 1]
                    x0 = seed[2] - sx * points[pin, 2]
                    total = 0.0
                    for k in range(2 * _POINTS):
                        z = min(max(int(z0 + sz * points[k, 0]), 0), nz - 1)
                        y = min(max(int(y0 + sy * points[k, 1]), 0), ny - 1)
                        x = min(max(int(x0 + sx * points[k, 2]), 0), nx - 1)
                        total += within[z, y, x] if k < _POINTS else on_rim[z, y, x]
                        if k < _GLANCE and total + _GLANCE - 1 - k < best_glance - 0.75 * _GLANCE:
                            total = -1e9
                            break
                        if k == _GLANCE - 1:
                            best_glance = max(best_glance, total)
                    if total / _POINTS > scores[t, r, s]:
                        scores[t, r, s], pins[t, r, s] = total / _POINTS, pin - 2 * _POINTS
