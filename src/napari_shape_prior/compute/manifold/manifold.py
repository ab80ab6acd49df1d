"""A family of shapes as a manifold: aligned examples, their embedding, and projection onto it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.grid import Grid
from ..core.interpolation import sample
from ..core.options import EmbeddingOptions
from ..core.runtime import Array, floats
from ..detection.search import Search
from ..shapes.alignment import align, canonical
from ..shapes.distance import SignedDistance, crossings, reinitialise
from ..shapes.matching import fit_outlines
from ..shapes.templates import Placements, Templates
from . import metrics
from .embedding import Embedding

_ANCHORS = {2: 160, 3: 48}
_COARSE = {2: 64, 3: 8}
_BLENDED = 5
_LEAST_GAP = {"sobolev": 0.3, "symmetric-difference": 0.1, "hausdorff": 0.05}


@dataclass(frozen=True, eq=False)
class Manifold:
    """Examples in a canonical frame, with the sizes and tilts in which they were seen.

    ``gaps`` holds each example's distance to its nearest neighbour, and ``linear`` the matrix
    that takes its canonical frame to its image.
    """

    templates: Templates
    embedding: Embedding
    metric: str
    radii: tuple[float, float]
    max_rotation: float | None
    gaps: Array
    linear: Array

    @classmethod
    def fit(cls, shapes: Sequence[SignedDistance], options: EmbeddingOptions) -> "Manifold":
        if len(shapes) < 2:
            raise ValueError(
                f"A shape manifold needs at least 2 outlined objects, and got {len(shapes)}. "
                "Outline more; a few dozen work best."
            )
        aligned = align(shapes)
        described = _described(aligned.fields, aligned.grid, options.metric)
        distances = metrics.distances(described, described, options.metric)
        embedding = Embedding.fit(
            distances,
            width=options.kernel_width,
            neighbours=options.neighbours,
            dimension=options.dimension,
        )
        low, high = np.quantile([shape.radius for shape in shapes], [0.02, 0.98])
        templates = _templates(aligned.fields, aligned.grid, distances)
        gaps = np.sort(distances, 1)[:, 1]
        return cls(
            templates,
            embedding,
            options.metric,
            (low, high),
            aligned.max_rotation,
            gaps,
            aligned.linear,
        )

    @property
    def ndim(self) -> int:
        return self.templates.ndim

    @cached_property
    def _features(self) -> Array:
        return self._describe(self.templates.fields)

    def _describe(self, fields: Array) -> Array:
        return _described(fields, self.templates.grid, self.metric)

    def distances(self, shapes: Sequence[SignedDistance], placements: Placements) -> Array:
        """From each shape, in the orientation of its fit, to every example."""
        grid = self.templates.grid
        places = grid.positions()[(slice(None, None, 2),) * self.ndim]
        fields = np.empty((len(shapes), *places.shape[:-1]), np.float32)
        for field, shape, linear in zip(
            fields, shapes, placements.linear / placements.scale[:, None, None]
        ):
            posed = places.reshape(-1, self.ndim) @ floats(shape.radius * linear.T) + floats(
                shape.centre
            )
            field.flat = shape.exact_at(posed) / shape.radius
        return metrics.distances(
            metrics.features(fields, 2 * grid.step[0], self.metric), self._features, self.metric
        )

    def oddness(self, distances: Array) -> Array:
        """The distance to the nearest example, as a multiple of what 95% of examples stay under."""
        return distances.min(1) / max(float(np.quantile(self.gaps, 0.95)), _LEAST_GAP[self.metric])

    def scores(
        self, shapes: Sequence[SignedDistance], placements: Placements
    ) -> list[dict[str, float]]:
        """For each shape: how atypical it is in form or size, and its place in the embedding."""
        distances = self.distances(shapes, placements)
        low, high = np.log(self.radii)
        size = np.abs(np.log([s.radius for s in shapes]) - (low + high) / 2) / max(
            (high - low) / 2, 0.15
        )
        return [
            {"atypicality": float(odd)}
            | {f"manifold_{k}": float(c) for k, c in enumerate(point, 1)}
            for odd, point in zip(
                np.maximum(self.oddness(distances), size), self.embedding.extend(distances)
            )
        ]

    def mean_shape(self, members: Array, weights: Array) -> Array:
        """The weighted mean of examples, as a distance function on the canonical grid.

        Averaging erases thin parts that lie apart. When that costs a tenth of the volume, the
        heaviest example is bent part of the way towards each of the others instead.
        """
        fields = self.templates.fields[members]
        mean = np.tensordot(weights, fields, 1).astype(np.float32)
        if (mean < 0).sum() > 0.9 * weights @ (fields < 0).reshape(len(fields), -1).sum(1):
            return mean
        grid, heaviest = self.templates.grid, members[[weights.argmax()]]
        lone = Templates(self.templates.fields, grid, heaviest, heaviest[None], 1, 0.5)
        at_rest = lone.place(np.zeros(1, int), np.eye(self.ndim)[None], np.zeros((1, self.ndim)))
        bent = Placements.join(
            [
                fit_outlines(at_rest, [SignedDistance(field, grid)], (8, 4, 2, 1, 0.5))
                for field in fields
            ]
        )
        moved = [np.tensordot(weights, a, 1)[None] for a in (bent.linear, bent.shift, bent.bend)]
        linear, shift, bend = (a.astype(np.float32) for a in moved)
        return Placements(lone, at_rest.exemplar, linear, shift, at_rest.blend, bend).render(
            0, grid
        )

    def shape_at(self, point: Array) -> Array:
        """The shape at a point of the embedding, as a distance function on the canonical grid."""
        return self.mean_shape(*self.embedding.simplex(np.asarray(point, float)))

    def paper_projection(self, shape: SignedDistance, fit: Placements) -> SignedDistance:
        """The paper's projection of a shape, taken in the pose of its fit."""
        grid, linear, centre = self.templates.grid, fit.linear[0], fit.shift[0]
        seen = self._describe(canonical(shape, centre, linear, grid)[None])
        point = self.embedding.extend(metrics.distances(seen, self._features, self.metric))[0]
        mean = SignedDistance(self.shape_at(point), grid)
        boundary, step = mean.boundary @ linear.T + centre, grid.step * fit.scale[0]
        low, high = boundary.min(0) - 4 * step, boundary.max(0) + 4 * step
        posed = Grid(low, step, tuple(int(n) + 2 for n in (high - low) / step))
        level = mean.at((posed.positions() - centre) @ np.linalg.inv(linear).T)
        return SignedDistance(reinitialise(level, step), posed)

    @cached_property
    def search_anywhere(self) -> Search:
        return Search(self.templates, self.radii, None)


def _described(fields: Array, grid: Grid, metric: str) -> Array:
    """Shapes are compared on every other cell."""
    return metrics.features(
        fields[:, *[slice(None, None, 2)] * len(grid.shape)], 2 * grid.step[0], metric
    )


def _templates(fields: Array, grid: Grid, distances: Array) -> Templates:
    """Pick anchors that cover the examples, and measure how far a new shape may lie from them."""
    ndim, count = len(grid.shape), len(fields)
    exemplars = [int(distances.sum(1).argmin())]
    gaps = distances[exemplars[0]]
    some = slice(None, None, count // 400 + 1)
    while len(exemplars) < min(count, _ANCHORS[ndim]):
        gain = np.maximum(gaps[some] ** 2 - distances[:, some] ** 2, 0).sum(1)
        if gain.max() == 0:
            break
        exemplars.append(int(gain.argmax()))
        gaps = np.minimum(gaps, distances[exemplars[-1]])
    ranked = np.argsort(distances + np.diag(np.full(count, np.inf)), 1, kind="stable")[:, :-1]
    rims = [crossings(field) for field in fields[some]]
    # How far each example's rim lies from each anchor's, and from its nearest neighbour's.
    off = np.array(
        [[_rms(fields[a], boundary) for boundary in rims] for a in exemplars[: _COARSE[ndim]]]
    )
    nearest = [_rms(fields[j], boundary) for j, boundary in zip(ranked[some, 0], rims)]
    depth = np.median(-fields.reshape(count, -1).min(1))
    covered = np.quantile(np.minimum.accumulate(off), 0.9, axis=1) < 0.08 * depth
    coarse = int(covered.argmax()) + 1 if covered.any() else len(off)
    flexibility = float(max(2 * np.sqrt(np.mean(np.square(nearest))), 0.02))
    return Templates(
        fields, grid, np.array(exemplars), ranked[exemplars, :_BLENDED], coarse, flexibility
    )


def _rms(field: Array, cells: Array) -> float:
    return float(np.sqrt((sample(field, cells) ** 2).mean()))
