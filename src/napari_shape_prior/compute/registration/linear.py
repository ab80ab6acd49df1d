"""Rigid, similarity and affine registration by Gauss-Newton steps on local contrast."""

from collections.abc import Sequence
from itertools import chain, combinations, repeat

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
_ANCHOR = 0.03
"""Of the same mean. Where guides gave the start, this pulls its linear part back there: thick
slices say too little about a stretch or a tilt across them."""
_STEP_GAIN = 1.5
"""Over-relaxation: gradients by central differences make plain steps too short."""
_TOLERANCE = 0.01
"""In steps of the level: a smaller update ends the iteration."""
_ROTATION_STEP, _MAX_ROTATION = {2: 0.3, 3: 0.6}, 0.6
"""In radians: the rotations from which a registration sets out."""
_REFINED_STARTS, _KEPT_STARTS = 4, (6, 3)
"""So many of those are refined rigidly. So many starts go on to the first two levels."""
_ANY_ROTATION_STEP, _REFINED_TURNS = {2: 0.3, 3: 0.55}, {2: 6, 3: 40}
"""The same two for a search through all rotations and reflections."""
_MIRROR_DISCOUNT = 0.9
"""A reflection's score counts for this much, lest a symmetric body be mirrored by chance."""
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
        self._values = [sample(channel, indices) for channel in fixed.channels]
        self._middle = (grid.origin + grid.end) / 2
        self._step = float(grid.step.min())
        self._radius = float(np.linalg.norm(grid.end - grid.origin)) / 2
        self._generators = _generators(ndim, kind)
        offsets = (self._positions - self._middle) / self._radius
        self._jacobians = []
        for channel in fixed.channels:
            gradient = gradient_at(channel, indices) / grid.step
            by_linear_part = np.einsum("ni,kij,nj->nk", gradient, self._generators, offsets)
            self._jacobians.append(np.c_[gradient, by_linear_part].astype(np.float32))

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
        return correlation(self._values[0][overlap], values) * discount

    def agreement(self, moving: Level, transform: Affine) -> float:
        """The mean correlation of the guides, or 0 if there are none."""
        moved = transform(self._positions)
        pairs = zip(self._values[1:], moving.guides)
        return float(np.mean([correlation(a, warp(b, moving.grid, moved)) for a, b in pairs] or 0))

    def score(self, moving: Level, transform: Affine) -> float:
        return self.correlation(moving, transform) + self.agreement(moving, transform)

    def refine(self, moving: Level, transform: Affine, steps: int = 25) -> Affine:
        """Improve a transform by up to ``steps`` Gauss-Newton steps, with a Cauchy loss."""
        ndim, channels = len(self._middle), moving.channels
        anchor = _ANCHOR * (min(len(channels), len(self._values)) > 1)
        moved = np.zeros(ndim + len(self._generators))
        is_linear = np.arange(len(moved)) >= ndim
        for _ in range(steps):
            indices = moving.grid.indices(transform(self._positions))
            room = np.minimum(indices, np.array(moving.grid.shape, np.float32) - 1 - indices)
            overlap = np.clip(np.minimum.reduce(list(room.T)) + 0.5, 0, 1)
            system, descent = np.zeros((len(moved), len(moved))), np.zeros(len(moved))
            for channel, values, jacobian in zip(channels, self._values, self._jacobians):
                residual = sample(channel, indices) - values
                weighted = jacobian.T * (overlap / (1 + residual**2))
                system += weighted @ jacobian
                descent += weighted @ residual
            usual = np.trace(system) / len(system)
            pull = usual * anchor * is_linear
            system += np.diag(usual * _DAMPING + pull + 1e-9)
            change = -_STEP_GAIN * np.linalg.solve(system, descent + pull * moved)
            moved += change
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
    ndim = fixed[0].values.ndim
    rotations = orientations(ndim, _ROTATION_STEP[ndim], _MAX_ROTATION)
    starts = [guess, _centred(fixed[0], moving[0], guess.linear)]
    starts += _best_shifted(fixed[0], moving[0], guess.linear @ rotations)[:_REFINED_STARTS]
    return best_refined(fixed, moving, kind, starts)


def register_in_any_pose(fixed: Sequence[Level], moving: Sequence[Level]) -> tuple[Affine, float]:
    """As ``register_linear`` for an affine transform, from every rotation and reflection."""
    ndim = fixed[0].values.ndim
    starts = _best_shifted(fixed[0], moving[0], orientations(ndim, _ANY_ROTATION_STEP[ndim]))
    return best_refined(fixed, moving, "affine", starts[: _REFINED_TURNS[ndim]])


def best_refined(
    fixed: Sequence[Level], moving: Sequence[Level], kind: str, starts: Sequence[Affine]
) -> tuple[Affine, float]:
    """Refine some transforms, coarse to fine, and give the best with the images' correlation."""
    rough = Matcher(fixed[0], "rigid")
    found = {start: rough.refine(moving[0], start) for start in starts}
    kept = sorted(found, key=lambda start: -rough.score(moving[0], found[start]))
    for count, level, moving_level in zip(chain(_KEPT_STARTS, repeat(1)), fixed, moving):
        matcher = Matcher(level, kind)
        found = {start: matcher.refine(moving_level, found[start]) for start in kept[:count]}
        scores = {s: _trust(s, t) * matcher.score(moving_level, t) for s, t in found.items()}
        kept = sorted(found, key=lambda start: -scores[start])
    best = found[kept[0]]
    return best, matcher.correlation(moving[-1], best) * (_trust(kept[0], best) > 0)


def _centred(fixed: Level, moving: Level, linear: Array) -> Affine:
    """The transform with a given linear part that takes one level's middle to the other's."""
    middle, other = ((level.grid.origin + level.grid.end) / 2 for level in (fixed, moving))
    return Affine(linear, other - linear @ middle)


def _best_shifted(fixed: Level, moving: Level, linear_parts: Array) -> list[Affine]:
    """A transform for each linear part, shifted as fits best, and the best of them first."""
    rough = Matcher(fixed, "rigid")
    shifted = (_shifted(fixed, moving, _centred(fixed, moving, own)) for own in linear_parts)
    return sorted(shifted, key=lambda transform: -rough.correlation(moving, transform))


def _trust(start: Affine, refined: Affine) -> float:
    """0 for a transform that has collapsed, 1 for a plausible one, and less for a reflection."""
    stretches = np.linalg.svd(refined.linear @ np.linalg.inv(start.linear), compute_uv=False)
    largest, smallest = stretches[[0, -1]]
    if smallest < _MIN_STRETCH or largest > min(_MAX_STRETCH, _MAX_ANISOTROPY * smallest):
        return 0.0
    return 1.0 if np.linalg.det(refined.linear) > 0 else _MIRROR_DISCOUNT


def _shifted(fixed: Level, moving: Level, transform: Affine) -> Affine:
    """The transform, preceded by the shift at which the two images correlate best."""
    grid = fixed.grid
    shape = np.array(grid.shape)
    corners = transform.inverse(moving.grid.corners)
    far = np.abs(corners - (grid.origin + grid.end) / 2).max(0)
    margin = np.clip(np.ceil(far / grid.step - shape / 2), 0, 2 * shape).astype(int)
    wide = Grid(grid.origin - margin * grid.step, grid.step, tuple(grid.shape + 2 * margin))
    positions = transform(wide.positions())
    warped = warp(moving.values, moving.grid, positions) * moving.grid.contains(positions)
    size = tuple(np.add(warped.shape, grid.shape) - 1)
    scores = fft.irfftn(fft.rfftn(warped, size) * fft.rfftn(np.flip(fixed.values), size), size)
    best = np.array(np.unravel_index(scores.argmax(), scores.shape)) - shape + 1 - margin
    return transform.after(Affine(np.eye(len(best)), best * grid.step))
