"""Score any outlines with a model: how well the image supports them, and how odd they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..appearance.pyramid import Pyramid
from ..core.image import Image
from ..core.interpolation import sample
from ..core.results import Object
from ..shapes.distance import SignedDistance
from ..shapes.matching import match_templates
from ..shapes.templates import Placements
from .model import ManifoldModel, Sight


def scored(
    image: Image, sight: Sight, items: Sequence[Object], placements: Placements | None = None
) -> list[Object]:
    """Objects with their ``fit`` from 0 to 1, their ``atypicality`` and manifold coordinates."""
    search, evidence = sight.family.search, sight.evidence
    shapes = [SignedDistance.of(item, image.spacing, exact=placements is None) for item in items]
    placements = (
        match_templates(search.templates, shapes, search.max_rotation)
        if placements is None
        else placements
    )
    filled = np.array(
        [sample(evidence.inside, evidence.grid.indices(s.interior[::3])).mean() for s in shapes]
    )
    if sight.boundary is None:
        quality = (filled + evidence.agreement(placements)[1]) / 2
    else:
        quality = sight.boundary.sharpness_of(shapes, placements) * (
            filled if search.habits.sure_outside else 1
        )
    for row, item in enumerate(items):  # what the border cuts off says nothing against a shape
        if item.is_truncated(image.shape) and (whole := placements.shape(row)).phi.min() < 0:
            shapes[row] = whole
    scores = sight.family.manifold.scores(shapes, placements)
    return [
        replace(item, scores={"fit": float(np.clip(fit, 0, 1)), **more})
        for item, fit, more in zip(items, quality, scores)
    ]


def judge(image: Image, model: ManifoldModel, items: Sequence[Object]) -> list[Object]:
    """Score outlines from anywhere. Those of a label that the model lacks stay as they are."""
    if model.regions is None:
        raise ValueError(
            "This model was trained on shapes alone. "
            "Judging outlines needs one trained with images."
        )
    done: dict[int, Object] = {}
    for sight in model.look(Pyramid.of(image, image.box, model.step)):
        rows = [
            k
            for k, item in enumerate(items)
            if len(model.classes) == 1 or item.label == sight.family.label
        ]
        done |= dict(zip(rows, scored(image, sight, [items[k] for k in rows]) if rows else []))
    return [done.get(k, item) for k, item in enumerate(items)]
