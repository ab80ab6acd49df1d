"""What training found out about its examples, and about how well the model does on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .coverage import Coverage
from .grid import bounds
from .results import Object, best_overlaps
from .runtime import Array

FOUND = 0.5
"""An object counts as found from this overlap on, as is usual in the field."""


@dataclass(frozen=True)
class HeldOut:
    """A held-out object, and what a model that had not seen it made of it with no start.

    ``label`` is the structure's, or 0 for an instance. ``overlap`` is the intersection over the
    union. ``support`` is the method's own score of its outline, or NaN if it found none.
    ``volume`` is the true one, and ``error`` the mean distance of its landmarks if it has any, both
    in the model's pixels. One that ``is_seen`` was trained on after all: it makes up for too few
    held-out ones, and is left out of the scores.
    """

    label: int
    overlap: float
    support: float
    volume: float
    error: float = np.nan
    is_seen: bool = False


@dataclass(frozen=True)
class Report:
    """``is_partial`` says that only some of the objects were taken to be outlined.

    ``agreement`` is the Dice of each example's outlines with the model, by the example's index.
    ``self_taught`` counts the objects that the model found by itself and then learned from.
    """

    held_out: Sequence[HeldOut] = ()
    agreement: Mapping[int, float] = field(default_factory=dict)
    is_partial: bool = False
    self_taught: int = 0

    @property
    def scores(self) -> dict[str, float]:
        """Over the held-out objects: their number, mean Dice, share found and landmark error."""
        unseen = [case for case in self.held_out if not case.is_seen]
        if not unseen:
            return {}
        overlaps = np.array([case.overlap for case in unseen])
        errors = [case.error for case in unseen if np.isfinite(case.error)]
        return {
            "objects": len(overlaps),
            "dice": float(np.mean(2 * overlaps / (1 + overlaps))),
            "found": float(np.mean(overlaps >= FOUND)),
        } | ({"landmark_error_px": float(np.mean(errors))} if errors else {})


def compared(
    truths: Sequence[Object],
    found: Sequence[Object],
    structures: bool,
    spacing: Array,
    coverage: Coverage,
) -> list[HeldOut]:
    """Match held-out objects with a result's: structures by label, and instances by overlap."""
    if structures:
        by_label = {item.label: item for item in found}
        partners = [by_label.get(truth.label) for truth in truths]
    else:
        matches = best_overlaps(found, truths)
        partners = [found[matches[k]] if k in matches else None for k in range(len(truths))]
    cases = []
    for truth, item in zip(truths, partners):
        label, volume = truth.label * structures, float(truth.mask.sum() * spacing.prod())
        if item is None:
            cases.append(HeldOut(label, 0.0, np.nan, volume))
            continue
        error = np.nan
        if truth.points is not None and item.points is not None:
            error = float(np.linalg.norm((truth.points - item.points) * spacing, axis=1).mean())
        cases.append(
            HeldOut(label, overlap_of(truth, item, coverage), item.scores["fit"], volume, error)
        )
    return cases


def overlap_of(first: Object, second: Object, coverage: Coverage) -> float:
    """The intersection over the union, in the slices that were outlined."""

    def count(item: Object, mask: Array) -> int:
        if coverage.slices is None:
            return int(mask.sum())
        return int(coverage.slices.holds(np.argwhere(mask) + bounds(item.box)[0]).sum())

    shared = count(first, first.mask & second.within(first.box))
    return shared / max(count(first, first.mask) + count(second, second.mask) - shared, 1)
