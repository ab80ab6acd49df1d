"""The boundary classifier: seen along a contour's normal, is a point inside that object?

A classifier of regions cannot tell whose pixel it sees, and works at a reduced resolution. This
one reads the image at full resolution, and knows which way is out, how large the object is, and
which part of the shape is near.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.interpolation import as_triples, interpolate_batch, split_positions, unit_vectors
from ..core.runtime import Array, floats, in_threads, kernel
from .annotations import AnnotatedImage
from .mlp import CHUNK, MLP, Samples
from .prediction import MAX_LOGIT
from .pyramid import DEPTH, Pyramid

RECIPE = "boundary-profile-1"
"""Names all that gives saved weights their meaning: the normalisation, stencil and step."""

_LINES = {0: (0, 1, 2, 3, 5, 8, 12, 18, 27), 2: (0, 1.5, 3, 6), 5: (0, 2, 5, 9), 12: (0, 4, 10)}
"""The stencil, in sampling steps: for each distance to the side, those along the normal."""
_STEPS_PER_INRADIUS = 32
"""The stencil of a large object then reaches nearly to its middle."""

# How training disturbs a true outline, to look like a contour that is not yet right.
_NORMAL_NOISE = 0.15
_SIZE_NOISE = 0.14
_PLACE_NOISE = 0.08
_OFFSET_STEPS = 2
_WIDE_SHARE, _WIDE_OFFSET = 0.4, 0.2
"""This share of the samples lies further off, by this fraction of the inradius."""


def sampling_step(inradius: Array | float) -> Array:
    """The unit of the stencil for objects of given inradii: one of the model's pixels, or more."""
    return np.maximum(inradius / _STEPS_PER_INRADIUS, 1.0)


@dataclass(frozen=True, eq=False)
class Probes:
    """Positions (n, ndim) near a boundary, with outward normals (n, ndim) and sampling steps (n,).

    ``place`` (n, 2 * ndim) is the shape's nearest point and its normal, in the canonical frame.
    """

    positions: Array
    normals: Array
    sampling: Array
    place: Array

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Array) -> Probes:
        return Probes(
            self.positions[rows], self.normals[rows], self.sampling[rows], self.place[rows]
        )

    @staticmethod
    def join(parts: list[Probes]) -> Probes:
        return Probes(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))


@cache
def _taps(ndim: int) -> Array:
    """Rows of: along the normal, along each tangent, and the blur as a pyramid level."""
    rows = []
    for aside, alongs in _LINES.items():
        if ndim == 3 and aside == 12:
            continue
        sides = {(aside, 0), (-aside, 0)} | ({(0, aside), (0, -aside)} if ndim == 3 else set())
        for along in sorted({sign * distance for distance in alongs for sign in (-1, 1)}):
            blur = np.log2(max(np.hypot(along, 0.7 * aside) / 2.2, 1))
            rows += [(along, *side, blur) for side in sorted(sides)]
    return np.array(rows, np.float32)


def describe(pyramid: Pyramid, probes: Probes, mirror: Array | None = None) -> Array:
    """Features (n, f): the patch around each probe, in its own frame and contrast."""
    ndim = probes.positions.shape[1]
    normals = as_triples(probes.normals)
    frames = np.zeros((len(normals), 3, 3), np.float32)
    frames[:, 0] = normals
    if ndim == 2:
        frames[:, 1, 1], frames[:, 1, 2] = normals[:, 2], -normals[:, 1]
    else:
        frames[:, 1] = unit_vectors(np.cross(normals, floats([0.8, 0.48, 0.36])))
        frames[:, 2] = np.cross(normals, frames[:, 1])
    if mirror is not None:
        frames[mirror, 1] *= -1
    out = patches(pyramid, probes.positions, frames, probes.sampling, _taps(ndim), 3 * ndim)
    out[:, -3 * ndim : -2 * ndim], out[:, -2 * ndim :] = probes.normals, probes.place
    return out


def patches(
    pyramid: Pyramid, positions: Array, frames: Array, sampling: Array, taps: Array, spare: int = 0
) -> Array:
    """Per channel: the image at ``taps`` along the rows of ``frames``, its mean and its contrast.

    ``spare`` more columns are left for the caller to fill.
    """
    channels, indices = len(pyramid.levels[0]), as_triples(pyramid.grid.indices(positions))
    out = np.empty((len(indices), channels * (len(taps) + 2) + spare), np.float32)
    stack, layout = pyramid.packed
    sampling, columns = floats(sampling / pyramid.grid.step[0]), np.ascontiguousarray(taps.T)
    _patches(
        stack.ravel(),
        np.array(stack.shape[1:]),
        layout,
        columns,
        indices,
        frames,
        sampling,
        channels,
        out,
    )
    return out


@dataclass(frozen=True, eq=False)
class BoundaryClassifier:
    """The perceptron of one class of objects, applied to one image."""

    mlp: MLP
    pyramid: Pyramid

    def logits(self, probes: Probes) -> Array:
        """For each probe, the logit that it lies inside the object."""
        parts = [probes[k : k + CHUNK] for k in range(0, len(probes), CHUNK)]
        found = in_threads(lambda part: self.mlp(describe(self.pyramid, part))[:, 0], parts)
        return np.clip(np.concatenate([np.empty(0, np.float32), *found]), -MAX_LOGIT, MAX_LOGIT)


def boundary_samples(pyramid: Pyramid, annotated: AnnotatedImage, each: int, seed: int) -> Samples:
    """About ``each`` pixels across each object's boundary, seen as from an inexact contour.

    If only some slices were outlined, the pixels lie in those.
    """
    random, spacing = np.random.default_rng(seed), annotated.image.spacing
    annotations, slices = annotated.annotations, annotated.coverage.slices
    each = round(each * slices.gap) if slices else each
    parts, classes = [], []
    for annotation in annotations:
        shape, item = annotation.shape, annotation.item
        grid, boundary = pyramid.grid, shape.boundary
        seen = grid.contains(boundary - spacing) & grid.contains(boundary + spacing)
        points = random.choice(boundary[seen] if seen.any() else boundary, each)
        nearby = [shape.normals(points + random.normal(0, 1, points.shape)) for _ in range(3)]
        smooth = unit_vectors(np.mean(nearby, 0))
        normals = unit_vectors(smooth + random.normal(0, _NORMAL_NOISE, points.shape))
        sampling = sampling_step(shape.inradius) * np.exp(random.normal(0, _SIZE_NOISE, each))
        wide = random.random(each) < _WIDE_SHARE
        offset = random.normal(0, _OFFSET_STEPS * sampling + wide * _WIDE_OFFSET * shape.inradius)
        pixels = np.round(
            (points + np.maximum(offset, -shape.inradius)[:, None] * normals) / spacing
        )
        inverse = np.linalg.inv(annotation.linear)
        place = np.c_[(points - shape.centre) @ inverse.T, unit_vectors(normals @ inverse.T)]
        place += random.normal(0, _PLACE_NOISE, place.shape)
        parts.append(Probes(pixels * spacing, normals, sampling, place))
        index = pixels.astype(int) - [span.start for span in item.box]
        within = ((index >= 0) & (index < item.mask.shape)).all(1)
        classes.append(within & item.mask[tuple((index * within[:, None]).T)])
    probes = Probes.join(parts)
    rows = slices.holds(np.round(probes.positions / spacing)) if slices else slice(None)
    probes = probes[rows]
    return Samples(
        describe(pyramid, probes, mirror=random.random(len(probes)) < 0.5),
        np.concatenate(classes)[rows, None],
        np.repeat([annotation.held_out for annotation in annotations], each)[rows],
    )


@kernel
def _patches(
    flat: Array,
    size: Array,
    layout: Array,
    taps: Array,
    indices: Array,
    frames: Array,
    sampling: Array,
    channels: int,
    out: Array,
) -> None:
    count, seen = taps.shape[1], np.float32(-1)
    at, corner = np.empty((3, count), np.float32), np.empty(count, np.int64)
    level_of = np.empty((7, count), np.float32)  # for each tap: its level's start, extent and scale
    for i in range(len(indices)):
        if sampling[i] != seen:
            seen, coarseness = sampling[i], np.log2(sampling[i]) + 0.5
            for k in range(count):
                level = min(max(int(coarseness + taps[3, k]), 0), DEPTH)
                level_of[6, k] = 1 / (1 << max(level - 1, 0))
                for j in range(6):
                    level_of[j, k] = layout[level, j // 3, j % 3]
        for axis in range(0 if size[0] > 1 else 1, 3):
            middle = indices[i, axis]
            a, b, c = (
                seen * frames[i, 0, axis],
                seen * frames[i, 1, axis],
                seen * frames[i, 2, axis],
            )
            for k in range(count):
                place = (middle + a * taps[0, k] + b * taps[1, k] + c * taps[2, k]) * level_of[6, k]
                at[axis, k] = level_of[axis, k] + min(
                    max(place, np.float32(0)), level_of[3 + axis, k]
                )
        split_positions(at, count, size, corner)
        for channel in range(channels):
            patch = out[i, channel * (count + 2) :]
            interpolate_batch(
                flat, channel * size[0] * size[1] * size[2], at, count, size, corner, patch
            )
            total = squares = np.float32(0)
            for k in range(count):
                total += patch[k]
                squares += patch[k] * patch[k]
            mean = total / np.float32(count)
            contrast = np.float32(np.sqrt(max(squares / count - mean * mean, 0.0)) + 0.02)
            for k in range(count):
                patch[k] = (patch[k] - mean) / contrast
            patch[count], patch[count + 1] = mean, np.log(contrast)
