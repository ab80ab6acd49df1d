"""The energy that level sets and snakes descend with a model. For an object S among rivals::

    E(S) = -integral over S of tanh(logit / 4) + smoothing * length(S)

    logit = v * (w_regions * regions + w_boundary * boundary) + (1 - v) * w_guess * regions
            - (w_near * tanh(phi) + (w_far + (1 - v) * w_hidden) * tanh(phi / 4))
            - w_overlap * rivals + bias

The first line is the data term, with the visibility v. Where a rival of the same class already
explains a pixel, ``regions`` is silent. The second line is the paper's prior. ``phi`` is the signed
distance to the projection, which stands for ``sum_i lambda_i phi_i``, the derivative of
``sum_i lambda_i d(S_i, S)^2``; its weights play the part of the paper's alpha. The tanh functions
bound what any one pixel can cost. The projection is renewed each time that the contour has moved.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...appearance.boundary import Probes, sampling_step
from ...contours.contour import Contour, Window
from ...contours.narrow_band import BAND, Force
from ...core.filters import blur
from ...core.grid import intersecting_pairs
from ...core.image import Image
from ...core.interpolation import gradient_at, unit_vectors
from ...core.options import ContourOptions
from ...core.runtime import Array, floats
from ...detection.detector import ClassMaps, Detection
from ...detection.outlines import canonical_place
from ...shapes.distance import SignedDistance
from ...shapes.templates import Placements

TERMS = ("regions", "boundary", "guess", "near", "far", "hidden", "overlap", "bias")
"""The names of the weights, in the order of ``Fields.terms``."""
PRIOR_TERMS = np.isin(TERMS, ("near", "far", "hidden"))

_PROBED = 3.0
"""In pixels of a contour's grid: the band in which the boundary classifier is asked."""
_BEYOND_BAND = 4.0
"""The boundary classifier's logit is continued beyond that band with this value."""
_FAR = 4.0
"""In sampling steps: the range of the prior's second term."""
_LOGIT_SCALE = 4.0
_CURVATURE = 0.18
"""In pixels: the weight of the length, at a smoothing of 1."""
_MARGIN = 6
"""In sampling steps, around a contour's first outline."""
_NORMAL_BLUR = 1.2
_ROUNDS, _ROUNDS_AS_DRAWN = 2, 24
"""A detected outline is nearly right. In more rounds it would creep along faint edges, and take its
projection with it. A drawn one may have far to go."""


@dataclass(frozen=True, eq=False)
class Fields:
    """All that the energy depends on but the projection, on one contour's grid.

    ``probed`` is where the boundary classifier was asked. ``rivals`` is 1 inside other objects.
    ``sampling`` is the object's unit of length.
    """

    regions: Array
    boundary: Array
    probed: Array
    hidden: Array
    rivals: Array
    sampling: float

    def terms(self, projection: Array) -> Array:
        """What the weights multiply, as (terms, *shape), given the projection's signed distance."""
        visible, phi = 1 - self.hidden, projection / np.float32(self.sampling)
        far = -np.tanh(phi / np.float32(_FAR))
        return np.array([
            visible * self.regions,
            visible * self.boundary,
            self.hidden * self.regions,
            -np.tanh(phi),
            far,
            self.hidden * far,
            -self.rivals,
            np.ones_like(phi),
        ])  # fmt: skip


class ModelForces:
    """The forces on the contours of some detections. ``weights`` has a row for each class.

    ``projections`` are those of the contours as they stood when their force was last asked for.
    """

    def __init__(
        self, image: Image, detections: Sequence[Detection], weights: Array, options: ContourOptions
    ) -> None:
        self._image, self._detections = image, detections
        self._weights, self._options = weights, options
        self.projections = [detection.projection for detection in detections]
        self._has_moved = False
        self.rounds = _ROUNDS_AS_DRAWN if options.begin == "as-drawn" else _ROUNDS

    def begin(self) -> list[Contour]:
        return [self._first_contour(detection) for detection in self._detections]

    def _first_contour(self, detection: Detection) -> Contour:
        projection, shape = detection.projection, detection.shape
        step = float(sampling_step(projection.inradius)[0])
        points = projection.boundary[0] if shape is None else shape.boundary
        box = self._image.around(points.min(0) - _MARGIN * step, points.max(0) + _MARGIN * step)
        window = Window(self._image, box, self._image.stride(step))
        if shape is None:
            return Contour.at_zero(detection.label, window, projection.render(0, window.grid))
        band = np.float32(BAND * window.grid.step.max())
        return Contour(
            detection.label, window, np.clip(shape.at(window.grid.positions()), -band, band)
        )

    def forces(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Force]:
        if self._has_moved:
            self._project_again(contours, moving)
        self._has_moved = True
        priors = self.priors(contours, moving, self._options.projection)
        forces = []
        for k, fields, prior in zip(moving, self.fields(contours, moving), priors):
            weights = self._weights[self._detections[k].maps.index]
            weights = floats(np.where(PRIOR_TERMS, self._options.prior, 1) * weights)
            logit = np.tensordot(weights, fields.terms(prior), 1)
            speed = np.clip(np.tanh(logit / _LOGIT_SCALE) + self._options.balloon, -1, 1)
            curvature = _CURVATURE * self._options.smoothing * contours[k].grid.step.min()
            forces.append(Force(floats(speed), curvature))
        return forces

    def by_class(self, rows: Sequence[int]) -> dict[ClassMaps, list[int]]:
        groups: dict[ClassMaps, list[int]] = {}
        for k in rows:
            groups.setdefault(self._detections[k].maps, []).append(k)
        return groups

    def _project_again(self, contours: Sequence[Contour], moving: Sequence[int]) -> None:
        for maps, rows in self.by_class(moving).items():
            earlier = Placements.join([self.projections[k] for k in rows])
            shapes = [contours[k].shape for k in rows]
            found = maps.object_class.prior.project(shapes, maps.evidence.visible, earlier)
            for row, k in enumerate(rows):
                self.projections[k] = found[row : row + 1]

    def priors(
        self, contours: Sequence[Contour], rows: Sequence[int], projection: str
    ) -> list[Array]:
        """The signed distance to each contour's projection, on its grid."""
        placed = {k: self.projections[k] for k in rows}
        for maps, own in self.by_class(rows).items() if projection == "paper" else ():
            shapes: list[SignedDistance] = [contours[k].shape for k in own]
            poses = Placements.join([placed[k] for k in own])
            found = maps.object_class.prior.project_as_paper(shapes, poses, maps.evidence.visible)
            placed.update(zip(own, found))
        return [placed[k].render(0, contours[k].grid) for k in rows]

    def fields(self, contours: Sequence[Contour], rows: Sequence[int]) -> list[Fields]:
        low = np.array([contour.grid.origin for contour in contours])
        high = np.array([contour.grid.end for contour in contours])
        near: list[list[int]] = [[] for _ in contours]
        for i, j in intersecting_pairs(low, high).tolist():
            near[i].append(j)
            near[j].append(i)
        found = {k: self._fields(contours, k, near[k]) for k in rows}
        for maps, own in self.by_class(rows).items():
            if (classifier := maps.evidence.classifier) is not None:
                probes = [self._probes(contours[k], found[k], self.projections[k]) for k in own]
                logits = classifier.logits(Probes.join(probes))
                for k, part in zip(own, np.split(logits, np.cumsum(list(map(len, probes))))):
                    found[k].boundary[found[k].probed] = part
        return [found[k] for k in rows]

    def _fields(self, contours: Sequence[Contour], k: int, near: Sequence[int]) -> Fields:
        """The fields of contour ``k``, with the boundary classifier's band yet to be filled in."""
        contour, maps = contours[k], self._detections[k].maps
        grid, evidence, pixel = contour.grid, maps.evidence, contour.grid.step.min()
        rivals, explained = np.zeros((2, *grid.shape), np.float32)
        for j in near:
            other = contours[j]
            box = grid.around(other.grid.origin, other.grid.end)
            covered = np.clip(0.5 - other.grid.resample(other.phi, grid.part(box)) / pixel, 0, 1)
            np.maximum(rivals[box], covered, out=rivals[box])
            if self._detections[j].maps is maps:
                np.maximum(explained[box], covered, out=explained[box])
        hidden = np.zeros(grid.shape, np.float32)
        if evidence.visibility is not None:
            hidden = 1 - evidence.grid.resample(evidence.visibility, grid)
        beyond = _BEYOND_BAND if evidence.classifier else 0.0
        return Fields(
            evidence.grid.resample(evidence.inside_logits, grid) * (1 - explained),
            floats(np.where(contour.phi < 0, beyond, -beyond)),
            np.abs(contour.phi) < _PROBED * pixel,
            hidden,
            rivals,
            float(sampling_step(self.projections[k].inradius)[0]),
        )

    @staticmethod
    def _probes(contour: Contour, fields: Fields, projection: Placements) -> Probes:
        grid, indices = contour.grid, floats(np.argwhere(fields.probed))
        smooth = blur(contour.phi, _NORMAL_BLUR * grid.step.min() / grid.step)
        normals = unit_vectors(gradient_at(smooth, indices) / floats(grid.step))
        positions = floats(grid.positions(indices))
        nearest = positions - contour.phi[fields.probed][:, None] * normals
        place = canonical_place(projection, nearest[None], normals[None])[0]
        return Probes(positions, normals, np.full(len(indices), fields.sampling), place)
