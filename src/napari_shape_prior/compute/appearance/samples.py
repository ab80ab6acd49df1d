"""Training samples for the two parts of appearance, drawn from outlined images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core.grid import box_between
from ..core.interpolation import unit_vectors
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.alignment import rotation_matrices
from ..shapes.distance import SignedDistance
from .boundary import Probes, describe, sampling_step
from .filter_bank import Features
from .pyramid import Pyramid


@dataclass(frozen=True, eq=False)
class Specimen:
    """An outlined object of a ``family``, with the matrix of its pose."""

    item: Object
    shape: SignedDistance
    family: int
    linear: Array
    held_out: bool


@dataclass(frozen=True, eq=False)
class Lesson:
    """Rows of features and classes, and which of them belong to held-out objects."""

    features: Array
    classes: Array
    held_out: Array

    @staticmethod
    def join(parts: Sequence["Lesson"]) -> "Lesson":
        return Lesson(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))


def region_lesson(
    pyramid: Pyramid,
    look: Callable[[Pyramid], Features],
    specimens: Sequence[Specimen],
    rims: Sequence[float],
    count: int,
    seed: int,
) -> Lesson:
    """Cells with the classes inside and core for each family.

    A small scene is also seen turned and stretched a little, or it would be learned by heart.
    """
    random, ndim = np.random.default_rng(seed), len(pyramid.grid.shape)
    plain = look(pyramid)
    views = int(np.clip(6 * count / np.prod(plain.grid.shape), 1, 16))
    parts = [
        _region_rows(plain, np.eye(ndim), pyramid.middle, specimens, rims, count // views, random)
    ]
    for _ in range(views - 1):
        change = np.exp(random.normal(0, 0.12)) * (
            np.eye(ndim) + random.normal(0, 0.04, (ndim, ndim))
        )
        matrix = (
            rotation_matrices(random.normal(0, 0.15 / (ndim - 1), (1, 2 * ndim - 3)))[0] @ change
        )
        seen = look(pyramid.warped(matrix))
        parts.append(
            _region_rows(seen, matrix, pyramid.middle, specimens, rims, count // views, random)
        )
    return Lesson.join(parts)


def _region_rows(
    features: Features,
    matrix: Array,
    middle: Array,
    specimens: Sequence[Specimen],
    rims: Sequence[float],
    count: int,
    random: np.random.Generator,
) -> Lesson:
    """Draw cells from one view: mostly near boundaries, and where the background is busy."""
    grid = features.grid
    classes = np.zeros((len(rims), 3, *grid.shape), bool)
    near, held_out = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, bool)
    for specimen in specimens:
        shape, rim = specimen.shape, rims[specimen.family]
        ends = grid.indices((shape.boundary - middle) @ np.linalg.inv(matrix).T + middle)
        margin = 3 * rim / grid.step + 1
        box = box_between(ends.min(0) - margin, ends.max(0) + margin + 1, grid.shape)
        phi = shape.at((grid.part(box).positions() - middle) @ matrix.T + middle)
        inside, core, edge = classes[specimen.family]
        inside[box] |= phi < 0
        core[box] |= phi < -rim
        edge[box] |= (phi < 0) & (phi >= -rim)
        close = np.abs(phi) < 1.5 * rim + grid.step[0]
        near[box] += close / max(close.sum(), 20)  # small objects count as much as large ones
        held_out[box] |= specimen.held_out & (phi < 3 * rim)
    if specimens and all(specimen.held_out for specimen in specimens):
        held_out[...] = True
    classes[:, 1] &= ~classes[:, 2]

    inside = classes[:, 0].any(0)
    busy = features.busyness() * ((near == 0) & ~inside)
    contacts = ndimage.minimum_filter(inside, 2 * int(min(rims) / grid.step[0] + 1) + 1)
    contacts &= classes[:, 2].any(0)
    chance = np.zeros(grid.shape)
    for share, weight in ((0.4, near), (0.2, inside), (0.28, busy), (0.15, np.ones_like(near))):
        chance += share * weight / max(weight.sum(), 1e-9)
    chance *= 1 + 2 * contacts
    if not np.array_equal(matrix, np.eye(len(matrix))):
        chance *= grid.contains(
            (grid.positions() - np.float32(middle)) @ np.float32(matrix.T) + middle
        )
    drawn = random.choice(chance.size, count, p=chance.ravel() / chance.sum())
    cells = np.unravel_index(np.sort(drawn), grid.shape)
    gain = np.exp(random.normal(0, 0.35, count)).astype(np.float32)
    lift = random.normal(0, 0.04, count).astype(np.float32)
    truth = classes[:, :2].reshape(-1, chance.size)[:, np.sort(drawn)].T
    return Lesson(features.at(np.transpose(cells), gain, lift), truth, held_out[cells])


def boundary_lesson(
    pyramid: Pyramid, spacing: Array, specimens: Sequence[Specimen], each: int, seed: int
) -> Lesson:
    """Points across each object's boundary, seen as from a contour that is not quite right."""
    random = np.random.default_rng(seed)
    parts, classes, held_out = [], [], []
    for specimen in specimens:
        shape = specimen.shape
        seen = pyramid.grid.contains(shape.boundary - spacing) & pyramid.grid.contains(
            shape.boundary + spacing
        )
        rim = random.choice(shape.boundary[seen] if seen.any() else shape.boundary, each)
        smooth = np.mean([shape.normals(rim + random.normal(0, 1, rim.shape)) for _ in range(3)], 0)
        normals = unit_vectors(unit_vectors(smooth) + random.normal(0, 0.15, rim.shape))
        sampling = sampling_step(shape.inradius * np.exp(random.normal(0, 0.12, each)))
        wide = random.random(each) < 0.4
        offset = random.normal(0, 1, each) * np.where(
            wide, 2 * sampling + 0.2 * shape.inradius, 2 * sampling
        )
        positions = rim + np.maximum(offset, -shape.inradius)[:, None] * normals
        pixels = np.round(positions / spacing)
        inverse = np.linalg.inv(specimen.linear)
        place = np.c_[(rim - shape.centre) @ inverse.T, unit_vectors(normals @ inverse.T)]
        place += random.normal(0, 0.08, place.shape)
        stretch = np.exp(random.normal(0, 0.08, each))
        parts.append(Probes(pixels * spacing, normals, sampling * stretch, place))
        index = pixels.astype(int) - [span.start for span in specimen.item.box]
        within = ((index >= 0) & (index < specimen.item.mask.shape)).all(1)
        classes.append(within & specimen.item.mask[tuple((index * within[:, None]).T)])
        held_out.append(np.full(each, specimen.held_out))
    probes = Probes.join(parts)
    mirror = random.random(len(probes.sampling)) < 0.5
    features = describe(pyramid, probes, mirror)
    return Lesson(features, np.concatenate(classes)[:, None], np.concatenate(held_out))
