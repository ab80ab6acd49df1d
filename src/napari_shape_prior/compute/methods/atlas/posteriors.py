"""How probable each label is, kept only in the box where it may be."""

from dataclasses import dataclass

import numpy as np

from ...core.grid import Box
from ...core.runtime import Array

_TIE = np.float32(2e-3)
"""Probabilities that differ by less are equal, but for the rounding of float16."""


@dataclass(frozen=True, eq=False)
class LabelPosteriors:
    """``parts[k]`` is the box and the probabilities of the label with the index k, from 1 up.

    What remains is the probability of the background, whose index is 0.
    """

    shape: tuple[int, ...]
    parts: dict[int, tuple[Box, Array]]

    def of(self, index: int) -> Array:
        """The probability of one label everywhere."""
        out = np.full(self.shape, index == 0, np.float32)
        for k, (box, values) in self.parts.items():
            if index in (0, k):
                out[box] += values if index else -values
        return np.clip(out, 0, 1, out=out)

    def most_probable(self) -> tuple[Array, Array]:
        """The most probable label's index, and its probability. A tie goes to the lowest."""
        best = self.of(0)
        winner = np.zeros(self.shape, np.min_scalar_type(max(self.parts, default=0)))
        for k, (box, values) in sorted(self.parts.items()):
            better = values > best[box] + _TIE
            winner[box][better], best[box][better] = k, values[better]
        return winner, best
