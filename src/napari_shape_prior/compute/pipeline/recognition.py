"""Segment an image that may differ from a model's examples, or refuse it.

A model first takes an image as it is. If its objects are poorly supported or of an unusual size, or
if there are none, it tries other views: magnified, reduced, or with the contrast inverted. It keeps
the view that explains most of the image. If none is good, it names the likely cause.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.archive import Archive
from ..core.grid import Box, box_between
from ..core.image import Image
from ..core.orientation import Reorientation
from ..core.progress import Solver, as_one_step
from ..core.results import Object, Result, View
from ..shapes.starts import Start
from .fit import FitScale
from .tiles import cropped

type Segmenter = Callable[[Image, Sequence[Start] | None], Solver[Result]]

_FAMILIAR, _FOREIGN = 0.85, 0.55
"""Supports, where 1 is that of held-out objects. Above the first, no other view is tried for the
sake of support. Below the second, an image is refused."""
_SIZE_TOLERANCE = 1.25
"""The factor by which typical objects may be larger or smaller than in any example."""
_MAGNIFICATIONS, _MAGNIFICATION_RANGE = (2.0, 0.5), (1 / 3, 3.0)
_MIN_GAIN = 1.15
"""Another view must explain the image this much better than the plain one."""
_MAX_TRIAL_PIXELS = {2: 500_000, 3: 1_500_000}
"""Views of a large field of instances are tried on its middle part, of so many model pixels."""
_MIN_STARTS = 3
"""Fewer starts on instances may be abnormal objects, and say little about their image."""
_AXES = "zyx"
LOG: list = []


def typical_size(objects: Sequence[Object], image: Image) -> float:
    """The side of a cube with the volume of the object in which the median pixel lies."""
    volumes = np.array([item.mask.sum() for item in objects]) * image.spacing.prod()
    median = np.quantile(volumes, 0.5, weights=volumes, method="inverted_cdf")
    return float(median ** (1 / image.ndim))


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What a model's own kind of image is like.

    ``sizes`` are the least, the median and the greatest ``typical_size`` of an example.
    ``structures`` is their number, or 0 for a model of instances.
    """

    scale: FitScale
    sizes: tuple[float, float, float]
    structures: int

    def write(self, archive: Archive) -> None:
        archive.put(sizes=np.array(self.sizes), structures=self.structures)
        self.scale.write(archive)

    @classmethod
    def read(cls, archive: Archive) -> Familiarity:
        low, usual, high = archive.array("sizes", 3).tolist()
        archive.require(0 < low <= usual <= high, "sizes")
        return cls(FitScale.read(archive), (low, usual, high), archive.integer("structures"))


@dataclass(frozen=True, eq=False)
class _Trial:
    """A result in one view. ``merit`` says how much of the image it explains, and how well."""

    view: View
    result: Result
    support: float
    size: float
    is_usual_size: bool
    merit: float


class _Negated:
    """An array that is read with the opposite sign."""

    def __init__(self, data: Any) -> None:
        self._data, self.shape = data, data.shape

    def __getitem__(self, box: Box) -> Any:
        return -np.asarray(self._data[box], np.float32)


def in_view(image: Image, view: View) -> Image:
    """The image as it would have looked among the examples."""
    data = _Negated(image.data) if view.inverted else image.data
    return replace(image, data=data, spacing=image.spacing / view.magnification)


def segment_in_view(
    segment: Segmenter, image: Image, starts: Sequence[Start] | None, view: View
) -> Solver[Result]:
    seen = in_view(image, view)
    own = None if starts is None else [replace(start, spacing=seen.spacing) for start in starts]
    return replace((yield from segment(seen, own)), view=view)


class Recogniser:
    """For one image. If it ``is_calibrated``, its magnification is known."""

    def __init__(
        self,
        familiar: Familiarity,
        segment: Segmenter,
        image: Image,
        starts: Sequence[Start] | None,
        is_calibrated: bool,
    ) -> None:
        self._familiar, self._segment = familiar, segment
        self._image, self._starts, self._is_calibrated = image, starts, is_calibrated

    def solve(self) -> Solver[Result]:
        """The result in the best view, with each object's support as its method gave it."""
        whole, structures = self._image, self._familiar.structures
        plain = self._judged(
            whole, (yield from segment_in_view(self._segment, whole, self._starts, View()))
        )
        LOG.append(plain)
        if self._starts is not None and not structures and len(self._starts) < _MIN_STARTS:
            return plain.result
        best = plain
        if plain.support < _FAMILIAR or not (plain.is_usual_size or self._is_calibrated):
            best = yield from as_one_step(self._best_view(plain), "Trying other views", 0.5)
        if best.support >= _FAMILIAR:
            return best.result
        if structures and self._starts is None:
            for axes in self._flips():
                flipped = yield from as_one_step(self._flipped(axes), "Trying other views", 0.8)
                if flipped.support >= max(_FAMILIAR, _MIN_GAIN * best.support):
                    return self._refusal(
                        f"It looks mirrored along {' and '.join(_AXES[a - whole.ndim] for a in axes)}. "
                        "Flip it, or correct the orientation in its header."
                    )
        if best.support >= _FOREIGN or not (best.result.objects or structures):
            return best.result
        return self._refusal(
            "It may show something else, or have another stain, contrast or focus. Add examples "
            "like it, and train again."
        )

    def _refusal(self, cause: str) -> Result:
        problem = f"The model refused the image, in which nothing looks like its examples. {cause}"
        return Result(self._image.shape, (), (problem,), refused=True)

    def _best_view(self, plain: _Trial) -> Solver[_Trial]:
        part = self._part()
        first = plain if part is self._image else (yield from self._tried(part, View()))
        best = first
        for view in self._views(first):
            trial = yield from self._tried(part, view)
            if not (trial.is_usual_size or self._is_calibrated) and trial.support >= _FOREIGN:
                closer = yield from self._tried(part, self._to_usual_size(trial))
                trial = max(trial, closer, key=lambda one: one.merit)
            if trial.support >= _FAMILIAR and trial.merit > max(
                _MIN_GAIN * first.merit, best.merit
            ):
                best = trial
        if best is first:
            return plain
        return best if part is self._image else (yield from self._tried(self._image, best.view))

    def _views(self, plain: _Trial) -> Iterator[View]:
        if not self._is_calibrated:
            if plain.support >= _FAMILIAR:  # only the size is unusual
                yield self._to_usual_size(plain)
                return
            yield from map(View, _MAGNIFICATIONS)
        yield View(inverted=True)

    def _to_usual_size(self, trial: _Trial) -> View:
        factor = trial.view.magnification * trial.size / self._familiar.sizes[1]
        return replace(
            trial.view, magnification=round(float(np.clip(factor, *_MAGNIFICATION_RANGE)), 2)
        )

    def _part(self) -> Image:
        """The middle of a large field of instances, or else the whole image."""
        image = self._image
        excess = np.prod(image.shape * image.spacing) / _MAX_TRIAL_PIXELS[image.ndim]
        if excess < 2 or self._familiar.structures or self._starts is not None:
            return image
        middle, half = (
            np.divide(image.shape, 2),
            np.divide(image.shape, 2 * excess ** (1 / image.ndim)),
        )
        return cropped(image, box_between(middle - half, middle + half, image.shape))

    def _tried(self, image: Image, view: View) -> Solver[_Trial]:
        try:
            result = yield from segment_in_view(self._segment, image, self._starts, view)
        except ValueError:  # a method that gives up on a view has found nothing in it
            result = Result(image.shape, (), view=view)
        LOG.append(self._judged(image, result))
        return self._judged(image, result)

    def _flips(self) -> list[tuple[int, ...]]:
        """Each axis, and the two of a half turn in the plane."""
        ndim = self._image.ndim
        return [*((axis,) for axis in range(ndim)), (ndim - 2, ndim - 1)]

    def _flipped(self, axes: tuple[int, ...]) -> Solver[_Trial]:
        ndim = self._image.ndim
        turn = Reorientation(
            tuple(range(ndim)), tuple(a in axes for a in range(ndim)), self._image.shape
        )
        return self._tried(turn.image(self._image), View())

    def _judged(self, image: Image, result: Result) -> _Trial:
        familiar = self._familiar
        objects = [item for item in result.objects if item.mask.any()]
        if not objects:
            return _Trial(result.view, result, 0.0, np.nan, True, 0.0)
        supports = np.array([familiar.scale.relative(item) for item in objects])
        size = typical_size(objects, image) / result.view.magnification
        low, _, high = familiar.sizes
        excess = max(low / size, size / high, _SIZE_TOLERANCE) / _SIZE_TOLERANCE
        if familiar.structures or self._starts is not None:
            wanted = familiar.structures if self._starts is None else len(self._starts)
            support = supports.sum() / max(wanted, len(objects))
            merit = support
        else:
            volumes = np.array([item.mask.sum() for item in objects])
            support = np.average(supports, weights=volumes)
            merit = volumes @ np.maximum(np.minimum(supports, 1) - _FOREIGN, 0)
        return _Trial(result.view, result, float(support), size, excess == 1, float(merit / excess))
