"""Measure on held-out objects what a right outline looks like to a detector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..appearance.annotations import AnnotatedImage, Annotation
from .candidates import Candidates
from .detector import ClassMaps
from .model import Expectations

_QUALITY_QUANTILE, _RESIDUAL_QUANTILE = 0.25, 0.9
_MIN_RESIDUAL = 0.3
"""In inradii. Proposals are rougher than the true outlines that the residual is measured on."""
_REACHES = (0.3, 0.2)


@dataclass(frozen=True, eq=False)
class ValidationImage:
    """An image, and the maps of each class that were predicted for it.

    ``references`` are the objects that show what to expect: as a rule, its held-out ones.
    """

    annotated: AnnotatedImage
    maps: Sequence[ClassMaps]
    references: Sequence[Annotation]


def measure_expectations(images: Sequence[ValidationImage], index: int) -> Expectations:
    """For the class with an ``index``. With no held-out object, the defaults hold."""
    quality, template_quality, residual = [], [], []
    for one in images:
        shapes = [a.shape for a in one.references if a.class_index == index]
        if not shapes:
            continue
        evidence, owners = one.maps[index].evidence, np.arange(len(shapes))
        projections = one.maps[index].object_class.prior.project(shapes, evidence.visible)
        true = Candidates.of_shapes(shapes, projections, owners, evidence)
        refined = evidence.refine_on_boundaries(projections, _REACHES)
        templates = Candidates.of_templates(refined, owners, evidence)
        quality.append(np.maximum(true.quality, templates.quality))
        template_quality.append(templates.quality)
        residual.append(true.residual)
    if not quality:
        return Expectations()
    return Expectations(
        float(np.quantile(np.concatenate(quality), _QUALITY_QUANTILE)),
        float(np.median(np.concatenate(template_quality))),
        max(float(np.quantile(np.concatenate(residual), _RESIDUAL_QUANTILE)), _MIN_RESIDUAL),
    )
