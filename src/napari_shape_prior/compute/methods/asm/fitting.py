"""Fit an active shape to an image, coarse to fine.

Each round searches around every point for where it belongs, and how surely. The shape is then the
posterior mean of the point model given those measurements, with outlying ones weighted down.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from ...appearance.boundary import BoundaryClassifier, Probes, sampling_step
from ...appearance.pyramid import Pyramid
from ...core.interpolation import sample
from ...core.runtime import Array
from ...detection.evidence import Evidence
from ...detection.outlines import canonical_place
from ...shapes.fitting import NORMAL_OFFSETS, peak
from ...shapes.templates import Placements
from .landmark_patches import patch_features
from .mesh import normals_of
from .model import SCALES, AsmModel
from .pdm import centroid_size, pose_of, posed_posterior
from .profiles import profiles_at

_INDEPENDENT_POINTS = {2: 40, 3: 150}
"""How many independent measurements an outline is worth: neighbouring points err together."""
_MIN_SAMPLING = 0.5
"""In pixels. Finer samples would add nothing."""
_LANDMARK_RADIUS, _NORMAL_RADIUS = {2: 4, 3: 3}, 3
"""In sampling steps: how far a round searches around a landmark, and along a normal."""
_NEARNESS_WIDTH = 6
"""In sampling steps: of two equally good matches of a landmark, the nearer is preferred."""
_PEAK_RADIUS, _MIN_PEAK_SIGMA = 2.5, 0.4
"""In sampling steps: the part around the best match that gives a measurement's mean and
covariance, and the least standard deviation."""
_FULL_LIKELIHOOD, _EDGE_GAIN = 0.6, 1.2
"""A landmark this likely has full strength, as has an edge whose weight times the gain is one."""
_GUESS_WEIGHT = 0.25
"""Where the image is hidden, the network's logits are a guess, and count for this much."""
_MIN_SEEN = 0.1
"""A landmark that is found with less strength is missing, as on a torn part."""
_TANGENT_PRECISION = 0.01
"""Relative to that along the normal. It keeps points from sliding where the image cannot tell."""
_REWEIGHTINGS, _OUTLIER_SIGMAS = 3, 2
"""A measurement that lies so many standard deviations from the shape has half its weight."""
_AGREEMENT_SIGMAS = 3
"""A measurement that lies so many standard deviations from the shape adds half to the quality."""
_PIN_PRECISION, _MIN_PIN_PRECISION = 1e9, 1e8
"""In centroid sizes: the precision of a pinned point, and that by which it is recognised."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """Where the image shows each point: ``positions`` (points, ndim).

    ``precision`` (points, ndim, ndim) is the inverse covariance, and ``strength`` is from 0 to 1.
    """

    positions: Array
    precision: Array
    strength: Array


@dataclass(frozen=True, eq=False)
class Fitted:
    """Positions (points, ndim), and how well the image supports them, from 0 to 1.

    A point ``is_inferred`` from the others if the image does not show it.
    """

    points: Array
    mirror: bool
    quality: float
    is_inferred: Array


@cache
def _search_offsets(ndim: int) -> Array:
    """The lattice points (n, ndim) of a ball, in sampling steps."""
    reach = _LANDMARK_RADIUS[ndim]
    steps = np.indices((2 * reach + 1,) * ndim).reshape(ndim, -1).T - reach
    return steps[(steps**2).sum(1) <= reach**2 + 1].astype(np.float32)


def lines_of(faces: Array, points: Array, rotation: Array) -> Array:
    """The directions (points, lines, ndim) of the profiles, given the shape's orientation."""
    if len(faces):
        return (np.linalg.det(rotation) * normals_of(points, faces))[:, None]
    return np.tile(rotation.T, (len(points), 1, 1))


class Fitter:
    """Fits one object in one image. ``placements`` are what the detector found for each class.

    ``evidence`` is what appearance says of each class. It is heeded if it comes from a network.
    """

    def __init__(
        self,
        model: AsmModel,
        pyramid: Pyramid,
        placements: list[Placements],
        mirror: bool,
        learned: bool,
        evidence: Sequence[Evidence] = (),
    ) -> None:
        self.evidence = [own for own in evidence if own.visibility is not None]
        self.model = model
        self.pyramid = pyramid
        self.placements = placements
        self.mirror = mirror
        self.learned = learned

    def rounds(
        self, points: Array, freedom: float, pins: dict[int, Array], scales: range = range(SCALES)
    ) -> Iterator[Fitted]:
        """The shape after each round. ``pins`` hold some points, by index, at given positions."""
        for scale in scales:
            for _ in range(1 if self.model.has_outline else 2):
                measured = self._pinned(self.measure(points, scale), pins, points)
                points = self.update(points, measured)
                yield self._fitted(points, measured, pins)
        if scales[-1] == SCALES - 1 and freedom:
            measured = self._pinned(self.measure(points, SCALES - 1), pins, points)
            moves, weight = measured.positions - points, measured.strength[:, None]
            if self.model.has_outline:
                smooth = self.model.smoothing
                moves = smooth @ (moves * weight) / (smooth @ weight + 1e-6)
                weight = smooth @ weight
            yield self._fitted(points + freedom * np.minimum(2 * weight, 1) * moves, measured, pins)

    def hidden(self, positions: Array) -> Array:
        """The probability that something lies over positions (..., ndim)."""
        if not self.evidence:
            return np.zeros(positions.shape[:-1], np.float32)
        return self.evidence[0].hidden(positions)

    def support(self, points: Array) -> float:
        """The quality of a shape as it stands."""
        return self._fitted(points, self.measure(points, SCALES - 1), {}).quality

    def _fitted(self, points: Array, measured: Measurements, pins: dict[int, Array]) -> Fitted:
        residual = measured.positions - points
        agreement = 1 / (
            1
            + np.einsum("pi,pij,pj->p", residual, measured.precision, residual)
            / _AGREEMENT_SIGMAS**2
        )
        points = points.copy()
        for index, position in pins.items():
            points[index] = position
        visible = self.pyramid.grid.contains(points) & (self.hidden(points) < 0.5)
        # A shape that is mostly hidden or outside the image cannot score well on the rest.
        count = max(visible.sum(), len(points) / 2)
        quality = (measured.strength * agreement)[visible].sum() / count
        is_inferred = ~visible | (measured.strength < _MIN_SEEN) & (not self.model.has_outline)
        is_inferred[list(pins)] = False
        return Fitted(points, self.mirror, float(quality), is_inferred)

    def _pinned(
        self, measured: Measurements, pins: dict[int, Array], points: Array
    ) -> Measurements:
        for index, position in pins.items():
            measured.positions[index] = position
            measured.strength[index] = 1
            measured.precision[index] = (
                np.eye(len(position)) * _PIN_PRECISION / centroid_size(points) ** 2
            )
        return measured

    def update(self, points: Array, measured: Measurements) -> Array:
        """The posterior mean shape, reweighted twice against outlying points."""
        model = self.model
        pose = pose_of(model.points.mean, points, self.mirror)
        precision = pose.linear.T @ measured.precision @ pose.linear
        shape, targets = pose.inverse(points), pose.inverse(measured.positions)
        pinned = np.trace(precision, axis1=1, axis2=2) > _MIN_PIN_PRECISION
        share = 1.0
        if model.has_outline:
            independent = _INDEPENDENT_POINTS[points.shape[1]] * len(self.placements)
            share = min(1, independent / len(points))
        weight = np.ones(len(points))
        for _ in range(_REWEIGHTINGS):
            blocks = precision * (share * weight)[:, None, None]
            shape = posed_posterior(model.points.mean, model.loadings, shape, targets, blocks)
            residual = targets - shape
            squares = np.einsum("pi,pij,pj->p", residual, precision, residual)
            weight = np.where(pinned, 1, 1 / (1 + squares / _OUTLIER_SIGMAS**2))
        return pose(shape)

    def measure(self, points: Array, scale: int) -> Measurements:
        """Search around each of the positions (points, ndim), at one of the model's scales."""
        model = self.model
        sampling = max(
            float(model.sampling_steps[scale] * centroid_size(points)),
            _MIN_SAMPLING * self.pyramid.grid.step[0],
        )
        linear = pose_of(model.points.mean, points, self.mirror).linear
        rotation = linear / np.linalg.norm(linear[0])
        lines = lines_of(model.faces, points, rotation)
        if model.has_outline:
            return self._along_normals(points, lines, scale, sampling)
        return self._around_landmarks(points, lines, rotation, scale, sampling)

    def _around_landmarks(
        self, points: Array, lines: Array, rotation: Array, scale: int, sampling: float
    ) -> Measurements:
        count, ndim = points.shape
        offsets = _search_offsets(ndim) * np.float32(sampling)
        positions = points[:, None] + offsets
        if self.learned:
            flat = positions.reshape(-1, ndim)
            features = patch_features(self.pyramid, flat, rotation, np.full(len(flat), sampling))
            logits = self.model.patch_classifiers[scale](features)
            likelihood = expit(np.einsum("ptp->pt", logits.reshape(count, -1, count)))
        else:
            profiles = profiles_at(self.pyramid, positions, lines, sampling)
            likelihood = self.model.profiles.likelihood(scale, profiles)
        nearness = np.exp(-((offsets / sampling / _NEARNESS_WIDTH) ** 2).sum(1))
        best = offsets[(likelihood * nearness).argmax(1)]
        in_peak = np.linalg.norm(offsets - best[:, None], axis=2) < _PEAK_RADIUS * sampling
        weights = (likelihood**2 + 1e-12) * in_peak
        weights /= weights.sum(1, keepdims=True)
        offset = weights @ offsets
        centred = offsets - offset[:, None]
        covariance = np.einsum("pt,pti,ptj->pij", weights, centred, centred)
        covariance = covariance + (_MIN_PEAK_SIGMA * sampling) ** 2 * np.eye(ndim)
        visible = self.pyramid.grid.contains(points) * (1 - self.hidden(points + offset))
        strength = np.minimum(likelihood.max(1) / _FULL_LIKELIHOOD, 1) * visible
        precision = np.linalg.inv(covariance) * strength[:, None, None]
        return Measurements(points + offset, precision, strength)

    def _along_normals(
        self, points: Array, lines: Array, scale: int, sampling: float
    ) -> Measurements:
        normals = lines[:, 0]
        reach = _NORMAL_RADIUS * sampling
        positions = points[:, None] + reach * NORMAL_OFFSETS[:, None] * normals[:, None]
        if self.learned:
            inside = np.concatenate(
                [self._inside(k, positions, normals) for k in range(len(self.placements))]
            )
            offsets, weights = peak(inside.T[None], np.array([reach]))
            offset = offsets[0]
            strength = np.minimum(weights[0] * _EDGE_GAIN, 1)
        else:
            likelihood = self.model.profiles.likelihood(
                scale, profiles_at(self.pyramid, positions, lines, sampling)
            )
            offset = reach * likelihood**2 @ NORMAL_OFFSETS / (likelihood**2).sum(1)
            strength = likelihood.max(1)
        strength = strength * self.pyramid.grid.contains(points)
        across = normals[:, :, None] * normals[:, None]
        along = _TANGENT_PRECISION * np.eye(normals.shape[1])
        precision = (across * strength[:, None, None] + along) / sampling**2
        return Measurements(points + offset[:, None] * normals, precision, strength)

    def _inside(self, class_index: int, positions: Array, normals: Array) -> Array:
        """The probability (points, k) that ``positions`` (points, k, ndim) lie inside a class."""
        own = self.model.point_classes == class_index
        placed = self.placements[class_index]
        mlp = self.model.detector.classes[class_index].boundary_mlp
        assert mlp is not None
        positions, normals = positions[own], normals[own]
        count, ndim = positions.shape[1:]
        place = canonical_place(placed, positions.mean(1)[None], normals[None])[0].repeat(count, 0)
        steps = sampling_step(placed.inradius).repeat(len(place))
        probes = Probes(positions.reshape(-1, ndim), normals.repeat(count, 0), steps, place)
        logits = BoundaryClassifier(mlp, self.pyramid).logits(probes).reshape(-1, count)
        if self.evidence:
            evidence, hidden = self.evidence[class_index], self.hidden(positions)
            regions = sample(evidence.inside_logits, evidence.grid.indices(positions))
            logits = (1 - hidden) * (logits + regions) / 2 + hidden * _GUESS_WEIGHT * regions
        return expit(logits)
