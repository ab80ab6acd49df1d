"""Segment an image that may differ from a model's examples, or refuse it.

A model first takes an image as it is. If its objects are poorly supported or of an unusual size, or
if there are none, it tries other views: magnified, reduced, mirrored, with the contrast inverted,
or with the intensities scaled as if there were no debris. It keeps the view that explains most of
the image. If none is good, it refuses the image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.grid import box_between
from ..core.image import Image
from ..core.options import Options
from ..core.progress import Solver, as_one_step
from ..core.results import Result, View
from ..core.runtime import Array
from ..methods.contract import Estimator
from ..shapes.starts import Start
from .familiarity import Familiarity
from .judges import InstanceJudge, Judge, StructureJudge, ViewTrial
from .tiles import cropped
from .views import has_debris, segment_in_view

_MAGNIFICATIONS, _MAGNIFICATION_RANGE = (2.0, 0.5), (1 / 3, 3.0)
_MAX_TRIAL_PIXELS = {2: 300_000, 3: 1_000_000}
"""Views of a large field of instances are tried on its middle part, of so many model pixels."""
_REFUSAL = (
    "The model refused the image: nothing in it looks like the examples, in any view that it "
    "tried. It may show something else, or have another stain, contrast, focus or orientation. "
    "Add examples like it, and train again."
)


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
        if self.starts is not None and self._judge.says_little(best):
            return best.result
        if not best.is_familiar or self._judge.says_little(best):
            best = yield from as_one_step(self._best(best), "Trying other views", 0.5)
        if self._judge.is_acceptable(best) or best.result.refused:
            return best.result
        return Result(self.image.shape, (), (_REFUSAL,), refused=True)

    @cached_property
    def _judge(self) -> Judge:
        kind = StructureJudge if self.familiar.structures else InstanceJudge
        count = None if self.starts is None else len(self.starts)
        return kind(self.familiar, self.image, count, self.is_calibrated)

    def _best(self, plain: ViewTrial) -> Solver[ViewTrial]:
        """Views are compared on a part of the image and with quick options, if that saves time."""
        part, quick = self._part(), self.estimator.quick(self.options)
        is_exact = part is self.image and quick == self.options
        first = plain if is_exact else (yield from self._tried(part, View(), quick))
        best = replace(first, merit=self._judge.least_gain * first.merit, is_familiar=False)
        for view in self._views(plain):
            trial = yield from self._refined(part, view, quick)
            best = max(best, trial, key=lambda one: one.merit)
            # In a reduced view, a whole colony can pass for one object.
            if best.is_familiar and not self._judge.says_little(best):
                break
        if best.result is first.result:
            return plain
        if not is_exact:
            best = yield from self._refined(self.image, best.result.view, self.options)
        # Debris in an empty field may pass for an object or two in some view.
        is_sure = (
            best.is_familiar if self._judge.says_little(best) else self._judge.is_plausible(best)
        )
        return best if is_sure and best.merit > plain.merit else plain

    def _refined(self, image: Image, view: View, options: Options) -> Solver[ViewTrial]:
        """A view, or a nearby one in which the objects that it shows have their usual size."""
        trial = yield from self._tried(image, view, options)
        if self._judge.is_plausible(trial) and (closer := self._to_usual_size(trial)):
            again = yield from self._tried(image, closer, options)
            return max(trial, again, key=lambda one: one.merit)
        return trial

    def _views(self, plain: ViewTrial) -> Iterator[View]:
        """The likeliest first. Even a familiar object or two may be debris."""
        if self._judge.is_plausible(plain) and (closer := self._to_usual_size(plain)):
            yield closer
        is_poor = self._judge.says_little(plain) or not self._judge.is_plausible(plain)
        if is_poor and has_debris(self.image):
            yield View(ignores_debris=True)
        if plain.is_familiar:
            return
        yield View(inverted=True)
        yield from () if self.is_calibrated else map(View, _MAGNIFICATIONS)
        yield from self._judge.mirrorings

    def _to_usual_size(self, trial: ViewTrial) -> View | None:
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

    def _tried(self, image: Image, view: View, options: Options) -> Solver[ViewTrial]:
        try:
            result = yield from segment_in_view(
                self.estimator, image, self.starts, options, self.pins, view
            )
        except ValueError:
            if image is self.image and view == View():
                raise
            result = Result(image.shape, (), view=view)  # such as a part that is constant
        return self._judge.trial(image, result)
