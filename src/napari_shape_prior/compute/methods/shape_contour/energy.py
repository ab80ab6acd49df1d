"""The force that a manifold model puts on contours, whether level sets or snakes.

In log odds that a cell belongs to an object::

    regions + boundary + prior + rivals

Each term has a weight that training found on held-out examples. Where the image is clear the
prior is silent, so that an abnormal object keeps its outline.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...appearance.boundary import Probes, place_on, sampling_step
from ...contours.classic import edge_force
from ...contours.contour import Contour, Window
from ...contours.narrow_band import Force
from ...core.filters import blur
from ...core.grid import intersecting_pairs
from ...core.image import Image
from ...core.interpolation import gradient_at, unit_vectors
from ...core.options import ContourOptions
from ...core.runtime import Array, in_threads
from ...detection.candidates import Located
from ...detection.model import Sight
from ...shapes.distance import SignedDistance, reinitialise
from ...shapes.matching import fit_outlines
from ...shapes.starts import Start
from ...shapes.templates import Placements

_PROBED = 3.0
CLEAR = 3.0
"""The log odds beyond which appearance starts to overrule the prior."""


@dataclass(eq=False)
class Member:
    """An object being segmented, and its projection onto the manifold as it stands.

    ``extra`` is its outline where the image is clear and no template reaches. A contour sets out
    from ``drawn``, if given, and otherwise from those two.
    """

    label: int
    sight: Sight
    fit: Placements
    quality: float
    extra: SignedDistance | None = None
    drawn: Start | None = None


def members_of(found: Located | None, sight: Sight, starts: Sequence[Start]) -> list[Member]:
    """What a search found. Objects beyond those of the starts get the label 0."""
    if found is None:
        return []
    labels = [start.label for start in starts] + [0] * len(found.placements)
    return [
        Member(labels[k], sight, found.placements[k : k + 1], float(quality), found.extras.get(k))
        for k, quality in enumerate(found.quality)
    ]


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of the force on one contour's grid, and where the boundary part was asked."""

    inside: Array
    core: Array
    boundary: Array
    probed: Array
    prior: Array
    rival: Array

    def columns(self) -> list[Array]:
        """What the weights multiply. Distances are in grains."""
        ceded = np.clip(self.prior - self.rival, 0, 3) * (self.rival < 1)
        near, far = np.tanh(-self.prior), np.tanh(-self.prior / 4)
        return [self.inside, self.boundary, near, far, -ceded, np.ones_like(near)]


class ModelGuide:
    rounds = 8
    least_rounds = 1

    def __init__(self, image: Image, members: list[Member], options: ContourOptions) -> None:
        self.image, self.members, self.options = image, members, options
        self._asked = False

    def begin(self) -> list[Contour]:
        def outline(member: Member) -> Contour:
            fit, sampling = member.fit, float(sampling_step(member.fit.inradius)[0])
            extra = member.drawn.shape if member.drawn else member.extra
            boundary = (
                fit.boundary[0]
                if extra is None
                else np.concatenate([fit.boundary[0], extra.boundary])
            )
            box = self.image.around(boundary.min(0) - 6 * sampling, boundary.max(0) + 6 * sampling)
            window = Window(self.image, box, self.image.stride(sampling))
            level = fit.render(0, window.grid)
            if extra is not None:
                level = np.minimum(
                    np.inf if member.drawn else level, extra.at(window.grid.positions())
                )
            return Contour.at_zero(member.label, window, level)

        return list(map(outline, self.members))

    def forces(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Force]:
        changed = [k for k in moving if self._asked or self.members[k].extra is not None]
        self.reproject(contours, changed)
        self._asked = True
        terms = self.terms(contours, moving)
        return [self._force(self.members[k], own, contours[k]) for k, own in zip(moving, terms)]

    def _by_sight(self, rows: Sequence[int]) -> dict[Sight, list[int]]:
        groups: dict[Sight, list[int]] = {}
        for k in rows:
            groups.setdefault(self.members[k].sight, []).append(k)
        return groups

    def reproject(self, contours: Sequence[Contour], moving: Sequence[int]) -> None:
        """Project each contour onto the manifold, starting from its last projection."""
        for rows in self._by_sight(moving).values():
            placements = Placements.join([self.members[k].fit for k in rows])
            placements = fit_outlines(placements, [contours[k].shape for k in rows], (0.2, 0.2))
            for row, k in enumerate(rows):
                self.members[k].fit = placements[row : row + 1]

    def terms(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Terms]:
        placements = [member.fit for member in self.members]
        low = np.array([contour.grid.origin for contour in contours])
        high = np.array([contour.grid.end for contour in contours])
        near: list[list[int]] = [[] for _ in contours]
        for i, j in intersecting_pairs(low, high).tolist():
            near[i].append(j)
            near[j].append(i)

        papers: dict[int, SignedDistance] = {}
        if self.options.projection == "paper":
            for k in moving:
                whole = SignedDistance(
                    reinitialise(contours[k].phi, contours[k].grid.step), contours[k].grid
                )
                papers[k] = self.members[k].sight.family.manifold.paper_projection(
                    whole, placements[k]
                )

        def survey(k: int) -> tuple[Terms, Probes]:
            contour, sight, fit = contours[k], self.members[k].sight, placements[k]
            grid, sampling = contour.grid, float(sampling_step(fit.inradius)[0])
            positions = grid.positions()
            prior = papers[k].at(positions) if papers else fit.render(0, grid)
            rival = np.full(grid.shape, np.inf, np.float32)
            close = contour.phi < contour.phi.max()
            for j in near[k]:
                theirs = placements[j].distance(np.zeros(1), positions[close][None])[0]
                rival[close] = np.minimum(rival[close], theirs)
            probed = np.abs(contour.phi) < _PROBED * grid.step.max()
            cells = np.argwhere(probed).astype(np.float32)
            guide = blur(
                0.5 * contour.phi
                + (1 - 0.5) * np.clip(prior, contour.phi.min(), contour.phi.max()),
                1.2 * grid.step.min() / grid.step,
            )
            normals = unit_vectors(gradient_at(guide, cells) / grid.step)
            place = place_on(fit, 0, positions[probed] - prior[probed][:, None] * normals, normals)
            probes = Probes(positions[probed], normals, np.full(len(cells), sampling), place)
            inside, core = (sight.grid.resample(odds, grid) for odds in (sight.inside, sight.core))
            return Terms(
                inside, core, core.copy(), probed, prior / sampling, rival / sampling
            ), probes

        surveyed = dict(zip(moving, in_threads(survey, moving, cells=contours[0].phi.size)))
        for sight, rows in self._by_sight(moving).items():
            if sight.boundary is not None:
                odds = sight.boundary.log_odds(Probes.join([surveyed[k][1] for k in rows]))
                ends = np.cumsum([len(surveyed[k][1].sampling) for k in rows])
                for k, part in zip(rows, np.split(odds, ends)):
                    surveyed[k][0].boundary[surveyed[k][0].probed] = part
        return [surveyed[k][0] for k in moving]

    def _force(self, member: Member, terms: Terms, contour: Contour) -> Force:
        weights = member.sight.family.weights
        inside, boundary, near, far, ceded, bias = (w * c for w, c in zip(weights, terms.columns()))
        habits = member.sight.family.habits
        sure = np.minimum(terms.inside, terms.boundary) * habits.sure_inside
        sure = np.maximum(sure, -np.maximum(terms.inside, terms.boundary) * habits.sure_outside)
        clear = np.clip((sure - CLEAR) / 2, 0, 1)
        odds = inside + boundary + bias + self.options.prior * (near + far)
        odds += clear * (terms.inside - odds) + ceded
        # What the region part found clear stays, although no template reaches there.
        if member.extra is not None:
            far_out = np.clip(terms.prior - 1.5, 0, 1) * (
                member.extra.at(contour.grid.positions()) < 1
            )
            odds += far_out * ((terms.inside + terms.boundary) / 2 - odds)
        taken = (terms.prior > 1) & (terms.rival < terms.prior) & (terms.rival < 3)
        odds[taken] = np.minimum(odds[taken], -4)
        # Beyond the probed band only clear background moves the front; elsewhere it waits.
        waiting = np.where((contour.phi < 0) & (odds > -3), 4, -4)
        odds = np.where(terms.probed, odds, waiting)
        tension = 0.25 * self.options.smoothing * contour.grid.step.min()
        push = np.clip(np.tanh(odds / 4) + self.options.balloon, -1, 1).astype(np.float32)
        if member.sight.boundary is not None:
            return Force(push, tension)
        edges = edge_force(contour.window.read(), contour.grid.step, "edges", self.options)
        assert edges.advection is not None
        return Force(push, 2 * tension, edges.stop, 0.15 * edges.advection)
