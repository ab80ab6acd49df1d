"""Candidates: outlines that may be objects, each a free-form region or a placed template."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.templates import Placements
from .evidence import Evidence
from .outlines import Outlines


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each array has a row for each candidate.

    shapes
        The outline of a free-form candidate, whose projection is in ``outlines.placements``, or
        None for a template.
    owner
        The start or seed that it is one of the alternatives for.
    quality
        From 0 to 1, how well it agrees with the image.
    residual
        How far its visible outline lies from its projection at most, in inradii.
    """

    outlines: Outlines
    shapes: list[SignedDistance | None]
    owner: Array
    quality: Array
    residual: Array

    @classmethod
    def of_templates(cls, placements: Placements, owner: Array, evidence: Evidence) -> Candidates:
        outlines, count = Outlines.of_templates(placements), len(placements)
        return cls(outlines, [None] * count, owner, evidence.quality(outlines), np.zeros(count))

    @classmethod
    def of_shapes(
        cls,
        shapes: Sequence[SignedDistance],
        projections: Placements,
        owner: Array,
        evidence: Evidence,
    ) -> Candidates:
        outlines = Outlines.of_shapes(shapes, projections)
        there = projections.distance(np.arange(len(shapes)), outlines.boundary)
        back = np.array([shape.at(own) for shape, own in zip(shapes, projections.boundary)])
        residual = np.maximum(
            (np.abs(there) * evidence.visible(outlines.boundary)).max(1),
            (np.abs(back) * evidence.visible(projections.boundary)).max(1),
        )
        quality = evidence.quality(outlines)
        return cls(outlines, list(shapes), owner, quality, residual / projections.inradius)

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, rows: Array) -> Candidates:
        o = self.outlines
        outlines = Outlines(
            o.boundary[rows], o.normals[rows], o.interior[rows], o.volume[rows], o.placements[rows]
        )
        shapes = [self.shapes[row] for row in np.arange(len(self))[rows]]
        return Candidates(
            outlines, shapes, self.owner[rows], self.quality[rows], self.residual[rows]
        )

    @staticmethod
    def join(parts: Sequence[Candidates]) -> Candidates:
        outlines = Outlines(
            np.concatenate([part.outlines.boundary for part in parts]),
            np.concatenate([part.outlines.normals for part in parts]),
            np.concatenate([part.outlines.interior for part in parts]),
            np.concatenate([part.outlines.volume for part in parts]),
            Placements.join([part.placements for part in parts]),
        )
        return Candidates(
            outlines,
            [shape for part in parts for shape in part.shapes],
            np.concatenate([part.owner for part in parts]),
            np.concatenate([part.quality for part in parts]),
            np.concatenate([part.residual for part in parts]),
        )

    @property
    def placements(self) -> Placements:
        return self.outlines.placements

    @property
    def radius(self) -> Array:
        scales = self.placements.scale
        return np.array([shape.radius if shape else s for shape, s in zip(self.shapes, scales)])

    def distance(self, rows: Array, positions: Array) -> Array:
        """The signed distance from candidate ``rows[i]`` to ``positions[i]`` (..., ndim)."""
        free = np.array([shape is not None for shape in self.shapes], bool)[rows]
        out = np.empty(positions.shape[:-1], np.float32)
        out[~free] = self.placements.distance(rows[~free], positions[~free])
        for row in np.unique(rows[free]):
            shape = self.shapes[row]
            assert shape is not None
            out[rows == row] = shape.at(positions[rows == row])
        return out
