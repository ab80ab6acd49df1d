"""The loop that level sets and snakes share: ask for forces, move, and ask again."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from ..core.runtime import in_threads
from .contour import Contour
from .narrow_band import Force

Mover: TypeAlias = Callable[[Contour, Force], Contour]


class ForceField(Protocol):
    """What an image, and perhaps a model, say about some contours."""

    rounds: int

    def begin(self) -> list[Contour]:
        """The first contours."""

    def forces(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Force]:
        """The force on each contour in ``moving``, given where all of them are."""


def evolve_contours(guide: ForceField, move: Mover) -> Generator[list[Contour], None, None]:
    """Yield the contours at first and after each round, until the forces on them stay the same."""
    contours = guide.begin()
    moving = list(range(len(contours)))
    yield contours
    for _ in range(guide.rounds):
        moving = [k for k in moving if not contours[k].is_empty]
        if not moving:
            return
        before, contours = contours, list(contours)
        moved = in_threads(
            move,
            [before[k] for k in moving],
            guide.forces(before, moving),
            cells=before[moving[0]].phi.size,
        )
        travelled = [k for k, new in zip(moving, moved) if _has_travelled(before[k], new)]
        for k, new in zip(moving, moved):
            contours[k] = new.with_room()
        moving = travelled
        yield contours


def _has_travelled(old: Contour, new: Contour) -> bool:
    crossed = (old.phi < 0) != (new.phi < 0)
    return bool((np.abs(old.phi[crossed]) > 1.9 * old.grid.step.max()).sum() > 1)
