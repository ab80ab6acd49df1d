"""Register atlases to a target, and resample them on its grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
_MAX_GUIDED_POINTS = 100_000
"""Each guide takes as long as the image. On larger levels, the image alone refines the result."""
_AFFINE_STEPS = 6
"""Few are needed, since the atlas and the target are both aligned to the template."""
_ATLASES_PER_REPORT = 4
_MAX_CACHED_PIXELS = 200_000
"""The pyramids of larger atlases are not kept for the next target."""
_SLAB_PIXELS = 1 << 19
"""So many are resampled at once, which bounds the memory that their positions take."""
_AGREEMENT_WEIGHT = 0.5
"""An atlas that the guides have placed is of use even if its surroundings look different."""
_GOOD_QUANTILE = 0.75
"""The atlas at this quantile of the correlations stands for the good ones."""


@dataclass(frozen=True, eq=False)
class Warped:
    """An atlas on the target's grid. ``fit`` is the correlation of their local contrast.

    ``agreement`` is that of its labels with the target's guides, or 0 if there are none.
    """

    name: str
    image: Array
    labels: Array
    fit: float
    agreement: float


@lru_cache(maxsize=32)
def _pyramid(atlas: Atlas, steps: tuple[float, ...], classes: tuple[int, ...]) -> list[Level]:
    return contrast_pyramid(atlas.level(np.array(classes) if classes else None), list(steps))


def warp_all(
    atlases: Sequence[Atlas],
    classes: Array,
    target: Level,
    from_template: Affine,
    deformable: bool = True,
) -> Solver[list[Warped]]:
    """Register each atlas to a target, starting from how both lie to the template.

    If the target has guides, they are matched with the ``classes`` of the atlases' labels. Classes
    that only group labels by brightness would add nothing to the images, and are not matched.
    """
    steps = pyramid_steps(target.grid, _MAX_GRID_POINTS[target.values.ndim], _COARSEST_POINTS)
    guided = tuple(classes.tolist()) if len(target.guides) == len(classes) - 1 else ()
    fixed = [
        level if level.values.size < _MAX_GUIDED_POINTS else replace(level, guides=())
        for level in contrast_pyramid(target if guided else replace(target, guides=()), steps)
    ]
    middle = max(len(steps) - 2, 0)
    matcher = Matcher(fixed[middle], "affine")

    def register(atlas: Atlas) -> Warped:
        moving = _pyramid(atlas, tuple(steps), guided)
        affine = matcher.refine(
            moving[middle], atlas.from_template.after(from_template.inverse), _AFFINE_STEPS
        )
        transform: Transform = affine
        correlation = matcher.correlation(moving[middle], affine)
        agreement = matcher.agreement(moving[middle], affine)
        if deformable:  # a dense warp makes anything match a little, so the affine counts too
            transform, dense_correlation = register_dense(fixed, moving, affine)
            correlation = (correlation + dense_correlation) / 2
        return Warped(
            atlas.name, *_resampled(atlas, transform, target.grid), correlation, agreement
        )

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
    scores = [atlas.fit + _AGREEMENT_WEIGHT * atlas.agreement for atlas in warped]
    threshold = MIN_RELATIVE_CORRELATION * float(np.quantile(scores, _GOOD_QUANTILE))
    return [a for a, score in zip(warped, scores) if score >= threshold and a.labels.any()]
