"""Copy-paste augmentation: more examples of objects that touch, by pasting some beside others.

Contacts are where outlines go wrong, and a few outlined images hold few of them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..core.grid import Box, bounds, intersection, pad_box
from ..core.image import Image
from ..core.results import Object, without_overlap
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from .annotations import Annotation

_MAX_PASTED = 60


def paste_objects(
    image: Image, box: Box, annotations: Sequence[Annotation], seed: int
) -> tuple[Image, list[Annotation]]:
    """A box of an image with copies of its objects pushed against others, and all its objects."""
    random, low = np.random.default_rng(seed), bounds(box)[0]
    pixels = image.read(box)[0]
    shape, items = pixels.shape[1:], [annotation.item.moved(-low) for annotation in annotations]
    taken = np.zeros(shape, bool)
    for item in items:
        taken[item.box] |= item.mask
    background = (
        np.median(pixels[:, ~taken][:, ::7], axis=1) if not taken.all() else np.zeros(len(pixels))
    )
    pixels -= background.reshape(-1, *[1] * len(shape))
    source, count = pixels.copy(), len(items)
    originals = [
        k for k, s in enumerate(annotations) if not s.held_out and not items[k].is_truncated(shape)
    ]
    kept = list(annotations)
    for original in random.choice(originals, min(2 * count, _MAX_PASTED)) if originals else []:
        around, signs = pad_box(items[original].box, 3, shape), random.choice([-1, 1], len(shape))
        flips = tuple(slice(None, None, sign) for sign in signs)
        mask = items[original].within(around)[flips]
        if (place := _beside(items[random.integers(count)], mask, taken, random)) is None:
            continue
        copy = source[:, *around][:, *flips] * np.float32(np.exp(random.normal(0, 0.25)))
        stronger = ((copy**2).sum(0) > (pixels[:, *place] ** 2).sum(0)) | (mask & ~taken[place])
        np.copyto(
            pixels[:, *place], copy, where=stronger & ndimage.binary_dilation(mask, iterations=2)
        )
        taken[place] |= mask
        items.append(Object(0, place, mask.copy()).cropped())
        kept.append(
            replace(annotations[original], linear=signs[:, None] * annotations[original].linear)
        )
    pixels += background.reshape(-1, *[1] * len(shape))
    items = without_overlap(items)
    return replace(
        image, data=np.moveaxis(pixels, 0, -1), fixed_intensity_range=image.intensity_range(box)
    ), [
        replace(annotation, item=item, shape=SignedDistance.of(item, image.spacing))
        for annotation, item in zip(kept, items)
        if item.mask.any()
    ]


def _beside(
    neighbour: Object, mask: Array, taken: Array, random: np.random.Generator
) -> Box | None:
    """A place where a mask overlaps its neighbour a little, and other objects hardly more."""
    middle, size = np.mean(bounds(neighbour.box), 0), np.array(mask.shape)
    smaller, reach = min(mask.sum(), neighbour.mask.sum()), (size + neighbour.mask.shape) / 2
    for _ in range(60):
        low = (middle - size / 2 + random.uniform(-1, 1, len(size)) * reach).astype(int)
        if (low < 0).any() or (low + size > taken.shape).any():
            continue
        place = tuple(map(slice, low.tolist(), (low + size).tolist()))
        here, there = intersection(place, neighbour.box)
        if (mask[here] & neighbour.mask[there]).sum() > 0.03 * smaller and (
            mask & taken[place]
        ).sum() < 0.3 * smaller:
            return place
    return None
