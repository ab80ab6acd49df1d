"""Train the region appearance and each class's boundary classifier, in two stages.

The first stage leaves out the held-out objects, so that what it gives can be validated on them.
The second goes on from there with all objects.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..core.filters import pyramid_step
from ..core.options import AppearanceOptions, ManifoldOptions
from ..core.progress import Progress, Solver, as_one_step, subtask
from ..core.runtime import Array, in_threads
from .annotations import AnnotatedImage, Annotation, core_margin
from .augmentation import CropSampler
from .boundary import boundary_samples, sampling_step
from .completeness import COMPLETE, assumed_completeness, outlined_share
from .copy_paste import paste_objects
from .filter_bank import Features, FilterBank
from .filter_samples import region_samples
from .mlp import MLP, MLPTrainer, Samples, train_mlps
from .network import NetworkGeometry
from .normalisation import with_typical_range
from .prediction import Appearance
from .pyramid import Pyramid
from .targets import TrainingImage

if TYPE_CHECKING:
    from .network_training import NetworkTrainer

type EncoderSource = Callable[[str], Mapping[str, Array]]
"""Gives the weights to start from: the pretrained encoder's, from a named folder or else by
download; or those of an earlier network."""

_MAX_IMAGES, _MAX_PIXELS = 80, 40_000_000
"""Appearance is learned from no more than this, which bounds the memory."""
_BACKGROUND = {2: 400, 3: 24}
"""How far from the outlines the filter bank reads a large image, in pixels of its finest level."""
_NETWORK_BACKGROUND, _BOUNDARY_CONTEXT = 300, 32
"""The same for the network, in its pixels, and for the boundary classifier, in sampling steps."""
_MAX_INRADIUS = {2: 64, 3: 16}
"""In pixels of the pyramid. Images of thicker objects are reduced."""
_MAX_FILTER_INRADIUS = {2: 20, 3: 8}
"""In pixels of the filter bank's finest level, whose widest filter must span the object."""
_MAX_PASTED_IMAGES = 8
_REGION_SAMPLES, _BOUNDARY_SAMPLES, _MAX_SAMPLES_PER_OBJECT = 400_000, 500_000, 20_000
_BOUNDARY_POINTS, _MLP_STEPS = (3000, 10_000, 30_000), (150, 250, 400)
"""The more boundary has been outlined, the more steps at each batch size repay their time."""
_FIRST_BATCH_SIZES = (256,) * 4 + (512,) * 4 + (1024,) * 2
_SECOND_BATCH_SIZES = (512,) * 4 + (1024,) * 3 + (2048,) * 3
_MLP_STEPS_BESIDE_NETWORK = 0.7
"""The share of those steps that a boundary classifier gets if a network needs the time."""
_EARLY_STAGE, _EARLY_SIZES = 0.1, 2
"""The completeness is estimated after this share of the steps, or so many batch sizes."""
FIRST_STAGE = 0.65
"""The share of the network's steps that are taken without the held-out objects."""
_NETWORK_TIME = 0.85
"""The share of the progress bar that the network takes."""


@dataclass(frozen=True)
class ClassTraits:
    """What the outlines say of their classes, as far as appearance depends on it.

    ``max_rotation`` is that of structures which face one way, and otherwise None.
    """

    inradii: Sequence[float]
    instances: bool
    overlapping: bool
    max_rotation: float | None


def _with_typical_range(one: AnnotatedImage, step: float) -> AnnotatedImage:
    return replace(one, image=with_typical_range(one.image, one.box, step))


def _with_background(images: Sequence[AnnotatedImage], step: float) -> list[AnnotatedImage]:
    """With as much background as the memory allows, for a network with pixels of ``step``."""
    margin = _NETWORK_BACKGROUND * step
    while True:
        wide = [one.within(margin) for one in images]
        pixels = sum(o.volume / (o.image.stride(step) * o.image.spacing).prod() for o in wide)
        if pixels < _MAX_PIXELS or margin < _BOUNDARY_CONTEXT:
            return wide
        margin /= 2


def _targets(
    images: Sequence[AnnotatedImage], geometry: NetworkGeometry, margins: Sequence[float]
) -> list[TrainingImage]:
    return in_threads(lambda one: TrainingImage.of(one, geometry, margins), images)


def network_trainer(
    images: Sequence[AnnotatedImage],
    margins: Sequence[float],
    instances: bool,
    max_rotation: float | None,
    options: AppearanceOptions,
    encoder: EncoderSource,
) -> tuple[NetworkTrainer, list[AnnotatedImage]]:
    """A trainer, and the images as it sees them: scaled in intensity, and with their background.

    ``margins`` has the core margin of each class. The other two are as in ``ClassTraits``.
    """
    weights = encoder(options.encoder)
    from .network_training import NetworkTrainer  # imports PyTorch

    geometry = NetworkGeometry.choose(images, len(margins), instances)
    scaled = in_threads(partial(_with_typical_range, step=geometry.step), images)
    wide = _with_background(scaled, geometry.step)
    sampler = CropSampler(_targets(wide, geometry, margins), geometry, max_rotation)
    return NetworkTrainer(sampler, geometry, weights, options.steps, options.device), wide


def _at_most(completeness: float, one: AnnotatedImage) -> AnnotatedImage:
    if one.coverage.is_known:
        return one
    least = min(completeness, one.coverage.completeness)
    return replace(one, coverage=replace(one.coverage, completeness=least))


class AppearanceTrainer:
    """``images`` are those that it learns from, and ``pyramids`` theirs, with pixels of ``step``.

    ``indices`` says which of the given images they are. ``surroundings`` are the same images with
    all the background that the regions are learned from.
    """

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        traits: ClassTraits,
        options: ManifoldOptions,
        encoder: EncoderSource,
    ) -> None:
        self._traits, self._options, self.device = traits, options, options.device
        self._margins = [core_margin(inradius) for inradius in traits.inradii]
        first, thinnest = images[0].image, min(traits.inradii)
        self.step = max(1.0, thinnest / _MAX_INRADIUS[first.ndim])
        excess = thinnest / self.step / _MAX_FILTER_INRADIUS[first.ndim]
        self._first_level = int(np.ceil(np.log2(excess))) + 1 if excess > 1 else 0
        outlined = sum(len(a.shape.boundary) for one in images for a in one.annotations)
        steps = np.interp(outlined, _BOUNDARY_POINTS, _MLP_STEPS)
        self._mlp_steps = int(steps / first.channels**0.4)  # each channel slows a step
        self._sample_share = min(self._mlp_steps / _MLP_STEPS[1], 1) ** 2

        self.indices, self.images = self._choose_images(images)
        self.surroundings = self.images
        self._network: NetworkTrainer | None = None
        if options.appearance == "network":
            self._network, self.surroundings = network_trainer(
                self.images, self._margins, traits.instances, traits.max_rotation, options, encoder
            )
            pairs = zip(self.images, self.surroundings)
            self.images = [replace(one, image=wide.image) for one, wide in pairs]
        self._as_given = self.surroundings
        self._is_estimated_partial = False
        self.pyramids = in_threads(self._pyramid, self.images)
        copies = [] if self._network else self._with_pasted_objects()
        self._taught = self.images + copies, self.pyramids + in_threads(self._pyramid, copies)
        self._filters = [] if self._network else [self._filter_trainer(1.0)]
        self._boundaries = [
            MLPTrainer(self._boundary_samples(index), (96, 48))
            for index in range(len(traits.inradii))
        ]

    def _choose_images(
        self, images: Sequence[AnnotatedImage]
    ) -> tuple[list[int], list[AnnotatedImage]]:
        """As many as the limits allow, at random, and those with outlines first."""
        ndim = images[0].image.ndim
        order = np.random.default_rng(0).permutation(len(images)).tolist()
        order = sorted(order, key=lambda k: not images[k].annotations)[:_MAX_IMAGES]
        margin = _BACKGROUND[ndim] * self.step * pyramid_step(self._first_level)
        if self._options.appearance == "network":  # it reads the background itself
            margin = _BOUNDARY_CONTEXT * float(sampling_step(max(self._traits.inradii)))
        chosen = [images[k].within(margin) for k in order]
        pixels = np.cumsum([one.volume / self.step**ndim for one in chosen])
        count = max(2, int((pixels < _MAX_PIXELS).sum()))
        return order[:count], chosen[:count]

    def _pyramid(self, annotated: AnnotatedImage) -> Pyramid:
        return Pyramid.of(annotated.image, annotated.box, self.step)

    def _with_pasted_objects(self) -> list[AnnotatedImage]:
        """Copies with more contacts. Pasting cannot imitate how objects look where they cross."""
        if not self._traits.instances or self._traits.overlapping:
            return []
        outlined = [one for one in self.images if one.annotations][:_MAX_PASTED_IMAGES]
        copies = []
        for seed, one in enumerate(outlined):
            image, annotations = paste_objects(one.image, one.box, one.annotations, seed)
            copies.append(AnnotatedImage(image, image.box, annotations))
        return copies

    def _features(self, pyramid: Pyramid) -> Features:
        return Features(pyramid, self._first_level, self._traits.max_rotation is not None)

    def _filter_trainer(self, completeness: float) -> MLPTrainer:
        images, pyramids = self._taught
        count = int(_REGION_SAMPLES * self._sample_share) // len(images)

        def draw(k: int) -> Samples:
            one = _at_most(completeness, images[k])
            return region_samples(pyramids[k], self._features, one, self._margins, count, k)

        return MLPTrainer(Samples.join(in_threads(draw, range(len(images)))), (64, 32))

    def _boundary_samples(self, class_index: int) -> Samples:
        images, pyramids = self._taught
        own = [[a for a in one.annotations if a.class_index == class_index] for one in images]
        total = int(_BOUNDARY_SAMPLES * self._sample_share) // len(self._margins)
        each = min(total // max(sum(map(len, own)), 1) + 1, _MAX_SAMPLES_PER_OBJECT)

        def draw(k: int) -> Samples:
            return boundary_samples(pyramids[k], replace(images[k], annotations=own[k]), each, k)

        return Samples.join(in_threads(draw, [k for k, row in enumerate(own) if row]))

    def train_without_held_out(self) -> Solver[None]:
        early, later = _FIRST_BATCH_SIZES[:_EARLY_SIZES], _FIRST_BATCH_SIZES[_EARLY_SIZES:]
        share = _EARLY_STAGE / FIRST_STAGE
        yield from subtask(self._train(early, self._mlp_steps, _EARLY_STAGE, False), 0, share)
        outlined = self._options.outlined if self._traits.instances else "all"
        if outlined != "all" and not all(one.coverage.is_known for one in self.images):
            found = yield from self._outlined_share(share)
            if outlined == "some" or found < COMPLETE:
                self._assume(assumed_completeness(found))
        yield from subtask(self._train(later, self._mlp_steps, FIRST_STAGE, False), share, 1)
        # So early, debris may have passed for objects. It has been told apart by now.
        may_revise = outlined == "auto" and self._is_estimated_partial
        if may_revise and (yield from self._outlined_share(1)) >= COMPLETE:
            self._assume(1.0)

    @property
    def is_partial(self) -> bool:
        """Whether only some of the objects in the outlined images are taken to be outlined."""
        return any(one.annotations and one.coverage.completeness < 1 for one in self.surroundings)

    def _outlined_share(self, progress: float) -> Solver[float]:
        steps = outlined_share(
            self.appearance(), self.surroundings, self.step, self._margins[0], self.device
        )
        return as_one_step(steps, "Counting unlabelled objects", progress)

    def _assume(self, completeness: float) -> None:
        """Go on with another probability that an object was outlined."""
        self._is_estimated_partial = completeness < 1
        self.surroundings = [_at_most(completeness, one) for one in self._as_given]
        if self._network is None:
            self._filters = (
                [self._filter_trainer(completeness)] if completeness < 1 else self._filters
            )
        else:
            sampler = self._network.sampler
            sampler.images = [
                replace(old, coverage=new.coverage)
                for old, new in zip(sampler.images, self.surroundings)
            ]

    def add_found_objects(self, found: Sequence[Sequence[Annotation]]) -> None:
        """Let the network also learn from the objects found in each of ``surroundings``."""
        assert self._network is not None
        self.surroundings = [
            replace(one, annotations=[*one.annotations, *more])
            for one, more in zip(self.surroundings, found)
        ]
        geometry = self._network.appearance().geometry
        self._network.sampler.images = _targets(self.surroundings, geometry, self._margins)

    def train_with_held_out(self) -> Solver[None]:
        yield from self._train(_SECOND_BATCH_SIZES, self._mlp_steps // 2, 1.0, True)

    def _train(
        self, batch_sizes: Sequence[int], steps: int, until: float, use_held_out: bool
    ) -> Solver[None]:
        yield Progress("Learning the appearance", 0)
        network_time = 0.0
        if self._network is not None:
            network_time, steps = _NETWORK_TIME, int(_MLP_STEPS_BESIDE_NETWORK * steps)
            yield from subtask(self._network.train(until, use_held_out), 0, network_time)
        # Several classes share the time, as each has fewer samples.
        steps = int(steps / len(self._boundaries) ** 0.4)
        mlps = train_mlps(
            self._filters + self._boundaries,
            batch_sizes,
            steps,
            "Learning boundaries",
            use_held_out,
        )
        yield from subtask(mlps, network_time, 1)

    def agreement(self) -> dict[int, float]:
        """For each of ``images`` with outlines, their Dice with what has been learned so far."""
        if self._network is not None:
            return self._network.agreement()
        found = self._filters[0].dice_of_parts()
        return {k: found[k] for k, one in enumerate(self.images) if one.annotations}

    def appearance(self) -> Appearance:
        if self._network is not None:
            return self._network.appearance()
        return FilterBank(
            self._filters[0].mlp(),
            self.step,
            self._first_level,
            self._traits.max_rotation is not None,
        )

    def boundary_mlps(self) -> list[MLP | None]:
        """None for a classifier that has not begun to learn."""
        return [trainer.mlp() if trainer.has_begun else None for trainer in self._boundaries]
