"""Outlines of any origin as equally many sample points, so that all are scored alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..appearance.boundary import Probes, sampling_step
from ..core.runtime import Array, floats
from ..shapes.distance import SignedDistance
from ..shapes.templates import Placements

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Outlines:
    """Points (n, p, ndim) on boundaries, with outward normals, and points (n, q, ndim) inside.

    Any first part of the points is spread evenly. ``placements`` are the outlines themselves, or
    their projections onto the manifold. ``volume`` is (n,).
    """

    boundary: Array
    normals: Array
    interior: Array
    volume: Array
    placements: Placements

    @classmethod
    def of_templates(cls, placements: Placements) -> Outlines:
        p = placements
        return cls(p.boundary, p.normals, p.interior, p.volume, placements)

    @classmethod
    def of_shapes(cls, shapes: Sequence[SignedDistance], projections: Placements) -> Outlines:
        points = projections.templates.points
        boundary = floats([_evenly(s.boundary, points.boundary.shape[1]) for s in shapes])
        interior = floats([_evenly(_deep_points(s), points.interior.shape[1]) for s in shapes])
        normals = floats([shape.normals(own) for shape, own in zip(shapes, boundary)])
        return cls(boundary, normals, interior, np.array([s.volume for s in shapes]), projections)

    def probes(self, offsets: Array, count: int | None = None) -> Probes:
        """Probes at ``offsets`` (n, k) along the normals of the first ``count`` boundary points.

        They are in the order (n, points, k).
        """
        boundary, normals = self.boundary[:, :count], self.normals[:, :count]
        ndim, each = boundary.shape[2], offsets.shape[1]
        moves = floats(offsets)[:, None, :, None] * normals[:, :, None]
        return Probes(
            (boundary[:, :, None] + moves).reshape(-1, ndim),
            normals.reshape(-1, ndim).repeat(each, 0),
            sampling_step(self.placements.inradius).repeat(boundary.shape[1] * each),
            canonical_place(self.placements, boundary, normals)
            .reshape(-1, 2 * ndim)
            .repeat(each, 0),
        )


def canonical_place(placements: Placements, positions: Array, normals: Array) -> Array:
    """Positions and normals (n, p, ndim) in each placement's canonical frame, side by side."""
    scale = placements.scale[:, None, None]
    rotation = placements.linear / scale
    offsets = positions - placements.shift[:, None]
    return np.concatenate([offsets @ rotation / scale, normals @ rotation], 2)


def _deep_points(shape: SignedDistance) -> Array:
    """Points inside that are not at the boundary, as those of a template are."""
    depths = -shape.phi[shape.phi < 0]
    return shape.interior[depths >= 0.6 * depths.mean()]


def _evenly(points: Array, count: int) -> Array:
    """``count`` rows, with repeats if need be. Steps of the golden ratio leave no large gap."""
    return points[(np.arange(count) * _GOLDEN_RATIO % 1 * len(points)).astype(int)]
