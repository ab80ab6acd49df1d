"""Make more examples of objects that touch, by pasting outlined objects beside others.

Contacts are where outlines go wrong, and a few outlined images hold few of them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..grid import Box, corners, grown, shared
from ..picture import Picture
from ..results import Object, without_overlap
from ..runtime import Array
from ..shapes.distance import Shape
from .lessons import Specimen

_MOST_PASTED = 60


def crowded(
    picture: Picture, box: Box, specimens: Sequence[Specimen], overlapping: bool, seed: int
) -> tuple[Picture, list[Specimen]]:
    """A box of a picture with copies of its objects pushed against others, and all its objects."""
    random, low = np.random.default_rng(seed), corners(box)[0]
    pixels = picture.read(box)[0]
    shape, items = pixels.shape[1:], [specimen.item.moved(-low) for specimen in specimens]
    taken = np.zeros(shape, bool)
    for item in items:
        taken[item.box] |= item.mask
    ground = (
        np.median(pixels[:, ~taken][:, ::7], axis=1) if not taken.all() else np.zeros(len(pixels))
    )
    pixels -= ground.reshape(-1, *[1] * len(shape))
    source, count = pixels.copy(), len(items)
    donors = [k for k, s in enumerate(specimens) if not s.held_out and not items[k].is_cut(shape)]
    kept = list(specimens)
    for donor in random.choice(donors, min(2 * count, _MOST_PASTED)) if donors else []:
        around, signs = grown(items[donor].box, 3, shape), random.choice([-1, 1], len(shape))
        flips = tuple(slice(None, None, sign) for sign in signs)
        mask = items[donor].within(around)[flips]
        if (place := _beside(items[random.integers(count)], mask, taken, random)) is None:
            continue
        copy = source[:, *around][:, *flips] * np.float32(np.exp(random.normal(0, 0.25)))
        stronger = ((copy**2).sum(0) > (pixels[:, *place] ** 2).sum(0)) | (mask & ~taken[place])
        np.copyto(
            pixels[:, *place], copy, where=stronger & ndimage.binary_dilation(mask, iterations=2)
        )
        taken[place] |= mask
        items.append(Object(0, place, mask.copy()).cropped())
        kept.append(replace(specimens[donor], linear=signs[:, None] * specimens[donor].linear))
    pixels += ground.reshape(-1, *[1] * len(shape))
    items = items if overlapping else without_overlap(items)
    return replace(picture, data=np.moveaxis(pixels, 0, -1), fixed_levels=picture.levels(box)), [
        replace(specimen, item=item, shape=Shape.of(item, picture.spacing))
        for specimen, item in zip(kept, items)
        if item.mask.any()
    ]


def _beside(host: Object, mask: Array, taken: Array, random: np.random.Generator) -> Box | None:
    """A place where a mask overlaps its host a little, and other objects hardly more."""
    middle, size = np.mean(corners(host.box), 0), np.array(mask.shape)
    smaller, reach = min(mask.sum(), host.mask.sum()), (size + host.mask.shape) / 2
    for _ in range(60):
        low = (middle - size / 2 + random.uniform(-1, 1, len(size)) * reach).astype(int)
        if (low < 0).any() or (low + size > taken.shape).any():
            continue
        place = tuple(map(slice, low.tolist(), (low + size).tolist()))
        here, there = shared(place, host.box)
        if (mask[here] & host.mask[there]).sum() > 0.03 * smaller and (
            mask & taken[place]
        ).sum() < 0.3 * smaller:
            return place
    return None
