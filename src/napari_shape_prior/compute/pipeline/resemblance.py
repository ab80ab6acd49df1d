"""How much a whole image is like a model's examples, whatever the objects in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from ..core.archive import Archive
from ..core.filters import blur
from ..core.image import Image
from ..core.runtime import Array

RECIPE = "thumbnail-statistics-1"
"""Names the descriptor that gives saved values their meaning."""

_SIDE = {2: 48, 3: 20}
"""Of the thumbnail, in pixels. So coarse, it shows neither noise nor the magnification."""
_RANGE, _QUANTILES = (0.02, 0.98), (0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9)
_BLURS = (0.7, 1.5, 3.0, 6.0)
_DETAIL_WEIGHT = 0.25
"""Makes the logarithms of the details' strength vary about as much as the quantiles do."""
_MAX_EXAMPLES = 40
_MIN_REACH = 0.12
"""Examples that are all nearly the same do not show how much such images may vary."""


def descriptor_of(image: Image) -> Array:
    """Of a thumbnail: its histogram, its details at several scales, and its middle's brightness."""
    stride = np.maximum(np.array(image.shape) // _SIDE[image.ndim], 1)
    grey = image.read(image.box, stride)[0].mean(0)
    grey = ndimage.zoom(grey, _SIDE[image.ndim] / np.array(grey.shape), order=1)
    dark, bright = np.quantile(grey, _RANGE)
    grey = np.clip((grey - dark) / ((bright - dark) or 1), 0, 1)
    levels = [grey, *(blur(grey, np.full(grey.ndim, sigma)) for sigma in _BLURS)]
    details = np.abs(np.diff(levels, axis=0)).reshape(len(_BLURS), -1).mean(1)
    middle = grey[tuple(slice(n // 4, n - n // 4) for n in grey.shape)].mean() - grey.mean()
    return np.r_[np.quantile(grey, _QUANTILES), _DETAIL_WEIGHT * np.log(details + 1e-3), middle]


@dataclass(frozen=True, eq=False)
class Resemblance:
    """The ``descriptors`` (examples, f) of the examples' images."""

    descriptors: Array

    @classmethod
    def of(cls, images: Sequence[Image]) -> Resemblance:
        return cls(np.array([descriptor_of(image) for image in images[:_MAX_EXAMPLES]]))

    def distance(self, image: Image) -> float:
        """To the nearest example, where 1 is how far nearly all examples lie from their nearest."""
        between = np.sort(cdist(self.descriptors, self.descriptors), 1)[:, :2].max(1)
        reach = max(float(np.quantile(between, 0.9)), _MIN_REACH)
        return float(cdist([descriptor_of(image)], self.descriptors).min() / reach)

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE, descriptors=self.descriptors)

    @classmethod
    def read(cls, archive: Archive) -> Resemblance:
        archive.check_recipe(RECIPE)
        return cls(archive.array("descriptors", None, len(_QUANTILES) + len(_BLURS) + 1))
