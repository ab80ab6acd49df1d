"""Fuse label images on one grid, block by block, and only where they disagree."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from ...core.grid import Box, bounds, intersection
from ...core.interpolation import as_triples
from ...core.options import FusionOptions
from ...core.progress import Progress, Solver
from ...core.runtime import Array, floats, in_threads
from ...registration.texture import correlation
from .patches import Block, similarity_weights
from .posteriors import LabelPosteriors
from .staple import Staple

_BLOCK = {2: 256, 3: 32}
"""The side of a block, in pixels. Its patches then stay in the cache."""
_BLOCKS_PER_REPORT = 8
_CORRELATION_SAMPLES = 200_000
_LABEL_MARGIN = 3
"""In pixels: how far beyond its votes a label may win, as far as the default search goes."""
NEEDS_IMAGES = ("global", "weighted", "patch", "joint")


@dataclass(frozen=True, eq=False)
class Fused:
    """``confusion`` is STAPLE's estimate of each rater: (raters, true label, voted label)."""

    posteriors: LabelPosteriors
    confusion: Array | None


def fuse(
    votes: Sequence[Array],
    count: int,
    options: FusionOptions,
    spacing: Array,
    target: Array | None = None,
    images: Sequence[Array] = (),
) -> Solver[Fused]:
    """Fuse ``votes``, which are indices below ``count``. Images run from about 0 to 1."""
    shape = votes[0].shape
    method = options.fusion
    staple = Staple(votes, count) if method == "staple" else None
    weights = np.ones(len(votes))
    if method == "global" and target is not None:
        subsample = slice(None, None, target.size // _CORRELATION_SAMPLES | 1)
        correlations = [
            correlation(target.ravel()[subsample], floats(image.ravel()[subsample]))
            for image in images
        ]
        weights = similarity_weights(np.array(correlations))
    search_radius = 0 if method == "weighted" else options.search_radius
    patch, search = (  # in pixels along each axis; a half is rounded up
        as_triples(np.round(radius * spacing.min() / spacing + 0.01)).astype(int)
        for radius in (options.patch_radius, search_radius)
    )

    def probabilities(box: Box, disagreement: Array) -> Array:
        if method in ("weighted", "patch", "joint") and target is not None:
            return _by_patches(
                method, box, disagreement, votes, count, target, images, patch, search
            )
        cast = np.array([vote[box][disagreement] for vote in votes])
        if staple:
            return staple.truth(cast)
        totals = np.zeros((cast.shape[1], count), np.float32)
        for vote, weight in zip(cast, weights / weights.sum()):
            totals[np.arange(len(vote)), vote] += weight
        return totals

    parts = {
        k: (box, (votes[0][box] == k).astype(np.float16)) for k, box in _boxes(votes, count).items()
    }
    disagreement = np.zeros(shape, bool)
    for vote in votes[1:]:
        disagreement |= vote != votes[0]

    def decide(box: Box) -> None:
        pixels = disagreement[box]
        found = probabilities(box, pixels)
        for k, (home, values) in parts.items():
            there, here = intersection(home, box)
            if values[there].size:
                dense = np.zeros(pixels.shape, np.float16)
                dense[pixels] = found[:, k]
                np.copyto(values[there], dense[here], where=pixels[here])

    blocks = _blocks(disagreement)
    for first in range(0, len(blocks), _BLOCKS_PER_REPORT):
        yield Progress("Fusing labels", first / len(blocks))
        in_threads(decide, blocks[first : first + _BLOCKS_PER_REPORT])
    return Fused(LabelPosteriors(shape, parts), staple.confusion if staple else None)


def _boxes(votes: Sequence[Array], count: int) -> dict[int, Box]:
    """For each label, the box in which anyone votes for it, with a margin."""
    found = [ndimage.find_objects(vote, count - 1) for vote in votes] if count > 1 else []
    boxes = {}
    for k, own in enumerate(zip(*found), 1):
        if spans := [bounds(box) for box in own if box]:
            low, high = np.min(spans, 0)[0] - _LABEL_MARGIN, np.max(spans, 0)[1] + _LABEL_MARGIN
            boxes[k] = tuple(
                map(slice, np.maximum(low, 0).tolist(), np.minimum(high, votes[0].shape).tolist())
            )
    return boxes


def _tight(mask: Array, box: Box) -> Box | None:
    found = ndimage.find_objects(mask[box].view(np.uint8))
    return (
        tuple(slice(s.start + t.start, s.start + t.stop) for s, t in zip(box, found[0]))
        if found
        else None
    )


def _blocks(disagreement: Array) -> list[Box]:
    """Boxes of about equal size that hold all pixels on which the votes disagree."""
    whole = _tight(disagreement, tuple(slice(0, n) for n in disagreement.shape))
    if whole is None:
        return []
    cuts = [
        np.linspace(s.start, s.stop, -((s.start - s.stop) // _BLOCK[disagreement.ndim]) + 1).astype(
            int
        )
        for s in whole
    ]
    boxes = (
        _tight(disagreement, box) for box in product(*(list(map(slice, c, c[1:])) for c in cuts))
    )
    return [box for box in boxes if box]


def _by_patches(
    method: str,
    box: Box,
    disagreement: Array,
    votes: Sequence[Array],
    count: int,
    target: Array,
    images: Sequence[Array],
    patch: Array,
    search: Array,
) -> Array:
    """The probabilities (pixels, count) of the labels where ``disagreement`` is set in a box."""
    halo = (patch + search)[-target.ndim :]
    index = np.ix_(
        *(
            np.clip(np.arange(s.start - h, s.stop + h), 0, n - 1)
            for s, h, n in zip(box, halo, target.shape)
        )
    )
    flat = np.ravel_multi_index(index, target.shape).reshape(
        -1, *(len(i.ravel()) for i in index[-2:])
    )
    pixels = np.flatnonzero(np.pad(disagreement, np.c_[halo, halo]))
    moving = np.array([image.take(flat) for image in images], np.float32)
    block = Block(floats(target.take(flat)), moving, pixels, patch, search)
    weigh = {
        "weighted": block.local_weights,
        "patch": block.potts_weights,
        "joint": block.joint_weights,
    }
    return block.vote(np.array([vote.take(flat) for vote in votes]), weigh[method](), count)
