"""Register atlases to a target, and resample them on its grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...core.grid import Grid
from ...core.interpolation import sample
from ...core.progress import Progress, Solver
from ...core.runtime import Array, in_threads
from ...registration.dense import register_dense
from ...registration.linear import Matcher
from ...registration.texture import Level, contrast_pyramid, pyramid_steps
from ...registration.transforms import Affine, Transform, warp
from .library import MIN_RELATIVE_CORRELATION, Atlas

_MAX_GRID_POINTS, _COARSEST_POINTS = {2: 100_000, 3: 1_200_000}, 8
"""The size of the finest level of a registration, and the points across its coarsest."""
_AFFINE_STEPS = 6
"""Few are needed, since the atlas and the target are both aligned to the template."""
_ATLASES_PER_REPORT = 4
_MAX_CACHED_PIXELS = 200_000
"""The pyramids of larger atlases are not kept for the next target."""
_SLAB_PIXELS = 1 << 19
"""So many are resampled at once, which bounds the memory that their positions take."""
_GOOD_QUANTILE = 0.75
"""The atlas at this quantile of the correlations stands for the good ones."""


@dataclass(frozen=True, eq=False)
class Warped:
    """An atlas on the target's grid. ``fit`` is the correlation of their local contrast."""

    name: str
    image: Array
    labels: Array
    fit: float


@lru_cache(maxsize=32)
def _pyramid(atlas: Atlas, steps: tuple[float, ...]) -> list[Level]:
    return contrast_pyramid(Level(atlas.image.astype(np.float32), atlas.grid), list(steps))


def warp_all(
    atlases: Sequence[Atlas],
    target: Level,
    from_template: Affine,
    deformable: bool = True,
) -> Solver[list[Warped]]:
    """Register each atlas to a target, starting from how both lie to the template."""
    steps = pyramid_steps(target.grid, _MAX_GRID_POINTS[target.values.ndim], _COARSEST_POINTS)
    fixed = contrast_pyramid(target, steps)
    middle = max(len(steps) - 2, 0)
    matcher = Matcher(fixed[middle], "affine")

    def register(atlas: Atlas) -> Warped:
        moving = _pyramid(atlas, tuple(steps))
        affine = matcher.refine(
            moving[middle], atlas.from_template.after(from_template.inverse), _AFFINE_STEPS
        )
        transform: Transform = affine
        correlation = matcher.correlation(moving[middle], affine)
        if deformable:  # a dense warp makes anything match a little, so the affine counts too
            transform, dense_correlation = register_dense(fixed, moving, affine)
            correlation = (correlation + dense_correlation) / 2
        return Warped(atlas.name, *_resampled(atlas, transform, target.grid), correlation)

    warped: list[Warped] = []
    for first in range(0, len(atlases), _ATLASES_PER_REPORT):
        yield Progress(f"Registering atlas {first + 1} of {len(atlases)}", first / len(atlases))
        warped += in_threads(register, atlases[first : first + _ATLASES_PER_REPORT])
    if target.values.size > _MAX_CACHED_PIXELS:
        _pyramid.cache_clear()
    return warped


def _resampled(atlas: Atlas, transform: Transform, grid: Grid) -> tuple[Array, Array]:
    image, labels = np.empty(grid.shape, np.float16), np.empty(grid.shape, atlas.labels.dtype)
    source = atlas.image.astype(np.float32)
    rows = max(1, _SLAB_PIXELS // int(np.prod(grid.shape[1:])))
    for row in range(0, grid.shape[0], rows):
        slab = (slice(row, min(row + rows, grid.shape[0])), *(slice(0, n) for n in grid.shape[1:]))
        positions = transform(grid.part(slab).positions())
        image[slab] = sample(source, atlas.grid.indices(positions))
        labels[slab] = warp(atlas.labels, atlas.grid, positions, nearest=True)
    return image, labels


def well_registered(warped: Sequence[Warped]) -> list[Warped]:
    """The atlases that registered: those that match nearly as well as the better ones do."""
    good = float(np.quantile([atlas.fit for atlas in warped], _GOOD_QUANTILE))
    threshold = MIN_RELATIVE_CORRELATION * good
    return [atlas for atlas in warped if atlas.fit >= threshold and atlas.labels.any()]
