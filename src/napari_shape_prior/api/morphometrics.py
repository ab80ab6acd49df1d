"""An active shape model as a tool of morphometrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compute.asm.model import AsmModel
from ..compute.asm.morphometrics import quality
from ..compute.asm.pdm import aligned_to, centroid_size
from ..compute.runtime import Array
from ..files.models import Model


@dataclass(frozen=True, eq=False)
class Morphometrics:
    """The point model of an ``asm`` model. Shapes are (points, ndim), with centroid size one."""

    model: Model

    def __post_init__(self) -> None:
        if self.model.method != "asm":
            raise ValueError(f"This is a {self.model.method} model. Train or load an asm model.")

    @property
    def _body(self) -> AsmModel:
        return self.model.body

    @property
    def mean(self) -> Array:
        return self._body.points.mean

    @property
    def components(self) -> Array:
        return self._body.points.components

    @property
    def variances(self) -> Array:
        return self._body.points.variances

    def shape(self, deviations: Sequence[float]) -> Array:
        """The shape that lies so many standard deviations along each of the first modes."""
        given = np.asarray(deviations, float)[: len(self.variances)]
        return self._body.points.shape(given * np.sqrt(self.variances[: len(given)]))

    def complete(self, points: Array) -> Array:
        """Fill in the points that are NaN with their most probable positions."""
        if np.shape(points) != self.mean.shape:
            raise ValueError(f"The points have shape {np.shape(points)}, the model's {self.mean.shape}. Use NaN for missing ones.")
        return self._body.points.complete(np.asarray(points, float))

    def row(self, points: Array, unit: str = "px") -> dict[str, float]:
        """The centroid size, mode scores and Procrustes coordinates of any specimen's points."""
        return self._row(aligned_to(points, self.mean), float(centroid_size(points)), unit)

    def _row(self, aligned: Array, size: float, unit: str) -> dict[str, float]:
        axes = list(enumerate("zyx"[-aligned.shape[1] :]))[::-1]
        return {
            f"centroid_size_{unit}": size,
            **{f"mode_{k}": float(w) for k, w in enumerate(self._body.points.weights(aligned), 1)},
            **{f"procrustes_{a}{k}": float(point[i]) for k, point in enumerate(aligned, 1) for i, a in axes},
        }

    def table(self) -> dict[str, list[Any]]:
        """Such a row for each specimen that the model was trained on, as columns."""
        body, pixel = self._body, self.model.pixel
        unit = self.model.unit or ("units" if pixel else "px")
        rows = [self._row(a, float(size * (pixel or 1)), unit) for a, size in zip(body.aligned, body.sizes)]
        return {"specimen": list(body.names)} | {name: [row[name] for row in rows] for name in rows[0]}

    def quality(self) -> dict[str, list[float]]:
        """Variance, compactness, generalisation and specificity, for each number of modes."""
        return quality(self._body.points, self._body.aligned)
