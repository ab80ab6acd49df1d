"""Appearance for a model that was trained without images: the region term of each start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..contours.classic import region_push, sow
from ..contours.contour import Contour, Window
from ..core.grid import Box
from ..core.image import Image
from ..core.options import ContourOptions
from ..core.runtime import Array
from ..shapes.starts import Start
from .model import ManifoldModel, Sight

_WEIGHTS = np.array([0.3, 0.3, 1.0, 4.0, 1.0, 0.0])


def plain_sights(
    image: Image,
    box: Box,
    model: ManifoldModel,
    starts: Sequence[Start],
    options: ContourOptions,
) -> list[Sight]:
    """Log odds from how much each place looks like the nearest start, and unlike its ground.

    Nothing here can tell a hidden part from background, so the prior has the last word.
    """
    image.levels(box)
    finest = min(family.boundary for family in model.classes) / 8
    window = Window(image, box, image.stride(finest))
    grid, reach = window.grid, max(family.search.reach for family in model.classes)
    odds, nearest = np.full(grid.shape, -4, np.float32), np.full(grid.shape, np.inf, np.float32)
    for seedling in sow(image, starts, options.force, compete=True):
        start, growth = seedling.start, seedling.growth
        wide = reach + (0 if start.is_click else 2 * start.shape.radius)
        part = grid.around(start.position - wide, start.position + wide)
        there = grid.part(part)
        apart = np.linalg.norm(there.positions() - start.position, axis=-1)
        if growth and not growth.tone:
            push: Array = 2 * growth.window.grid.resample(growth.region, there) - 1
        else:
            near = Window(image, image.around(there.origin, there.end), window.stride)
            if start.is_click:
                ball = np.linalg.norm(near.grid.positions() - start.position, axis=-1)
                contour = Contour(start.label, near, ball - 2 * grid.step.max())
            else:
                contour = Contour.around(start.item, near)
            push = near.grid.resample(
                region_push(near.read(), contour, growth.tone if growth else None, False)[0], there
            )
        odds[part] = np.where(apart < nearest[part], 4 * np.clip(push, -1, 1), odds[part])
        np.minimum(nearest[part], apart, out=nearest[part])
    sights = []
    for family in model.classes:
        core = ndimage.minimum_filter(
            odds, 2 * np.round(0.8 * family.boundary / grid.step).astype(int) + 1
        )
        habits = replace(family.habits, sure_inside=False, sure_outside=False, quality=0.9)
        sights.append(
            Sight(replace(family, habits=habits, weights=_WEIGHTS), odds, core, grid, None)
        )
    return sights
