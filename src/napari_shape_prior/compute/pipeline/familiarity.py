"""What a model remembers of its own kind of image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.archive import Archive
from ..core.examples import Example
from ..core.image import Image
from ..core.report import HeldOut
from ..core.results import Object
from ..core.runtime import Array
from .fit import FitScale
from .resemblance import Resemblance


def typical_size(objects: Sequence[Object], image: Image) -> float:
    """The thickness, as volume over surface, of the object in which the median pixel lies.

    Unlike its volume, this stays the same when a long object is found in pieces.
    """
    volumes = np.array([item.mask.sum() for item in objects])
    thickness = volumes / [_faces(item.mask) @ (1 / image.spacing) for item in objects]
    return float(np.quantile(thickness, 0.5, weights=volumes, method="inverted_cdf"))


def _faces(mask: Array) -> Array:
    """How many of the pixels' faces across each axis lie on a mask's surface."""
    padded = np.pad(mask, 1)
    return np.array([np.diff(padded, axis=axis).sum() for axis in range(mask.ndim)])


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What a model's own kind of image is like.

    ``sizes`` are the least, the median and the greatest ``typical_size`` of an example.
    ``structures`` is their number, or 0 for a model of instances, which has no ``resemblance``.
    """

    scale: FitScale
    sizes: tuple[float, float, float]
    structures: int
    resemblance: Resemblance | None

    @classmethod
    def of(
        cls, examples: Sequence[Example], structures: int, held_out: Sequence[HeldOut]
    ) -> Familiarity | None:
        """None if no held-out object was found."""
        if (scale := FitScale.of(held_out)) is None:
            return None
        sizes = [typical_size(e.objects, e.image) for e in examples if e.objects]
        low, usual, high = np.quantile(sizes, [0, 0.5, 1]).tolist()
        resemblance = Resemblance.of([e.image for e in examples]) if structures else None
        return cls(scale, (low, usual, high), structures, resemblance)

    def write(self, archive: Archive) -> None:
        archive.put(sizes=np.array(self.sizes), structures=self.structures)
        self.scale.write(archive)
        if self.resemblance is not None:
            self.resemblance.write(archive / "resemblance")

    @classmethod
    def read(cls, archive: Archive) -> Familiarity:
        low, usual, high = archive.array("sizes", 3).tolist()
        archive.require(0 < low <= usual <= high, "sizes")
        structures = archive.integer("structures")
        resemblance = Resemblance.read(archive / "resemblance") if structures else None
        return cls(FitScale.read(archive), (low, usual, high), structures, resemblance)
