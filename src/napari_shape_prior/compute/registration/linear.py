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
"""Samples of the fixed image. That is plenty for twelve parameters at most."""
_MIN_OVERLAP_POINTS, _FULL_OVERLAP = 12, 0.7
"""A correlation needs so many samples, and is discounted below this share of a full overlap."""
_DAMPING = 1e-3
"""Of the mean of the normal equations' diagonal, which it is added to."""
_STEP_GAIN = 1.5
"""Over-relaxation: gradients by central differences make plain steps too short."""
_TOLERANCE = 0.01
"""In steps of the level: a smaller update ends the iteration."""
_ROTATION_STEP, _MAX_ROTATION = {2: 0.3, 3: 0.6}, 0.6
"""In radians: the rotations from which a registration sets out."""
_REFINED_STARTS, _KEPT_STARTS = 4, 3
"""So many of those are refined on the coarsest level, and so many go on to the next."""
_MAX_ANISOTROPY, _MIN_STRETCH, _MAX_STRETCH = 2.2, 0.4, 2.5
"""Beyond these, a transform has collapsed onto some accidental likeness."""


def _generators(ndim: int, kind: str) -> Array:
    """The directions (k, ndim, ndim) in which the linear part of a transform may change."""
    units = np.eye(ndim * ndim).reshape(ndim, ndim, ndim, ndim)
    if kind == "affine":
        return units.reshape(-1, ndim, ndim)
    generators = [units[i, j] - units[j, i] for i, j in combinations(range(ndim), 2)]
    if kind == "similarity":
        generators.append(np.eye(ndim))
    return np.array(generators)


class Matcher:
    """One level of the fixed image, sampled once, for any number of moving images.

    The steps are inverse compositional (Baker and Matthews, 2004): the Jacobian is computed once.
    """

    def __init__(self, fixed: Level, kind: str) -> None:
        grid, ndim = fixed.grid, fixed.values.ndim
        chosen = np.random.default_rng(0).choice(
            fixed.values.size, min(_POINTS, fixed.values.size), False
        )
        indices = np.transpose(np.unravel_index(np.sort(chosen), grid.shape)).astype(np.float32)
        self._positions = grid.positions(indices).astype(np.float32)
        self._values = sample(fixed.values, indices)
        self._middle = (grid.origin + grid.end) / 2
        self._step = float(grid.step.min())
        self._radius = float(np.linalg.norm(grid.end - grid.origin)) / 2
        self._generators = _generators(ndim, kind)
        gradient = gradient_at(fixed.values, indices) / grid.step
        offsets = (self._positions - self._middle) / self._radius
        by_linear_part = np.einsum("ni,kij,nj->nk", gradient, self._generators, offsets)
        self._jacobian = np.c_[gradient, by_linear_part].astype(np.float32)

    def correlation(self, moving: Level, transform: Affine) -> float:
        """The correlation where the images overlap, discounted if that is only a small part."""
        moved = transform(self._positions)
        overlap = moving.grid.contains(moved)
        if overlap.sum() < _MIN_OVERLAP_POINTS:
            return 0.0
        ndim = len(self._middle)
        moving_volume = np.prod(moving.grid.step * moving.grid.shape)
        volume = moving_volume / abs(np.linalg.det(transform.linear))
        possible = min(1.0, volume / (2 * self._radius / np.sqrt(ndim)) ** ndim)
        discount = min(1.0, overlap.mean() / (_FULL_OVERLAP * possible))
        values = warp(moving.values, moving.grid, moved[overlap])
        return correlation(self._values[overlap], values) * discount

    def refine(self, moving: Level, transform: Affine, steps: int = 25) -> Affine:
        """Improve a transform by up to ``steps`` Gauss-Newton steps, with a Cauchy loss."""
        ndim = len(self._middle)
        for _ in range(steps):
            indices = moving.grid.indices(transform(self._positions))
            room = np.minimum(indices, np.array(moving.grid.shape, np.float32) - 1 - indices)
            overlap = np.clip(np.minimum.reduce(list(room.T)) + 0.5, 0, 1)
            residual = sample(moving.values, indices) - self._values
            weighted = self._jacobian.T * (overlap / (1 + residual**2))
            system = (weighted @ self._jacobian).astype(float)
            system += (_DAMPING * np.trace(system) / len(system) + 1e-9) * np.eye(len(system))
            change = -_STEP_GAIN * np.linalg.solve(system, weighted @ residual)
            linear = expm(np.tensordot(change[ndim:], self._generators, 1) / self._radius)
            transform = transform.after(
                Affine(linear, self._middle + change[:ndim] - linear @ self._middle)
            )
            if np.abs(change).max() < _TOLERANCE * self._step:
                break
        return transform


def register_linear(
    fixed: Sequence[Level], moving: Sequence[Level], kind: str, guess: Affine
) -> tuple[Affine, float]:
    """The transform between two pyramids, coarse to fine, and its correlation, from about 0 to 1.

    It sets out from ``guess``, from the same with the centres together, and from rotations of it,
    each shifted to where the images correlate best.
    """
    first, other = fixed[0], moving[0]
    ndim = first.values.ndim
    middle = (first.grid.origin + first.grid.end) / 2
    centred = Affine(guess.linear, (other.grid.origin + other.grid.end) / 2 - guess.linear @ middle)
    rotated = [
        centred.after(Affine(r, middle - r @ middle))
        for r in orientations(ndim, _ROTATION_STEP[ndim], _MAX_ROTATION)
    ]
    rough = Matcher(first, "rigid")
    shifted = sorted(
        (_shifted(first, other, start) for start in rotated),
        key=lambda t: -rough.correlation(other, t),
    )
    found = [rough.refine(other, start) for start in [guess, centred, *shifted[:_REFINED_STARTS]]]
    scores = [0.0]
    for depth, (level, moving_level) in enumerate(zip(fixed, moving)):
        matcher = Matcher(level, kind)
        found = [matcher.refine(moving_level, transform) for transform in found]
        plausible = [_is_plausible(t.linear @ np.linalg.inv(guess.linear)) for t in found]
        scores = [
            matcher.correlation(moving_level, t) if ok else 0.0 for t, ok in zip(found, plausible)
        ]
        order = np.argsort(scores, kind="stable")[::-1][: 1 if depth else _KEPT_STARTS]
        found = [found[k] for k in order]
    return found[0], max(scores)


def _is_plausible(linear: Array) -> bool:
    largest, smallest = np.linalg.svd(linear, compute_uv=False)[[0, -1]]
    in_range = smallest > _MIN_STRETCH and largest < _MAX_STRETCH
    return bool(in_range and largest < _MAX_ANISOTROPY * smallest)


def _shifted(fixed: Level, moving: Level, transform: Affine) -> Affine:
    """The transform, preceded by the shift at which the two images correlate best."""
    grid = fixed.grid
    shape = np.array(grid.shape)
    corners = transform.inverse(np.array([moving.grid.origin, moving.grid.end]))
    far = np.abs(corners - (grid.origin + grid.end) / 2).max(0)
    margin = np.clip(np.ceil(far / grid.step - shape / 2), 0, 2 * shape).astype(int)
    wide = Grid(grid.origin - margin * grid.step, grid.step, tuple(grid.shape + 2 * margin))
    positions = transform(wide.positions())
    warped = warp(moving.values, moving.grid, positions) * moving.grid.contains(positions)
    size = tuple(np.add(warped.shape, grid.shape) - 1)
    scores = fft.irfftn(fft.rfftn(warped, size) * fft.rfftn(np.flip(fixed.values), size), size)
    best = np.array(np.unravel_index(scores.argmax(), scores.shape)) - shape + 1 - margin
    return transform.after(Affine(np.eye(len(best)), best * grid.step))
