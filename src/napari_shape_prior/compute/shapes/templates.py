"""Deformable templates: example shapes that may blend with their neighbours, bend, and move.

A point ``u`` of an anchor shape, with normal ``n``, goes to the position::

    v = u - n * sum_j blend_j * (phi_j(u) - phi_anchor(u))
    x = shift + linear @ (v + sum_r bend_r * basis_r(u))

Blending walks on the manifold towards the anchor's neighbours. Bending is a smooth warp, which
covers the gaps between examples that blending cannot: the mean of two thin shapes that lie
apart is empty. Its basis is the coordinates themselves and a few radial functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..grid import Grid
from ..runtime import Array, kernel
from ..sampling import as_triples, interpolate_flat, spread, unit
from .distance import Shape, redistance

_RIM_POINTS = {2: 64, 3: 320}
_INNER_POINTS = {2: 48, 3: 96}
_KNOTS = {2: 7, 3: 10}
_KNOT_WIDTH = 1.3


class Anatomy(NamedTuple):
    """Sample points and sizes in the canonical frame, with one row for each anchor."""

    rim: Array
    normals: Array
    inner: Array
    knots: Array
    differences: Array
    volume: Array
    depth: Array
    rim_basis: Array
    rim_basis_slope: Array
    inner_basis: Array


@dataclass(frozen=True, eq=False)
class Templates:
    """Signed distance ``fields`` on a canonical grid, of which ``anchors`` can be placed.

    ``neighbours`` (anchors, k) are the fields that each anchor blends with. The first ``coarse``
    anchors are enough for a search. ``flexibility`` is the standard deviation of a bend.
    """

    fields: Array
    grid: Grid
    anchors: Array
    neighbours: Array
    coarse: int
    flexibility: float

    @property
    def ndim(self) -> int:
        return len(self.grid.shape)

    @cached_property
    def anatomy(self) -> Anatomy:
        rows = [self._dissect(a, others) for a, others in zip(self.anchors, self.neighbours)]
        return Anatomy(*(np.array(column, np.float32) for column in zip(*rows)))

    def _dissect(self, anchor: int, neighbours: Array) -> tuple[Any, ...]:
        shape = Shape(self.fields[anchor], self.grid)
        tip = int(np.linalg.norm(shape.rim, axis=1).argmax())
        rim = shape.rim[spread(shape.rim, _RIM_POINTS[self.ndim], tip)]
        depths = -shape.phi[shape.phi < 0]
        deep = shape.interior[depths >= 0.6 * depths.mean()]
        inner = deep[spread(deep, _INNER_POINTS[self.ndim])]
        knots = inner[: _KNOTS[self.ndim]]
        differences = np.transpose([Shape(self.fields[j], self.grid).at(rim) for j in neighbours])
        offsets = (rim[:, None] - knots) / _KNOT_WIDTH
        radial_slope = -4 * offsets / (1 + (offsets**2).sum(2, keepdims=True)) ** 3 / _KNOT_WIDTH
        linear_slope = np.tile(np.eye(self.ndim), (len(rim), 1, 1))
        return (
            *(rim, shape.normals(rim), inner, knots, differences, shape.volume, shape.depth),
            _basis(rim, knots),
            np.concatenate([linear_slope, radial_slope], 1).transpose(0, 2, 1),
            _basis(inner, knots),
        )

    def without(self, unseen: Array) -> "Templates":
        """The templates as if the fields marked in ``unseen`` had not been among the examples."""
        kept = ~unseen[self.anchors]
        if not kept[: self.coarse].any():
            kept[0] = True
        anchors, others = self.anchors[kept], self.neighbours[kept]
        others = np.where(unseen[others], anchors[:, None], others)
        return replace(
            self, anchors=anchors, neighbours=others, coarse=min(self.coarse, len(anchors))
        )

    def place(self, anchor: Array, linear: Array, shift: Array) -> "Fits":
        """Anchors in given poses, neither blended nor bent."""
        count, terms = len(anchor), self.ndim + _KNOTS[self.ndim]
        blend = np.zeros((count, self.neighbours.shape[1]), np.float32)
        bend = np.zeros((count, terms, self.ndim), np.float32)
        return Fits(self, anchor, linear.astype(np.float32), shift.astype(np.float32), blend, bend)


def _basis(points: Array, knots: Array) -> Array:
    squares = ((points[:, None] - knots) ** 2).sum(2) / _KNOT_WIDTH**2
    return np.concatenate([points, 1 / (1 + squares) ** 2], 1)


@dataclass(frozen=True, eq=False)
class Fits:
    """A batch of placed templates. Every array has one row for each."""

    templates: Templates
    anchor: Array
    linear: Array
    shift: Array
    blend: Array
    bend: Array

    def __len__(self) -> int:
        return len(self.anchor)

    def __getitem__(self, rows: Any) -> "Fits":
        return Fits(self.templates, *(getattr(self, f.name)[rows] for f in fields(self)[1:]))

    @staticmethod
    def join(parts: Sequence["Fits"]) -> "Fits":
        columns = ([getattr(part, f.name) for part in parts] for f in fields(Fits)[1:])
        return Fits(parts[0].templates, *map(np.concatenate, columns))

    @cached_property
    def scale(self) -> Array:
        return np.linalg.norm(self.linear[:, 0], axis=1)

    @cached_property
    def depth(self) -> Array:
        """The radius of the largest ball inside, before any deformation."""
        return self.scale * self.templates.anatomy.depth[self.anchor]

    @cached_property
    def volume(self) -> Array:
        anatomy, ndim = self.templates.anatomy, self.templates.ndim

        def moment(rim: Array, normals: Array) -> Array:  # by the divergence theorem
            return np.einsum("npi,npi->n", rim, normals)

        before = moment(anatomy.rim, anatomy.normals)[self.anchor]
        change = np.clip(moment(self.canonical_rim, self._area_normals) / before, 0.3, 3)
        return anatomy.volume[self.anchor] * change * self.scale**ndim

    @cached_property
    def canonical_rim(self) -> Array:
        anatomy, anchor = self.templates.anatomy, self.anchor
        blended = anatomy.differences[anchor] @ self.blend[:, :, None]
        bent = anatomy.rim_basis[anchor] @ self.bend
        return anatomy.rim[anchor] - blended * anatomy.normals[anchor] + bent

    @cached_property
    def _area_normals(self) -> Array:
        """Normals carried by the cofactor of the warp, which is exact in 2D."""
        anatomy = self.templates.anatomy
        normals, slopes = anatomy.normals[self.anchor], anatomy.rim_basis_slope[self.anchor]
        flat = slopes.reshape(len(self), -1, slopes.shape[-1]) @ self.bend
        jacobian = flat.reshape(*normals.shape, -1)
        stretch = 1 + np.einsum("npii->np", jacobian)[..., None]
        return stretch * normals - np.einsum("npij,npj->npi", jacobian, normals)

    @cached_property
    def canonical_normals(self) -> Array:
        return unit(self._area_normals)

    @cached_property
    def rim(self) -> Array:
        """Positions on each boundary, (fits, points, ndim)."""
        return self.canonical_rim @ self.linear.transpose(0, 2, 1) + self.shift[:, None]

    @cached_property
    def normals(self) -> Array:
        return self.canonical_normals @ (self.linear.transpose(0, 2, 1) / self.scale[:, None, None])

    @cached_property
    def inner(self) -> Array:
        """Positions spread through each interior, (fits, points, ndim)."""
        anatomy = self.templates.anatomy
        bent = anatomy.inner[self.anchor] + anatomy.inner_basis[self.anchor] @ self.bend
        return bent @ self.linear.transpose(0, 2, 1) + self.shift[:, None]

    @cached_property
    def _arguments(self) -> tuple[Any, ...]:
        """What the kernel needs, in three dimensions."""
        templates, first = self.templates, 3 - self.templates.ndim
        inverse = np.zeros((len(self), 3, 3), np.float32)
        inverse[:, first:, first:] = self.linear.transpose(0, 2, 1) / self.scale[:, None, None] ** 2
        members = np.c_[templates.anchors[self.anchor], templates.neighbours[self.anchor]]
        weights = np.c_[1 - self.blend.sum(1), self.blend] * self.scale[:, None]
        bend = as_triples(np.pad(self.bend, ((0, 0), (first, 0), (0, 0))))
        return (
            templates.fields.reshape(-1),
            np.array((1,) * first + templates.grid.shape),
            as_triples(templates.grid.origin),
            float(templates.grid.step[0]),
            members.astype(np.int64),
            weights.astype(np.float32),
            as_triples(templates.anatomy.knots[self.anchor]),
            bend,
            inverse,
            as_triples(self.shift),
        )

    def distance(self, rows: Array, positions: Array) -> Array:
        """About the signed distance from fit ``rows[i]`` to each of ``positions[i]``."""
        points = as_triples(positions).reshape(len(rows), -1 if len(rows) else 0, 3)
        out = np.empty(points.shape[:2], np.float32)
        _distance(np.ascontiguousarray(rows, np.int64), points, out, *self._arguments)
        return out.reshape(positions.shape[:-1])

    def carry(self, points: Array) -> Array:
        """Where the first fit takes canonical points of its anchor, leaving the blend aside."""
        bent = points + _basis(points, self.templates.anatomy.knots[self.anchor[0]]) @ self.bend[0]
        return bent @ self.linear[0].T + self.shift[0]

    def shape(self, row: int) -> Shape:
        """The whole shape of one fit."""
        step = self.scale[row] * self.templates.grid.step * 0.7
        low, high = self.rim[row].min(0) - 6 * step, self.rim[row].max(0) + 6 * step
        grid = Grid(low, step, tuple(int(n) + 2 for n in (high - low) / step))
        return Shape(redistance(self.render(row, grid), step), grid)

    def render(self, row: int, grid: Grid) -> Array:
        """About the signed distance function of one fit on a grid. Its zero level is exact."""
        return self.distance(np.array([row]), grid.positions()[None])[0]


@kernel
def _distance(
    rows: Array,
    points: Array,
    out: Array,
    flat: Array,
    size: Array,
    origin: Array,
    step: float,
    members: Array,
    weights: Array,
    knots: Array,
    bend: Array,
    inverse: Array,
    shift: Array,
) -> None:
    nz, ny, nx = size[0], size[1], size[2]
    for i in range(len(rows)):
        f = rows[i]
        for p in range(points.shape[1]):
            a = points[i, p, 0] - shift[f, 0]
            b = points[i, p, 1] - shift[f, 1]
            c = points[i, p, 2] - shift[f, 2]
            goal_z = inverse[f, 0, 0] * a + inverse[f, 0, 1] * b + inverse[f, 0, 2] * c
            goal_y = inverse[f, 1, 0] * a + inverse[f, 1, 1] * b + inverse[f, 1, 2] * c
            goal_x = inverse[f, 2, 0] * a + inverse[f, 2, 1] * b + inverse[f, 2, 2] * c
            z, y, x = 1.0 * goal_z, 1.0 * goal_y, 1.0 * goal_x
            for _ in range(12):  # undo the bend by fixed-point iteration
                dz = z - goal_z + z * bend[f, 0, 0] + y * bend[f, 1, 0] + x * bend[f, 2, 0]
                dy = y - goal_y + z * bend[f, 0, 1] + y * bend[f, 1, 1] + x * bend[f, 2, 1]
                dx = x - goal_x + z * bend[f, 0, 2] + y * bend[f, 1, 2] + x * bend[f, 2, 2]
                for r in range(knots.shape[1]):
                    square = (z - knots[f, r, 0]) ** 2 + (y - knots[f, r, 1]) ** 2
                    square += (x - knots[f, r, 2]) ** 2
                    value = 1 / (1 + square / _KNOT_WIDTH**2) ** 2
                    dz += value * bend[f, 3 + r, 0]
                    dy += value * bend[f, 3 + r, 1]
                    dx += value * bend[f, 3 + r, 2]
                z, y, x = z - dz, y - dy, x - dx
                if dz * dz + dy * dy + dx * dx < (0.4 * step) ** 2:
                    break
            z, y, x = (z - origin[0]) / step, (y - origin[1]) / step, (x - origin[2]) / step
            beyond = max(-z, z - nz + 1, -y, y - ny + 1, -x, x - nx + 1, 0.0) * step
            total = 0.0
            for j in range(members.shape[1]):
                value = interpolate_flat(flat, members[f, j] * nz * ny * nx, nz, ny, nx, z, y, x)
                total += weights[f, j] * (value + beyond)
            out[i, p] = total
