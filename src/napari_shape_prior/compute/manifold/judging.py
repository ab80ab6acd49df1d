"""Score any outlines with a model: how well the image supports them, and how odd they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..appearance.scene import Scene
from ..picture import Picture
from ..results import Object
from ..sampling import sample
from ..search.outlines import likest
from ..shapes.distance import Shape
from ..shapes.templates import Fits
from .model import ManifoldModel, Sight


def scored(
    picture: Picture, sight: Sight, items: Sequence[Object], fits: Fits | None = None
) -> list[Object]:
    """Objects with their ``fit`` from 0 to 1, their ``atypicality`` and manifold coordinates."""
    search, evidence = sight.family.search, sight.evidence
    shapes = [Shape.of(item, picture.spacing, exact=fits is None) for item in items]
    fits = likest(search.templates, shapes, search.tilt) if fits is None else fits
    filled = np.array(
        [sample(evidence.inside, evidence.grid.cells(s.interior[::3])).mean() for s in shapes]
    )
    if sight.boundary is None:
        quality = (filled + evidence.agreement(fits)[1]) / 2
    else:
        quality = sight.boundary.sharpness_of(shapes, fits) * (
            filled if search.habits.sure_outside else 1
        )
    for row, item in enumerate(items):  # what the border cuts off says nothing against a shape
        if item.is_cut(picture.shape) and (whole := fits.shape(row)).phi.min() < 0:
            shapes[row] = whole
    scores = sight.family.manifold.scores(shapes, fits)
    return [
        replace(item, scores={"fit": float(np.clip(fit, 0, 1)), **more})
        for item, fit, more in zip(items, quality, scores)
    ]


def judge(picture: Picture, model: ManifoldModel, items: Sequence[Object]) -> list[Object]:
    """Score outlines from anywhere. Those of a label that the model lacks stay as they are."""
    if model.regions is None:
        raise ValueError(
            "This model was trained on shapes alone. "
            "Judging outlines needs one trained with images."
        )
    done: dict[int, Object] = {}
    for sight in model.look(Scene.of(picture, picture.box, model.step)):
        rows = [
            k
            for k, item in enumerate(items)
            if len(model.families) == 1 or item.label == sight.family.label
        ]
        done |= dict(zip(rows, scored(picture, sight, [items[k] for k in rows]) if rows else []))
    return [done.get(k, item) for k, item in enumerate(items)]
