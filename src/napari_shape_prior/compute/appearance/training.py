"""Train the region part and each family's boundary part, first without the held-out objects."""

from collections.abc import Sequence

import numpy as np

from ..core.examples import Example
from ..core.filters import pyramid_step
from ..core.grid import Box, bounds, pad_box
from ..core.progress import Progress, Solver
from ..core.runtime import in_threads
from ..detection.search import Habits
from .copy_paste import crowded
from .filter_bank import Features, RegionAppearance
from .mlp import MLP, MLPTrainer
from .pyramid import Pyramid
from .samples import Lesson, Specimen, boundary_lesson, region_lesson

_REGION_ROWS = 400_000
_BOUNDARY_ROWS = 500_000
_MOST_IMAGES = 80
_MOST_CROWDS = 8
_MOST_CELLS = 40_000_000
_THICKEST = {2: 20, 3: 8}
_STEPS = (150, 250, 400)
"""Of a lesson: for a few outlines, and for many, which repay longer study."""


class Course:
    """The scenes of some outlined images, and the networks that learn from them.

    ``depths`` is each family's usual depth; it sets the scale at which appearance looks.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        specimens: Sequence[Sequence[Specimen]],
        depths: Sequence[float],
        oriented: bool,
        habits: Habits,
    ) -> None:
        self.rims = [rim_of(depth) for depth in depths]
        ndim = examples[0].image.ndim
        self.step = max(1.0, min(depths) / (64 if ndim == 2 else 16))
        excess = min(depths) / self.step / _THICKEST[ndim]
        self._first = int(np.ceil(np.log2(excess))) + 1 if excess > 1 else 0
        self._oriented = oriented
        outlined = sum(len(s.shape.boundary) for row in specimens for s in row)
        steps = float(np.interp(outlined, (3000, 10_000, 30_000), _STEPS))
        self._steps = int(steps / examples[0].image.channels ** 0.4)  # each channel slows a step
        shown = [k for k, row in enumerate(specimens) if row]
        most = min(_MOST_IMAGES, len(examples))
        order = np.random.default_rng(0).permutation(len(examples)).tolist()
        order = sorted(order, key=lambda k: k not in shown)[:most]
        boxes = [self._box(examples[k], specimens[k]) for k in order]
        cells = np.cumsum([
            (np.diff(bounds(box), axis=0) * examples[k].image.spacing / self.step).prod()
            for k, box in zip(order, boxes)])  # fmt: skip
        count = max(2, int((cells < _MOST_CELLS).sum()))
        self.examples = [examples[k] for k in order[:count]]
        self.specimens = [specimens[k] for k in order[:count]]
        self.pyramids = in_threads(
            lambda e, box: Pyramid.of(e.image, box, self.step), self.examples, boxes
        )
        self._taught = list(
            zip(self.pyramids, self.specimens, (e.image.spacing for e in self.examples))
        )
        crowds = [k for k, row in enumerate(self.specimens) if row][:_MOST_CROWDS] * (
            not habits.recurring and not habits.overlapping
        )
        for n, k in enumerate(crowds):
            image, own = crowded(
                self.examples[k].image, boxes[k], self.specimens[k], habits.overlapping, n
            )
            self._taught.append((Pyramid.of(image, image.box, self.step), own, image.spacing))

    def _box(self, example: Example, specimens: Sequence[Specimen]) -> Box:
        """The part of an image that is near its outlines; all of it, unless it is large."""
        image = example.image
        spans = np.array(
            [bounds(s.item.box) for s in specimens] or [(np.array(image.shape) // 2,) * 2]
        )
        box = tuple(map(slice, spans[:, 0].min(0), spans[:, 1].max(0)))
        margin = (400 if image.ndim == 2 else 24) * self.step * pyramid_step(self._first)
        return pad_box(box, margin / image.spacing, image.shape)

    def _look(self, pyramid: Pyramid) -> Features:
        return Features(pyramid, self._first, self._oriented)

    def _lesson(self, family: int | None) -> Lesson:
        """The region lesson, or a family's boundary lesson."""
        pyramids, specimens, spacings = zip(*self._taught)
        rows, share = range(len(pyramids)), min(self._steps / _STEPS[1], 1) ** 2
        if family is None:
            count = int(_REGION_ROWS * share) // len(rows)
            return Lesson.join(
                in_threads(
                    lambda k: region_lesson(
                        pyramids[k], self._look, specimens[k], self.rims, count, k
                    ),
                    rows,
                )
            )
        own = [[s for s in row if s.family == family] for row in specimens]
        each = min(
            int(_BOUNDARY_ROWS * share) // len(self.rims) // max(sum(map(len, own)), 1) + 1, 20_000
        )
        return Lesson.join(
            in_threads(
                lambda k: boundary_lesson(pyramids[k], spacings[k], own[k], each, k),
                [k for k in rows if own[k]],
            )
        )

    def begin(self) -> Solver[None]:
        """Learn from all but the held-out objects."""
        self._learners, self._held_out = [], []
        for family in (None, *range(len(self.rims))):
            yield Progress("Sampling the images", 0)
            lesson = self._lesson(family)
            hidden = (64, 32) if family is None else (96, 48)
            self._learners.append(MLPTrainer(lesson.features, lesson.classes, hidden))
            self._held_out.append(lesson.held_out)
        rows = [np.flatnonzero(~held | held.all()) for held in self._held_out]
        yield from self._study(rows, [256] * 4 + [512] * 4 + [1024] * 2, self._steps)

    def complete(self) -> Solver[None]:
        """Go on learning, from every object."""
        rows = [np.arange(len(held)) for held in self._held_out]
        yield from self._study(rows, [512] * 4 + [1024] * 3 + [2048] * 3, self._steps // 2)

    def _study(self, rows: list[np.ndarray], batches: list[int], steps: int) -> Solver[None]:
        shares = [1.0] + [max(len(self.rims) ** -0.5, 0.3)] * len(self.rims)
        for done, batch in enumerate(batches):
            yield Progress("Learning appearance", done / len(batches))
            counts = [int(steps * share) for share in shares]
            in_threads(MLPTrainer.study, self._learners, rows, counts, [batch] * len(rows))

    def regions(self) -> RegionAppearance:
        return RegionAppearance(self._learners[0].network(), self._first, self._oriented)

    def boundaries(self) -> list[MLP]:
        return [learner.network() for learner in self._learners[1:]]


def rim_of(depth: float) -> float:
    """The depth at which the core of an object of a given depth begins."""
    return max(1.0, 0.25 * depth)
