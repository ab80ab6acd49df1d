"""Label a target from atlases: the steps that training and segmenting share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...appearance.mlp import MLP
from ...appearance.pyramid import Pyramid
from ...core.options import AtlasOptions
from ...core.progress import Solver, subtask
from ...core.results import Object, objects_in
from ...core.runtime import Array
from ...registration.texture import Level
from ...registration.transforms import Affine
from .correction import BoundaryBand, boundary_bands, corrected
from .fusion import Fused, fuse
from .library import Atlas, AtlasSet
from .network_guide import blended, shared_out
from .posteriors import LabelPosteriors
from .warping import Warped, warp_all, well_registered

EVEN_WEIGHT = 0.5
"""Where training could not measure a weight. Without a network, the guides come from hints."""


def register_and_fuse(
    library: AtlasSet,
    atlases: Sequence[Atlas],
    target: Level,
    from_template: Affine,
    options: AtlasOptions,
) -> Solver[tuple[list[Warped], Fused]]:
    """All the warped atlases, and the fusion of those that registered well."""
    deformable = options.registration == "deformable"
    warping = warp_all(atlases, library.classes, target, from_template, deformable)
    warped = yield from subtask(warping, 0, 0.7)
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


@dataclass(frozen=True, eq=False)
class Refinement:
    """What training learned to do after fusion. Both weights are from 0 to 1.

    The posteriors go ``correction_weight`` of the way to those of the ``correction``, and then
    ``network_weight`` of the way to the target's guides.
    """

    correction: MLP | None = None
    correction_weight: float = 0.0
    network_weight: float = 0.0

    def applied(
        self, library: AtlasSet, target: Level, posteriors: LabelPosteriors, from_template: Affine
    ) -> LabelPosteriors:
        if self.correction is not None and self.correction_weight:
            bands = bands_of(library, target, posteriors, from_template)
            posteriors = corrected(self.correction, self.correction_weight, posteriors, bands)
        if not (len(target.guides) and self.network_weight):
            return posteriors
        of_network = shared_out(target.guides, posteriors, library.classes)
        return blended(posteriors, of_network, self.network_weight)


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
