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
from .beliefs import LabelPosteriors
from .patches import Block
from .staple import Staple

_BLOCK = {2: 256, 3: 32}
NEEDS_IMAGES = ("global", "weighted", "patch", "joint")


@dataclass(frozen=True, eq=False)
class Fused:
    """``confusion`` is STAPLE's estimate of each rater: (raters, true label, voted label)."""

    beliefs: LabelPosteriors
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
    shape, method = votes[0].shape, options.fusion
    staple = Staple(votes, count) if method == "staple" else None
    weights = np.ones(len(votes))
    if method == "global" and target is not None:
        few = slice(None, None, target.size // 200_000 | 1)
        likeness = [
            correlation(target.ravel()[few], floats(image.ravel()[few])) for image in images
        ]
        weights = (1.02 - np.array(likeness)) ** -3.0
    patch, search = (
        as_triples(np.round(radius * spacing.min() / spacing + 0.01)).astype(int)
        for radius in (options.patch_radius, options.search_radius * (method != "weighted"))
    )

    def shares(box: Box, disputed: Array) -> Array:
        if method in ("weighted", "patch", "joint") and target is not None:
            return _by_patches(method, box, disputed, votes, count, target, images, patch, search)
        cast = np.array([vote[box][disputed] for vote in votes])
        if staple:
            return staple.truth(cast)
        totals = np.zeros((cast.shape[1], count), np.float32)
        for vote, weight in zip(cast, weights / weights.sum()):
            totals[np.arange(len(vote)), vote] += weight
        return totals

    parts = {
        k: (box, (votes[0][box] == k).astype(np.float16)) for k, box in _boxes(votes, count).items()
    }
    disputed = np.zeros(shape, bool)
    for vote in votes[1:]:
        disputed |= vote != votes[0]

    def decide(box: Box) -> None:
        cells = disputed[box]
        found = shares(box, cells)
        for k, (home, values) in parts.items():
            there, here = intersection(home, box)
            if values[there].size:
                spread = np.zeros(cells.shape, np.float16)
                spread[cells] = found[:, k]
                np.copyto(values[there], spread[here], where=cells[here])

    blocks = _blocks(disputed)
    for first in range(0, len(blocks), 8):
        yield Progress("Fusing labels", first / len(blocks))
        in_threads(decide, blocks[first : first + 8])
    return Fused(LabelPosteriors(shape, parts), staple.confusion if staple else None)


def _boxes(votes: Sequence[Array], count: int) -> dict[int, Box]:
    """For each label, the box in which anyone votes for it, with a margin."""
    found = [ndimage.find_objects(vote, count - 1) for vote in votes] if count > 1 else []
    boxes = {}
    for k, own in enumerate(zip(*found), 1):
        if spans := [bounds(box) for box in own if box]:
            low, high = np.min(spans, 0)[0] - 3, np.max(spans, 0)[1] + 3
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


def _blocks(disputed: Array) -> list[Box]:
    """Boxes of about equal size that hold all disputed cells."""
    whole = _tight(disputed, tuple(slice(0, n) for n in disputed.shape))
    if whole is None:
        return []
    cuts = [
        np.linspace(s.start, s.stop, -((s.start - s.stop) // _BLOCK[disputed.ndim]) + 1).astype(int)
        for s in whole
    ]
    boxes = (_tight(disputed, box) for box in product(*(list(map(slice, c, c[1:])) for c in cuts)))
    return [box for box in boxes if box]


def _by_patches(
    method: str,
    box: Box,
    disputed: Array,
    votes: Sequence[Array],
    count: int,
    target: Array,
    images: Sequence[Array],
    patch: Array,
    search: Array,
) -> Array:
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
    cells = np.flatnonzero(np.pad(disputed, np.c_[halo, halo]))
    seen = np.array([image.take(flat) for image in images], np.float32)
    block = Block(floats(target.take(flat)), seen, cells, patch, search)
    weigh = {
        "weighted": block.local_weights,
        "patch": block.memberships,
        "joint": block.joint_weights,
    }
    return block.tally(np.array([vote.take(flat) for vote in votes]), weigh[method](), count)
