"""Training samples for the filter bank, drawn from outlined images."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from ..core.grid import bounds, box_between
from ..core.runtime import Array, floats
from ..shapes.alignment import rotation_matrices
from .annotations import AnnotatedImage, known_rim
from .filter_bank import Features
from .mlp import Samples
from .pyramid import Pyramid

_PIXELS_PER_SAMPLE, _MAX_VIEWS = 6, 16
"""An image with fewer pixels for each sample is also sampled in affinely augmented views."""
_SCALE_NOISE, _SHEAR_NOISE, _ROTATION_NOISE = 0.12, 0.04, 0.15
_GAIN_NOISE, _OFFSET_NOISE = 0.35, 0.04
"""Standard deviations of the augmentation. Scale and gain are logarithms, angles radians."""
_SHARES = (0.4, 0.2, 0.28, 0.15)
"""Of samples near boundaries, inside objects, in textured background, and anywhere."""


def region_samples(
    pyramid: Pyramid,
    features_of: Callable[[Pyramid], Features],
    annotated: AnnotatedImage,
    margins: Sequence[float],
    count: int,
    seed: int,
) -> Samples:
    """Pixels with the classes inside and core for each class.

    A small image is also seen turned and stretched a little, or it would be learned by heart.
    """
    random, ndim = np.random.default_rng(seed), len(pyramid.grid.shape)
    plain = features_of(pyramid)
    views = int(np.clip(_PIXELS_PER_SAMPLE * count / np.prod(plain.grid.shape), 1, _MAX_VIEWS))
    parts = [
        _region_rows(
            plain, np.eye(ndim), pyramid.middle, annotated, margins, count // views, random
        )
    ]
    for _ in range(views - 1):
        change = np.exp(random.normal(0, _SCALE_NOISE)) * (
            np.eye(ndim) + random.normal(0, _SHEAR_NOISE, (ndim, ndim))
        )
        matrix = (
            rotation_matrices(random.normal(0, _ROTATION_NOISE / (ndim - 1), (1, 2 * ndim - 3)))[0]
            @ change
        )
        seen = features_of(pyramid.warped(matrix))
        parts.append(
            _region_rows(seen, matrix, pyramid.middle, annotated, margins, count // views, random)
        )
    return Samples.join(parts)


def _region_rows(
    features: Features,
    matrix: Array,
    middle: Array,
    annotated: AnnotatedImage,
    margins: Sequence[float],
    count: int,
    random: np.random.Generator,
) -> Samples:
    """Draw pixels from one view: mostly near boundaries, and where the background is textured."""
    grid, annotations, coverage = features.grid, annotated.annotations, annotated.coverage
    classes = np.zeros((len(margins), 3, *grid.shape), bool)
    near, (held_out, known) = np.zeros(grid.shape, np.float32), np.zeros((2, *grid.shape), bool)
    if (strokes := coverage.background) is not None:
        positions = (np.argwhere(strokes.mask) + bounds(strokes.box)[0]) * annotated.image.spacing
        marked = np.round(grid.indices((positions - middle) @ np.linalg.inv(matrix).T + middle))
        known[tuple(np.clip(marked.astype(int), 0, np.array(grid.shape) - 1).T)] = True
        near += known / known.sum()
    for annotation in annotations:
        shape, margin = annotation.shape, margins[annotation.class_index]
        ends = grid.indices((shape.boundary - middle) @ np.linalg.inv(matrix).T + middle)
        reach = 3 * margin / grid.step + 1
        box = box_between(ends.min(0) - reach, ends.max(0) + reach + 1, grid.shape)
        phi = shape.at((grid.part(box).positions() - middle) @ matrix.T + middle)
        inside, core, edge = classes[annotation.class_index]
        inside[box] |= phi < 0
        core[box] |= phi < -margin
        edge[box] |= (phi < 0) & (phi >= -margin)
        close = np.abs(phi) < 1.5 * margin + grid.step[0]
        near[box] += close / max(close.sum(), 20)  # small objects count as much as large ones
        known[box] |= phi < known_rim(margin)
        held_out[box] |= annotation.held_out & (phi < 3 * margin)
    if annotations and all(annotation.held_out for annotation in annotations):
        held_out[...] = True
    classes[:, 1] &= ~classes[:, 2]

    inside = classes[:, 0].any(0)
    textured = features.hessian_magnitude() * ((near == 0) & ~inside)
    contacts = ndimage.minimum_filter(inside, 2 * int(min(margins) / grid.step[0] + 1) + 1)
    contacts &= classes[:, 2].any(0)
    chance = np.zeros(grid.shape)
    weights: tuple[Array, ...] = near, inside, textured, np.ones_like(near)
    for share, weight in zip(_SHARES, weights):
        chance += share * weight / max(weight.sum(), 1e-9)
    chance *= 1 + 2 * contacts
    if not np.array_equal(matrix, np.eye(len(matrix))):
        chance *= grid.contains(
            (grid.positions() - np.float32(middle)) @ np.float32(matrix.T) + middle
        )
    drawn = random.choice(chance.size, count, p=chance.ravel() / chance.sum())
    pixels = np.unravel_index(np.sort(drawn), grid.shape)
    gain = np.exp(random.normal(0, _GAIN_NOISE, count)).astype(np.float32)
    offset = random.normal(0, _OFFSET_NOISE, count).astype(np.float32)
    truth = classes[:, :2].reshape(-1, chance.size)[:, np.sort(drawn)].T
    usual = coverage.of_classes(len(margins)).repeat(2)
    completeness = floats(np.maximum(usual, known[pixels][:, None] * (usual > 0)))
    described = features.at(np.transpose(pixels), gain, offset)
    return Samples(described, truth, held_out[pixels], completeness)
