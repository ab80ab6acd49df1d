"""Carry atlases onto a target."""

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
from ...registration.texture import Level, cells_for, textures
from ...registration.transforms import Affine, Transform, warp
from .library import Atlas

_MOST_CELLS = {2: 100_000, 3: 1_200_000}
_SLAB = 1 << 19


@dataclass(frozen=True, eq=False)
class Warped:
    """An atlas on the target's grid. ``fit`` is the correlation of their local contrast."""

    name: str
    image: Array
    labels: Array
    fit: float


@lru_cache(maxsize=32)
def _pyramid(atlas: Atlas, cells: tuple[float, ...]) -> list[Level]:
    return textures(Level(atlas.image.astype(np.float32), atlas.grid), list(cells))


def warp_all(
    atlases: Sequence[Atlas],
    target: Level,
    from_template: Affine,
    deformable: bool = True,
) -> Solver[list[Warped]]:
    """Register each atlas to a target, starting from how both lie to the template."""
    cells = cells_for(target.grid, _MOST_CELLS[target.values.ndim], 8)
    fixed = textures(target, cells)
    middle = max(len(cells) - 2, 0)
    matcher = Matcher(fixed[middle], "affine")

    def warp(atlas: Atlas) -> Warped:
        moving = _pyramid(atlas, tuple(cells))
        affine = matcher.refine(moving[middle], atlas.from_template.after(from_template.inverse), 6)
        transform: Transform = affine
        fit = matcher.fit(moving[middle], affine)
        if deformable:  # a dense warp makes anything fit a little, so the affine's fit counts too
            transform, closer = register_dense(fixed, moving, affine)
            fit = (fit + closer) / 2
        return Warped(atlas.name, *_carried(atlas, transform, target.grid), fit)

    warped: list[Warped] = []
    for first in range(0, len(atlases), 4):
        yield Progress(f"Registering atlas {first + 1} of {len(atlases)}", first / len(atlases))
        warped += in_threads(warp, atlases[first : first + 4])
    if target.values.size > 200_000:
        _pyramid.cache_clear()
    return warped


def _carried(atlas: Atlas, transform: Transform, grid: Grid) -> tuple[Array, Array]:
    image, labels = np.empty(grid.shape, np.float16), np.empty(grid.shape, atlas.labels.dtype)
    source, rows = atlas.image.astype(np.float32), max(1, _SLAB // int(np.prod(grid.shape[1:])))
    for row in range(0, grid.shape[0], rows):
        slab = (slice(row, min(row + rows, grid.shape[0])), *(slice(0, n) for n in grid.shape[1:]))
        positions = transform(grid.part(slab).positions())
        image[slab] = sample(source, atlas.grid.indices(positions))
        labels[slab] = warp(atlas.labels, atlas.grid, positions, nearest=True)
    return image, labels


def sound(warped: Sequence[Warped]) -> list[Warped]:
    """The atlases that registered: those that fit nearly as well as the better ones do."""
    bar = 0.6 * float(np.quantile([atlas.fit for atlas in warped], 0.75))
    return [atlas for atlas in warped if atlas.fit >= bar and atlas.labels.any()]
