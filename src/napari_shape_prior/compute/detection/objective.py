"""What detection maximises. Over all sets of candidates with one for each start, that is::

    sum_k volume_k * typicality_k * (quality_k - start_penalty_k - threshold)
        - (1 - threshold) * sum_jk shared_volume_jk

``volume`` counts what is visible. ``quality``, from 0 to 1, is the agreement with the image, and
the ``threshold`` is somewhat below that of true objects which training held out. ``typicality``,
from 0 to 1, falls for a size or a shape that the examples did not have. As a factor, it lets
typical objects replace an atypical one, but never removes a plainly visible object. A shared
pixel costs as much as a perfect candidate earns for it, so that no object is found twice.
The quality of a proposal with no start includes the network's certainty; see ``certainty_of``.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..appearance.boundary import sampling_step
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from .candidates import Candidates
from .evidence import Evidence
from .model import ObjectClass
from .selection import overlaps, select

_THRESHOLD = 0.8
"""Of the expected quality."""
_MIN_TEMPLATE_QUALITY = 0.5
"""Below this, quality tells right templates from wrong ones too poorly to search with."""
_START_THRESHOLD = 0.7
"""Of a start's best candidate, if that is poor: the start says that there is an object."""
_MIN_TYPICALITY, _MIN_TYPICALITY_OF_SHAPES_ALONE = 0.2, 0.03
"""Without a learned appearance, an atypical outline is more likely damaged than abnormal."""
_MISSED_CLICK, _FOREIGN_CLICK, _SKETCH_DISTANCE = 0.8, 0.3, 1.0
"""Penalties: for lying an inradius off one's click, holding another's, and straying from a sketch
by its radius."""
_DOUBTFUL_QUALITY = 0.9
_HIDDEN_SHARE = 0.1
"""A proposal under this share of the expected quality, or with more hidden, is doubtful."""


@dataclass(frozen=True, eq=False)
class Objective:
    """For one class in one image. Owners from 0 to ``len(starts) - 1`` are the starts.

    ``starts`` are their positions (n, ndim), and ``sketches`` the shapes of those that were drawn.
    ``clicked_share`` is the share of the proposals in view that hold a start. The higher it is, the
    likelier it is that one without a start is only a fragment, and the less it earns.
    """

    object_class: ObjectClass
    evidence: Evidence
    starts: Array
    sketches: Mapping[int, SignedDistance]
    clicked_share: float = 0.0

    @property
    def threshold(self) -> float:
        return _THRESHOLD * self.object_class.expected.quality

    @property
    def templates_suit(self) -> bool:
        """Whether templates fitted held-out objects well enough to replace a proposal."""
        quality = self.object_class.expected.template_quality
        return quality >= max(self.threshold, _MIN_TEMPLATE_QUALITY)

    def typicality(self, candidates: Candidates) -> Array:
        """1 up to the limits of size and residual, and least at 1.5 times the limits."""
        size = self.object_class.prior.size_deviation(candidates.radius)
        cut = ~self.evidence.is_within(candidates.outlines.boundary).all(1)
        size = np.where(cut, size, np.abs(size))  # what the border cuts off may be of any size
        excess = np.maximum(size, candidates.residual / self.object_class.expected.residual) - 1
        least = _MIN_TYPICALITY if self.evidence.classifier else _MIN_TYPICALITY_OF_SHAPES_ALONE
        return 1 - (1 - least) * np.clip(2 * excess, 0, 1)

    def is_doubtful(self, candidates: Candidates) -> Array:
        """Which candidates are atypical or partly hidden, or poorly supported though needed."""
        evidence, expected = self.evidence, self.object_class.expected
        hidden = evidence.hidden(candidates.outlines.boundary).mean(1) > _HIDDEN_SHARE
        poor = candidates.quality < _DOUBTFUL_QUALITY * expected.quality
        if self.object_class.is_structure and evidence.visibility is not None:
            # With no neighbour to merge with, an atypical one is just abnormal.
            return hidden | (poor & (candidates.owner < len(self.starts)))
        return (self.typicality(candidates) < 1) | hidden | (poor & self._is_needed(candidates))

    def _is_needed(self, candidates: Candidates) -> Array:
        """Which candidates stand for an object that is known to exist."""
        return (candidates.owner < len(self.starts)) | self.object_class.is_structure

    def merit(self, candidates: Candidates) -> Array:
        """Each candidate's term of the first sum."""
        owner, search = candidates.owner, self.object_class.search
        worth = candidates.quality - self._start_penalty(candidates)
        best = np.full(owner.max() + 1, -np.inf)
        np.maximum.at(best, owner, worth)
        lenient = best[owner] - (1 - _START_THRESHOLD) * np.maximum(best[owner], 0.1)
        needed = self._is_needed(candidates)
        margin = worth - np.where(needed, np.minimum(lenient, self.threshold), self.threshold)
        outlines = candidates.outlines
        if self.object_class.is_structure:  # there is one, so being large is no merit
            volume = np.full(len(owner), search.typical_volume)
        else:
            volume = outlines.volume * self.evidence.visible(outlines.interior).mean(1)
        volume = np.where(needed, volume, volume * (1 - self.clicked_share) ** 2)
        return volume * np.where(margin > 0, self.typicality(candidates), 1) * margin

    def _start_penalty(self, candidates: Candidates) -> Array:
        owner, count = candidates.owner, len(self.starts)
        penalty, outlines = np.zeros(len(candidates)), candidates.outlines
        if not count:
            return penalty
        clicked = np.flatnonzero((owner < count) & ~np.isin(owner, list(self.sketches)))
        inradius = candidates.placements.inradius[clicked]
        slack = np.minimum(inradius, 5 * sampling_step(inradius))
        outside = candidates.distance(clicked, self.starts[owner[clicked]]) / slack
        penalty[clicked] += _MISSED_CLICK * np.clip(outside + 0.1, 0, 2)

        low, high = outlines.boundary.min(1)[:, None], outlines.boundary.max(1)[:, None]
        near = ((self.starts > low) & (self.starts < high)).all(2)
        holder, other = np.nonzero(near & (owner[:, None] != np.arange(count)))
        held = candidates.distance(holder, self.starts[other]) < 0
        penalty += _FOREIGN_CLICK * np.bincount(holder, held, len(candidates))

        for k, sketch in self.sketches.items():
            apart = np.abs(sketch.at(outlines.boundary[owner == k])).mean(1) / sketch.radius
            missed = sketch.at(outlines.interior[owner == k]).min(1) > 0
            penalty[owner == k] += _SKETCH_DISTANCE * np.minimum(apart, 0.6) + missed
        return penalty

    def best(self, candidates: Candidates) -> Candidates:
        """The set that maximises the objective, in the order of the owners."""
        is_single = self.object_class.is_structure and len(self.starts) < 2
        if is_single and len(self.starts):
            candidates = candidates[np.flatnonzero(candidates.owner == 0)]
        merit = self.merit(candidates)
        if is_single:
            return candidates[merit.argmax(0, keepdims=True)]
        useful = np.flatnonzero(self._is_needed(candidates) | (merit > 0))
        candidates = candidates[useful]
        if not len(useful):
            return candidates
        cost = (1 - self.threshold) * overlaps(candidates)
        return candidates[select(merit[useful], cost, candidates.owner, len(self.starts))]
