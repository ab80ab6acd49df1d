"""What the network should predict for an outlined image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.coverage import Coverage
from ..core.grid import Grid, bounds
from ..core.interpolation import sample
from ..core.runtime import Array, floats
from .annotations import AnnotatedImage, Annotation, known_rim
from .flows import flows_of
from .network import NetworkGeometry
from .pyramid import normalised

_HELD_OUT_MARGIN = 3
"""In core margins: around a held-out object, so much more is kept from training."""
_INTERPOLATED_WEIGHT = 0.2
"""What a pixel counts for in a slice that was interpolated, not outlined."""
_BEYOND_DRAWN = 0.6
"""The completeness beyond the outermost outlined slices, where objects probably end."""


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """Normalised ``channels`` (channels, *shape) and what is true of them, on ``grid``.

    regions : (2 * classes, *shape)
        From 0 to 1: inside an object of each class, and then in a core of each.
    flows : (ndim, *shape), or no rows
    not_held_out : (*shape)
        0 at the pixels that are kept for validation, and 1 elsewhere.
    known : (*shape)
        1 where the labels hold however few objects were outlined, and 0 elsewhere.
    background : (n, ndim)
        Positions that were marked as background.
    drawn : (n,), or None
        For a volume with few outlined slices, their indices on the grid.
    """

    grid: Grid
    channels: Array
    regions: Array
    flows: Array
    not_held_out: Array
    known: Array
    background: Array
    drawn: Array | None
    annotations: Sequence[Annotation]
    coverage: Coverage

    @classmethod
    def of(
        cls, annotated: AnnotatedImage, geometry: NetworkGeometry, margins: Sequence[float]
    ) -> TrainingImage:
        """``margins`` are the depths at which the cores of each class begin."""
        channels, grid = normalised(
            annotated.image, annotated.box, annotated.image.stride(geometry.step)
        )
        inside, core, edge = np.zeros((3, geometry.classes, *grid.shape), np.float32)
        flows = np.zeros((geometry.ndim if geometry.has_flows else 0, *grid.shape), np.float32)
        not_held_out, pixel = np.ones(grid.shape, np.float32), grid.step.min()
        coverage, spacing = annotated.coverage, annotated.image.spacing
        known = np.zeros(grid.shape, np.float32)
        background: Array = np.empty((0, len(spacing)))
        if (strokes := coverage.background) is not None:
            background = (np.argwhere(strokes.mask) + bounds(strokes.box)[0]) * spacing
            pixels = np.round(grid.indices(background)).astype(int)
            known[tuple(np.clip(pixels, 0, np.array(grid.shape) - 1).T)] = 1
        for annotation in annotated.annotations:
            shape, index = annotation.shape, annotation.class_index
            margin = margins[index]
            reach = _HELD_OUT_MARGIN * margin + grid.step
            box = grid.around(shape.boundary.min(0) - reach, shape.boundary.max(0) + reach)
            positions = grid.part(box).positions()
            phi = shape.at(positions)
            covered, deep = (np.clip(0.5 - (phi + depth) / pixel, 0, 1) for depth in (0, margin))
            inside[index][box] += covered
            core[index][box] += deep
            edge[index][box] += covered - deep
            known[box][phi < known_rim(margin)] = 1
            if annotation.held_out:
                not_held_out[box][phi < _HELD_OUT_MARGIN * margin] = 0
            if geometry.has_flows:
                near = phi < pixel / 2
                flows[:, *box][:, near] += covered[near] * flows_of(shape, positions[near]).T
        if annotated.annotations and all(a.held_out for a in annotated.annotations):
            not_held_out[...] = 0
        flows /= np.maximum(inside[0], 1)
        # Where objects cross, the boundary of one cuts through the core of the other.
        regions = np.clip(np.concatenate([inside, core - edge]), 0, 1)
        drawn = None
        if (slices := coverage.slices) is not None:
            axis = slices.axis
            places = (slices.indices * spacing[axis] - grid.origin[axis]) / grid.step[axis]
            drawn = np.clip(np.round(places).astype(int), 0, grid.shape[axis] - 1)
        return cls(
            grid,
            channels,
            regions,
            flows,
            not_held_out,
            known,
            background,
            drawn,
            annotated.annotations,
            coverage,
        )

    def labelled_at(self, indices: Array, use_held_out: bool) -> tuple[Array, Array]:
        """At ``indices`` (*shape, ndim): each pixel's weight, and each class's completeness."""
        # Nobody labelled what lies beyond the image.
        weights = floats(((indices > -0.5) & (indices < floats(self.grid.shape) - 0.5)).all(-1))
        if not use_held_out:
            weights *= sample(self.not_held_out, indices)
        usual = floats(self.coverage.of_classes(len(self.regions) // 2))
        completeness = np.multiply.outer(usual, np.ones_like(weights))
        if (slices := self.coverage.slices) and self.drawn is not None:
            at = np.round(indices[..., slices.axis])
            beyond = np.maximum(self.drawn[0] - at, at - self.drawn[-1]) >= slices.gap
            weights[~beyond & ~np.isin(at, self.drawn)] *= _INTERPOLATED_WEIGHT
            completeness[:, beyond] *= _BEYOND_DRAWN
        if completeness.min() < 1:
            known = sample(self.known, indices) * (completeness > 0)
            completeness = np.maximum(completeness, known)
        return weights, completeness
