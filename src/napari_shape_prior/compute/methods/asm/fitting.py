"""Fit an active shape to a scene, coarse to fine.

Each round looks around every point for where it belongs, and how surely. The shape is then the
posterior mean of the point model given those, with points that disagree with it weighted down.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from ...appearance.boundary import BoundaryClassifier, Probes, sampling_step
from ...appearance.pyramid import Pyramid
from ...core.runtime import Array
from ...detection.outlines import canonical_place
from ...shapes.fitting import TICKS, peak
from ...shapes.templates import Placements
from .mesh import normals_of
from .model import SCALES, AsmModel
from .pdm import centroid_size, pose_of, posed_posterior
from .profiles import profiles_at
from .spots import spots_at

_INDEPENDENT_POINTS = {2: 40, 3: 150}


@dataclass(frozen=True, eq=False)
class Sighting:
    """For each point: where it is seen, the precision of that, and its strength from 0 to 1."""

    positions: Array
    precision: Array
    strength: Array


@dataclass(frozen=True, eq=False)
class Fitted:
    points: Array
    mirror: bool
    quality: float


@cache
def _tries(ndim: int) -> Array:
    reach = 4 if ndim == 2 else 3
    steps = np.indices((2 * reach + 1,) * ndim).reshape(ndim, -1).T - reach
    return steps[(steps**2).sum(1) <= reach**2 + 1].astype(np.float32)


def lines_of(faces: Array, points: Array, rotation: Array) -> Array:
    """The directions of each point's profiles, given the rotation or reflection of the shape."""
    if len(faces):
        return (np.linalg.det(rotation) * normals_of(points, faces))[:, None]
    return np.tile(rotation.T, (len(points), 1, 1))


class Fitter:
    """One object in one scene. ``placements`` are what the search found for each family."""

    def __init__(
        self,
        model: AsmModel,
        pyramid: Pyramid,
        placements: list[Placements],
        mirror: bool,
        learned: bool,
    ) -> None:
        self.model, self.pyramid, self.placements, self.mirror, self.learned = (
            model,
            pyramid,
            placements,
            mirror,
            learned,
        )

    def rounds(
        self, points: Array, freedom: float, pins: dict[int, Array], scales: range = range(SCALES)
    ) -> Iterator[Fitted]:
        """The shape after each round. ``pins`` hold some points, by index, at given positions."""
        for scale in scales:
            for _ in range(1 if self.model.has_outline else 2):
                seen = self._pinned(self.look(points, scale), pins, points)
                points = self.explain(points, seen)
                yield self._fitted(points, seen, pins)
        if scales[-1] == SCALES - 1 and freedom:
            seen = self._pinned(self.look(points, SCALES - 1), pins, points)
            moves, weight = seen.positions - points, seen.strength[:, None]
            if self.model.has_outline:
                smooth = self.model.smoothing
                moves = smooth @ (moves * weight) / (smooth @ weight + 1e-6)
                weight = smooth @ weight
            yield self._fitted(points + freedom * np.minimum(2 * weight, 1) * moves, seen, pins)

    def _fitted(self, points: Array, seen: Sighting, pins: dict[int, Array]) -> Fitted:
        off = seen.positions - points
        agreement = 1 / (1 + np.einsum("pi,pij,pj->p", off, seen.precision, off) / 9)
        points = points.copy()
        for index, position in pins.items():
            points[index] = position
        visible = self.pyramid.grid.contains(points)
        return Fitted(
            points,
            self.mirror,
            float((seen.strength * agreement)[visible].sum() / max(visible.sum(), len(points) / 2)),
        )

    def _pinned(self, seen: Sighting, pins: dict[int, Array], points: Array) -> Sighting:
        for index, position in pins.items():
            seen.positions[index], seen.strength[index] = position, 1
            seen.precision[index] = np.eye(len(position)) * 1e9 / centroid_size(points) ** 2
        return seen

    def explain(self, points: Array, seen: Sighting) -> Array:
        """The posterior mean shape, reweighted twice against outlying points."""
        model = self.model
        pose = pose_of(model.points.mean, points, self.mirror)
        back, precision = pose.inverse, pose.linear.T @ seen.precision @ pose.linear
        shape, targets = back(points), back(seen.positions)
        held = np.trace(precision, axis1=1, axis2=2) > 1e8
        share = (
            min(1, _INDEPENDENT_POINTS[points.shape[1]] * len(self.placements) / len(points))
            if model.has_outline
            else 1
        )
        weight = np.ones(len(points))
        for _ in range(3):
            blocks = precision * (share * weight)[:, None, None]
            shape = posed_posterior(model.points.mean, model.loadings, shape, targets, blocks)
            off = targets - shape
            weight = np.where(held, 1, 1 / (1 + np.einsum("pi,pij,pj->p", off, precision, off) / 4))
        return pose(shape)

    def look(self, points: Array, scale: int) -> Sighting:
        model = self.model
        sampling = max(
            float(model.sampling_steps[scale] * centroid_size(points)),
            0.5 * self.pyramid.grid.step[0],
        )
        linear = pose_of(model.points.mean, points, self.mirror).linear
        rotation = linear / np.linalg.norm(linear[0])
        lines = lines_of(model.faces, points, rotation)
        if model.has_outline:
            return self._along_normals(points, lines, scale, sampling)
        tries = _tries(points.shape[1]) * np.float32(sampling)
        positions = points[:, None] + tries
        if self.learned:
            flat = positions.reshape(-1, points.shape[1])
            odds = model.spots[scale](
                spots_at(self.pyramid, flat, rotation, np.full(len(flat), sampling))
            )
            likelihood = expit(np.einsum("ptp->pt", odds.reshape(len(points), -1, len(points))))
        else:
            likelihood = model.profiles.likelihood(
                scale, profiles_at(self.pyramid, positions, lines, sampling)
            )
        best = tries[(likelihood * np.exp(-((tries / sampling / 6) ** 2).sum(1))).argmax(1)]
        shares = (likelihood**2 + 1e-12) * (
            np.linalg.norm(tries - best[:, None], axis=2) < 2.5 * sampling
        )
        shares /= shares.sum(1, keepdims=True)
        offset = shares @ tries
        spread = np.einsum(
            "pt,pti,ptj->pij", shares, tries - offset[:, None], tries - offset[:, None]
        )
        strength = np.minimum(likelihood.max(1) / 0.6, 1) * self.pyramid.grid.contains(points)
        precision = (
            np.linalg.inv(spread + (0.4 * sampling) ** 2 * np.eye(len(rotation)))
            * strength[:, None, None]
        )
        return Sighting(points + offset, precision, strength)

    def _along_normals(self, points: Array, lines: Array, scale: int, sampling: float) -> Sighting:
        normals, reach = lines[:, 0], 3 * sampling
        positions = points[:, None] + reach * TICKS[:, None] * normals[:, None]
        if self.learned:
            inside = np.concatenate(
                [self._inside(k, positions, normals) for k in range(len(self.placements))]
            )
            offsets, weights = peak(inside.T[None], np.array([reach]))
            offset, strength = offsets[0], np.minimum(weights[0] * 1.2, 1)
        else:
            likelihood = self.model.profiles.likelihood(
                scale, profiles_at(self.pyramid, positions, lines, sampling)
            )
            offset, strength = (
                reach * likelihood**2 @ TICKS / (likelihood**2).sum(1),
                likelihood.max(1),
            )
        strength = strength * self.pyramid.grid.contains(points)
        across = normals[:, :, None] * normals[:, None]
        # A little hold along the outline keeps points from sliding where the image cannot tell.
        precision = (across * strength[:, None, None] + 0.01 * np.eye(len(across[0]))) / (
            1.0 * sampling
        ) ** 2
        return Sighting(points + offset[:, None] * normals, precision, strength)

    def _inside(self, family: int, positions: Array, normals: Array) -> Array:
        own, fit = self.model.part == family, self.placements[family]
        mlp = self.model.detector.classes[family].boundary_mlp
        assert mlp is not None
        positions, normals = positions[own], normals[own]
        count, ndim = positions.shape[1:]
        place = canonical_place(fit, positions.mean(1)[None], normals[None])[0].repeat(count, 0)
        steps = sampling_step(fit.inradius).repeat(len(place))
        probes = Probes(positions.reshape(-1, ndim), normals.repeat(count, 0), steps, place)
        return expit(BoundaryClassifier(mlp, self.pyramid).logits(probes)).reshape(-1, count)
