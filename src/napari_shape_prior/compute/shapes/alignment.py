"""Pose: the translation, scale, rotation and reflection that bring shapes into one frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.grid import Grid
from ..core.runtime import Array, in_threads
from .distance import SignedDistance, reinitialise

_MAX_GRID_POINTS = {2: 6400, 3: 40_000}
_MAX_STEPS_PER_INRADIUS = {2: 16, 3: 8}
_GRID_MARGIN = 0.25
"""The canonical grid is as fine as the two limits allow, with this margin, in radii of a shape."""
_ROTATION_STEP = {2: 0.17, 3: 0.55}
"""In radians: the first search for a shape's orientation. Local searches then refine it."""
_REFINEMENTS = (2, 4, 8, 16)
"""The divisors of that step in the local searches."""
_MAX_UPRIGHT_ROTATION = 0.5
"""In radians: how far the first search turns shapes that are consistently oriented."""
_LIMIT_SLACK = 1.2
"""Rotation vectors lie on a cubic lattice, whose points just beyond a limit are kept too."""
_MEAN_SHAPES, _MEAN_ROUNDS = 64, 4
"""About so many shapes are aligned with their mean, so many times, to give the target."""
_SAMPLES_ACROSS = {2: 17, 3: 9}
"""Along each axis: the points at which signed distances are compared."""
_MIN_ORIENTED_SHARE, _CERTAIN_ORIENTED_SHARE = 0.3, 0.9
"""See ``_consistently_oriented``. The second is enough however few the shapes are."""


def rotation_matrices(vectors: Array) -> Array:
    """Rotation matrices from angles (n, 1) in 2D, or from rotation vectors (n, 3) in 3D."""
    if vectors.shape[1] == 3:
        return Rotation.from_rotvec(vectors).as_matrix()
    cos, sin = np.cos(vectors[:, 0]), np.sin(vectors[:, 0])
    return np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)


def angle_of(rotations: Array) -> Array:
    """How far each rotation turns, in radians."""
    cosine = (np.trace(rotations, axis1=-2, axis2=-1) - (rotations.shape[-1] - 2)) / 2
    return np.arccos(np.clip(cosine, -1, 1))


def rotation_in(linear: Array) -> Array:
    """The rotation or reflection that is nearest to a matrix."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def orientations(ndim: int, step: float, limit: float | None = None) -> Array:
    """Matrices about ``step`` radians apart, the identity first.

    With ``limit``, rotations up to that angle. Without, all rotations and reflections.
    """
    if limit is not None:
        count = int(np.ceil(limit / step))
        ticks = np.linspace(-limit, limit, 2 * count + 1)
        axes = 1 if ndim == 2 else 3
        vectors = np.stack(np.meshgrid(*[ticks] * axes), -1).reshape(-1, axes)
        lengths = np.linalg.norm(vectors, axis=1)
        return rotation_matrices(
            vectors[np.argsort(lengths, kind="stable")[: (lengths < _LIMIT_SLACK * limit).sum()]]
        )
    if ndim == 2:
        count = 4 * int(np.ceil(np.pi / 2 / step))
        rotations = rotation_matrices(np.arange(count)[:, None] * 2 * np.pi / count)
    else:
        from scipy.stats import qmc  # slow to import, and only for volumes

        count = int(np.ceil(8 * np.pi**2 / step**3))
        u, v, w = qmc.Halton(3, scramble=False).random(count).T * [[1], [2 * np.pi], [2 * np.pi]]
        a, b = np.sqrt(1 - u), np.sqrt(u)
        parts = np.stack([a * np.sin(v), a * np.cos(v), b * np.sin(w), b * np.cos(w)], 1)
        cube = Rotation.create_group("O").as_matrix()
        rotations = np.concatenate([np.eye(3)[None], cube, Rotation.from_quat(parts).as_matrix()])
    return np.concatenate([rotations, rotations * ([-1] + [1] * (ndim - 1))])


@dataclass(frozen=True, eq=False)
class Alignment:
    """Shapes in a canonical frame: shape k has the point ``u`` at ``centre + linear[k] @ u``.

    ``fields`` (shapes, *grid.shape) are their signed distances there. ``max_rotation`` is the
    largest rotation, in radians, of consistently oriented examples, and None for others.
    """

    fields: Array
    grid: Grid
    linear: Array
    max_rotation: float | None


def align(shapes: Sequence[SignedDistance]) -> Alignment:
    """Centre shapes, scale them to unit radius, and turn them to agree with their mean."""
    ndim = shapes[0].phi.ndim
    points = _sample_points(shapes)
    step = _ROTATION_STEP[ndim]
    candidates = orientations(ndim, step)

    def sampled(shape: SignedDistance, rotations: Array) -> Array:
        turned = points @ (shape.radius * rotations.transpose(0, 2, 1)).astype(np.float32)
        return shape.at(turned + shape.centre.astype(np.float32)) / shape.radius

    def best(shape: SignedDistance, rotations: Array, target: Array) -> Array:
        return rotations[((sampled(shape, rotations) - target) ** 2).sum(1).argmin()]

    subsample = shapes[:: max(1, len(shapes) // _MEAN_SHAPES)]
    samples = np.array([sampled(shape, candidates) for shape in subsample])
    upright = _consistently_oriented(samples)
    if upright:
        candidates = orientations(ndim, step / 2, _MAX_UPRIGHT_ROTATION)
        target = samples[:, 0].mean(0)
    else:
        target = _mean_shape(samples)
    refinements = [orientations(ndim, step / k, step / k) for k in _REFINEMENTS]

    def orient(shape: SignedDistance) -> Array:
        rotation = best(shape, candidates, target)
        for refinement in refinements:
            rotation = best(shape, rotation @ refinement, target)
        return rotation

    rotations = np.array(in_threads(orient, shapes))
    linear = rotations * np.array([shape.radius for shape in shapes])[:, None, None]
    grid = _canonical_grid(shapes, linear)
    fields = [canonical(s, s.centre, matrix, grid) for s, matrix in zip(shapes, linear)]
    max_rotation = float(angle_of(rotations).max()) if upright else None
    return Alignment(np.array(fields), grid, linear, max_rotation)


def canonical(shape: SignedDistance, centre: Array, linear: Array, grid: Grid) -> Array:
    """The signed distance function of a shape on the canonical grid, given its pose."""
    phi = shape.at(grid.positions() @ linear.T.astype(np.float32) + centre.astype(np.float32))
    return reinitialise(phi - max(phi.min() + 1e-3, 0), grid.step)


def _sample_points(shapes: Sequence[SignedDistance]) -> Array:
    """Points that fill the ball in which shapes of unit radius lie."""
    ndim = shapes[0].phi.ndim
    reach = np.median(
        [np.linalg.norm(s.boundary - s.centre, axis=1).max() / s.radius for s in shapes]
    )
    ticks = np.linspace(-reach, reach, _SAMPLES_ACROSS[ndim])
    points = np.stack(np.meshgrid(*[ticks] * ndim), -1).reshape(-1, ndim).astype(np.float32)
    return points[np.linalg.norm(points, axis=1) <= 1.01 * reach]


def _consistently_oriented(samples: Array) -> bool:
    """Whether the parts of the shapes that change under rotation point the same way.

    ``samples`` is (shapes, orientations, points). Averaging n shapes of random orientation leaves
    1/n of the energy of those parts; averaging upright ones leaves most of it.
    """
    directed = samples[:, 0] - samples.mean(1)
    kept = (directed.mean(0) ** 2).sum() / ((directed**2).sum(1).mean() + 1e-12)
    return bool(kept > min(_MIN_ORIENTED_SHARE + 2 / len(samples), _CERTAIN_ORIENTED_SHARE))


def _mean_shape(samples: Array) -> Array:
    """The mean of the shapes, each in the orientation that is closest to that mean."""
    summary = samples.mean(1)
    target = samples[((summary - summary.mean(0)) ** 2).sum(1).argmin(), 0]
    for _ in range(_MEAN_ROUNDS):
        closest = ((samples - target) ** 2).sum(2).argmin(1)
        target = samples[np.arange(len(samples)), closest].mean(0)
    return target


def _canonical_grid(shapes: Sequence[SignedDistance], linear: Array) -> Grid:
    """An isotropic grid that holds all the shapes, given their poses (shapes, ndim, ndim)."""
    boundaries = [
        (s.boundary - s.centre) @ np.linalg.inv(matrix).T for s, matrix in zip(shapes, linear)
    ]
    low = np.min([boundary.min(0) for boundary in boundaries], 0) - _GRID_MARGIN
    high = np.max([boundary.max(0) for boundary in boundaries], 0) + _GRID_MARGIN
    ndim = len(low)
    inradius = np.median([shape.inradius / shape.radius for shape in shapes])
    finest = inradius / _MAX_STEPS_PER_INRADIUS[ndim]
    step = max(((high - low).prod() / _MAX_GRID_POINTS[ndim]) ** (1 / ndim), finest)
    return Grid(low, np.full(ndim, step), tuple(int(n) + 2 for n in (high - low) / step))
