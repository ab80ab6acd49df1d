"""The shape manifold by itself: embed shapes, walk among them, and repair damaged ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ..compute.core.grid import Grid
from ..compute.core.options import ProjectionOptions
from ..compute.core.progress import serial_blas
from ..compute.core.results import Object, Result, objects_in
from ..compute.core.runtime import Array
from ..compute.detection.model import ObjectClass
from ..compute.detection.repair import repair
from ..compute.manifold.manifold import Manifold
from ..compute.methods.shape_contour.method import ShapeContourModel
from ..compute.shapes.distance import SignedDistance
from ..files.models import Model
from ..files.raster import Raster
from .images import Layout, source_of
from .marks import grid_for
from .masks import label_values, without_blending
from .opening import as_raster
from .training import train


def _foreground(mask: Raster) -> Array:
    return without_blending(label_values(mask).data, mask) > 0


@dataclass(frozen=True, eq=False)
class Projection:
    """The nearest shape on a manifold, on the grid of the input and in its pose.

    ``coordinates`` place it in the embedding. ``scores`` judge the input.
    """

    mask: Array
    coordinates: Array
    scores: Mapping[str, float]
    result: Result


@dataclass(frozen=True, eq=False)
class ShapeManifold:
    """One family of shapes of a manifold model. It serves as a ``model`` wherever one is taken."""

    model: Model
    family: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.model.body, ShapeContourModel):
            raise ValueError(
                f"This is a {self.model.method} model. Train or load a manifold model."
            )

    @classmethod
    def fit(
        cls, masks: Iterable[Any], *, spacing: Sequence[float] | None = None, **options: Any
    ) -> ShapeManifold:
        """Learn from 2D or 3D masks of any sizes and poses, with one shape in each."""
        padded = []
        for number, mask in enumerate(masks, 1):
            raster = as_raster(mask, f"mask {number}", as_labels=True)
            inside = _foreground(raster)
            if not inside.any():
                raise ValueError(f"Mask {number} is empty. Leave it out.")
            # A mask may be cropped tightly; that does not mean that a border cut its shape.
            whole = np.pad(objects_in(inside.view(np.uint8))[0].mask, 1)
            axes = "ZYX"[-inside.ndim :]
            padded.append(replace(raster, data=whole, axes=axes, lossy=False, verbatim=True))
        if len(padded) < 2:
            raise ValueError(
                f"A shape manifold needs at least 2 masks, and got {len(padded)}. Give more."
            )
        return cls(
            train("manifold", None, padded, spacing=spacing, label_values="structures", **options)
        )

    @property
    def _classes(self) -> tuple[ObjectClass, ...]:
        return cast(ShapeContourModel, self.model.body).detector.classes

    @property
    def _manifold(self) -> Manifold:
        return self._classes[self.family].prior.manifold

    @property
    def labels(self) -> list[int]:
        """The label value of each of the model's families; 0 stands for instances."""
        return [own.label for own in self._classes]

    @property
    def coordinates(self) -> Array:
        """Where the examples lie in the embedding, as (examples, dimensions)."""
        return self._manifold.embedding.coordinates

    @property
    def examples(self) -> Array:
        """The masks of the examples, in the canonical pose."""
        return self._manifold.fields < 0

    def shape_at(self, coordinates: Sequence[float] | Array) -> Array:
        """The weighted mean shape at a point of the embedding, as a mask in the canonical pose."""
        if (
            np.shape(coordinates) != self.coordinates.shape[1:]
            or not np.isfinite(coordinates).all()
        ):
            raise ValueError(
                f"Give {self.coordinates.shape[1]} coordinates, one for each dimension."
            )
        return self._manifold.shape_at(np.asarray(coordinates)) < 0

    def project(
        self, mask: Any, *, spacing: Sequence[float] | None = None, **options: Any
    ) -> Projection:
        """Project a mask, which may be damaged, in any pose. See the option ``projection``."""
        raster: Raster = as_raster(mask, "the mask", as_labels=True)
        inside = _foreground(raster)
        if inside.ndim != self.model.ndim:
            raise ValueError(f"The manifold is {self.model.ndim}D, but the mask is {inside.ndim}D.")
        if not inside.any():
            raise ValueError("The mask is empty, so there is no shape to project. Paint one first.")
        source = source_of(grid_for(raster), Layout(spacing))
        picture = source.frames[0]
        if picture.pixel is None:
            picture = replace(picture, spacing=np.array(self.model.spacing))
        shape = SignedDistance.of(objects_in(inside.view(np.uint8))[0], picture.spacing)
        with serial_blas():
            placed, scores, coordinates = repair(
                self._classes[self.family].prior, shape, ProjectionOptions.of(options)
            )
        margin = 0.1 * shape.radius + 2 * picture.spacing.max()
        box = picture.around(placed.boundary.min(0) - margin, placed.boundary.max(0) + margin)
        item = Object(1, box, placed.at(Grid.over(box, picture.spacing).positions()) < 0, scores)
        result = Result(picture.shape, (item,), source=source)
        return Projection(item.within(picture.box), coordinates, scores, result)
