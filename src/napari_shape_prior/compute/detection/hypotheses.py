"""From the proposals of one class, and any starts, to the best set of objects.

1. Each proposal is a candidate. One that holds several clicks is divided among them.
2. A start's proposal is also tried joined with unclaimed ones beside it.
3. Around doubtful proposals, and starts with none, templates are tried in all poses.
4. The set that maximises the objective is chosen.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max

from ..appearance.prediction import Prediction
from ..core.filters import blur
from ..core.grid import bounds, intersecting_pairs, pad_box
from ..core.interpolation import farthest_points
from ..core.progress import Progress, Solver
from ..core.results import Object, union
from ..core.runtime import Array, floats
from ..shapes.distance import SignedDistance
from ..shapes.matching import match_templates
from ..shapes.starts import Start, positions_of
from ..shapes.templates import Placements
from .candidates import Candidates
from .evidence import Evidence
from .model import ObjectClass
from .objective import Objective
from .outlines import Outlines
from .proposals import certainty_of, propose, shape_on, split_at
from .scan import extent

_MIN_SKETCH = 0.55
"""Of the smallest example's radius. A smaller start counts as a click."""
_MOSTLY_CLICKED = 0.4
"""Of the proposals. Beyond this share, any that has no start may be a fragment."""
_MIN_PART = 0.1
"""Of a structure's largest proposal. Others this large may be parts of it."""
_SEEDS_PER_OBJECT, _MAX_SEEDS = 3, 24
"""For each typical volume of a doubtful proposal, and for all of it."""
_SEED_DEPTH = 1.5
"""In core margins: how far inside a proposal its seeds lie."""
_REGION_REACHES = tuple(np.geomspace(1, 0.4, 8))
_BOUNDARY_REACHES = (0.3, 0.2)
"""Fractions of the thickness, and of the inradius: how far each step of refinement looks."""
_KEPT_PER_SEED = 5
_SAME_PLACE = 0.4
"""In inradii. Templates whose extents differ by less have converged onto one another."""
_PEAKS = 4
_WINDOWS, _KEPT_WINDOWS = {2: 2400, 3: 1066}, {2: 36, 3: 24}
"""For an upright structure: the sliding windows that are tested, and those that are refined."""


class Hypotheses:
    """The detection of one class, with its ``index`` in a prediction."""

    def __init__(
        self,
        object_class: ObjectClass,
        index: int,
        prediction: Prediction,
        evidence: Evidence,
        starts: Sequence[Start],
        overlapping: bool,
    ) -> None:
        self._overlapping = overlapping
        self._class, self._index, self._prediction = object_class, index, prediction
        self._evidence, self._search = evidence, object_class.search
        self._starts = positions_of(starts).reshape(-1, len(evidence.grid.shape))
        self._sketches = {
            k: start.shape
            for k, start in enumerate(starts)
            if not start.is_click and start.shape.radius > _MIN_SKETCH * self._search.radii[0]
        }
        self.objective = Objective(object_class, evidence, self._starts, self._sketches)
        self._owners = len(starts)
        nearest = np.round(evidence.grid.indices(self._starts)).astype(int)
        self._clicks = np.clip(nearest, 0, np.array(evidence.grid.shape) - 1)

    def solve(self, search: bool = True) -> Solver[Candidates | None]:
        """The objects of the starts, in order, and then those that were found besides.

        Without ``search``, doubtful proposals are left as they are.
        """
        yield Progress("Proposing objects", 0)
        regions, owners = self._owned(
            propose(self._prediction, self._index, self._class, self._clicks)
        )
        touching = _touching(regions, self._evidence.grid.shape)
        pool = [self._free_form(regions, owners)] if regions else []
        doubtful = self._doubtful(pool[0], touching) if pool else np.empty(0, int)
        if joined := self._joined(regions, owners, doubtful, touching):
            pool.append(self._free_form(*zip(*joined)))
        if not (self.objective.templates_suit and search):
            doubtful = doubtful[:0]
        suspects = [shape for row in doubtful if (shape := pool[0].shapes[row])]
        unsure = np.union1d(owners[doubtful], np.setdiff1d(np.arange(len(self._starts)), owners))

        yield Progress("Searching for shapes", 0.2)
        pool += self._at_starts(unsure[unsure < len(self._starts)])
        if not len(self._starts) and self._class.is_structure:
            pool += self._anywhere() if suspects or not pool else []
        elif not len(self._starts):
            pool += self._at_seeds(np.concatenate([self._starts, *map(self._seeds_in, suspects)]))
        if not pool:
            return None
        chosen = self.objective.best(Candidates.join(pool))
        return chosen if len(chosen) else None

    def proposals(self) -> Candidates | None:
        """The proposals alone, with no search."""
        found = propose(self._prediction, self._index, self._class, self._clicks)
        return self._free_form(*self._owned(found)) if found else None

    def _doubtful(self, proposals: Candidates, touching: list[Array]) -> Array:
        """The rows of proposals to search again. Being disjoint, they cannot show a crossing."""
        doubtful = self.objective.is_doubtful(proposals)
        if self._overlapping and touching:
            doubtful[np.concatenate(touching)] = True
        return np.flatnonzero(doubtful)

    def _new_owners(self, count: int) -> Array:
        """Numbers for seeds and proposals that need not yield an object."""
        self._owners += count
        return np.arange(self._owners - count, self._owners)

    def _owned(self, proposals: list[Object]) -> tuple[list[Object], Array]:
        """The regions that matter, each with the start that it answers or an owner of its own."""
        if self._class.is_structure and len(proposals) > 1:
            proposals = self._likely_parts(proposals)
        if not len(self._starts):
            return proposals, self._new_owners(len(proposals))
        grid, claims = self._evidence.grid, self._claims(proposals)
        clicked = len(np.unique(claims[claims >= 0])) / (len(proposals) + 1)
        self.objective = replace(self.objective, clicked_share=clicked)
        regions, owners = [], []
        for row in np.unique(claims[claims >= 0]):
            rivals = np.flatnonzero(claims == row)
            if len(rivals) == 1:
                regions.append(proposals[row])
                owners.append(rivals[0])
                continue
            margin = self._class.core_margin
            for part in split_at(
                proposals[row], self._clicks[rivals], self._prediction, self._index, margin
            ):
                regions.append(part)
                owners.append(rivals[part.label - 1])
        for k in np.setdiff1d(np.arange(len(self._starts)), [*owners, *self._sketches]):
            regions.append(self._around_click(k))
            owners.append(k)
        # Objects that nobody clicked hold their ground against those that they touch.
        pairs = _touching(proposals, grid.shape) if not self._class.is_structure else []
        beside = {row for pair in pairs if np.isin(pair, claims).any() for row in pair}
        if self._class.is_structure and len(self._starts) == 1:
            beside = set(range(len(proposals)))
        others = [proposals[row] for row in sorted(beside - set(claims.tolist()))]
        return regions + others, np.r_[owners, self._new_owners(len(others))].astype(int)

    def _around_click(self, start: int) -> Object:
        """A few pixels, from which a contour can grow into an object that no proposal shows."""
        shape = self._evidence.grid.shape
        box = pad_box(tuple(slice(n, n + 1) for n in self._clicks[start].tolist()), 1, shape)
        return Object(0, box, np.ones([span.stop - span.start for span in box], bool))

    def _likely_parts(self, proposals: list[Object]) -> list[Object]:
        """A structure's proposals that are sure enough to be a part of it, the surest first."""
        logits = self._evidence.inside_logits
        mass = np.array([np.square(logits[p.box][p.mask]).sum() for p in proposals])
        kept = len(self._starts) > 1 or mass >= _MIN_PART * mass.max()
        order = np.argsort(-mass, kind="stable")
        return [proposals[row] for row in order[np.broadcast_to(kept, len(mass))[order]]]

    def _claims(self, proposals: list[Object]) -> Array:
        """For each start the proposal that it lies in or beside, or -1."""
        grid, reach = self._evidence.grid, self._class.core_margin + self._evidence.grid.step
        rows = np.zeros(grid.shape, np.int32)
        for row, item in enumerate(proposals, 1):
            rows[item.box][item.mask] = row
        claims = rows[tuple(self._clicks.T)] - 1
        for k, position in enumerate(self._starts):
            if k in self._sketches:
                indices = np.round(grid.indices(self._sketches[k].interior)).astype(int)
                under = rows[tuple(np.clip(indices, 0, np.array(grid.shape) - 1).T)]
            elif claims[k] < 0:
                under = rows[grid.around(position - reach, position + reach)]
                under = under[~np.isin(under, claims + 1)]
            else:
                continue
            claims[k] = np.bincount(under[under > 0], minlength=1).argmax() - 1
        return claims

    def _free_form(self, regions: Sequence[Object], owners: Sequence[int] | Array) -> Candidates:
        shapes = [shape_on(self._evidence.grid, region) for region in regions]
        projections = self._class.prior.project(shapes, self._evidence.visible)
        found = Candidates.of_shapes(shapes, projections, np.array(owners), self._evidence)
        certainty = [
            1.0 if owner < len(self._starts) else certainty_of(region, self._prediction)
            for region, owner in zip(regions, owners)
        ]
        return replace(found, quality=found.quality * certainty)

    def _joined(
        self, regions: list[Object], owners: Array, doubtful: Array, touching: list[Array]
    ) -> list[tuple[Object, int]]:
        """Unions that may mend a broken object, each with its owner."""
        starts = len(self._starts)
        if self._class.is_structure:
            if len(regions) < 2 or starts > 1:
                return []
            return [(union(regions), int(owners.min()))]
        beside: dict[int, list[int]] = {}
        mostly_clicked = self.objective.clicked_share > _MOSTLY_CLICKED
        for pair in touching:
            own, other = pair[np.argsort(owners[pair])].tolist()
            suspect = mostly_clicked or np.isin(pair, doubtful).any()
            if owners[own] < starts <= owners[other] and suspect:
                beside.setdefault(own, []).append(other)
        groups = [[own, other] for own, others in beside.items() for other in others]
        groups += [[own, *others] for own, others in beside.items() if len(others) > 1]
        return [(union([regions[row] for row in rows]), int(owners[rows[0]])) for rows in groups]

    def _at_starts(self, starts: Array) -> list[Candidates]:
        pool = []
        clicks = np.array([k for k in starts if k not in self._sketches], int)
        if len(clicks):
            pool.append(self._through(self._starts[clicks], clicks))
            pool += [found for k in clicks for found in self._sliding(k)]
        if sketched := [k for k in starts if k in self._sketches]:
            search, shapes = self._search, [self._sketches[k] for k in sketched]
            near = search.around(self._evidence, shapes, search.breadth)
            pool.append(self._refined(near, np.repeat(sketched, search.breadth)))
            matched = match_templates(search.templates, shapes, search.max_rotation)
            pool.append(self._sharpened(matched, np.array(sketched)))
        return pool

    def _anywhere(self) -> list[Candidates]:
        """Templates for a structure with no start: at the highest peaks, and in sliding windows."""
        evidence, grid = self._evidence, self._evidence.grid
        height = blur(evidence.inside + evidence.core, 2 * evidence.core_margin / grid.step)
        apart = max(1, int(self._search.radii[0] / grid.step.max() / 2))
        peaks = peak_local_max(
            height, apart, threshold_rel=0.4, exclude_border=False, num_peaks=_PEAKS
        )
        seeds = grid.positions(peaks if len(peaks) else np.array([grid.shape]) / 2)
        return self._at_seeds(seeds) + self._sliding(None)

    def _sliding(self, start: int | None) -> list[Candidates]:
        """An upright structure by its boundary alone, anywhere or around a start."""
        search = self._search
        if search.max_rotation is None:
            return []
        ndim = search.templates.ndim
        placements = search.everywhere(self._evidence, _WINDOWS[ndim])
        if start is not None:
            rows = np.arange(len(placements))
            click = np.tile(self._starts[start], (len(rows), 1))
            placements = placements[placements.distance(rows, click) < 0]
        if not len(placements):
            return []
        order = np.argsort(-self._evidence.rough_boundary_quality(placements), kind="stable")
        best = placements[order[: _KEPT_WINDOWS[ndim]]]
        owner = self._new_owners(1)[0] if start is None else start
        return [self._sharpened(best, np.full(len(best), owner))]

    def _seeds_in(self, shape: SignedDistance) -> Array:
        depth = min(_SEED_DEPTH * self._class.core_margin, shape.inradius)
        deep = shape.interior[shape.phi[shape.phi < 0] <= -depth]
        count = round(_SEEDS_PER_OBJECT * shape.volume / self._search.typical_volume)
        return deep[farthest_points(deep, int(np.clip(count, 1, min(len(deep), _MAX_SEEDS))))]

    def _at_seeds(self, seeds: Array) -> list[Candidates]:
        return [self._through(seeds, self._new_owners(len(seeds)))] if len(seeds) else []

    def _through(self, seeds: Array, owners: Array) -> Candidates:
        placements = self._search.through(self._evidence, floats(seeds))
        return self._refined(placements, owners.repeat(self._search.breadth))

    def _refined(self, placements: Placements, owner: Array) -> Candidates:
        """Refine on the regions, and then the best few of each owner on the boundaries."""
        placements = self._evidence.refine_on_regions(placements, _REGION_REACHES)
        outlines, count = Outlines.of_templates(placements), len(placements)
        quality = self._evidence.region_quality(outlines)
        rough = Candidates(outlines, [None] * count, owner, quality, np.zeros(count))
        kept = _best_distinct(placements, owner, self.objective.merit(rough))
        return self._sharpened(placements[kept], owner[kept])

    def _sharpened(self, placements: Placements, owner: Array) -> Candidates:
        placements = self._evidence.refine_on_boundaries(placements, _BOUNDARY_REACHES)
        return Candidates.of_templates(placements, owner, self._evidence)


def _touching(regions: Sequence[Object], shape: tuple[int, ...]) -> list[Array]:
    """The pairs of regions that lie within about two pixels of each other."""
    if len(regions) < 2:
        return []
    boxes = [pad_box(region.box, 1, shape) for region in regions]
    spans = np.array([bounds(box) for box in boxes])
    pairs = intersecting_pairs(spans[:, 0], spans[:, 1])
    wide = {
        row: Object(0, boxes[row], ndimage.binary_dilation(regions[row].within(boxes[row])))
        for row in np.unique(pairs)
    }
    return [
        pair for pair in pairs if (wide[pair[0]].within(boxes[pair[1]]) & wide[pair[1]].mask).any()
    ]


def _best_distinct(placements: Placements, owner: Array, merit: Array) -> Array:
    """Non-maximum suppression: each owner's best templates that are not near a better one."""
    reach, tolerance = extent(placements), _SAME_PLACE * placements.inradius
    kept = []
    for k in np.unique(owner):
        rows = np.flatnonzero(owner == k)
        rows = rows[np.argsort(-merit[rows], kind="stable")]
        alike = np.abs(reach[rows, None] - reach[rows]).max(2) < tolerance[rows]
        kept.append(rows[~np.tril(alike, -1).any(1)][:_KEPT_PER_SEED])
    return np.concatenate(kept)
