"""The search: from evidence, and any starts, to one placed template for each object.

1. A basin that stands alone, and that a template fits well, is an object.
2. Around every other start, templates are tried in all poses, and the best few are refined.
3. The same is done wherever cores remain unexplained. These candidates must earn their place.
4. The set that best explains the image is chosen, and each member refined once more.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from skimage.feature import peak_local_max

from ..appearance.boundary import BoundaryClassifier, sampling_step
from ..core.filters import blur
from ..core.interpolation import farthest_points
from ..core.results import Object, objects_in
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.fitting import refine
from ..shapes.matching import match_templates
from ..shapes.starts import Start, positions_of
from ..shapes.templates import Placements
from .evidence import Evidence
from .proposals import basins, flood, painted, parts_of, shape_on
from .scan import extent
from .search import Search
from .selection import choose, overlaps


@dataclass(frozen=True, eq=False)
class Candidates:
    """Fits, each with its quality from 0 to 1 and the seed that owns it."""

    placements: Placements
    owner: Array
    quality: Array

    def __getitem__(self, rows: Array) -> "Candidates":
        return Candidates(self.placements[rows], self.owner[rows], self.quality[rows])

    @staticmethod
    def join(parts: Sequence["Candidates"]) -> "Candidates":
        owner, quality = (np.concatenate(c) for c in zip(*((p.owner, p.quality) for p in parts)))
        return Candidates(Placements.join([part.placements for part in parts]), owner, quality)


@dataclass(frozen=True, eq=False)
class Located:
    """The objects of the starts, in order, and then those that were found besides.

    ``extras`` holds, by row, what clearly belongs to an object but lies outside its fit.
    """

    placements: Placements
    quality: Array
    extras: dict[int, SignedDistance]


class Locator:
    """One search in one scene."""

    def __init__(
        self,
        search: Search,
        evidence: Evidence,
        boundary: BoundaryClassifier | None,
        starts: Sequence[Start],
    ) -> None:
        self.search, self.evidence, self.boundary, self.starts = search, evidence, boundary, starts
        self.seeds = positions_of(starts).reshape(-1, search.templates.ndim)
        self.sketches = {
            k: start.shape
            for k, start in enumerate(starts)
            if not start.is_click and start.shape.radius > 0.55 * search.radii[0]
        }
        self._speck = 0.04 * search.least_volume

    def from_starts(self) -> Located | None:
        """One object for each start, and the unclicked neighbours that adjoin them."""
        own, others = basins(self.evidence, self.seeds, self._speck)
        owners = np.array([k for k, basin in enumerate(own) if basin])
        shapes = [basin.shape for basin in own if basin]
        pool = [self._like(shapes, owners)]
        plain = self._is_plain(pool[0], shapes) & [basin.alone for basin in own if basin]
        unsure = np.setdiff1d(np.arange(len(own)), owners[plain])
        if len(unsure):
            pool.append(self._through(unsure))

        for k in unsure if len(own) < 4 else []:
            pool += [] if k in self.sketches else self._swept(k)
        if len(unsure) and not self.search.habits.recurring:
            pool += self._neighbours(others, Candidates.join(pool[1:]).placements)
        if sketched := [k for k in unsure if k in self.sketches]:
            shapes, breadth = [self.sketches[k] for k in sketched], self.search.breadth
            near = self.search.around(self.evidence, shapes, breadth)
            pool.append(self._refined(near, np.repeat(sketched, breadth)))
            like = match_templates(self.search.templates, shapes, self.search.max_rotation)
            sizes = Placements.join(
                [replace(like, linear=like.linear * np.float32(s)) for s in (0.85, 1, 1.15)]
            )
            pool.append(self._scored(self._sharpen(sizes, (0.3, 0.2, 0.1)), np.tile(sketched, 3)))
        return self._complete(Candidates.join(pool), everywhere=False)

    def everything(self) -> Located | None:
        """All objects, with no start."""
        shapes = self._all_basins()
        if not shapes:
            return None
        pool = [self._like(shapes, self._sow([shape.innermost for shape in shapes]))]
        seeds = []
        for shape, plain in zip(shapes, self._is_plain(pool[0], shapes)):
            count = round(2 * shape.volume / self.search.least_volume) * (not plain)
            deep = shape.grid.positions(
                np.argwhere(shape.phi <= max(-1.5 * self.evidence.boundary, shape.phi.min()))
            )
            seeds += list(deep[farthest_points(deep, min(count, len(deep)))]) if count else []
        if seeds:
            pool.append(self._through(self._sow(seeds)))
        return self._complete(Candidates.join(pool), everywhere=True)

    def the_one(self) -> Located:
        """The best place for a recurring structure, with no start."""
        grid, low = self.evidence.grid, self.search.radii[0]
        relief = blur(
            self.evidence.inside + self.evidence.core, self.evidence.boundary * 2 / grid.step
        )
        peaks = peak_local_max(
            relief,
            max(1, int(low / grid.step[0] / 2)),
            threshold_rel=0.4,
            exclude_border=False,
            num_peaks=4,
        )
        owners = self._sow(grid.positions(peaks if len(peaks) else np.array([grid.shape]) / 2))
        pool = [self._through(owners)]
        if shapes := sorted(self._all_basins(), key=lambda shape: -shape.volume)[:2]:
            pool.append(self._like(shapes, np.zeros(len(shapes), int)))
        found = Candidates.join(pool + self._swept(None))
        found = found[np.argsort(-self._worth(found), kind="stable")[:4]]
        found = self._scored(self._sharpen(found.placements, (0.3, 0.2, 0.1)), found.owner)
        return self._finished(found[self._worth(found).argmax(0, keepdims=True)])

    def _neighbours(self, unclicked: Sequence[Object], placements: Placements) -> list[Candidates]:
        """Candidates for the unclicked basins that some fits would take a piece of."""
        grid = self.evidence.grid
        touched = np.zeros(grid.shape, bool)
        cells = np.clip(
            np.round(grid.indices(placements.interior)).astype(int), 0, np.array(grid.shape) - 1
        )
        touched[tuple(cells.T)] = True
        shapes = [shape_on(grid, item) for item in unclicked if touched[item.box][item.mask].any()]
        return [self._like(shapes, self._sow([s.innermost for s in shapes]))] if shapes else []

    def _swept(self, start: int | None) -> list[Candidates]:
        """If the region part is unsure, candidates by the boundary part, here or anywhere."""
        habits = self.search.habits
        if (
            self.boundary is None
            or self.search.max_rotation is None
            or (habits.sure_inside and habits.sure_outside)
        ):
            return []
        placements = self.search.everywhere(
            self.evidence, 4800 // self.search.templates.ndim**2 * 2
        )
        if start is not None:
            placements = placements[
                placements.distance(
                    np.arange(len(placements)), np.tile(self.seeds[start], (len(placements), 1))
                )
                < 0
            ]
        if not len(placements):
            return []
        best = placements[
            np.argsort(-self.boundary.promise(placements), kind="stable")[
                : 72 // placements.templates.ndim
            ]
        ]
        return [self._scored(self._sharpen(best, (0.3, 0.2)), np.full(len(best), start or 0))]

    def _all_basins(self) -> list[SignedDistance]:
        found = basins(self.evidence, self.seeds, self._speck)[1]
        return [shape_on(self.evidence.grid, item) for item in found]

    def _sow(self, seeds: Sequence[Array] | Array) -> Array:
        """Add seeds that need not yield an object, and return their numbers."""
        self.seeds = np.concatenate([self.seeds, np.array(seeds, np.float32)])
        return np.arange(len(self.seeds) - len(seeds), len(self.seeds))

    def _complete(self, pool: Candidates, everywhere: bool) -> Located | None:
        chosen = self._choose(pool)
        for _ in range(0 if self.search.habits.recurring else 2):
            seeds = (
                self._unexplained(chosen.placements, everywhere)
                if len(chosen.placements)
                else np.empty(0)
            )
            if not len(seeds):
                break
            pool = Candidates.join([pool, self._through(self._sow(seeds))])
            chosen = self._choose(pool)
        return self._finished(chosen) if len(chosen.placements) else None

    def _finished(self, chosen: Candidates) -> Located:
        placements = self._sharpen(chosen.placements, (0.15, 0.1, 0.05)[:1])
        extras = self._extras(placements) if self.search.habits.sure_inside else {}
        return Located(placements, chosen.quality, extras)

    def _like(self, shapes: Sequence[SignedDistance], owners: Array) -> Candidates:
        placements = match_templates(self.search.templates, shapes, self.search.max_rotation)
        habits = self.search.habits
        return self._scored(
            self._sharpen(
                placements, () if habits.sure_inside and habits.sure_outside else (0.3, 0.2)
            ),
            owners,
        )

    def _is_plain(self, found: Candidates, shapes: Sequence[SignedDistance]) -> Array:
        placements = found.placements
        apart = np.array(
            [
                np.abs(shape.at(boundary)).max()
                for shape, boundary in zip(shapes, placements.boundary)
            ]
        )
        low, high = self.search.radii
        usual = (placements.scale > 0.9 * low) & (placements.scale < 1.1 * high)
        return (
            (found.quality > 0.9 * self.search.habits.quality)
            & (apart < 0.5 * placements.inradius)
            & usual
            & self.search.habits.sure_inside
            & self.search.habits.sure_outside
        )

    def _through(self, owners: Array) -> Candidates:
        placements = self.search.through(self.evidence, self.seeds[owners])
        return self._refined(placements, owners.repeat(self.search.breadth))

    def _refined(self, placements: Placements, owner: Array) -> Candidates:
        placements = self.evidence.attract(placements, np.geomspace(1, 0.4, 8))
        filled, sharp = self.evidence.agreement(placements)
        rough = Candidates(placements, owner, (filled + sharp) / 2)
        rough = rough[_best_distinct(rough, self._merit(rough), 5)]
        return self._scored(self._sharpen(rough.placements, (0.3, 0.2, 0.1)[:2]), rough.owner)

    def _sharpen(self, placements: Placements, fractions: Sequence[float]) -> Placements:
        """Refine by the boundary part of appearance."""
        if self.boundary is None or not fractions:
            return placements
        least = 3 * sampling_step(placements.inradius)
        return refine(
            placements,
            self.boundary.observe,
            [np.maximum(f * placements.inradius, least) for f in fractions],
            1,
        )

    def _scored(self, placements: Placements, owner: Array) -> Candidates:
        filled, sharp = self.evidence.agreement(placements)
        seen = sharp if self.boundary is None else self.boundary.sharpness(placements)
        habits = self.search.habits
        trust = 0.5 if habits.sure_inside and habits.sure_outside else 0.15
        return Candidates(placements, owner, trust * (filled + sharp) / 2 + (1 - trust) * seen)

    def _worth(self, found: Candidates) -> Array:
        """The quality of each candidate, less what its size and the starts say against it."""
        placements, owner, given = found.placements, found.owner, len(self.starts)
        low, high = self.search.radii
        worth = found.quality - 0.3 * np.clip(
            np.log(np.maximum(low / placements.scale, placements.scale / high)), 0, 0.5
        )
        if not given:
            return worth
        slack = np.minimum(placements.inradius, 5 * sampling_step(placements.inradius))
        outside = placements.distance(np.arange(len(placements)), self.seeds[owner]) / slack
        exact = (owner < given) & ~np.isin(owner, list(self.sketches))
        worth -= 0.8 * np.clip(outside + 0.1, 0, 2) * exact
        clicks = self.seeds[:given]
        near = (
            (clicks > placements.boundary.min(1)[:, None])
            & (clicks < placements.boundary.max(1)[:, None])
        ).all(2)
        holder, other = np.nonzero(near & (owner[:, None] != np.arange(given)))
        taken = np.bincount(holder, placements.distance(holder, clicks[other]) < 0, len(placements))
        worth -= (0.3 if self.search.habits.overlapping else 1.0) * taken
        for k, sketch in self.sketches.items():
            apart = np.abs(sketch.at(placements.boundary[owner == k])).mean(1) / sketch.radius
            missed = sketch.at(placements.interior[owner == k]).min(1) > 0
            worth[owner == k] -= 0.5 * np.minimum(apart, 0.6) + missed
        return worth

    def _merit(self, found: Candidates) -> Array:
        """The volume that each candidate explains, times how far its worth is above the bar."""
        placements, owner, worth = found.placements, found.owner, self._worth(found)
        best = np.full(len(self.seeds), -np.inf)
        np.maximum.at(best, owner, worth)
        bar = best[owner] - 0.3 * np.maximum(best[owner], 0.1)
        bar[owner >= len(self.starts)] = 0.8 * self.search.habits.quality
        if self.search.habits.recurring:
            return self.search.least_volume * (worth - bar)
        seen = placements.volume * self.evidence.grid.contains(placements.interior).mean(1)
        # A poor fit costs as much as an ordinary object, so that none escapes by shrinking.
        if not self.search.habits.overlapping:
            seen = self.search.least_volume * (seen / self.search.least_volume) ** 0.2
        size = np.where(worth > bar, seen, np.maximum(seen, 2 * self.search.least_volume))
        return size * (worth - bar)

    def _choose(self, pool: Candidates) -> Candidates:
        merit = self._merit(pool)
        useful = np.flatnonzero((pool.owner < len(self.starts)) | (merit > 0))
        pool, merit = pool[useful], merit[useful]
        if not len(useful):
            return pool
        price = 0.25 if self.search.habits.overlapping else 0.5  # of a shared pixel
        cost = price * overlaps(pool.placements, pool.owner[:, None] != pool.owner)
        return pool[choose(merit, cost, pool.owner, len(self.starts))]

    def _unexplained(self, placements: Placements, everywhere: bool) -> Array:
        """Seeds in the cores that no fit covers: all of them, or those that adjoin a fit."""
        grid = self.evidence.grid
        nearest, _ = painted(placements, grid)
        margin = self.evidence.boundary + grid.step.max()
        left = (self.evidence.core > 0.5) & (nearest > margin)
        seeds = []
        for item in objects_in(parts_of(left, 0.12 * self.search.least_volume / grid.step.prod())):
            if everywhere or nearest[item.box][item.mask].min() < margin + 1.5 * grid.step.max():
                seeds.append(shape_on(grid, item).innermost)
        return np.array(seeds, np.float32)

    def _extras(self, placements: Placements) -> dict[int, SignedDistance]:
        """Flood from the fits over the cores that adjoin them, and keep what reaches far out."""
        grid, evidence = self.evidence.grid, self.evidence
        nearest, number = painted(placements, grid)
        core = evidence.core > 0.5
        beyond = (evidence.core > 0.9) & (nearest > grid.step.max())
        if not beyond.any():
            return {}
        cores = parts_of(core, 1)
        claimed = np.bincount(cores[nearest < -evidence.boundary], minlength=cores.max() + 1) > 0
        claimed[0] = False
        beyond &= claimed[cores]
        if not beyond.any():
            return {}
        markers = np.where(claimed[cores], number * (nearest < 0), core * (len(placements) + 1))
        flooded = flood(evidence, markers.astype(np.int32))
        gains = np.bincount(flooded[beyond], minlength=len(placements) + 2) * grid.step.prod()
        extras = {
            item.label - 1: shape_on(grid, item)
            for item in objects_in(flooded)
            if item.label <= len(placements)
            and gains[item.label] > 0.01 * placements.volume[item.label - 1]
        }
        if self.boundary is None or not extras:
            return extras
        theirs = placements[list(extras)]
        gain = self.boundary.sharpness_of(list(extras.values()), theirs) - self.boundary.sharpness(
            theirs
        )
        return {row: shape for (row, shape), more in zip(extras.items(), gain) if more > -0.03}


def _best_distinct(found: Candidates, merit: Array, keep: int) -> Array:
    """For each owner, its best fits that did not converge onto a better one."""
    reach, tolerance = extent(found.placements), 0.4 * found.placements.inradius
    kept = []
    for k in np.unique(found.owner):
        rows = np.flatnonzero(found.owner == k)
        rows = rows[np.argsort(-merit[rows], kind="stable")]
        alike = np.abs(reach[rows, None] - reach[rows]).max(2) < tolerance[rows]
        kept.append(rows[~np.tril(alike, -1).any(1)][:keep])
    return np.concatenate(kept)
