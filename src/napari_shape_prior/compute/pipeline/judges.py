"""Judge how well a result in one view of an image agrees with what a model knows.

Supports are given so that 1 is that of held-out objects. A model of instances and one of structures
are judged by different rules: the first finds only well supported objects, and any number of them;
the second looks for each structure once, however faint.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.image import Image
from ..core.results import Object, Result, View
from ..core.runtime import Array
from .familiarity import Familiarity, typical_size

_SIZE_TOLERANCE, _RESCALED_TOLERANCE = 1.25, 1.05
"""The factor by which typical objects may be larger or smaller than in any example. Once an image
has to be rescaled, the magnification may as well be right."""
_FAMILIAR_RANGE, _DEVIATIONS = (0.75, 0.9), 2
"""Other views are tried if the support is lower than 1 by so many standard deviations of the
held-out objects', within this range. Instances must reach its top."""
_GAIN_RANGE, _GAIN_DEVIATIONS = (1.1, 1.2), 3
"""Another view must explain the image so much better than the plain one. For structures, which are
few and vary by chance, that is so many standard deviations of their support, within the range."""

_PLAUSIBLE, _FOREIGN, _FOREIGN_WITH_STARTS = 0.82, 0.68, 0.4
"""For instances. Another view must reach the first support, since the best of several may do well
by chance. Below the others an image is refused. Starts yield objects that the model would pass
over."""
_NO_MERIT = 0.6
"""An instance with this support explains nothing. Wrong ones reach it."""
_MAX_ATYPICALITY = 1.2
"""For the mean over instances. Beyond it, groups of them have probably been taken for one."""
_MIN_INSTANCES = 3
"""Fewer may be abnormal objects or debris, and say little about their image."""

_DISTANCES = (1.0, 1.3, 2.5)
_STRUCTURE_SUPPORTS, _SUPPORTS_WITH_STARTS = (0.35, 0.55, 0.92), (0.15, 0.25, 0.7)
"""A faint structure has no more support than a look-alike in another kind of image. So the support
that it needs rises with the whole image's distance from the examples, through these values."""
_CHANCE_MARGIN = 0.15
"""Another view needs so much more support, since the best of several may do well by chance."""


@dataclass(frozen=True, eq=False)
class ViewTrial:
    """A result in one view. ``merit`` says how much of the image it explains, and how well.

    ``support`` is that of a typical object. ``size`` is their ``typical_size`` if that is unusual.
    A trial that ``is_familiar`` is so good that no other view needs to be tried.
    """

    result: Result
    support: float = 0.0
    merit: float = 0.0
    is_familiar: bool = False
    size: float | None = None


@dataclass(frozen=True, eq=False)
class Judge(ABC):
    """For one ``image``. ``starts`` is their number, or None. If it ``is_calibrated``, so is its
    scale."""

    familiar: Familiarity
    image: Image
    starts: int | None
    is_calibrated: bool

    def trial(self, image: Image, result: Result) -> ViewTrial:
        """For a result in the image, or in a part of it."""
        objects = [item for item in result.objects if item.mask.any()]
        if not objects:
            return ViewTrial(result)
        supports = np.array([self.familiar.scale.relative(item) for item in objects])
        trial = self._by_support(result, objects, supports)
        whole = [item for item in objects if not item.is_truncated(image.shape)]
        size = typical_size(whole or objects, image) / result.view.magnification
        low, _, high = self.familiar.sizes
        tolerance = _SIZE_TOLERANCE if result.view.magnification == 1 else _RESCALED_TOLERANCE
        excess = max(low / size, size / high) / tolerance
        if excess <= 1 or self.is_calibrated:
            return trial
        return replace(trial, merit=trial.merit / excess, is_familiar=False, size=size)

    @abstractmethod
    def _by_support(self, result: Result, objects: Sequence[Object], supports: Array) -> ViewTrial:
        """The trial, whatever the size of its objects."""

    @abstractmethod
    def is_acceptable(self, trial: ViewTrial) -> bool:
        """Whether the image need not be refused."""

    @abstractmethod
    def is_plausible(self, trial: ViewTrial) -> bool:
        """Whether a view is good enough to stand in for the plain one."""

    @abstractmethod
    def says_little(self, trial: ViewTrial) -> bool:
        """Whether there are too few objects to judge the image by."""

    @property
    @abstractmethod
    def least_gain(self) -> float:
        """The factor by which another view's merit must exceed the plain one's."""

    @property
    @abstractmethod
    def mirrorings(self) -> list[View]:
        """The views that may matter because the objects face one way."""


class InstanceJudge(Judge):
    def _by_support(self, result: Result, objects: Sequence[Object], supports: Array) -> ViewTrial:
        # They count by their boundaries, so that a group explains more than its outer edge.
        boundaries = np.array([item.mask.sum() for item in objects]) ** (1 - 1 / self.image.ndim)
        weights = boundaries if self.starts is None else np.ones(len(objects))
        odd = np.array([item.scores.get("atypicality", 0) for item in objects])
        support = float(np.average(supports, weights=weights))
        worth = np.clip(supports - _NO_MERIT, 0, 1 - _NO_MERIT) / np.maximum(odd, 1) ** 2
        is_typical = np.average(odd, weights=weights) <= _MAX_ATYPICALITY
        usual = _FAMILIAR_RANGE[1] if self.starts is None else _PLAUSIBLE
        return ViewTrial(
            result, support, float(weights @ worth), bool(is_typical and support >= usual)
        )

    def is_acceptable(self, trial: ViewTrial) -> bool:
        least = _FOREIGN if self.starts is None else _FOREIGN_WITH_STARTS
        return trial.support >= least or self.says_little(trial)

    def is_plausible(self, trial: ViewTrial) -> bool:
        return trial.support >= _PLAUSIBLE

    def says_little(self, trial: ViewTrial) -> bool:
        return (len(trial.result.objects) if self.starts is None else self.starts) < _MIN_INSTANCES

    @property
    def least_gain(self) -> float:
        return _GAIN_RANGE[0]

    @property
    def mirrorings(self) -> list[View]:
        return []


class StructureJudge(Judge):
    def _by_support(self, result: Result, objects: Sequence[Object], supports: Array) -> ViewTrial:
        wanted = self.familiar.structures if self.starts is None else self.starts
        supports = np.r_[supports, np.zeros(max(wanted - len(objects), 0))]  # for missing ones
        usual = np.clip(1 - _DEVIATIONS * self.familiar.scale.spread, *_FAMILIAR_RANGE)
        merit = float(supports.mean())
        return ViewTrial(result, float(np.median(supports)), merit, bool(merit >= usual))

    @cached_property
    def _least_support(self) -> float:
        assert self.familiar.resemblance is not None
        limits = _STRUCTURE_SUPPORTS if self.starts is None else _SUPPORTS_WITH_STARTS
        return float(np.interp(self.familiar.resemblance.distance(self.image), _DISTANCES, limits))

    def _reaches(self, trial: ViewTrial, margin: float) -> bool:
        """The first test spares reading the whole image."""
        support = trial.support
        return support >= _STRUCTURE_SUPPORTS[-1] or support >= self._least_support + margin

    def is_acceptable(self, trial: ViewTrial) -> bool:
        return self._reaches(trial, 0)

    def is_plausible(self, trial: ViewTrial) -> bool:
        return self._reaches(trial, _CHANCE_MARGIN)

    def says_little(self, trial: ViewTrial) -> bool:
        return False

    @property
    def least_gain(self) -> float:
        return float(np.clip(1 + _GAIN_DEVIATIONS * self.familiar.scale.spread, *_GAIN_RANGE))

    @property
    def mirrorings(self) -> list[View]:
        """Along each axis, and by a half turn in the plane."""
        ndim = self.image.ndim
        return [View(mirrored=axes) for axes in [*zip(range(ndim)), (ndim - 2, ndim - 1)]]
