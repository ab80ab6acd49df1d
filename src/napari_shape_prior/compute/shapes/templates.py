"""Deformable templates: example shapes that may blend with their neighbours, bend, and move.

A point ``u`` of an exemplar, with normal ``n``, goes to the position::

    v = u - n * sum_j blend_j * (phi_j(u) - phi_exemplar(u))
    x = shift + linear @ (v + sum_r bend_r * basis_r(u))

The blend moves on the manifold towards the exemplar's neighbours. The bend is a smooth warp, which
covers the gaps between examples that a blend cannot: the mean of two thin shapes that lie apart
is empty. Its basis is the coordinates themselves, and a radial function at each control point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.archive import Archive
from ..core.grid import Grid
from ..core.interpolation import (
    as_triples,
    farthest_points,
    unit_vectors,
)
from ..core.runtime import Array, floats
from .distance import SignedDistance, reinitialise
from .template_distance import BASIS_WIDTH, template_distance

_BOUNDARY_POINTS = {2: 64, 3: 320}
_INTERIOR_POINTS = {2: 48, 3: 96}
_CONTROL_POINTS = {2: 7, 3: 10}
_MIN_INTERIOR_DEPTH = 0.6
"""Of the mean depth. Interior points this deep stay inside when a placement is a little off."""
_MAX_BLEND_DISTANCE = 0.5
"""In inradii. A neighbour that lies farther from the exemplar is blended in only this far."""
_VOLUME_CHANGE_RANGE = (0.3, 3)
"""Beyond these factors, the estimate of a deformed volume is not to be trusted."""
_RENDER_STEP, _RENDER_MARGIN = 0.7, 6
"""The grid of a placed shape: its step, in steps of the canonical grid, and its margin in steps."""


class TemplatePoints(NamedTuple):
    """Sample points and sizes in the canonical frame. Every array has one row for each exemplar.

    A row of ``boundary``, ``normals``, ``interior`` or ``control_points`` is (points, ndim), in
    farthest-point order. ``differences`` (points, neighbours) is the signed distance of each
    neighbour on the boundary, and ``blendable`` (neighbours,) scales the prior of its weight. The
    bases are (points, terms), and the gradient is (points, ndim, terms).
    """

    boundary: Array
    normals: Array
    interior: Array
    control_points: Array
    differences: Array
    volume: Array
    inradius: Array
    boundary_basis: Array
    boundary_basis_gradient: Array
    interior_basis: Array
    blendable: Array


@dataclass(frozen=True, eq=False)
class Templates:
    """Signed distance ``fields`` (n, *shape) on a canonical grid; ``exemplars`` can be placed.

    ``neighbours`` (exemplars, k) are the fields that each exemplar blends with. The first
    ``coarse`` exemplars are enough for a search. ``flexibility`` is the prior standard deviation
    of a bend, in radii of the shape.
    """

    fields: Array
    grid: Grid
    exemplars: Array
    neighbours: Array
    coarse: int
    flexibility: float

    @property
    def ndim(self) -> int:
        return len(self.grid.shape)

    @cached_property
    def points(self) -> TemplatePoints:
        rows = [self._points_of(a, others) for a, others in zip(self.exemplars, self.neighbours)]
        return TemplatePoints(*(np.array(column, np.float32) for column in zip(*rows)))

    def _points_of(self, exemplar: int, neighbours: Array) -> tuple[Any, ...]:
        """One exemplar's row of each array of ``TemplatePoints``."""
        shape = SignedDistance(self.fields[exemplar], self.grid)
        tip = int(np.linalg.norm(shape.boundary, axis=1).argmax())
        boundary = shape.boundary[farthest_points(shape.boundary, _BOUNDARY_POINTS[self.ndim], tip)]
        depths = -shape.phi[shape.phi < 0]
        deep = shape.interior[depths >= _MIN_INTERIOR_DEPTH * depths.mean()]
        interior = deep[farthest_points(deep, _INTERIOR_POINTS[self.ndim])]
        control_points = interior[: _CONTROL_POINTS[self.ndim]]
        differences = np.transpose(
            [SignedDistance(self.fields[j], self.grid).at(boundary) for j in neighbours]
        )
        offsets = (boundary[:, None] - control_points) / BASIS_WIDTH
        radial_gradient = -4 * offsets / (1 + (offsets**2).sum(2, keepdims=True)) ** 3 / BASIS_WIDTH
        linear_gradient = np.tile(np.eye(self.ndim), (len(boundary), 1, 1))
        farthest = np.abs(differences).max(0) + 1e-6
        return (
            boundary,
            shape.normals(boundary),
            interior,
            control_points,
            differences,
            shape.volume,
            shape.inradius,
            _basis(boundary, control_points),
            np.concatenate([linear_gradient, radial_gradient], 1).transpose(0, 2, 1),
            _basis(interior, control_points),
            np.minimum(1, _MAX_BLEND_DISTANCE * shape.inradius / farthest),
        )

    @classmethod
    def single(cls, field: Array, grid: Grid, flexibility: float) -> Templates:
        """One shape that has no neighbours to blend with."""
        return cls(field[None], grid, np.zeros(1, int), np.zeros((1, 1), int), 1, flexibility)

    def write(self, archive: Archive) -> None:
        """Store all but the fields and their grid, which belong to the manifold."""
        archive.put(exemplars=self.exemplars, neighbours=self.neighbours)
        archive.put(coarse=self.coarse, flexibility=self.flexibility)

    @classmethod
    def read(cls, archive: Archive, fields: Array, grid: Grid) -> Templates:
        exemplars = archive.indices("exemplars", None, below=len(fields))
        neighbours = archive.indices("neighbours", len(exemplars), None, below=len(fields))
        coarse = archive.integer("coarse")
        archive.require(0 < coarse <= len(exemplars), "coarse")
        return cls(fields, grid, exemplars, neighbours, coarse, archive.number("flexibility"))

    def without(self, unseen: Array) -> Templates:
        """The templates as if the fields marked in ``unseen`` had not been among the examples."""
        kept = ~unseen[self.exemplars]
        if not kept[: self.coarse].any():
            kept[0] = True
        exemplars, others = self.exemplars[kept], self.neighbours[kept]
        others = np.where(unseen[others], exemplars[:, None], others)
        return replace(
            self, exemplars=exemplars, neighbours=others, coarse=min(self.coarse, len(exemplars))
        )

    def place(self, exemplar: Array, linear: Array, shift: Array) -> Placements:
        """Exemplars (n,) in the poses ``linear`` (n, ndim, ndim) and ``shift`` (n, ndim)."""
        count, terms = len(exemplar), self.ndim + _CONTROL_POINTS[self.ndim]
        blending = np.zeros((count, self.neighbours.shape[1]), np.float32)
        bend = np.zeros((count, terms, self.ndim), np.float32)
        return Placements(
            self, exemplar, linear.astype(np.float32), shift.astype(np.float32), blending, bend
        )


def _basis(points: Array, control_points: Array) -> Array:
    """The bend's basis at points (n, ndim), as (n, ndim + control points)."""
    squares = ((points[:, None] - control_points) ** 2).sum(2) / BASIS_WIDTH**2
    return np.concatenate([points, 1 / (1 + squares) ** 2], 1)


@dataclass(frozen=True, eq=False)
class Placements:
    """A batch of placed templates. Every array has one row for each.

    ``exemplar`` (n,) indexes ``templates.exemplars``. ``linear`` (n, ndim, ndim) is a rotation or
    reflection times a scale, and ``shift`` (n, ndim) the position of the centre. ``blend`` is
    (n, neighbours) and ``bend`` (n, terms, ndim).
    """

    templates: Templates
    exemplar: Array
    linear: Array
    shift: Array
    blend: Array
    bend: Array

    def __len__(self) -> int:
        return len(self.exemplar)

    def __getitem__(self, rows: Any) -> Placements:
        return Placements(
            self.templates,
            self.exemplar[rows],
            self.linear[rows],
            self.shift[rows],
            self.blend[rows],
            self.bend[rows],
        )

    @staticmethod
    def join(parts: Sequence[Placements]) -> Placements:
        columns = ([getattr(part, f.name) for part in parts] for f in fields(Placements)[1:])
        return Placements(parts[0].templates, *map(np.concatenate, columns))

    @cached_property
    def scale(self) -> Array:
        """The length (n,) in the image of one canonical unit, which is the shape's radius."""
        return np.linalg.norm(self.linear[:, 0], axis=1)

    @cached_property
    def inradius(self) -> Array:
        """The radius of the largest ball inside, before any deformation."""
        return self.scale * self.templates.points.inradius[self.exemplar]

    @cached_property
    def volume(self) -> Array:
        """The area or volume (n,), with the deformation."""
        points, ndim = self.templates.points, self.templates.ndim

        def moment(boundary: Array, normals: Array) -> Array:  # by the divergence theorem
            return np.einsum("npi,npi->n", boundary, normals)

        before = moment(points.boundary, points.normals)[self.exemplar]
        change = np.clip(
            moment(self.canonical_boundary, self._area_normals) / before, *_VOLUME_CHANGE_RANGE
        )
        return points.volume[self.exemplar] * change * self.scale**ndim

    @cached_property
    def canonical_boundary(self) -> Array:
        """The deformed boundary before the pose is applied, (n, points, ndim)."""
        points, exemplar = self.templates.points, self.exemplar
        blended = points.differences[exemplar] @ self.blend[:, :, None]
        bent = points.boundary_basis[exemplar] @ self.bend
        return points.boundary[exemplar] - blended * points.normals[exemplar] + bent

    @cached_property
    def _area_normals(self) -> Array:
        """Normals carried by the cofactor of the warp, which is exact in 2D."""
        points = self.templates.points
        normals = points.normals[self.exemplar]
        gradients = points.boundary_basis_gradient[self.exemplar]
        flat = gradients.reshape(len(self), -1, gradients.shape[-1]) @ self.bend
        jacobian = flat.reshape(*normals.shape, -1)
        stretch = 1 + np.einsum("npii->np", jacobian)[..., None]
        return stretch * normals - np.einsum("npij,npj->npi", jacobian, normals)

    @cached_property
    def canonical_normals(self) -> Array:
        return unit_vectors(self._area_normals)

    @cached_property
    def boundary(self) -> Array:
        """Positions on each boundary, (n, points, ndim)."""
        return self.canonical_boundary @ self.linear.transpose(0, 2, 1) + self.shift[:, None]

    @cached_property
    def normals(self) -> Array:
        return self.canonical_normals @ (self.linear.transpose(0, 2, 1) / self.scale[:, None, None])

    @cached_property
    def interior(self) -> Array:
        """Positions spread through each interior, (n, points, ndim)."""
        points = self.templates.points
        bent = points.interior[self.exemplar] + points.interior_basis[self.exemplar] @ self.bend
        return bent @ self.linear.transpose(0, 2, 1) + self.shift[:, None]

    @cached_property
    def _arguments(self) -> tuple[Any, ...]:
        """What the kernel needs, in three dimensions."""
        templates = self.templates
        first = 3 - templates.ndim
        inverse = np.zeros((len(self), 3, 3), np.float32)
        inverse[:, first:, first:] = self.linear.transpose(0, 2, 1) / self.scale[:, None, None] ** 2
        members = np.column_stack(
            [templates.exemplars[self.exemplar], templates.neighbours[self.exemplar]]
        )
        weights = np.column_stack([1 - self.blend.sum(1), self.blend]) * self.scale[:, None]
        bend = np.zeros((len(self), self.bend.shape[1] + first, 3), np.float32)
        bend[:, first:, first:] = self.bend
        return (
            templates.fields.reshape(-1),
            np.array((1,) * first + templates.grid.shape),
            as_triples(templates.grid.origin),
            float(templates.grid.step[0]),
            members.astype(np.int64),
            weights.astype(np.float32),
            as_triples(templates.points.control_points[self.exemplar]),
            bend,
            inverse,
            as_triples(self.shift),
            floats(self.scale),
        )

    def distance(self, rows: Array, positions: Array) -> Array:
        """About the signed distance from placement ``rows[i]`` to each of ``positions[i]``."""
        points = as_triples(positions).reshape(len(rows), -1 if len(rows) else 0, 3)
        out = np.empty(points.shape[:2], np.float32)
        template_distance(np.ascontiguousarray(rows, np.int64), points, out, *self._arguments)
        return out.reshape(positions.shape[:-1])

    def transform(self, points: Array) -> Array:
        """Where the first placement takes canonical points of its exemplar, without the blend."""
        bent = (
            points
            + _basis(points, self.templates.points.control_points[self.exemplar[0]]) @ self.bend[0]
        )
        return bent @ self.linear[0].T + self.shift[0]

    def shape(self, row: int) -> SignedDistance:
        """The whole shape of one placement."""
        step = self.scale[row] * self.templates.grid.step * _RENDER_STEP
        low = self.boundary[row].min(0) - _RENDER_MARGIN * step
        high = self.boundary[row].max(0) + _RENDER_MARGIN * step
        grid = Grid(low, step, tuple(int(n) + 2 for n in (high - low) / step))
        return SignedDistance(reinitialise(self.render(row, grid), step), grid)

    def render(self, row: int, grid: Grid) -> Array:
        """About the signed distance of one placement on a grid. Its zero level is exact."""
        return self.distance(np.array([row]), grid.positions()[None])[0]
