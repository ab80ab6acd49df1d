"""Which parts of an example somebody labelled. What nobody labelled is unknown, not background."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .results import Object
from .runtime import Array


@dataclass(frozen=True, eq=False)
class DrawnSlices:
    """The ``indices`` along an ``axis`` of the only slices of a volume that were outlined.

    ``gap`` is the usual number of slices from one of them to the next.
    """

    axis: int
    indices: Array
    gap: float

    def holds(self, pixels: Array) -> Array:
        """Which pixels (n, 3) lie in these slices."""
        return np.isin(pixels[:, self.axis], self.indices)


@dataclass(frozen=True, eq=False)
class Coverage:
    """What is known of an image besides its outlined objects.

    completeness
        The probability that an object in the image was outlined. At 1, all else is background.
    is_known
        Whether the user has settled the completeness, so that training must not estimate it.
    missing
        The indices of the structures that other images have, but that were not outlined here.
    background
        Pixels that were marked as background or debris.
    slices
        Set for a volume whose objects were interpolated between outlined slices.
    """

    completeness: float = 1.0
    is_known: bool = False
    missing: tuple[int, ...] = ()
    background: Object | None = None
    slices: DrawnSlices | None = None

    def of_classes(self, count: int) -> Array:
        """The completeness (count,) of each class."""
        return np.where(np.isin(np.arange(count), self.missing), 0, self.completeness)


def unlabelled_target(probability: Any, completeness: Any) -> Any:
    """The probability that a pixel which nobody outlined is in an object, by Bayes' rule.

    ``probability`` is a classifier's own estimate, as an array or a tensor. Training towards the
    result is the expectation-maximisation algorithm for positive and unlabelled data.
    """
    return probability * (1 - completeness) / (1 + 1e-6 - probability * completeness)
