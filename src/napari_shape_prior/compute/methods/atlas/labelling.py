"""Label a target from atlases: the steps that training and segmenting share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...appearance.pyramid import Pyramid
from ...core.options import AtlasOptions
from ...core.progress import Solver, subtask
from ...core.results import Object, objects_in
from ...core.runtime import Array
from ...registration.texture import Level
from ...registration.transforms import Affine
from .correction import BoundaryBand, boundary_bands
from .fusion import Fused, fuse
from .library import Atlas, AtlasSet
from .posteriors import LabelPosteriors
from .warping import Warped, warp_all, well_registered


def register_and_fuse(
    library: AtlasSet,
    atlases: Sequence[Atlas],
    target: Level,
    from_template: Affine,
    options: AtlasOptions,
) -> Solver[tuple[list[Warped], Fused]]:
    """All the warped atlases, and the fusion of those that registered well."""
    deformable = options.registration == "deformable"
    warped = yield from subtask(warp_all(atlases, target, from_template, deformable), 0, 0.7)
    kept = well_registered(warped)
    if not kept:
        raise ValueError(
            "No atlas's labels overlap the target. Check that it shows the same anatomy."
        )
    votes, images = [w.labels for w in kept], [w.image for w in kept]
    steps = fuse(votes, len(library.values), options, target.grid.step, target.values, images)
    return warped, (yield from subtask(steps, 0.7, 1))


def median_correlation(warped: Sequence[Warped]) -> float:
    """Raters, who need no registration, have a correlation of 1."""
    return float(np.median([atlas.fit for atlas in warped] or 1))


def bands_of(
    library: AtlasSet, target: Level, posteriors: LabelPosteriors, from_template: Affine
) -> Iterator[tuple[int, BoundaryBand]]:
    """For each label's index, the pixels near its boundary as the correction sees them."""
    grid = library.template.grid
    radius = float(np.linalg.norm(grid.end - grid.origin)) / 4
    canonical = Affine(np.eye(len(grid.shape)) / radius, -(grid.origin + grid.end) / 2 / radius)
    pyramid = Pyramid.on(target.values[None], target.grid, 1.0)
    return boundary_bands(
        pyramid,
        posteriors,
        target.grid,
        canonical.after(from_template.inverse),
        len(library.values),
    )


def supported_objects(
    winner: Array, share: Array, values: Array, correlation: float
) -> list[Object]:
    """Their support is the winner's mean share of the votes, times the atlases' ``correlation``."""
    return [
        replace(
            item,
            label=int(values[item.label]),
            scores={"fit": float(share[item.box][item.mask].mean() * max(correlation, 0))},
        )
        for item in objects_in(winner)
    ]
