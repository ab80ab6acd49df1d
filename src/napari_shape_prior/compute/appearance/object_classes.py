"""Tell classes of objects apart, by logistic regression on their form and their intensities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..core.archive import Archive
from ..core.examples import Example
from ..core.filters import blur
from ..core.grid import pad_box
from ..core.image import Image
from ..core.results import Object
from ..core.runtime import Array, floats
from ..shapes.distance import SignedDistance
from .mlp import MLP

RECIPE = "object-descriptors-1"
"""Names the descriptors that give saved weights their meaning."""

_RING = 3
"""In pixels: the surroundings with which an object's intensity is compared."""
_FOLDS = 5
_FLOOR = 1e-3
"""Of the image's intensity range. It is added before taking logarithms of contrasts."""


@dataclass(frozen=True, eq=False)
class ObjectClassifier:
    """The ``mlp`` has a single layer, and gives a logit for each of ``names``."""

    names: tuple[str, ...]
    mlp: MLP

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> tuple[ObjectClassifier, float]:
        """The classifier, and its cross-validated accuracy, as the mean over the classes.

        That is NaN if a class has only one object.
        """
        from sklearn.linear_model import LogisticRegression  # slow to import
        from sklearn.model_selection import cross_val_score

        rows = np.concatenate([describe(e.image, e.objects) for e in examples if e.objects])
        names, classes = np.unique(
            [item.class_name for e in examples for item in e.objects], return_inverse=True
        )
        mean, deviation = rows.mean(0), rows.std(0) + 1e-3
        rows = (rows - mean) / deviation
        regression = LogisticRegression(class_weight="balanced", max_iter=1000)
        accuracy, folds = np.nan, min(_FOLDS, int(np.bincount(classes).min()))
        if folds > 1:
            accuracy = cross_val_score(
                regression, rows, classes, scoring="balanced_accuracy", cv=folds
            ).mean()
        regression.fit(rows, classes)
        weights = regression.coef_.T / deviation[:, None]
        bias = regression.intercept_ - mean @ weights
        if len(names) == 2:  # there is only the second one's logit
            weights, bias = np.c_[-weights, weights], np.r_[-bias, bias]
        return cls(tuple(names.tolist()), MLP((floats(weights),), (floats(bias),))), float(accuracy)

    def classified(self, image: Image, objects: Sequence[Object]) -> list[Object]:
        if not objects:
            return []
        best = self.mlp(describe(image, objects)).argmax(1)
        return [replace(item, class_name=self.names[k]) for item, k in zip(objects, best)]

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE)
        (archive / "names").put(**{str(k): name for k, name in enumerate(self.names)})
        self.mlp.write(archive)

    @classmethod
    def read(cls, archive: Archive) -> ObjectClassifier:
        archive.check_recipe(RECIPE)
        names = archive / "names"
        count = len(names.names())
        return cls(tuple(names.text(str(k)) for k in range(count)), MLP.read(archive, count))


def describe(image: Image, objects: Sequence[Object]) -> Array:
    """Descriptors (objects, f) that depend neither on an object's place nor on its direction."""
    ranges = image.intensity_range(image.box)
    return floats([[*_form(item, image.spacing), *_look(image, item, ranges)] for item in objects])


def _form(item: Object, spacing: Array) -> list[float]:
    """The logarithms of size, thickness, elongation, spread and the length of the boundary."""
    shape = SignedDistance.of(item, spacing)
    size = np.log(shape.volume) / len(spacing)
    moments = np.linalg.eigvalsh(np.cov(shape.interior.T, ddof=0)) + spacing.min() ** 2 / 12
    boundary = np.log(len(shape.boundary)) - np.log(len(shape.interior)) * (1 - 1 / len(spacing))
    return [
        size,
        np.log(shape.inradius) - size,
        np.log(moments[-1] / moments[0]),
        np.log(shape.radius) - size,
        boundary,
    ]


def _look(image: Image, item: Object, ranges: Array) -> list[float]:
    """For each channel: the object's brightness, its contrast, its middle's, and its texture.

    The contrast is given both on the image's own scale and as measured, since an image that shows
    only one class has no other to compare with.
    """
    box = pad_box(item.box, _RING, image.shape)
    channels, mask = image.read(box)[0], item.within(box)
    ring = ndimage.binary_dilation(mask, iterations=_RING) & ~mask
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim]
    middle = depth >= depth.max() / 2
    found = []
    for channel, (_, dark, bright, _) in zip(channels, ranges):
        span, inside = (bright - dark) or 1, channel[mask]
        contrast = inside.mean() - (np.median(channel[ring]) if ring.any() else dark)
        details = [np.abs(channel - blur(channel, np.full(mask.ndim, s)))[middle] for s in (1, 3)]
        spreads = [abs(contrast), inside.std(), *map(np.mean, details)]
        found += [(inside.mean() - dark) / span, contrast / span]
        found += [(channel[middle].mean() - inside.mean()) / span]
        logarithms = np.log(np.add(spreads, _FLOOR * span))
        found += [logarithms[0], *(logarithms[1:] - logarithms[0])]
    return found
