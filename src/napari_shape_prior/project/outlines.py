"""The objects of the image that is open: confirmed, predicted and rejected ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..batch.changes import Change
from ..batch.confirmed import beside, is_confirmed, numbered_around
from ..batch.review import ReviewItem
from ..compute.core.grid import bounds
from ..compute.core.image import Image
from ..compute.core.results import Object, Result, View
from ..compute.core.runtime import Array


def holds(item: Object, pixel: Array, frame: int | None) -> bool:
    """Whether an object covers a position (ndim,) in pixels."""
    index = np.round(pixel).astype(int) - bounds(item.box)[0]
    is_within = item.frame == frame and (index >= 0).all() and (index < item.mask.shape).all()
    return bool(is_within and item.mask[tuple(index)])


@dataclass(frozen=True, eq=False)
class Outlines:
    """``latest`` is the newest model's result, which is shown in place of the stored predictions.

    ``hints`` are single pixels, where that model may have missed an object. With ``structures``,
    an object's label says what it is.
    """

    item: ReviewItem
    structures: bool
    latest: Result | None = None
    hints: Sequence[Object] = ()

    @cached_property
    def confirmed(self) -> list[Object]:
        accepted = set(self.item.record.accepted)
        return [own for own in self.item.result.objects if is_confirmed(own, accepted)]

    @cached_property
    def _stored_predictions(self) -> list[Object]:
        confirmed = set(self.confirmed)
        return [own for own in self.item.result.objects if own not in confirmed]

    @cached_property
    def predicted(self) -> list[Object]:
        if self.latest is None or self.item.record.is_finished:
            return self._stored_predictions
        found = beside(self.latest.objects, self.confirmed, self.item.rejected, self.structures)
        return found if self.structures else numbered_around(found, self.confirmed)

    @cached_property
    def missed(self) -> list[Object]:
        """The hints that the user has not dealt with."""
        known = [*self.confirmed, *self.item.rejected]
        return [
            hint
            for hint in self.hints
            if not any(holds(own, bounds(hint.box)[0], hint.frame) for own in known)
        ]

    @property
    def view(self) -> View:
        return (self.latest or self.item.result).view

    def picture(self, frame: int | None) -> Image:
        return self.item.result.source.frames[frame or 0]

    def result_of(self, objects: Sequence[Object]) -> Result:
        return replace(self.item.result, objects=tuple(objects))

    def at(self, pixel: Array, frame: int | None) -> Object | None:
        """The smallest object at a position, and a confirmed one before any prediction."""
        for objects in (self.confirmed, self.predicted):
            if found := [own for own in objects if holds(own, pixel, frame)]:
                return min(found, key=lambda own: own.mask.sum())
        return None

    def change(
        self, old: Sequence[Object], new: Sequence[Object], rejected: Sequence[Object] = ()
    ) -> Change:
        """Put confirmed objects in place of shown ones. A label of 0 stands for any free one.

        Stored predictions give way, whichever are shown, so that the files match the window.
        """
        replaced = set(old)
        if self.structures:
            again = {(own.label, own.frame) for own in new}
            replaced |= {own for own in self.confirmed if (own.label, own.frame) in again}
        others = [own for own in self.confirmed if own not in replaced]
        stored = self._stored_predictions
        standing = beside([o for o in stored if o not in replaced], new, rejected, self.structures)
        if not self.structures:
            new = _numbered(new, [*others, *standing], {own.label for own in self.confirmed})
        kept = {*others, *standing}
        trimmed = set(standing).difference(stored)
        still_rejected = set(beside(self.item.rejected, new, (), False))
        return Change(
            before=[own for own in self.item.result.objects if own not in kept],
            after=[*new, *trimmed],
            accepted=new,
            rejected=[Object(0, own.box, own.mask, frame=own.frame) for own in rejected],
            restored=[own for own in self.item.rejected if own not in still_rejected],
        )


def _numbered(new: Sequence[Object], others: Sequence[Object], own: set[int]) -> list[Object]:
    """Each keeps its label if that is free, or is its ``own`` in other frames."""
    numbered: list[Object] = []
    keys = {(item.label, item.frame) for item in others}
    taken = {0} | {item.label for item in others if item.label not in own}
    used = taken | own | {item.label for item in new}
    for item in new:
        label = item.label
        if label in taken or (label, item.frame) in keys:
            label = min(set(range(1, len(used) + 2)) - used)
        keys.add((label, item.frame))
        used.add(label)
        numbered.append(replace(item, label=label))
    return numbered
