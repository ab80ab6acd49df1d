"""The loop that level sets and snakes share: ask for forces, move, and ask again."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

import numpy as np

from ..core.runtime import in_threads
from .contour import Contour
from .narrow_band import Force

type Mover = Callable[[Contour, Force], Contour]

_MIN_TRAVEL = 1.9
"""In grid steps. A contour that moved further in a round has its force computed again."""


class ForceField(Protocol):
    """What an image, and perhaps a model, say about some contours."""

    rounds: int

    def begin(self) -> list[Contour]:
        """The first contours."""

    def forces(self, contours: Sequence[Contour], moving: Sequence[int]) -> list[Force]:
        """The force on each contour in ``moving``, given where all of them are."""


def evolve_contours(field: ForceField, move: Mover) -> Generator[list[Contour]]:
    """Yield the contours at first and after each round, until they have converged."""
    contours = field.begin()
    moving = list(range(len(contours)))
    yield contours
    for _ in range(field.rounds):
        moving = [k for k in moving if not contours[k].is_empty]
        if not moving:
            return
        before, contours = contours, list(contours)
        moved = in_threads(
            move,
            [before[k] for k in moving],
            field.forces(before, moving),
            pixels=before[moving[0]].phi.size,
        )
        travelled = [k for k, new in zip(moving, moved) if _has_travelled(before[k], new)]
        for k, new in zip(moving, moved):
            contours[k] = new.with_margin()
        moving = travelled
        yield contours


def _has_travelled(old: Contour, new: Contour) -> bool:
    crossed = (old.phi < 0) != (new.phi < 0)
    return bool((np.abs(old.phi[crossed]) > _MIN_TRAVEL * old.grid.step.max()).sum() > 1)
