"""Self-training: objects that a detector is sure of become examples where nobody outlined any."""

from collections.abc import Sequence

import numpy as np

from ..appearance.annotations import AnnotatedImage, Annotation
from ..appearance.network import NetworkAppearance
from ..appearance.training import AppearanceTrainer
from ..core.grid import Grid
from ..core.image import Image
from ..core.progress import Solver
from ..core.report import HeldOut
from ..core.results import Object
from ..shapes.distance import SignedDistance
from .detector import predict
from .hypotheses import Hypotheses
from .model import Detector

_MIN_QUALITY = 0.9
"""Of the quality that most held-out objects reach."""
_MAX_OUTLINED = 0.05
"""The share of a proposal that may lie in an outlined object, as where the two touch."""
_MIN_OVERLAP = 0.6
"""The median that held-out objects must reach where they are found. Rougher outlines mislead."""


def self_train(
    detector: Detector, trainer: AppearanceTrainer, held_out: Sequence[HeldOut]
) -> Solver[int]:
    """Add a network's confident instances to its examples, and say how many they are."""
    overlaps = [case.overlap for case in held_out if case.overlap > 0]
    has_flows = (
        isinstance(detector.appearance, NetworkAppearance)
        and detector.appearance.geometry.has_flows
    )
    if not has_flows or not overlaps or np.median(overlaps) < _MIN_OVERLAP:
        return 0
    found: list[list[Annotation]] = []
    for one in trainer.surroundings:
        is_open = one.coverage.completeness < 1
        found.append(
            (yield from confident_objects(detector, one, trainer.device)) if is_open else []
        )
    if any(found):
        trainer.add_found_objects(found)
    return sum(map(len, found))


def confident_objects(
    detector: Detector, one: AnnotatedImage, device: str
) -> Solver[list[Annotation]]:
    """The typical, well supported proposals in an image that overlap no outlined object."""
    (maps,) = yield from predict(detector, one.image, one.box, device)
    hypotheses = Hypotheses(
        maps.object_class, 0, maps.prediction, maps.evidence, [], maps.overlapping
    )
    found = hypotheses.proposals()
    if found is None:
        return []
    sure = found.quality >= _MIN_QUALITY * maps.object_class.expected.quality
    sure &= hypotheses.objective.typicality(found) == 1
    for annotation in one.annotations:
        sure &= (annotation.shape.at(found.outlines.interior) < 0).mean(1) < _MAX_OUTLINED
    return [
        Annotation(_object_of(shape, one.image), shape, 0, found.placements.linear[row], False)
        for row in np.flatnonzero(sure)
        if (shape := found.shapes[row])
    ]


def _object_of(shape: SignedDistance, image: Image) -> Object:
    box = image.around(shape.boundary.min(0), shape.boundary.max(0))
    return Object(0, box, shape.at(Grid.over(box, image.spacing).positions()) < 0)
