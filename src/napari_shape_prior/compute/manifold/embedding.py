"""Laplacian eigenmaps, the out-of-sample map, and the Delaunay neighbourhood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import nnls
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist
from scipy.special import softmax

from ..core.archive import Archive
from ..core.runtime import Array

_MAX_AUTOMATIC_DIMENSIONS = 4
"""A Delaunay triangulation in more dimensions needs more examples than users have."""
_MIN_NEIGHBOURS = 4
"""Unless they are given. With many examples, twice the logarithm of their number is taken."""
_SPARE_EIGENVECTORS = 12
"""Computed beyond the dimension, since some are harmonics of earlier ones."""
_MIN_WEIGHT = 1e-2
_MIN_DISTINCT_EXAMPLES = 4
"""Fewer say nothing about their dimension."""
_DIMENSION_ROUNDING = 0.3
"""An estimate is rounded up only from .7, since noise makes it too high."""
_HARMONIC_NEIGHBOURS, _MIN_UNEXPLAINED = 5, 0.5
"""An eigenvector is a new coordinate if its mean over so many neighbours in the earlier coordinates
leaves this share of its standard deviation."""


@dataclass(frozen=True, eq=False)
class Embedding:
    """Equation 5: the solutions of ``L y = lambda D y`` (Belkin and Niyogi, 2003).

    The graph joins each example to its ``neighbours`` nearest, with Gaussian weights whose
    ``width`` is a shape distance. ``eigenvectors`` and ``coordinates`` are (examples, dimension).
    The latter are the examples' own images under ``extend``, as the paper requires.
    """

    eigenvectors: Array
    eigenvalues: Array
    coordinates: Array
    width: float
    neighbours: int

    @classmethod
    def fit(
        cls, distances: Array, *, width: float = 0, neighbours: int = 0, dimension: int = 0
    ) -> Embedding:
        """Embed examples from their (n, n) distances. A setting of zero comes from the data."""
        count = len(distances)
        if dimension >= count:
            raise ValueError(
                f"{count} examples span at most {count - 1} dimensions, not {dimension}. "
                "Ask for fewer dimensions, or add examples."
            )
        neighbours = min(neighbours or max(_MIN_NEIGHBOURS, round(2 * np.log(count))), count - 1)
        ranked = np.sort(distances, 1)
        width = width or float(np.median(ranked[:, (neighbours + 1) // 2]) or distances.max() or 1)
        weights = adjacency(distances, neighbours, width)
        degree = np.diag(weights.sum(1))
        last = min(count - 1, _SPARE_EIGENVECTORS + dimension)
        values, vectors = eigh(degree - weights, degree, subset_by_index=(1, last))
        vectors *= np.sign(vectors[np.abs(vectors).argmax(0), np.arange(last)])
        kept = _independent(
            vectors, dimension or _intrinsic_dimension(ranked[:, 1 : neighbours + 1])
        )
        kept = sorted([*kept, *(k for k in range(last) if k not in kept)][: dimension or len(kept)])
        coordinates = _kernel_regression(distances, vectors[:, kept], width)
        return cls(vectors[:, kept], values[kept], coordinates, width, neighbours)

    def write(self, archive: Archive) -> None:
        archive.put(eigenvectors=self.eigenvectors, eigenvalues=self.eigenvalues)
        archive.put(coordinates=self.coordinates, width=self.width, neighbours=self.neighbours)

    @classmethod
    def read(cls, archive: Archive, count: int) -> Embedding:
        vectors = archive.array("eigenvectors", count, None)
        return cls(
            vectors,
            archive.array("eigenvalues", vectors.shape[1]),
            archive.array("coordinates", *vectors.shape),
            archive.number("width"),
            archive.integer("neighbours"),
        )

    def extend(self, distances: Array) -> Array:
        """Equation 8: embed new shapes from their distances (m, n) to the examples."""
        return _kernel_regression(distances, self.eigenvectors, self.width)

    @cached_property
    def _triangulation(self) -> Delaunay | None:
        count, dimension = self.coordinates.shape
        centred = self.coordinates - self.coordinates.mean(0)
        if (
            dimension == 1
            or count < dimension + 2
            or np.linalg.matrix_rank(centred, 1e-9) < dimension
        ):
            return None
        return Delaunay(self.coordinates, qhull_options="QJ")

    def simplex(self, point: Array) -> tuple[Array, Array]:
        """Section 3.2: the examples around a point, and its barycentric weights among them.

        A point outside the triangulation gets those of the nearest point on its hull.
        """
        members = np.arange(len(self.coordinates))
        if self._triangulation is not None:
            found = int(self._triangulation.find_simplex(point))
            members = self._triangulation.simplices[found] if found >= 0 else members
        elif len(point) == 1:
            order = np.argsort(self.coordinates[:, 0], kind="stable")
            after = np.searchsorted(self.coordinates[order, 0], point[0])
            members = order[max(after - 1, 0) : after + 1]
        offsets = (self.coordinates[members] - point).T
        offsets = offsets / (np.abs(offsets).max() or 1)
        system = np.vstack([offsets, np.ones(len(members))])
        weights = nnls(system, np.r_[np.zeros(len(point)), 1])[0]
        return members[weights > 0], weights[weights > 0] / weights.sum()


def adjacency(distances: Array, neighbours: int, width: float) -> Array:
    """Gaussian weights between near examples.

    The edges of a minimum spanning tree are added, and no edge falls below a floor, so that the
    graph is connected and an outlier does not take an eigenvector for itself.
    """
    off_diagonal = distances + np.diag(np.full(len(distances), np.inf))
    edges = minimum_spanning_tree(distances + 1).toarray() > 0
    np.put_along_axis(edges, np.argsort(off_diagonal, 1, kind="stable")[:, :neighbours], True, 1)
    return (edges | edges.T) * np.maximum(np.exp(-0.5 * (off_diagonal / width) ** 2), _MIN_WEIGHT)


def _kernel_regression(distances: Array, values: Array, width: float) -> Array:
    """The Nadaraya-Watson estimate (m, k), from distances (m, n) to examples with values (n, k)."""
    return softmax(-0.5 * (distances / width) ** 2, axis=1) @ values


def _intrinsic_dimension(nearest: Array) -> int:
    """The maximum-likelihood dimension (Levina and Bickel, 2004), from sorted distances (n, k)."""
    nearest = nearest[nearest[:, 0] > 0]
    if len(nearest) < _MIN_DISTINCT_EXAMPLES:
        return 1
    growth = np.log(nearest[:, -1:] / nearest[:, :-1]).mean() if nearest.shape[1] > 1 else 1
    limit = min(_MAX_AUTOMATIC_DIMENSIONS, int(np.log2(len(nearest))) - 1)
    return int(np.clip(1 / max(growth, 1e-3) + _DIMENSION_ROUNDING, 1, limit))


def _independent(vectors: Array, dimension: int) -> list[int]:
    """The first eigenvectors that are not harmonics, that is functions, of earlier ones."""
    kept = [0]
    count = min(_HARMONIC_NEIGHBOURS, len(vectors) - 1)
    for k in range(1, vectors.shape[1]):
        if len(kept) == dimension:
            break
        near = np.argsort(cdist(vectors[:, kept], vectors[:, kept]), 1)[:, 1 : count + 1]
        if (vectors[:, k] - vectors[near, k].mean(1)).std() > _MIN_UNEXPLAINED * vectors[
            :, k
        ].std():
            kept.append(k)
    return kept
