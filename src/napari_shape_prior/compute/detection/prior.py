"""The shape prior of one class: its manifold, and how to project shapes of any pose onto it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.archive import Archive
from ..core.interpolation import sample
from ..core.options import EmbeddingOptions
from ..core.runtime import Array
from ..manifold.manifold import Manifold
from ..shapes.alignment import align
from ..shapes.distance import SignedDistance, crossings, reinitialise
from ..shapes.matching import FIRST_REACHES, Weighting, fit_outlines, match_templates
from ..shapes.templates import Placements, Templates

_MAX_EXEMPLARS = {2: 160, 3: 48}
_MAX_COARSE = {2: 64, 3: 8}
"""Exemplars that are tried in all poses."""
_MAX_BLENDED = 5
_COMPARED_EXAMPLES = 400
"""Exemplars are chosen to cover at most so many examples, which keeps training quadratic."""
_COVERED = 0.08
"""Of the inradius. The coarse exemplars lie this close to nine in ten examples."""
_MIN_FLEXIBILITY = 0.02
_SIZE_QUANTILES = (0.02, 0.98)
_MIN_SIZE_RANGE = 0.15
"""Half the logarithmic range of typical sizes, even if all examples had one size."""
_LAST_REACHES = (0.3, 0.2)
"""In inradii: for a template that already lies near its shape."""


@dataclass(frozen=True, eq=False)
class ShapePrior:
    """``radii`` is the range of the examples' sizes, in the model's pixels.

    ``max_rotation`` is the largest among upright examples, and None if they face every way.
    """

    manifold: Manifold
    templates: Templates
    radii: tuple[float, float]
    max_rotation: float | None

    @classmethod
    def fit(
        cls, shapes: Sequence[SignedDistance], options: EmbeddingOptions
    ) -> tuple[ShapePrior, Array]:
        """The prior, and the matrices (n, ndim, ndim) from its canonical frame to each shape."""
        if len(shapes) < 2:
            raise ValueError(
                f"A shape manifold needs at least 2 outlined objects, and got {len(shapes)}. "
                "Outline more; a few dozen work best."
            )
        aligned = align(shapes)
        manifold = Manifold.fit(aligned.fields, aligned.grid, options)
        low, high = np.quantile([shape.radius for shape in shapes], _SIZE_QUANTILES).tolist()
        return cls(
            manifold, _templates(manifold), (low, high), aligned.max_rotation
        ), aligned.linear

    def project(
        self,
        shapes: Sequence[SignedDistance],
        weighting: Weighting | None = None,
        earlier: Placements | None = None,
    ) -> Placements:
        """The deformed example that lies closest to each shape, where ``weighting`` heeds it.

        The ``earlier`` projection, or a first match, gives the pose. In that pose the shape is
        embedded, and the examples of the simplex around it are tried too. So the projection of a
        moving contour moves across the manifold.
        """
        if earlier is None:
            current = match_templates(self.templates, shapes, self.max_rotation, weighting)
        else:
            current = fit_outlines(earlier, shapes, _LAST_REACHES, weighting)
        rows, exemplars = [], []
        for row, around in enumerate(self.exemplars_around(shapes, current)):
            others = set(around.tolist()) - {current.exemplar[row]}
            rows += [row] * len(others)
            exemplars += sorted(others)
        if not rows:
            return current
        own = [shapes[row] for row in rows]
        placed = self.templates.place(
            np.array(exemplars), current.linear[rows], current.shift[rows]
        )
        tried = Placements.join([current, fit_outlines(placed, own, FIRST_REACHES, weighting)])
        offsets = np.array([s.at(b) for s, b in zip([*shapes, *own], tried.boundary)])
        weights = np.ones_like(offsets) if weighting is None else weighting(tried.boundary) + 1e-3
        errors = np.average(np.abs(offsets), 1, weights)
        owners = np.r_[np.arange(len(shapes)), rows]
        order = np.lexsort((errors, owners))
        return tried[order[np.unique(owners[order], return_index=True)[1]]]

    def project_as_paper(
        self,
        shapes: Sequence[SignedDistance],
        poses: Placements,
        weighting: Weighting | None = None,
    ) -> list[Placements]:
        """The paper's projection of each shape: the weighted mean of its simplex, not deformed.

        The paper takes the pose as given. Here it starts from ``poses``, and is fitted again.
        """
        grid, projections = self.manifold.grid, []
        for row, neighbourhood in enumerate(self._neighbourhoods(shapes, poses)):
            mean = reinitialise(self.manifold.mean_shape(*neighbourhood), grid.step)
            placed = Templates.single(mean, grid, 0.0).place(
                np.zeros(1, int), poses.linear[[row]], poses.shift[[row]]
            )
            projections.append(
                fit_outlines(placed, [shapes[row]], FIRST_REACHES, weighting, bend_scale=0)
            )
        return projections

    def distances(self, shapes: Sequence[SignedDistance], poses: Placements) -> Array:
        """From each shape, turned as its placement is, to every example."""
        return self.manifold.distances(shapes, poses.linear / poses.scale[:, None, None])

    def exemplars_around(self, shapes: Sequence[SignedDistance], poses: Placements) -> list[Array]:
        """For each shape, the exemplars that stand for the corners of its simplex."""
        return [
            self._nearest_exemplar[members] for members, _ in self._neighbourhoods(shapes, poses)
        ]

    def _neighbourhoods(
        self, shapes: Sequence[SignedDistance], poses: Placements
    ) -> list[tuple[Array, Array]]:
        return self.manifold.neighbourhoods(self.distances(shapes, poses))

    @cached_property
    def _nearest_exemplar(self) -> Array:
        """For each example, the index of the exemplar that stands for it."""
        everything = np.arange(len(self.manifold.fields))
        return self.manifold.distances_between(everything, self.templates.exemplars).argmin(1)

    def size_deviation(self, radii: Array) -> Array:
        """-1 for the smallest typical radius and 1 for the largest, on a logarithmic scale."""
        low, high = np.log(self.radii)
        return (np.log(radii) - (low + high) / 2) / max((high - low) / 2, _MIN_SIZE_RANGE)

    def scores(self, shapes: Sequence[SignedDistance], poses: Placements) -> list[dict[str, float]]:
        """For each shape: how atypical it is in form or size, and its place in the embedding."""
        distances = self.distances(shapes, poses)
        size = np.abs(self.size_deviation(np.array([shape.radius for shape in shapes])))
        atypicality = np.maximum(self.manifold.novelty(distances), size)
        return [
            {"atypicality": float(value)}
            | {f"manifold_{k}": float(c) for k, c in enumerate(point, 1)}
            for value, point in zip(atypicality, self.manifold.embedding.extend(distances))
        ]

    def write(self, archive: Archive) -> None:
        archive.put(min_radius=self.radii[0], max_radius=self.radii[1])
        archive.put(max_rotation=self.max_rotation)
        self.manifold.write(archive / "manifold")
        self.templates.write(archive / "templates")

    @classmethod
    def read(cls, archive: Archive, ndim: int) -> ShapePrior:
        manifold = Manifold.read(archive / "manifold", ndim)
        return cls(
            manifold,
            Templates.read(archive / "templates", manifold.fields, manifold.grid),
            (archive.number("min_radius"), archive.number("max_radius")),
            archive.optional_number("max_rotation"),
        )


def _templates(manifold: Manifold) -> Templates:
    """Pick exemplars that cover the examples, and measure how far a new shape may lie from them.

    Each exemplar blends with its nearest neighbours in the manifold's graph.
    """
    fields, ndim, count = manifold.fields, len(manifold.grid.shape), len(manifold.fields)
    distances = manifold.distances_between(np.arange(count), np.arange(count))
    exemplars = [int(distances.sum(1).argmin())]
    gaps = distances[exemplars[0]]
    some = slice(None, None, count // _COMPARED_EXAMPLES + 1)
    while len(exemplars) < min(count, _MAX_EXEMPLARS[ndim]):
        gain = np.maximum(gaps[some] ** 2 - distances[:, some] ** 2, 0).sum(1)
        if gain.max() == 0:
            break
        exemplars.append(int(gain.argmax()))
        gaps = np.minimum(gaps, distances[exemplars[-1]])
    ranked = np.argsort(distances + np.diag(np.full(count, np.inf)), 1, kind="stable")[:, :-1]
    boundaries = [crossings(field) for field in fields[some]]
    first = exemplars[: _MAX_COARSE[ndim]]
    from_exemplars = np.array([[_rms(fields[e], b) for b in boundaries] for e in first])
    from_nearest = [_rms(fields[j], b) for j, b in zip(ranked[some, 0], boundaries)]
    inradius = np.median(-fields.reshape(count, -1).min(1))
    covered = np.quantile(np.minimum.accumulate(from_exemplars), 0.9, 1) < _COVERED * inradius
    coarse = int(covered.argmax()) + 1 if covered.any() else len(first)
    flexibility = float(max(2 * np.sqrt(np.mean(np.square(from_nearest))), _MIN_FLEXIBILITY))
    blended = ranked[exemplars, : min(_MAX_BLENDED, manifold.embedding.neighbours)]
    return Templates(fields, manifold.grid, np.array(exemplars), blended, coarse, flexibility)


def _rms(field: Array, indices: Array) -> float:
    return float(np.sqrt((sample(field, indices) ** 2).mean()))
