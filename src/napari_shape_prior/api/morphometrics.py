"""An active shape model as a tool of morphometrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..compute.core.results import Result
from ..compute.core.runtime import Array
from ..compute.methods.asm.method import AsmEstimator
from ..compute.methods.asm.model import AsmModel
from ..compute.methods.asm.morphometrics import quality
from ..compute.methods.asm.pdm import aligned_to, centroid_size
from ..files.landmarks import Record, write_tps
from ..files.models import Model
from ..files.tables import rows_of, write_table
from .specimens import Specimen, groups_in, specimens_in_file, specimens_in_result


@dataclass(frozen=True, eq=False)
class Morphometrics:
    """The point model of an ``asm`` model. Shapes are (points, ndim), with centroid size one.

    Its specimens are the model's examples, and any that ``including`` adds.
    """

    model: Model
    added: tuple[Specimen, ...] = ()
    grouping: tuple[Path, str] | None = None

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

    def including(self, source: Result | str | PathLike[str]) -> Morphometrics:
        """With the specimens of a result, a TPS file or a results folder. The modes stay the same.

        They replace any that were added under the same names.
        """
        if isinstance(source, Result):
            new = specimens_in_result(self._body, source, self.model.unit)
        else:
            new = specimens_in_file(self._body, Path(source))
        names = {specimen.name for specimen in new}
        return replace(self, added=(*(s for s in self.added if s.name not in names), *new))

    def grouped(self, table: str | PathLike[str], column: str) -> Morphometrics:
        """With groups from a column of a table, whose rows name specimens or their images."""
        return replace(self, grouping=(Path(table), column))

    @property
    def _specimens(self) -> list[Specimen]:
        body = self._body
        examples = zip(body.names, body.aligned, body.sizes, body.scales)
        return [Specimen(*example, is_new=False) for example in examples] + list(self.added)

    @cached_property
    def _groups(self) -> list[str]:
        names = [specimen.name for specimen in self._specimens]
        return groups_in(*self.grouping, names) if self.grouping else []

    def group_means(self) -> dict[str, Array]:
        """The mean shape of each group, in the order of their names."""
        shapes, groups = np.array([s.aligned for s in self._specimens]), np.array(self._groups)
        return {name: shapes[groups == name].mean(0) for name in sorted(set(self._groups) - {""})}

    def table(self) -> dict[str, list[Any]]:
        """Such a row for each specimen, as columns, with ``new`` and ``group`` if they apply."""
        specimens, pixel = self._specimens, self.model.pixel
        unit = self.model.unit or ("units" if pixel else "px")
        columns: dict[str, list[Any]] = {"specimen": [specimen.name for specimen in specimens]}
        if self.added:
            columns["new"] = [specimen.is_new for specimen in specimens]
        if self.grouping:
            columns["group"] = self._groups
        rows = [
            self._row(s.aligned, float(s.size * self._length_of_pixel(s)), unit) for s in specimens
        ]
        columns |= {name: [row[name] for row in rows] for name in rows[0]}
        if pixel is None and not all(np.isnan(specimen.scale) for specimen in specimens):
            columns["centroid_size_tps_units"] = [float(s.size * s.scale) for s in specimens]
        return columns

    def _length_of_pixel(self, specimen: Specimen) -> float:
        """In the model's unit. A new specimen may have been imaged at another magnification."""
        if self.model.pixel and specimen.is_new and not np.isnan(specimen.scale):
            return specimen.scale
        return self.model.pixel or 1.0

    def quality(self) -> dict[str, list[float]]:
        """Variance, compactness, generalisation and specificity, for each number of modes."""
        return quality(self._body.points, self._body.aligned)

    def save(self, path: str | PathLike[str]) -> list[Path]:
        """Write the table. Beside it go the quality, the Procrustes coordinates and group means."""
        path = Path(path)
        tables = {path: self.table(), path.with_name(f"{path.stem}_quality.csv"): self.quality()}
        if self.grouping and path.exists() and path.samefile(self.grouping[0]):
            raise ValueError(f"{path} is the table of groups. Save under another name.")
        for place, table in tables.items():
            write_table(place, list(table), rows_of(table))
        shapes = {"procrustes": [(s.name, s.aligned) for s in self._specimens]}
        if self.grouping:
            shapes["groups"] = list(self.group_means().items())
        files = {path.with_name(f"{path.stem}_{kind}.tps"): own for kind, own in shapes.items()}
        for place, named in files.items():
            write_tps(place, [Record.at(points, (1,), {"ID": name}) for name, points in named])
        return [*tables, *files]
