"""What the network should predict for an outlined image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.grid import Grid
from ..core.runtime import Array
from .annotations import AnnotatedImage, Annotation
from .flows import flows_of
from .network import NetworkGeometry
from .pyramid import normalised

_HELD_OUT_MARGIN = 3
"""In core margins: around a held-out object, so much more is kept from training."""


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """Normalised ``channels`` (channels, *shape) and what is true of them, on ``grid``.

    regions : (2 * classes, *shape)
        From 0 to 1: inside an object of each class, and then in a core of each.
    flows : (ndim, *shape), or no rows
    not_held_out : (*shape)
        0 at the pixels that are kept for validation, and 1 elsewhere.
    """

    grid: Grid
    channels: Array
    regions: Array
    flows: Array
    not_held_out: Array
    annotations: Sequence[Annotation]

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
        return cls(grid, channels, regions, flows, not_held_out, annotated.annotations)
