"""The shape prior manifold: aligned examples, their embedding, and the projection onto it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.archive import Archive
from ..core.grid import Grid
from ..core.options import EmbeddingOptions
from ..core.runtime import Array, floats
from ..shapes.distance import SignedDistance
from ..shapes.matching import fit_outlines
from ..shapes.templates import Placements, Templates
from . import metrics
from .embedding import Embedding

_STRIDE = 2
"""Shapes are compared on every other point of the canonical grid."""
_MIN_GAP = {"sobolev": 0.3, "symmetric-difference": 0.1, "hausdorff": 0.05}
"""For each metric, a distance that pixel noise alone can cause."""
_KEPT_VOLUME = 0.9
"""A mean of distance functions that keeps less of the volume has erased a thin part."""
_TYPICAL_QUANTILE = 0.95
_BENDING = 0.5
"""In radii: the flexibility with which one example is bent onto another."""
_BENDING_REACHES = (8, 4, 2, 1, 0.5)
"""In inradii. Thin examples of one simplex may lie several widths apart."""


@dataclass(frozen=True, eq=False)
class Manifold:
    """``fields`` (examples, *grid.shape) are signed distance functions in the canonical frame.

    ``gaps`` holds each example's distance to its nearest neighbour.
    """

    fields: Array
    grid: Grid
    metric: str
    embedding: Embedding
    gaps: Array

    @classmethod
    def fit(cls, fields: Array, grid: Grid, options: EmbeddingOptions) -> Manifold:
        """Section 2.2."""
        features = _features_of(fields, grid, options.metric)
        distances = metrics.distances(features, features, options.metric)
        embedding = Embedding.fit(
            distances,
            width=options.kernel_width,
            neighbours=options.neighbours,
            dimension=options.dimension,
        )
        return cls(fields, grid, options.metric, embedding, np.sort(distances, 1)[:, 1])

    @cached_property
    def _features(self) -> Array:
        return _features_of(self.fields, self.grid, self.metric)

    def distances_between(self, rows: Array, columns: Array) -> Array:
        """Section 2.1: the distances (rows, columns) between examples."""
        return metrics.distances(self._features[rows], self._features[columns], self.metric)

    def distances(self, shapes: Sequence[SignedDistance], rotations: Array) -> Array:
        """Section 2.1: from each shape to every example, as (shapes, examples).

        ``rotations`` (shapes, ndim, ndim) take the canonical axes to each shape's.
        """
        ndim = len(self.grid.shape)
        canonical = self.grid.positions()[(slice(None, None, _STRIDE),) * ndim]
        fields = np.empty((len(shapes), *canonical.shape[:-1]), np.float32)
        for field, shape, rotation in zip(fields, shapes, rotations):
            posed = canonical.reshape(-1, ndim) @ floats(shape.radius * rotation.T)
            field.flat = shape.exact_at(posed + floats(shape.centre)) / shape.radius
        features = metrics.features(fields, _STRIDE * self.grid.step[0], self.metric)
        return metrics.distances(features, self._features, self.metric)

    def novelty(self, distances: Array) -> Array:
        """The distance to the nearest example, as a multiple of what 95% of examples stay under."""
        return distances.min(1) / max(
            float(np.quantile(self.gaps, _TYPICAL_QUANTILE)), _MIN_GAP[self.metric]
        )

    def neighbourhoods(self, distances: Array) -> list[tuple[Array, Array]]:
        """Sections 3.1 and 3.2: for each row of distances, the examples N and their weights Λ."""
        return [self.embedding.simplex(point) for point in self.embedding.extend(distances)]

    def mean_shape(self, members: Array, weights: Array) -> Array:
        """Section 3.2: ``argmin sum_i weight_i d(S_i, S)^2``, as a function on the canonical grid.

        Under the Sobolev norm that is the weighted mean of the distance functions. It erases thin
        parts that lie apart, and then the heaviest example is bent towards the others instead.
        """
        fields, grid = self.fields[members], self.grid
        mean = np.tensordot(weights, fields, 1).astype(np.float32)
        volumes = (fields < 0).reshape(len(fields), -1).sum(1)
        if (mean < 0).sum() > _KEPT_VOLUME * weights @ volumes:
            return mean
        ndim, count = len(grid.shape), len(fields)
        heaviest = Templates.single(fields[weights.argmax()], grid, _BENDING)
        unmoved = heaviest.place(
            np.zeros(count, int), np.tile(np.eye(ndim), (count, 1, 1)), np.zeros((count, ndim))
        )
        bent = fit_outlines(unmoved, [SignedDistance(f, grid) for f in fields], _BENDING_REACHES)
        linear, shift, bend = (
            floats(np.tensordot(weights, part, 1)[None])
            for part in (bent.linear, bent.shift, bent.bend)
        )
        between = Placements(heaviest, bent.exemplar[:1], linear, shift, unmoved.blend[:1], bend)
        return between.render(0, grid)

    def shape_at(self, point: Array) -> Array:
        """The shape at a point of the embedding, as a function on the canonical grid."""
        return self.mean_shape(*self.embedding.simplex(np.asarray(point, float)))

    def write(self, archive: Archive) -> None:
        archive.put(fields=self.fields, metric=self.metric, gaps=self.gaps)
        self.grid.write(archive / "grid")
        self.embedding.write(archive / "embedding")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> Manifold:
        fields, metric = archive.array("fields", *[None] * (ndim + 1)), archive.text("metric")
        archive.require(metric in _MIN_GAP, "metric")
        return cls(
            fields,
            Grid.read(archive / "grid", fields.shape[1:]),
            metric,
            Embedding.read(archive / "embedding", len(fields)),
            archive.array("gaps", len(fields)),
        )


def _features_of(fields: Array, grid: Grid, metric: str) -> Array:
    subsample = fields[:, *[slice(None, None, _STRIDE)] * len(grid.shape)]
    return metrics.features(subsample, _STRIDE * grid.step[0], metric)
