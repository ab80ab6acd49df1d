"""Whole objects from a volume that was outlined on some of its slices only.

Each object's sections are joined by shape-based interpolation.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.coverage import DrawnSlices
from ..core.examples import Example
from ..core.grid import bounds, pad_box
from ..core.results import Object, best_overlaps, union, without_overlap
from ..core.runtime import Array
from .distance import mask_to_level_set, reinitialise

_MAX_ADJACENT = 0.2
"""Of the outlined slices, the share that may lie next to another. In whole objects, all do."""


def with_slices_filled(examples: Sequence[Example], structures: bool) -> list[Example]:
    """Examples whose objects are whole, with the slices that were drawn in their ``coverage``."""
    axes = [_sparse_axis(example) for example in examples]
    drawn: list[Any] = [
        _outlined_slices(e, axis or 0) if axis is not None else []
        for e, axis in zip(examples, axes)
    ]
    gaps = np.concatenate([np.diff(indices) for indices in drawn])
    if not len(gaps):  # single slices are flat objects, for all that can be known
        return list(examples)
    filled = list(examples)
    for k, (example, axis) in enumerate(zip(examples, axes)):
        if axis is not None:
            slices = DrawnSlices(axis, np.asarray(drawn[k]), float(np.median(gaps)))
            objects = example.objects if structures else _linked(example.objects, slices)
            whole = [_interpolated(item, slices, example) for item in objects]
            filled[k] = replace(
                example,
                objects=tuple(item for item in without_overlap(whole) if item.mask.any()),
                coverage=replace(example.coverage, slices=slices),
            )
    return filled


def _slices_of(item: Object, axis: int) -> Array:
    others = tuple(a for a in range(3) if a != axis)
    return np.flatnonzero(item.mask.any(others)) + item.box[axis].start


def _outlined_slices(example: Example, axis: int) -> Array:
    return np.unique(np.concatenate([_slices_of(item, axis) for item in example.objects]))


def _sparse_axis(example: Example) -> int | None:
    """The axis along which outlined slices stand alone, though the objects are wider than one."""
    if example.image.ndim != 3 or not example.objects or example.objects[0].points is not None:
        return None
    spacing = example.image.spacing
    for axis in range(3):
        indices = _outlined_slices(example, axis)
        if (np.diff(indices) == 1).sum() <= _MAX_ADJACENT * len(indices):
            others = tuple(a for a in range(3) if a != axis)
            areas = [item.mask.sum(others).max() for item in example.objects]
            width = np.sqrt(np.median(areas) * spacing[list(others)].prod())
            if width > 2 * spacing[axis]:
                return axis
    return None


def _section(item: Object, axis: int, index: int, at: int) -> Object:
    """The part of an object in one slice, moved to the slice ``at``."""
    box = (*item.box[:axis], slice(at, at + 1), *item.box[axis + 1 :])
    mask = item.mask.take([index - item.box[axis].start], axis)
    return Object(item.label, box, mask).cropped()


def _linked(objects: Sequence[Object], slices: DrawnSlices) -> Sequence[Object]:
    """Instances that were numbered anew on each slice, joined by their overlap. Others stay."""
    axis, indices = slices.axis, slices.indices.tolist()
    owners = [[item for item in objects if index in _slices_of(item, axis)] for index in indices]
    flat = [[_section(o, axis, index, 0) for o in row] for index, row in zip(indices, owners)]
    links = [best_overlaps(before, after) for before, after in pairwise(flat)]
    same = [
        flat[n][old].label == flat[n + 1][new].label
        for n, own in enumerate(links)
        for new, old in own.items()
    ]
    if not same or np.mean(same) > 0.5:
        return objects
    chains: list[list[Object]] = []
    before: list[list[Object]] = []
    for index, row, own in zip(indices, owners, [{}, *links]):
        before = [before[own[k]] if k in own else [] for k in range(len(row))]
        for chain, item in zip(before, row):
            chains += [] if chain else [chain]
            chain.append(_section(item, axis, index, index))
    return [replace(union(chain), label=label) for label, chain in enumerate(chains, 1)]


def _interpolated(item: Object, slices: DrawnSlices, example: Example) -> Object:
    """Holes are interpolated apart from the outer outlines, or a narrowing ring would vanish."""
    axis, image = slices.axis, example.image
    box = pad_box(item.box, np.where(np.arange(3) == axis, slices.gap, 1), image.shape)
    sections = np.moveaxis(item.within(box), axis, 0)
    drawn = slices.indices - bounds(box)[0][axis]
    drawn = drawn[(drawn >= 0) & (drawn < len(sections))]
    solid = np.array([ndimage.binary_fill_holes(section) for section in sections])
    step = np.delete(image.spacing, axis)
    whole, holes = (_between(part, drawn, slices.gap, step) for part in (solid, solid & ~sections))
    return replace(item, box=box, mask=np.moveaxis(whole & ~holes, 0, axis)).cropped()


def _between(sections: Array, drawn: Array, gap: float, step: Array) -> Array:
    """Masks (slices, height, width), filled in between and beyond the slices ``drawn``.

    Beyond its last section, an object is taken to end in a round cap, half way to the next slice.
    """
    phi = {
        index: reinitialise(mask_to_level_set(np.pad(sections[index], 1)), step)[1:-1, 1:-1]
        for index in drawn.tolist()
        if sections[index].any()
    }
    out = sections.copy()
    for index in np.setdiff1d(np.arange(len(sections)), drawn).tolist():
        sides = [*drawn[drawn < index][-1:].tolist(), *drawn[drawn > index][:1].tolist()]
        sides = [side for side in sides if side in phi]
        if len(sides) == 2:
            share = (index - sides[0]) / (sides[1] - sides[0])
            out[index] = (1 - share) * phi[sides[0]] + share * phi[sides[1]] < 0
        elif sides:
            last, beyond = phi[sides[0]], abs(index - sides[0]) / ((gap + 1) / 2)
            out[index] = last < last.min() * beyond**2
    return out
