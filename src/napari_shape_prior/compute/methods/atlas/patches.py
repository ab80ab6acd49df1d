"""Fusion that compares patches: local weights, patch fusion, and joint fusion.

All arrays here are one block of a volume; a 2D image is a volume with one plane.
"""

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import softmax

from ...core.filters import blur
from ...core.runtime import Array, floats, kernel

_BATCH = 512
"""Pixels whose joint weights are solved together."""
_MIN_DIFFERENCE, _WEIGHT_EXPONENT = 0.02, -3
"""A weight is a power of one less the correlation, plus a floor that keeps it finite."""
_MIN_VARIANCE = 1e-4
"""Of intensities from 0 to 1. A flatter patch is noise, and correlates with nothing."""
_MIN_IMPROVEMENT = 1e-3
"""In correlation: a further patch must be so much better than a nearer one."""
_MIN_WEIGHT = 1e-3
"""A lighter patch does not vote, which saves time."""
_RIDGE = np.float32(0.02)
"""Added to the diagonal in joint fusion, so that identical atlases share their weight."""
_BANDWIDTH, _MIN_BANDWIDTH = 0.5, np.float32(0.01)
"""Patch fusion's noise level: this share of the best atlas's difference, plus a floor."""
_COUPLING, _COUPLING_SIGMA, _MEAN_FIELD_ROUNDS = 2.5, 0.6, 3
"""The weight of the Potts prior, its reach in patch radii up to one pixel, and its iterations."""


def similarity_weights(correlations: Array) -> Array:
    """Inversely as the cube of the squared difference between normalised images; not normalised."""
    return (1 + _MIN_DIFFERENCE - correlations) ** _WEIGHT_EXPONENT


class Block:
    """A target and the warped atlases' images, with the patch of each that matches best.

    ``patch`` and ``search`` are radii along the three axes. The arrays extend that far beyond
    ``pixels``, the flat indices of the places to decide.
    """

    def __init__(
        self, target: Array, images: Array, pixels: Array, patch: Array, search: Array
    ) -> None:
        self.shape, self.pixels = target.shape, pixels
        self._target = _with_moments(target, patch)
        self._images = [_with_moments(image, patch) for image in images]
        self.window = _offsets(patch, target.shape)
        self._sigma = _COUPLING_SIGMA * patch
        self.shift = np.zeros((len(images), len(pixels)), np.int64)
        self.correlation = np.empty((len(images), len(pixels)), np.float32)
        moves = _offsets(search, target.shape)
        strides = np.array(target.strides) // target.itemsize
        for image, shift, correlation in zip(self._images, self.shift, self.correlation):
            _match(self._target, image, pixels, moves, patch, strides, shift, correlation)

    def local_weights(self) -> Array:
        """Weights (atlases, pixels), each from that atlas's patch alone (Artaechevarria, 2009)."""
        weights = similarity_weights(np.minimum(self.correlation, 1))
        return weights / weights.sum(0)

    def potts_weights(self) -> Array:
        """Which atlas each patch is from: Gaussian likelihood and Potts prior, by mean field."""
        differences = 1 - np.minimum(self.correlation, 1)
        evidence = -differences / (_BANDWIDTH * differences.min(0) + _MIN_BANDWIDTH)
        marginals = softmax(evidence, 0)
        dense = np.zeros((len(evidence), self._target.shape[1]), np.float32)
        for _ in range(_MEAN_FIELD_ROUNDS):
            dense[:, self.pixels] = marginals
            around = blur(dense.reshape(-1, *self.shape), np.minimum(self._sigma, 1))
            marginals = softmax(
                evidence + _COUPLING * around.reshape(dense.shape)[:, self.pixels], 0
            )
        return marginals

    def joint_weights(self) -> Array:
        """Weights that allow for atlases making the same errors (Wang et al., 2013).

        ``w = M^-1 1 / 1' M^-1 1``, with ``M[i, j]`` the squared mean product of the absolute
        differences of atlas i's and atlas j's patches from the target's.
        """
        count = len(self._images)
        weights = np.empty(self.correlation.shape, np.float32)
        for first in range(0, len(self.pixels), _BATCH):
            rows = slice(first, first + _BATCH)
            pixels = self.pixels[rows]
            errors = np.empty((len(pixels), count, len(self.window)), np.float32)
            for k, image in enumerate(self._images):
                _errors(self._target, image, pixels, self.shift[k, rows], self.window, k, errors)
            system = (errors @ errors.transpose(0, 2, 1) / len(self.window)) ** 2
            system += _RIDGE * np.eye(count, dtype=np.float32)
            found = np.linalg.solve(system, np.ones((len(pixels), count, 1), np.float32))[..., 0]
            found = np.maximum(found, 0) + np.float32(1e-9)
            weights[:, rows] = (found / found.sum(1, keepdims=True)).T
        return weights

    def vote(self, votes: Array, weights: Array, count: int) -> Array:
        """Each matched patch votes for all its pixels. Returns (pixels, count) probabilities."""
        slot = np.full(self._target.shape[1], len(self.pixels), np.int32)
        slot[self.pixels] = np.arange(len(self.pixels))
        totals = np.zeros((len(self.pixels) + 1, count), np.float32)
        for vote, weight, shift in zip(votes, floats(weights), self.shift):
            _add_votes(vote.ravel(), weight, self.pixels, shift, self.window, slot, totals)
        return totals[:-1] / totals[:-1].sum(1, keepdims=True)


def _with_moments(image: Array, patch: Array) -> Array:
    """Three flat rows: the values, each patch's mean, and one over its standard deviation."""
    mean = uniform_filter(image, 2 * patch + 1)
    variance = uniform_filter(image * image, 2 * patch + 1) - mean * mean
    return floats([image, mean, 1 / np.sqrt(np.maximum(variance, 0) + _MIN_VARIANCE)]).reshape(
        3, -1
    )


def _offsets(radius: Array, shape: tuple[int, ...]) -> Array:
    """The flat offsets of the pixels of a box, the nearest to its middle first."""
    steps = np.indices(2 * radius + 1).reshape(3, -1).T - radius
    steps = steps[np.argsort((steps**2).sum(1), kind="stable")]
    return steps @ [shape[1] * shape[2], shape[2], 1]


@kernel
def _match(
    target: Array,
    image: Array,
    pixels: Array,
    moves: Array,
    patch: Array,
    strides: Array,
    shift: Array,
    correlation: Array,
) -> None:
    """For each pixel, the move at which the image's patch correlates best with the target's."""
    margin = patch[0] * strides[0] + patch[1] * strides[1] + patch[2]
    first, size = pixels[0] - margin, pixels[-1] - pixels[0] + 2 * margin + 1
    sums, spare = np.empty(size, np.float32), np.empty(size, np.float32)
    per_pixel = np.float32(1 / ((2 * patch[0] + 1) * (2 * patch[1] + 1) * (2 * patch[2] + 1)))
    correlation[:] = -2
    for move in moves:
        fixed, moving = target[0, first:], image[0, first + move :]
        length = size
        for i in range(size):
            sums[i] = fixed[i] * moving[i]
        for axis in range(3):  # sum over the patch, which is then indexed by its first corner
            length -= 2 * patch[axis] * strides[axis]
            for i in range(length):
                spare[i] = sums[i]
            for k in range(1, 2 * patch[axis] + 1):
                part = sums[k * strides[axis] :]
                for i in range(length):
                    spare[i] += part[i]
            sums, spare = spare, sums
        for c in range(len(pixels)):
            here, there = np.uint64(pixels[c]), np.uint64(pixels[c] + move)
            covariance = (
                sums[np.uint64(pixels[c] - pixels[0])] * per_pixel
                - target[1, here] * image[1, there]
            )
            value = covariance * target[2, here] * image[2, there]
            if value > correlation[c] + _MIN_IMPROVEMENT:
                correlation[c], shift[c] = value, move


@kernel
def _errors(
    target: Array,
    image: Array,
    pixels: Array,
    shift: Array,
    window: Array,
    atlas: int,
    out: Array,
) -> None:
    """Fill ``out[:, atlas]`` (pixels, window) with the differences of the normalised patches."""
    for c in range(len(pixels)):
        here, there = pixels[c], pixels[c] + shift[c]
        a, b = target[2, here], image[2, there]
        bias = target[1, here] * a - image[1, there] * b
        for k in range(len(window)):
            fixed = target[0, np.uint64(here + window[k])]
            moving = image[0, np.uint64(there + window[k])]
            out[c, atlas, k] = abs(fixed * a - moving * b - bias)


@kernel
def _add_votes(
    vote: Array,
    weight: Array,
    pixels: Array,
    shift: Array,
    window: Array,
    slot: Array,
    totals: Array,
) -> None:
    """Add each matched patch's weight to ``totals``, at the rows ``slot`` of its pixels."""
    for c in range(len(pixels)):
        if weight[c] > _MIN_WEIGHT:
            for offset in window:
                here = pixels[c] + offset
                totals[slot[np.uint64(here)], vote[np.uint64(here + shift[c])]] += weight[c]
