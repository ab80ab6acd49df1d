"""Crop the examples to their labels, and align them to a template that is their mean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.examples import Example
from ...core.grid import Box, Grid, intersection, pad_box
from ...core.progress import Progress, Solver
from ...core.results import union
from ...core.runtime import Array, in_threads
from ...registration.guided import register_by_guides
from ...registration.linear import best_refined
from ...registration.texture import Level, contrast_pyramid, correlation, pyramid_steps
from ...registration.transforms import Affine, warp
from .label_classes import classes_of
from .library import MIN_RELATIVE_CORRELATION, OVERVIEW_POINTS, Atlas, AtlasSet, grey

_MIN_MARGIN, _MARGIN = 12, 0.25
"""What registration and fusion see around the labels: so many pixels, or this share of them."""
_THUMBNAIL_SIDE = 16


def box_of(example: Example) -> Box:
    """The part of an example that its atlas holds."""
    image, whole = example.image, union(example.objects)
    margin = np.maximum(_MIN_MARGIN / image.spacing, _MARGIN * np.array(whole.mask.shape))
    return pad_box(whole.box, margin, image.shape)


def build_atlas_set(examples: Sequence[Example]) -> Solver[AtlasSet]:
    """Their labels bring the atlases together, wherever they lie and however they are turned.

    They are aligned to the most typical one, and then to their mean.
    """
    values = np.array([0, *sorted({item.label for e in examples for item in e.objects})])
    atlases = []
    for example in examples:
        yield Progress("Reading the atlases", 0)
        atlases.append(_atlas(example, values))
    classes = classes_of([(own.image, own.labels) for own in atlases], len(values))
    most_labels = max(len(example.objects) for example in examples)
    first = _most_typical([a for a, e in zip(atlases, examples) if len(e.objects) == most_labels])
    step = pyramid_steps(first.grid, OVERVIEW_POINTS)[-1]
    views = in_threads(lambda atlas: atlas.level(classes).coarser(step), atlases)
    library = AtlasSet((first,), values, first.level().coarser(step), 1.0, classes)
    yield Progress("Aligning the atlases", 1 / 3)
    library = _aligned(library, atlases, views, search=True)
    yield Progress("Aligning the atlases", 2 / 3)
    return _aligned(library, library.atlases, views, search=False)


def _aligned(
    library: AtlasSet, atlases: Sequence[Atlas], views: Sequence[Level], search: bool
) -> AtlasSet:
    """The atlases as they lie to a set's template, with their mean as the new template.

    Without a ``search``, the poses that they have are refined.
    """
    fixed, grid = library.pyramid, library.template.grid

    def pose(k: int) -> tuple[Affine, float]:
        moving = contrast_pyramid(views[k], library.steps)
        found = register_by_guides(fixed, moving) if search else None
        return found or best_refined(fixed, moving, "affine", [atlases[k].from_template])

    transforms, scores = zip(*in_threads(pose, range(len(views))))
    typical = float(np.median(scores))
    good = [
        warp(view.values, view.grid, transform(grid.positions()))
        for view, transform, score in zip(views, transforms, scores)
        if score >= min(MIN_RELATIVE_CORRELATION * typical, typical)
    ]
    placed = tuple(
        replace(atlas, from_template=transform, descriptor=library.descriptor_of(view, transform))
        for atlas, view, transform in zip(atlases, views, transforms)
    )
    return replace(
        library, atlases=placed, template=Level(np.mean(good, 0), grid), correlation=typical
    )


def _most_typical(atlases: Sequence[Atlas]) -> Atlas:
    """The one whose image is most like the others, when all are stretched to one small size."""
    small = []
    for view in (atlas.level() for atlas in atlases):
        coarse = view.coarser(float((view.grid.step * view.grid.shape).min()) / _THUMBNAIL_SIDE)
        step = (coarse.grid.end - coarse.grid.origin) / (_THUMBNAIL_SIDE - 1)
        grid = Grid(coarse.grid.origin, step, (_THUMBNAIL_SIDE,) * view.values.ndim)
        small.append(coarse.grid.resample(coarse.values, grid))
    return atlases[int(np.argmax([sum(correlation(a, b) for b in small) for a in small]))]


def _atlas(example: Example, values: Array) -> Atlas:
    """One that has yet to be aligned."""
    if not example.has_image or not example.objects:
        raise ValueError(
            f"The atlas {example.name} has no {'labels' if example.has_image else 'image'}. "
            "Give it some, or leave it out."
        )
    box, ndim = box_of(example), example.image.ndim
    try:
        level = grey(example.image, box)
    except ValueError as error:
        raise ValueError(f"The atlas {example.name}: {error}") from error
    labels = np.zeros(level.grid.shape, np.min_scalar_type(len(values)))
    for item in example.objects:
        there, here = intersection(box, item.box)
        labels[there][item.mask[here]] = np.searchsorted(values, item.label)
    image = level.values.astype(np.float16)
    return Atlas(example.name, image, labels, level.grid, Affine.identity(ndim), np.empty(0))
