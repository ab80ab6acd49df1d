"""The appearance network as a guide for atlases: it finds the anatomy, and has a vote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from ...appearance.annotations import AnnotatedImage, Annotation, core_margin
from ...appearance.network import NetworkAppearance
from ...appearance.training import EncoderSource, network_trainer
from ...core.examples import Example
from ...core.grid import Box, Grid, bounds
from ...core.image import Image
from ...core.options import AppearanceOptions
from ...core.progress import Solver
from ...core.results import objects_in
from ...core.runtime import Array, floats, in_threads
from ...registration.texture import Level, reduced
from ...shapes.alignment import angle_of, rotation_in
from ...shapes.distance import SignedDistance
from .library import AtlasSet
from .posteriors import LabelPosteriors
from .template import box_of

if TYPE_CHECKING:
    from ...appearance.network_training import NetworkTrainer

_MIN_VOTES = np.float32(1e-3)
"""Added to each label's votes, so that a class has an owner even where no atlas voted for it."""


@dataclass(frozen=True, eq=False)
class ClassProbabilities:
    """``values`` (classes, *grid.shape). What they leave is the background's."""

    values: Array
    grid: Grid

    def guiding(self, level: Level) -> Level:
        """A level with these as its guides."""
        return replace(level, guides=[reduced(own, self.grid, level.grid) for own in self.values])


def probabilities_in(
    network: NetworkAppearance, image: Image, box: Box, device: str
) -> Solver[ClassProbabilities]:
    image = network.with_intensity_range(image, box)
    prediction = yield from network.predict(image, box, None, device)
    values = expit(prediction.inside)
    return ClassProbabilities(values / np.maximum(values.sum(0), 1), prediction.grid)


def shared_out(guides: Sequence[Array], votes: LabelPosteriors, classes: Array) -> LabelPosteriors:
    """Divide each class's probability among its labels, as the ``votes`` are divided."""
    totals = np.zeros((len(guides), *votes.shape), np.float32)
    for index, (box, values) in votes.parts.items():
        totals[classes[index] - 1][box] += values + _MIN_VOTES
    parts = {}
    for index, (box, values) in votes.parts.items():
        row = classes[index] - 1
        share = (values + _MIN_VOTES) / totals[row][box]
        parts[index] = box, (share * guides[row][box]).astype(np.float16)
    return LabelPosteriors(votes.shape, parts)


def blended(first: LabelPosteriors, second: LabelPosteriors, weight: float) -> LabelPosteriors:
    """Go the share ``weight`` of the way to other posteriors with the same boxes."""
    parts = {
        index: (
            box,
            (values + weight * (floats(second.parts[index][1]) - values)).astype(np.float16),
        )
        for index, (box, values) in first.parts.items()
    }
    return LabelPosteriors(first.shape, parts)


def trainer_for(
    library: AtlasSet,
    examples: Sequence[Example],
    held_out: Sequence[bool],
    options: AppearanceOptions,
    encoder: EncoderSource,
) -> NetworkTrainer:
    """``examples`` are those of the atlases. It learns from the atlases' labels, as classes."""

    def annotated(k: int) -> AnnotatedImage:
        example, atlas = examples[k], library.atlases[k]
        image, corner, annotations = example.image, bounds(box_of(example))[0], []
        for item in objects_in(library.classes.astype(np.uint8)[atlas.labels]):
            item = item.moved(corner)
            shape = SignedDistance.of(item, image.spacing)
            linear = np.eye(image.ndim) * shape.radius
            annotations.append(Annotation(item, shape, item.label - 1, linear, held_out[k]))
        return AnnotatedImage(image, image.box, annotations, example.coverage)

    images = in_threads(annotated, range(len(examples)))
    every = [annotation for one in images for annotation in one.annotations]
    margins = [
        core_margin(float(np.median([a.shape.inradius for a in every if a.class_index == index])))
        for index in range(library.classes.max())
    ]
    rotations = np.array([rotation_in(atlas.from_template.linear) for atlas in library.atlases])
    return network_trainer(
        images, margins, False, float(angle_of(rotations).max()), options, encoder
    )[0]
