"""Segment an image that may differ from a model's examples, or refuse it.

A model first takes an image as it is. If its objects are poorly supported or of an unusual size, or
if there are none, it tries other views: magnified, reduced, mirrored, or with the contrast
inverted. It keeps the view that explains most of the image. If none is good, it refuses the image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.archive import Archive
from ..core.examples import Example
from ..core.grid import box_between
from ..core.image import Image
from ..core.options import Options
from ..core.progress import Solver, as_one_step
from ..core.report import HeldOut
from ..core.results import Object, Result, View
from ..core.runtime import Array
from ..methods.contract import Estimator
from ..shapes.starts import Start
from .fit import FitScale
from .resemblance import Resemblance
from .tiles import cropped
from .views import segment_in_view

_FAMILIAR_RANGE, _DEVIATIONS = (0.75, 0.9), 2
"""Supports are given so that 1 is that of held-out objects. Other views are tried if it is lower by
so many of their standard deviations, within this range. Instances must reach its top."""
_PLAUSIBLE, _FOREIGN, _FOREIGN_WITH_STARTS = 0.82, 0.68, 0.4
"""For instances, of which only well supported ones are found at all. Another view must reach the
first support, since the best of several may do well by chance. Below the others an image is
refused. Starts yield objects that the model would pass over."""
_DISTANCES = (1.0, 1.3, 2.5)
_STRUCTURE_SUPPORTS, _SUPPORTS_WITH_STARTS = (0.35, 0.55, 0.92), (0.15, 0.25, 0.7)
"""A faint structure has no more support than a look-alike in another kind of image. So the support
that it needs rises with the whole image's distance from the examples, through these values."""
_MAX_ATYPICALITY = 1.2
"""For the mean over instances. Beyond it, groups of them have probably been taken for one."""
_SIZE_TOLERANCE, _RESCALED_TOLERANCE = 1.25, 1.05
"""The factor by which typical objects may be larger or smaller than in any example. Once an image
has to be rescaled, the magnification may as well be right."""
_MAGNIFICATIONS, _MAGNIFICATION_RANGE = (2.0, 0.5), (1 / 3, 3.0)
_NO_MERIT = 0.6
"""An instance with this support explains nothing. Wrong ones reach it."""
_GAIN_RANGE, _GAIN_DEVIATIONS = (1.1, 1.2), 3
"""Another view must explain the image so much better than the plain one. For structures, which are
few and vary by chance, that is so many standard deviations of their support, within the range."""
_MAX_TRIAL_PIXELS = {2: 300_000, 3: 1_000_000}
"""Views of a large field of instances are tried on its middle part, of so many model pixels."""
_MIN_INSTANCES = 3
"""Fewer may be abnormal objects or debris, and say little about their image."""
_REFUSAL = (
    "The model refused the image: nothing in it looks like the examples, in any view that it "
    "tried. It may show something else, or have another stain, contrast, focus or orientation. "
    "Add examples like it, and train again."
)


def typical_size(objects: Sequence[Object], image: Image) -> float:
    """The side of a cube with the volume of the object in which the median pixel lies."""
    volumes = np.array([item.mask.sum() for item in objects]) * image.spacing.prod()
    median = np.quantile(volumes, 0.5, weights=volumes, method="inverted_cdf")
    return float(median ** (1 / image.ndim))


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

    @property
    def least_gain(self) -> float:
        chance = self.scale.spread if self.structures else 0
        return float(np.clip(1 + _GAIN_DEVIATIONS * chance, *_GAIN_RANGE))

    @property
    def familiar_support(self) -> float:
        """The least mean support of the structures with which no other view is tried."""
        return float(np.clip(1 - _DEVIATIONS * self.scale.spread, *_FAMILIAR_RANGE))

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


@dataclass(frozen=True, eq=False)
class _Trial:
    """A result in one view. ``merit`` says how much of the image it explains, and how well.

    ``support`` is that of a typical object. ``size`` is their ``typical_size`` if that is unusual.
    """

    result: Result
    support: float = 0.0
    merit: float = 0.0
    size: float | None = None
    is_familiar: bool = False


@dataclass(frozen=True, eq=False)
class Recogniser:
    """For one image, with ``pins`` in its pixels. If it ``is_calibrated``, so is its scale."""

    estimator: Estimator
    familiar: Familiarity
    image: Image
    starts: Sequence[Start] | None
    options: Options
    pins: Array
    is_calibrated: bool

    def solve(self) -> Solver[Result]:
        """The result in the best view, with each object's support as its method gave it."""
        best = yield from self._tried(self.image, View(), self.options)
        if self.starts is not None and self._says_little(best):
            return best.result
        if not best.is_familiar:
            best = yield from as_one_step(self._best(best), "Trying other views", 0.5)
        if self._is_acceptable(best) or self._says_little(best) or best.result.refused:
            return best.result
        return Result(self.image.shape, (), (_REFUSAL,), refused=True)

    @cached_property
    def _least_support(self) -> float:
        if (resemblance := self.familiar.resemblance) is None:
            return _FOREIGN if self.starts is None else _FOREIGN_WITH_STARTS
        limits = _STRUCTURE_SUPPORTS if self.starts is None else _SUPPORTS_WITH_STARTS
        return float(np.interp(resemblance.distance(self.image), _DISTANCES, limits))

    def _is_acceptable(self, trial: _Trial) -> bool:
        """The first test spares reading the whole image."""
        return trial.support >= _STRUCTURE_SUPPORTS[-1] or trial.support >= self._least_support

    def _is_plausible(self, trial: _Trial) -> bool:
        if self.familiar.structures:
            return self._is_acceptable(trial)
        return trial.support >= _PLAUSIBLE

    def _says_little(self, trial: _Trial) -> bool:
        count = len(trial.result.objects if self.starts is None else self.starts)
        return not self.familiar.structures and count < _MIN_INSTANCES

    def _best(self, plain: _Trial) -> Solver[_Trial]:
        """Views are compared on a part of the image and with quick options, if that saves time."""
        part, quick = self._part(), self.estimator.quick(self.options)
        is_exact = part is self.image and quick == self.options
        first = plain if is_exact else (yield from self._tried(part, View(), quick))
        best = replace(first, merit=self.familiar.least_gain * first.merit, is_familiar=False)
        for view in self._views(plain):
            trial = yield from self._refined(part, view, quick)
            best = max(best, trial, key=lambda one: one.merit)
            # In a reduced view, a whole colony can pass for one object.
            if best.is_familiar and not self._says_little(best):
                break
        if best.result is first.result:
            return plain
        if not is_exact:
            best = yield from self._refined(self.image, best.result.view, self.options)
        # Debris in an empty field may pass for an object or two in some view.
        is_sure = best.is_familiar if self._says_little(best) else self._is_plausible(best)
        return best if is_sure and best.merit > plain.merit else plain

    def _refined(self, image: Image, view: View, options: Options) -> Solver[_Trial]:
        """A view, or a nearby one in which the objects that it shows have their usual size."""
        trial = yield from self._tried(image, view, options)
        if self._is_plausible(trial) and (closer := self._to_usual_size(trial)):
            again = yield from self._tried(image, closer, options)
            return max(trial, again, key=lambda one: one.merit)
        return trial

    def _views(self, plain: _Trial) -> Iterator[View]:
        """The likeliest first."""
        if self._is_plausible(plain) and (closer := self._to_usual_size(plain)):
            yield closer
        yield View(inverted=True)
        yield from () if self.is_calibrated else map(View, _MAGNIFICATIONS)
        if self.familiar.structures:  # along each axis, and by a half turn in the plane
            ndim = self.image.ndim
            yield from (View(mirrored=(axis,)) for axis in range(ndim))
            yield View(mirrored=(ndim - 2, ndim - 1))

    def _to_usual_size(self, trial: _Trial) -> View | None:
        if trial.size is None:
            return None
        view = trial.result.view
        factor = view.magnification * trial.size / self.familiar.sizes[1]
        return replace(view, magnification=round(float(np.clip(factor, *_MAGNIFICATION_RANGE)), 2))

    def _part(self) -> Image:
        """The middle of a large field of instances, or else the whole image."""
        image = self.image
        excess = np.prod(image.shape * image.spacing) / _MAX_TRIAL_PIXELS[image.ndim]
        if excess < 2 or self.familiar.structures or self.starts is not None or len(self.pins):
            return image
        middle = np.divide(image.shape, 2)
        half = middle / excess ** (1 / image.ndim)
        return cropped(image, box_between(middle - half, middle + half, image.shape))

    def _tried(self, image: Image, view: View, options: Options) -> Solver[_Trial]:
        try:
            result = yield from segment_in_view(
                self.estimator, image, self.starts, options, self.pins, view
            )
        except ValueError:
            if image is self.image and view == View():
                raise
            result = Result(image.shape, (), view=view)  # such as a part that is constant
        return self._judged(image, result)

    def _judged(self, image: Image, result: Result) -> _Trial:
        familiar = self.familiar
        objects = [item for item in result.objects if item.mask.any()]
        if not objects:
            return _Trial(result)
        supports = np.array([familiar.scale.relative(item) for item in objects])
        whole = [item for item in objects if not item.is_truncated(image.shape)]
        size = typical_size(whole or objects, image) / result.view.magnification
        low, _, high = familiar.sizes
        tolerance = _SIZE_TOLERANCE if result.view.magnification == 1 else _RESCALED_TOLERANCE
        excess = max(low / size, size / high, tolerance) / tolerance
        odd = np.array([item.scores.get("atypicality", 0) for item in objects])
        if familiar.structures:  # one that is missing has no support
            wanted = familiar.structures if self.starts is None else len(self.starts)
            supports = np.r_[supports, np.zeros(max(wanted - len(objects), 0))]
            support, merit = np.median(supports), supports.mean()
            is_familiar = merit >= familiar.familiar_support
        else:
            # They count by their boundaries, so that a group explains more than its outer edge.
            boundaries = np.array([item.mask.sum() for item in objects]) ** (1 - 1 / image.ndim)
            weights = boundaries if self.starts is None else np.ones(len(objects))
            support = np.average(supports, weights=weights)
            worth = np.clip(supports - _NO_MERIT, 0, 1 - _NO_MERIT) / np.maximum(odd, 1) ** 2
            merit = weights @ worth
            is_typical = np.average(odd, weights=weights) <= _MAX_ATYPICALITY
            usual = _FAMILIAR_RANGE[1] if self.starts is None else _PLAUSIBLE
            is_familiar = is_typical and support >= usual
        if excess == 1 or self.is_calibrated:
            return _Trial(result, float(support), float(merit), None, bool(is_familiar))
        return _Trial(result, float(support), float(merit / excess), size)
