"""An active shape model as a tool of morphometrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..compute.core.runtime import Array
from ..compute.methods.asm.method import AsmEstimator
from ..compute.methods.asm.model import AsmModel
from ..compute.methods.asm.morphometrics import quality
from ..compute.methods.asm.pdm import aligned_to, centroid_size
from ..files.landmarks import Record, write_tps
from ..files.models import Model
from ..files.tables import rows_of, write_table


@dataclass(frozen=True, eq=False)
class Morphometrics:
    """The point model of an ``asm`` model. Shapes are (points, ndim), with centroid size one."""

    model: Model

    def __post_init__(self) -> None:
        if not isinstance(self.model.body, AsmEstimator):
            raise ValueError(f"This is a {self.model.method} model. Train or load an asm model.")

    @property
    def _body(self) -> AsmModel:
        return cast(AsmEstimator, self.model.body).model

    @property
    def faces(self) -> Array:
        """The segments or triangles between the points, as indices. Landmarks have none."""
        return self._body.faces

    @property
    def mean(self) -> Array:
        return self._body.points.mean

    @property
    def components(self) -> Array:
        return self._body.points.components

    @property
    def variances(self) -> Array:
        return self._body.points.variances

    @property
    def shares(self) -> Array:
        """Each mode's share of the variance."""
        return self.variances / (self._body.aligned.var(0, ddof=1).sum() or np.inf)

    def shape(self, deviations: Sequence[float]) -> Array:
        """The shape that lies so many standard deviations along each of the first modes."""
        given = np.asarray(deviations, float)[: len(self.variances)]
        return self._body.points.shape(given * np.sqrt(self.variances[: len(given)]))

    def complete(self, points: Array) -> Array:
        """Fill in the points that are NaN with their most probable positions."""
        if np.shape(points) != self.mean.shape:
            raise ValueError(
                f"The points have shape {np.shape(points)}, the model's {self.mean.shape}. "
                "Use NaN for missing ones."
            )
        return self._body.points.complete(np.asarray(points, float))

    def row(self, points: Array, unit: str = "px") -> dict[str, float]:
        """The centroid size, mode scores and Procrustes coordinates of any specimen's points."""
        return self._row(aligned_to(points, self.mean), float(centroid_size(points)), unit)

    def _row(self, aligned: Array, size: float, unit: str) -> dict[str, float]:
        axes = list(enumerate("zyx"[-aligned.shape[1] :]))[::-1]
        return {
            f"centroid_size_{unit}": size,
            **{f"mode_{k}": float(w) for k, w in enumerate(self._body.points.weights(aligned), 1)},
            **{
                f"procrustes_{a}{k}": float(point[i])
                for k, point in enumerate(aligned, 1)
                for i, a in axes
            },
        }

    def table(self) -> dict[str, list[Any]]:
        """Such a row for each specimen that the model was trained on, as columns."""
        body, pixel = self._body, self.model.pixel
        unit = self.model.unit or ("units" if pixel else "px")
        rows = [
            self._row(a, float(size * (pixel or 1)), unit)
            for a, size in zip(body.aligned, body.sizes)
        ]
        columns = {"specimen": list(body.names)} | {
            name: [row[name] for row in rows] for name in rows[0]
        }
        if pixel is None and not np.isnan(body.scales).all():
            columns["centroid_size_tps_units"] = (body.sizes * body.scales).tolist()
        return columns

    def quality(self) -> dict[str, list[float]]:
        """Variance, compactness, generalisation and specificity, for each number of modes."""
        return quality(self._body.points, self._body.aligned)

    def save(self, path: str | PathLike[str]) -> list[Path]:
        """Write the table, and beside it the quality and a TPS file of Procrustes coordinates."""
        path, body = Path(path), self._body
        paths = [
            path,
            path.with_name(f"{path.stem}_quality.csv"),
            path.with_name(f"{path.stem}_procrustes.tps"),
        ]
        for place, table in zip(paths, (self.table(), self.quality())):
            write_table(place, list(table), rows_of(table))
        write_tps(
            paths[2],
            [
                Record.at(points, (1,), {"ID": name})
                for name, points in zip(body.names, body.aligned)
            ],
        )
        return paths
