"""What an image says about one class of objects, and how well an outline agrees with that."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import expit

from ..appearance.boundary import BoundaryClassifier, sampling_step
from ..appearance.prediction import MAX_LOGIT
from ..core.grid import Grid
from ..core.interpolation import sample, sample_lines
from ..core.runtime import Array, floats
from ..shapes.distance import SignedDistance
from ..shapes.fitting import NORMAL_OFFSETS, peak, refine
from ..shapes.templates import Placements
from .outlines import Outlines

_HIDDEN_TRUST = 0.1
"""In the search, logits under an occluder are a guess, and count for this much."""
_HIDDEN_WEIGHT = 0.03
"""What a hidden point of an outline counts for, in fitting templates and in its quality."""
_REGION_SHARE = 0.35
"""Of an outline's quality. The rest is the boundary classifier's."""
_ACROSS = 1.5
"""In sampling steps: how far to each side of an outline the boundary classifier is asked."""
_POINT_GAP = 6
"""In sampling steps. Boundary points that are closer together see much the same."""
_MIN_POINTS = 16
_BORDER = 0.25
"""In pixels from the outermost ones. An outline beyond follows the border, not the object."""
_REFINED_TOGETHER = 96


@dataclass(frozen=True, eq=False)
class Evidence:
    """``inside_logits``, ``core_logits`` and ``visibility`` lie on ``grid``; see ``Prediction``.

    A core lies deeper than ``core_margin``.
    """

    inside_logits: Array
    core_logits: Array
    grid: Grid
    core_margin: float
    visibility: Array | None = None
    classifier: BoundaryClassifier | None = None

    @classmethod
    def of(cls, shape: SignedDistance) -> Evidence:
        """The evidence that a mask gives for itself."""
        step = shape.grid.step
        margin = np.ceil(shape.radius / step).astype(int)
        grid = Grid(shape.grid.origin - margin * step, step, tuple(shape.phi.shape + 2 * margin))
        phi = np.pad(shape.phi, np.c_[margin, margin], "edge")
        logits = floats(np.clip(-2.5 * phi / step.min(), -MAX_LOGIT, MAX_LOGIT))
        return cls(logits, logits, grid, 0.0)

    def _probability(self, logits: Array) -> Array:
        if self.visibility is not None:
            logits = logits * (_HIDDEN_TRUST + (1 - _HIDDEN_TRUST) * self.visibility)
        return 0.5 + 0.5 * np.tanh(logits / 2)

    @cached_property
    def inside(self) -> Array:
        return self._probability(self.inside_logits)

    @cached_property
    def core(self) -> Array:
        return self._probability(self.core_logits)

    def visible(self, positions: Array) -> Array:
        """From 0 to 1, how well positions (..., ndim) are seen. Beyond the border, not at all."""
        return self.is_within(positions) * (1 - (1 - _HIDDEN_WEIGHT) * self.hidden(positions))

    def is_within(self, positions: Array) -> Array:
        """Which positions lie in the image, and not on its border."""
        return self.grid.contains(positions, _BORDER)

    def hidden(self, positions: Array) -> Array:
        """The probability that something lies over positions (..., ndim)."""
        if self.visibility is None:
            return np.zeros(positions.shape[:-1], np.float32)
        return 1 - sample(self.visibility, self.grid.indices(positions))

    def quality(self, outlines: Outlines, regions: Array | None = None) -> Array:
        """From 0 to 1, how well the visible parts of each outline agree with the image.

        ``regions`` is their ``region_quality``, if the caller has it already.
        """
        regions = self.region_quality(outlines) if regions is None else regions
        if self.classifier is None:
            return regions
        offsets = sampling_step(outlines.placements.inradius)[:, None] * [-_ACROSS, _ACROSS]
        inside = self._classified(outlines, offsets)
        edges = _mean(inside[..., 0] - inside[..., 1], self.visible(outlines.boundary))
        return _REGION_SHARE * regions + (1 - _REGION_SHARE) * edges

    def region_quality(self, outlines: Outlines) -> Array:
        """The quick part of ``quality``: how filled each outline is, and how sharp its edge."""
        indices = self.grid.indices(outlines.interior)
        filled = (sample(self.inside, indices) + sample(self.core, indices)) / 2
        half = np.maximum(0.25 * outlines.placements.inradius, 1.2 * self.grid.step.min())
        sharp = np.diff(self._profiles(outlines, half[:, None] * [1, -1]), axis=1)[:, 0]
        return (
            _mean(filled, self.visible(outlines.interior))
            + _mean(sharp, self.visible(outlines.boundary))
        ) / 2

    def rough_boundary_quality(self, placements: Placements) -> Array:
        """A quick and lenient test by the boundary classifier, for templates not yet refined."""
        offsets = 0.2 * placements.inradius[:, None] * [-1, 1]
        count = 8 * placements.templates.ndim
        inside = self._classified(Outlines.of_templates(placements), offsets, count)
        return (inside[..., 0] - inside[..., 1]).mean(1)

    def _profiles(self, outlines: Outlines | Placements, offsets: Array) -> Array:
        """The mean of both maps at ``offsets`` (n, k) along each normal, as (n, k, points)."""
        normals = outlines.normals / np.float32(self.grid.step)
        indices = self.grid.indices(outlines.boundary)
        both = sample_lines(self.inside, indices, normals, offsets)
        both += sample_lines(self.core, indices, normals, offsets - self.core_margin)
        return both / 2

    def _classified(self, outlines: Outlines, offsets: Array, count: int | None = None) -> Array:
        """The boundary classifier's probabilities along the normals, as (n, points, k)."""
        assert self.classifier is not None
        logits = self.classifier.logits(outlines.probes(offsets, count))
        return expit(logits).reshape(len(offsets), -1, offsets.shape[1])

    def refine_on_regions(
        self,
        placements: Placements,
        fractions: Iterable[float],
        bend_scale: float = 1.0,
        balloon: float = 0.2,
    ) -> Placements:
        """Refine templates, looking as far as each of ``fractions`` of their thickness in turn."""
        thickness = np.minimum(1.3 * placements.inradius, 0.4 * placements.scale)
        reaches = [np.maximum(f * thickness, 2 * self.grid.step.min()) for f in fractions]
        observe = partial(self._observe_regions, balloon=balloon)
        return refine(placements, observe, reaches, bend_scale, _REFINED_TOGETHER)

    def _observe_regions(
        self, now: Placements, reach: Array, balloon: float
    ) -> tuple[Array, Array]:
        tick = NORMAL_OFFSETS[1] - NORMAL_OFFSETS[0]
        offsets = (
            np.r_[NORMAL_OFFSETS[0] - tick, NORMAL_OFFSETS, NORMAL_OFFSETS[-1] + tick]
            * reach[:, None]
        )
        offset, weight = peak(self._profiles(now, offsets), reach, balloon)
        return offset, weight * self.grid.contains(now.boundary)

    def refine_on_boundaries(
        self, placements: Placements, fractions: Iterable[float]
    ) -> Placements:
        """Refine templates by the boundary classifier, looking ``fractions`` of an inradius far."""
        if self.classifier is None:
            return placements
        shortest = 3 * sampling_step(placements.inradius)
        reaches = [np.maximum(f * placements.inradius, shortest) for f in fractions]
        return refine(placements, self._observe_boundaries, reaches)

    def _observe_boundaries(self, now: Placements, reach: Array) -> tuple[Array, Array]:
        count = total = now.boundary.shape[1]
        if now.templates.ndim == 2:
            perimeter = np.mean(2.5 * now.volume / now.inradius / sampling_step(now.inradius))
            count = int(np.clip(perimeter / _POINT_GAP, _MIN_POINTS, total))
        inside = self._classified(
            Outlines.of_templates(now), NORMAL_OFFSETS * reach[:, None], count
        )
        offset, weight = np.zeros((2, len(now), total), np.float32)
        offset[:, :count], weight[:, :count] = peak(inside.swapaxes(1, 2), reach)
        return offset, weight * (total / count) * self.visible(now.boundary)


def _mean(values: Array, weights: Array) -> Array:
    """Weighted means along rows. An outline of which under a quarter is seen scores less."""
    return (values * weights).sum(1) / np.maximum(weights.sum(1), weights.shape[1] / 4)
