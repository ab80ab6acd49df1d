"""What any kind of region appearance says about an image."""

from dataclasses import dataclass
from typing import Protocol

from ..core.archive import Archive
from ..core.grid import Box, Grid
from ..core.image import Image
from ..core.progress import Solver
from ..core.runtime import Array
from .pyramid import Pyramid

MAX_LOGIT = 8.0
"""No logit counts for more than this, so that no classifier can overrule all the others."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """Maps on one grid, over a box of an image.

    inside, core : (classes, *shape)
        The logit that a pixel is in an object of each class, and that it is well inside one.
        Touching objects have separate cores. Under an occluder both are the best guess.
    visibility : (*shape), or None
        The probability that nothing hides the pixel. None means that all is taken to be visible.
    flows : (ndim, *shape), or None
        Vectors of length at most one that lead each pixel to the middle of its object.
    """

    grid: Grid
    inside: Array
    core: Array
    visibility: Array | None = None
    flows: Array | None = None


class Appearance(Protocol):
    """A trained classifier of regions."""

    @property
    def context(self) -> float:
        """How far around a pixel it looks, in the model's pixels."""

    def with_intensity_range(self, image: Image, box: Box) -> Image:
        """The image with the range by which it is normalised, for the boundary classifier too."""

    def predict(self, image: Image, box: Box, pyramid: Pyramid, device: str) -> Solver[Prediction]:
        """The maps of a box of such an image. ``pyramid`` is that of the same box."""

    def write(self, archive: Archive) -> None:
        """Store the weights, with the ``recipe`` of the features that they belong to."""
