"""Fusion that compares patches: local weights, patch fusion, and joint fusion.

All arrays here are one block of a volume; a 2D image is a volume with one plane.
"""

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import softmax

from ...core.filters import blur
from ...core.runtime import Array, floats, kernel

_ROWS = 512


class Block:
    """A target and the warped atlases' images, with the patch of each that matches best.

    ``patch`` and ``search`` are radii along the three axes. The arrays extend that far beyond
    ``cells``, the flat indices of the places to decide.
    """

    def __init__(
        self, target: Array, images: Array, cells: Array, patch: Array, search: Array
    ) -> None:
        self.shape, self.cells = target.shape, cells
        self._target = _with_moments(target, patch)
        self._images = [_with_moments(image, patch) for image in images]
        self.window, self._sigma = _offsets(patch, target.shape), 0.6 * patch
        self.shift = np.zeros((len(images), len(cells)), np.int64)
        self.likeness = np.empty((len(images), len(cells)), np.float32)
        moves, strides = _offsets(search, target.shape), np.array(target.strides) // target.itemsize
        for image, shift, likeness in zip(self._images, self.shift, self.likeness):
            _match(self._target, image, cells, moves, patch, strides, shift, likeness)

    def local_weights(self) -> Array:
        """Inversely as the cube of each patch's squared difference from the target's."""
        weights = (1.02 - np.minimum(self.likeness, 1)) ** -3
        return weights / weights.sum(0)

    def memberships(self, coupling: float = 2.5) -> Array:
        """Which atlas each patch is from: Gaussian likelihood and Potts prior, by mean field."""
        differences = 1 - np.minimum(self.likeness, 1)
        evidence = -differences / (0.5 * differences.min(0) + np.float32(0.01))
        belief, spread = (
            softmax(evidence, 0),
            np.zeros((len(evidence), self._target.shape[1]), np.float32),
        )
        for _ in range(3):
            spread[:, self.cells] = belief
            around = blur(spread.reshape(-1, *self.shape), np.minimum(self._sigma, 1))
            belief = softmax(evidence + coupling * around.reshape(spread.shape)[:, self.cells], 0)
        return belief

    def joint_weights(self) -> Array:
        """Weights that allow for atlases making the same errors (Wang et al., 2013).

        ``w = M^-1 1 / 1' M^-1 1``, with ``M[i, j]`` the squared mean product of the absolute
        differences of atlas i's and atlas j's patches from the target's.
        """
        count = len(self._images)
        weights = np.empty(self.likeness.shape, np.float32)
        for first in range(0, len(self.cells), _ROWS):
            rows = slice(first, first + _ROWS)
            cells = self.cells[rows]
            errors = np.empty((len(cells), count, len(self.window)), np.float32)
            for k, image in enumerate(self._images):
                _errors(self._target, image, cells, self.shift[k, rows], self.window, k, errors)
            system = (errors @ errors.transpose(0, 2, 1) / len(self.window)) ** 2
            system += np.float32(0.02) * np.eye(count, dtype=np.float32)
            found = np.linalg.solve(system, np.ones((len(cells), count, 1), np.float32))[..., 0]
            found = np.maximum(found, 0) + np.float32(1e-9)
            weights[:, rows] = (found / found.sum(1, keepdims=True)).T
        return weights

    def tally(self, votes: Array, weights: Array, count: int) -> Array:
        """Each matched patch votes for all of its cells. Returns shares as (cells, count)."""
        slot = np.full(self._target.shape[1], len(self.cells), np.int32)
        slot[self.cells] = np.arange(len(self.cells))
        totals = np.zeros((len(self.cells) + 1, count), np.float32)
        for vote, weight, shift in zip(votes, floats(weights), self.shift):
            _tally(vote.ravel(), weight, self.cells, shift, self.window, slot, totals)
        return totals[:-1] / totals[:-1].sum(1, keepdims=True)


def _with_moments(image: Array, patch: Array) -> Array:
    """Three flat rows: the values, each patch's mean, and one over its standard deviation."""
    mean = uniform_filter(image, 2 * patch + 1)
    variance = uniform_filter(image * image, 2 * patch + 1) - mean * mean
    return floats([image, mean, 1 / np.sqrt(np.maximum(variance, 0) + 1e-4)]).reshape(3, -1)


def _offsets(radius: Array, shape: tuple[int, ...]) -> Array:
    """The flat offsets of the cells of a box, the nearest to its middle first."""
    steps = np.indices(2 * radius + 1).reshape(3, -1).T - radius
    steps = steps[np.argsort((steps**2).sum(1), kind="stable")]
    return steps @ [shape[1] * shape[2], shape[2], 1]


@kernel
def _match(
    target: Array,
    image: Array,
    cells: Array,
    moves: Array,
    patch: Array,
    strides: Array,
    shift: Array,
    likeness: Array,
) -> None:
    """For each cell, the move at which the image's patch correlates best with the target's."""
    margin = patch[0] * strides[0] + patch[1] * strides[1] + patch[2]
    first, size = cells[0] - margin, cells[-1] - cells[0] + 2 * margin + 1
    sums, spare = np.empty(size, np.float32), np.empty(size, np.float32)
    per_cell = np.float32(1 / ((2 * patch[0] + 1) * (2 * patch[1] + 1) * (2 * patch[2] + 1)))
    likeness[:] = -2
    for move in moves:
        ours, theirs, length = target[0, first:], image[0, first + move :], size
        for i in range(size):
            sums[i] = ours[i] * theirs[i]
        for axis in range(3):  # sum over the patch, which is then indexed by its first corner
            length -= 2 * patch[axis] * strides[axis]
            for i in range(length):
                spare[i] = sums[i]
            for k in range(1, 2 * patch[axis] + 1):
                part = sums[k * strides[axis] :]
                for i in range(length):
                    spare[i] += part[i]
            sums, spare = spare, sums
        for c in range(len(cells)):
            here, there = np.uint64(cells[c]), np.uint64(cells[c] + move)
            covariance = (
                sums[np.uint64(cells[c] - cells[0])] * per_cell - target[1, here] * image[1, there]
            )
            value = covariance * target[2, here] * image[2, there]
            if value > likeness[c] + 1e-3:
                likeness[c], shift[c] = value, move


@kernel
def _errors(
    target: Array,
    image: Array,
    cells: Array,
    shift: Array,
    window: Array,
    atlas: int,
    out: Array,
) -> None:
    for c in range(len(cells)):
        here, there = cells[c], cells[c] + shift[c]
        a, b = target[2, here], image[2, there]
        level = target[1, here] * a - image[1, there] * b
        for k in range(len(window)):
            ours, theirs = (
                target[0, np.uint64(here + window[k])],
                image[0, np.uint64(there + window[k])],
            )
            out[c, atlas, k] = abs(ours * a - theirs * b - level)


@kernel
def _tally(
    vote: Array,
    weight: Array,
    cells: Array,
    shift: Array,
    window: Array,
    slot: Array,
    totals: Array,
) -> None:
    for c in range(len(cells)):
        if weight[c] > 1e-3:
            for offset in window:
                here = cells[c] + offset
                totals[slot[np.uint64(here)], vote[np.uint64(here + shift[c])]] += weight[c]
