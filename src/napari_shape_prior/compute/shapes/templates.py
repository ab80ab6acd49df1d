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
from ..runtime import Array, floats, kernel
from ..sampling import as_triples, blend, locate, spread, unit
from .distance import Shape, redistance

_RIM_POINTS = {2: 64, 3: 320}
_INNER_POINTS = {2: 48, 3: 96}
_KNOTS = {2: 7, 3: 10}
_KNOT_WIDTH = 1.3
_BATCH = 128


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
    blendable: Array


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
            # A neighbour that lies more than half a thickness away is blended in only that far.
            np.minimum(1, 0.5 * shape.depth / (np.abs(differences).max(0) + 1e-6)),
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
        blending = np.zeros((count, self.neighbours.shape[1]), np.float32)
        bend = np.zeros((count, terms, self.ndim), np.float32)
        return Fits(
            self, anchor, linear.astype(np.float32), shift.astype(np.float32), blending, bend
        )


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
        return Fits(
            self.templates,
            self.anchor[rows],
            self.linear[rows],
            self.shift[rows],
            self.blend[rows],
            self.bend[rows],
        )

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
        members = np.column_stack(
            [templates.anchors[self.anchor], templates.neighbours[self.anchor]]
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
            as_triples(templates.anatomy.knots[self.anchor]),
            bend,
            inverse,
            as_triples(self.shift),
            floats(self.scale),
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
    scale: Array,
) -> None:
    goal, at, error = (
        np.empty((3, _BATCH), np.float32),
        np.empty((3, _BATCH), np.float32),
        np.empty((3, _BATCH), np.float32),
    )
    corner, values = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.float32)
    one, width = np.float32(1), np.float32(_KNOT_WIDTH**-2)
    for i in range(len(rows)):
        f = rows[i]
        for first in range(0, points.shape[1], _BATCH):
            count, part, total = (
                min(_BATCH, points.shape[1] - first),
                points[i, first:],
                out[i, first:],
            )
            for a in range(3):
                for p in range(count):
                    place = inverse[f, a, 0] * (part[p, 0] - shift[f, 0]) + inverse[f, a, 1] * (
                        part[p, 1] - shift[f, 1]
                    )
                    at[a, p] = goal[a, p] = place + inverse[f, a, 2] * (part[p, 2] - shift[f, 2])
            for _ in range(12):  # undo the bend by fixed-point iteration
                for a in range(3):
                    u, v, w = bend[f, 0, a], bend[f, 1, a], bend[f, 2, a]
                    for p in range(count):
                        error[a, p] = (
                            at[a, p] - goal[a, p] + at[0, p] * u + at[1, p] * v + at[2, p] * w
                        )
                for r in range(knots.shape[1]):
                    u, v, w = knots[f, r, 0], knots[f, r, 1], knots[f, r, 2]
                    for p in range(count):
                        dz, dy, dx = at[0, p] - u, at[1, p] - v, at[2, p] - w
                        below = one + (dz * dz + dy * dy + dx * dx) * width
                        values[p] = one / (below * below)
                    for a in range(0 if size[0] > 1 else 1, 3):
                        u = bend[f, 3 + r, a]
                        for p in range(count):
                            error[a, p] += values[p] * u
                unsettled = 0
                for a in range(3):
                    for p in range(count):
                        at[a, p] -= error[a, p]
                        unsettled += abs(error[a, p]) > 0.3 * step
                if not unsettled:
                    break
            for p in range(count):
                values[p] = 0
            for a in range(3):
                u, v = origin[a], np.float32(size[a] - 1)
                for p in range(count):
                    at[a, p] = (at[a, p] - u) / np.float32(step)
                    values[p] = max(values[p], -at[a, p], at[a, p] - v)
            for p in range(count):  # beyond the grid, the distance goes on growing
                total[p] = values[p] * step * scale[f]
            locate(at, count, size, corner)
            for j in range(members.shape[1]):
                blend(
                    flat,
                    members[f, j] * size[0] * size[1] * size[2],
                    at,
                    count,
                    size,
                    corner,
                    values,
                )
                for p in range(count):
                    total[p] += weights[f, j] * values[p]
