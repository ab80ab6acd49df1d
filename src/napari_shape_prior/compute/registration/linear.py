"""Rigid, similarity and affine registration by Gauss-Newton steps on local contrast."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import fft
from scipy.linalg import expm

from ..core.grid import Grid
from ..core.interpolation import gradient_at, sample
from ..core.runtime import Array
from ..shapes.alignment import orientations
from .texture import Level, correlation
from .transforms import Affine, warp

_POINTS = 6000
_FOLLOWED = 4


def _generators(ndim: int, kind: str) -> Array:
    """The directions (k, ndim, ndim) in which the linear part of a transform may change."""
    units = np.eye(ndim * ndim).reshape(ndim, ndim, ndim, ndim)
    if kind == "affine":
        return units.reshape(-1, ndim, ndim)
    turns = [units[i, j] - units[j, i] for i, j in combinations(range(ndim), 2)]
    return np.array(turns + [np.eye(ndim)] * (kind == "similarity"))


class Matcher:
    """One level of the fixed image, sampled once, for any number of moving images.

    The steps are inverse compositional: the Jacobian belongs to the fixed image.
    """

    def __init__(self, fixed: Level, kind: str) -> None:
        grid, ndim = fixed.grid, fixed.values.ndim
        chosen = np.random.default_rng(0).choice(
            fixed.values.size, min(_POINTS, fixed.values.size), False
        )
        cells = np.transpose(np.unravel_index(np.sort(chosen), grid.shape)).astype(np.float32)
        self._positions, self._values = (
            grid.positions(cells).astype(np.float32),
            sample(fixed.values, cells),
        )
        self._middle, self._cell = (grid.origin + grid.end) / 2, float(grid.step.min())
        self._radius = float(np.linalg.norm(grid.end - grid.origin)) / 2
        self._generators = _generators(ndim, kind)
        gradient, offsets = (
            gradient_at(fixed.values, cells) / grid.step,
            (self._positions - self._middle) / self._radius,
        )
        turning = np.einsum("ni,kij,nj->nk", gradient, self._generators, offsets)
        self._jacobian = np.c_[gradient, turning].astype(np.float32)

    def fit(self, moving: Level, transform: Affine) -> float:
        """The correlation where the images overlap, discounted if that is only a small part."""
        moved = transform(self._positions)
        seen = moving.grid.contains(moved)
        if seen.sum() < 12:
            return 0.0
        volume = np.prod(moving.grid.step * moving.grid.shape) / abs(
            np.linalg.det(transform.linear)
        )
        possible = min(
            1.0, volume / (2 * self._radius / np.sqrt(len(self._middle))) ** len(self._middle)
        )
        values = warp(moving.values, moving.grid, moved[seen])
        return correlation(self._values[seen], values) * min(1.0, seen.mean() / (0.7 * possible))

    def refine(self, moving: Level, transform: Affine, steps: int = 25) -> Affine:
        ndim = len(self._middle)
        for _ in range(steps):
            cells = moving.grid.indices(transform(self._positions))
            room = np.minimum(cells, np.array(moving.grid.shape, np.float32) - 1 - cells)
            seen = np.clip(np.minimum.reduce(list(room.T)) + 0.5, 0, 1)
            residual = sample(moving.values, cells) - self._values
            weighted = self._jacobian.T * (seen / (1 + residual**2))
            system = (weighted @ self._jacobian).astype(float)
            system += (1e-3 * np.trace(system) / len(system) + 1e-9) * np.eye(len(system))
            change = -1.5 * np.linalg.solve(system, weighted @ residual)
            linear = expm(np.tensordot(change[ndim:], self._generators, 1) / self._radius)
            transform = transform.after(
                Affine(linear, self._middle + change[:ndim] - linear @ self._middle)
            )
            if np.abs(change).max() < 0.01 * self._cell:
                break
        return transform


def register_linear(
    fixed: Sequence[Level], moving: Sequence[Level], kind: str, guess: Affine
) -> tuple[Affine, float]:
    """The transform between two pyramids, coarse to fine, and its fit from about 0 to 1.

    It sets out from ``guess``, from the same with the centres together, and from turns of that,
    each shifted to where the images correlate best.
    """
    first, other = fixed[0], moving[0]
    ndim, middle = first.values.ndim, (first.grid.origin + first.grid.end) / 2
    centred = Affine(guess.linear, (other.grid.origin + other.grid.end) / 2 - guess.linear @ middle)
    turned = [
        centred.after(Affine(r, middle - r @ middle))
        for r in orientations(ndim, 0.3 * (ndim - 1), 0.6)
    ]
    rough = Matcher(first, "rigid")
    shifted = sorted(
        (_shifted(first, other, start) for start in turned), key=lambda t: -rough.fit(other, t)
    )
    found = [rough.refine(other, start) for start in [guess, centred, *shifted[:_FOLLOWED]]]
    placements = [0.0]
    for depth, (level, theirs) in enumerate(zip(fixed, moving)):
        matcher = Matcher(level, kind)
        found = [matcher.refine(theirs, transform) for transform in found]
        placements = [
            matcher.fit(theirs, t) * _is_plausible(t.linear @ np.linalg.inv(guess.linear))
            for t in found
        ]
        order = np.argsort(placements, kind="stable")[::-1][: 1 if depth else 3]
        found = [found[k] for k in order]
    return found[0], max(placements)


def _is_plausible(linear: Array) -> bool:
    stretches = np.linalg.svd(linear, compute_uv=False)
    return bool(stretches[0] < 2.2 * stretches[-1] and stretches[0] < 2.5 and stretches[-1] > 0.4)


def _shifted(fixed: Level, moving: Level, transform: Affine) -> Affine:
    """The transform, preceded by the shift at which the two images correlate best."""
    grid = fixed.grid
    far = np.abs(
        transform.inverse(np.array([moving.grid.origin, moving.grid.end]))
        - (grid.origin + grid.end) / 2
    ).max(0)
    margin = np.clip(
        np.ceil(far / grid.step - np.array(grid.shape) / 2), 0, 2 * np.array(grid.shape)
    ).astype(int)
    wide = Grid(grid.origin - margin * grid.step, grid.step, tuple(grid.shape + 2 * margin))
    positions = transform(wide.positions())
    seen = warp(moving.values, moving.grid, positions) * moving.grid.contains(positions)
    size = tuple(np.add(seen.shape, grid.shape) - 1)
    scores = fft.irfftn(fft.rfftn(seen, size) * fft.rfftn(np.flip(fixed.values), size), size)
    best = (
        np.array(np.unravel_index(scores.argmax(), scores.shape))
        - np.array(grid.shape)
        + 1
        - margin
    )
    return transform.after(Affine(np.eye(len(best)), best * grid.step))
