"""The classes that the network tells apart: one for each label, or tissues if labels are many."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from ...core.runtime import Array, floats

_MAX_SEPARATE, _TISSUES = 6, 4
"""A network that trains in a minute learns so many labels. More are grouped into so many classes
by their brightness, and only the atlases tell those of one class apart."""


def classes_of(atlases: Sequence[tuple[Array, Array]], count: int) -> Array:
    """The class (count,) of each label's index, from pairs of an image and its labels.

    The background has the index and the class 0.
    """
    if count - 1 <= _MAX_SEPARATE:
        return np.arange(count)
    sums, sizes = np.zeros((2, count))
    for image, labels in atlases:
        sums += np.bincount(labels.ravel(), image.ravel(), count)
        sizes += np.bincount(labels.ravel(), minlength=count)
    brightness = (sums / np.maximum(sizes, 1))[1:, None]
    return np.r_[0, fcluster(linkage(brightness, "average"), _TISSUES, "maxclust")]


def class_masks(labels: Array, classes: Array) -> list[Array]:
    """For each class but the background, 1 where a label of it is, and 0 elsewhere."""
    found = classes.astype(np.uint8)[labels]
    return [floats(found == k) for k in range(1, classes.max() + 1)]
