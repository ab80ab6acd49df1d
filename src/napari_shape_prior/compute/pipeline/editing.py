"""Complete a user's corrections of outlines: split, join, and move a boundary. In 2D and 3D.

Points are in pixels. A ``prior`` is that of a model's objects, or None if there is no model yet.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ..core.filters import blur
from ..core.grid import Grid, bounds, pad_box
from ..core.image import Image
from ..core.interpolation import sample
from ..core.results import Object, union
from ..core.runtime import Array
from ..detection.prior import ShapePrior
from ..shapes.distance import SignedDistance, mask_to_level_set
from ..shapes.matching import match_templates

_INTENSITY_WEIGHTS = (0.0, 0.5, 2.0)
"""Watersheds are tried on the depth, plus the intensity with each of these weights."""
_PLANE_SHARES = (0.35, 0.5, 0.65)
"""Flat cuts are tried at these shares of the way from one marker to the other."""
_ELLIPSOID_ROUNDS = 6
_CENTRAL, _TIE_WEIGHT = 1.5, 0.01
"""A click counts as central up to this squared radius. The weight was chosen on touching pairs of
nuclei, bacteria and fibroblasts."""
_MAX_POINTS = 4000
"""The moments of a part are estimated from about so many of its pixels."""
_PIXEL_VARIANCE = 1 / 12
_DRAG_WIDTH, _MIN_DRAG_WIDTH = 1.2, 0.7
"""A drag takes the boundary along over so many times its length, and at least so many inradii."""


def _plain(item: Object, mask: Array) -> Object:
    """What is left of an object's identity when its mask, in the same box, is changed."""
    return Object(
        item.label, item.box, mask, frame=item.frame, class_name=item.class_name
    ).cropped()


def split(
    image: Image, item: Object, markers: Sequence[Array], prior: ShapePrior | None
) -> list[Object]:
    """Two parts of an object, each of which holds one set of ``markers`` (n, ndim).

    Several cuts are tried, and the one whose parts are most like ellipsoids is kept. The prior's
    shapes are then fitted to the parts, and each pixel goes to the one that it lies deeper in.
    """
    low, mask = bounds(item.box)[0], item.mask
    seeds = np.zeros(mask.shape, np.int32)
    for number, pixels in enumerate(markers, 1):
        seeds[tuple((np.round(pixels).astype(int) - low).T)] = number
    if len(np.unique(seeds[mask & (seeds > 0)])) < 2:
        raise ValueError("Click two different places in one object.")
    positions = (np.argwhere(mask) + low) * image.spacing
    marked = seeds[mask]
    cuts = [cut[mask] == 2 for cut in _watersheds(image, item, seeds)]
    first, second = (positions[marked == number].mean(0) for number in (1, 2))
    along = (positions - first) @ (second - first) / max(np.square(second - first).sum(), 1e-9)
    cuts += [along > share for share in _PLANE_SHARES]
    cuts += [_by_ellipsoids(positions, cut, image.spacing) for cut in cuts]

    def keeps_markers(cut: Array) -> bool:
        return bool(cut[marked == 2].mean() > 0.5 > cut[marked == 1].mean())

    def parts_of(cut: Array) -> list[Object]:
        in_second = np.zeros_like(mask)
        in_second[mask] = cut
        return [_plain(item, mask & ~in_second), _plain(item, in_second)]

    best = min(
        filter(keeps_markers, cuts),
        key=partial(_cost, positions, np.array([first, second]), image.spacing),
    )
    if prior is not None:
        shapes = [SignedDistance.of(part, image.spacing) for part in parts_of(best)]
        fitted = match_templates(prior.templates, shapes, None)
        distances = fitted.distance(np.arange(2), np.array([positions, positions]))
        if keeps_markers(cut := distances[1] < distances[0]):
            best = cut
    return parts_of(best)


def _watersheds(image: Image, item: Object, seeds: Array) -> list[Array]:
    """Objects meet at a neck, or where the image looks as it does at their outer boundary."""
    mask, inner = item.mask, (slice(1, -1),) * item.mask.ndim
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), image.spacing)[inner]
    depth = blur(depth.astype(np.float32), 1 / image.spacing)
    channels = np.array([blur(own, 1 / image.spacing) for own in image.read(item.box)[0]])
    centred = channels[:, mask] - channels[:, mask].mean(1, keepdims=True)
    brightness = np.tensordot(centred @ depth[mask], channels, 1)  # high where objects are deep
    heights = [own / (own[mask].std() or 1) for own in (depth, brightness)]
    return [watershed(-heights[0] - w * heights[1], seeds, mask=mask) for w in _INTENSITY_WEIGHTS]


def _moments(positions: Array, spacing: Array) -> tuple[Array, Array]:
    some = positions[:: len(positions) // _MAX_POINTS + 1]
    return some.mean(0), np.cov(some.T, ddof=0) + np.diag(_PIXEL_VARIANCE * spacing**2)


def _squared_radii(points: Array, centre: Array, covariance: Array) -> Array:
    """How far out points lie in a moment ellipsoid. In 2D its edge is at 4."""
    offsets = points - centre
    return (offsets @ np.linalg.inv(covariance) * offsets).sum(-1)


def _cost(positions: Array, clicks: Array, spacing: Array, cut: Array) -> float:
    """Mainly the volume of both parts' moment ellipsoids, which is least if they are ellipsoids.

    Among cuts that do equally well, the parts are alike in size, and have their clicks well inside.
    """
    moments = [_moments(positions[own], spacing) for own in (~cut, cut)]
    volume = sum(np.linalg.det(covariance) ** 0.5 for _, covariance in moments)
    off_centre = sum(
        np.maximum(_squared_radii(c, *own) - _CENTRAL, 0) for c, own in zip(clicks, moments)
    )
    return float(np.log(volume) + _TIE_WEIGHT * (off_centre - np.log(cut.var())))


def _by_ellipsoids(positions: Array, cut: Array, spacing: Array) -> Array:
    """Give each position to the part in whose moment ellipsoid it lies deeper, several times."""
    for _ in range(_ELLIPSOID_ROUNDS):
        if cut.all() or not cut.any():
            break
        first, second = (_moments(positions[own], spacing) for own in (~cut, cut))
        cut = _squared_radii(positions, *second) < _squared_radii(positions, *first)
    return cut


def joined(image: Image, items: Sequence[Object], prior: ShapePrior | None) -> Object:
    """The first of some objects with the pixels of all, and with the gaps between them filled.

    A pixel is filled if the way through it from one object to another is less than twice the
    shortest. With a prior, so is what the nearest of its shapes covers near the gap.
    """
    whole = union(items)
    distances = np.array(
        [ndimage.distance_transform_edt(~item.within(whole.box), image.spacing) for item in items]
    )
    between = np.sort(distances, 0)[:2].sum(0)
    gap = max(
        float((own + np.delete(distances, k, 0).min(0)).min()) for k, own in enumerate(distances)
    )
    filled = _plain(whole, whole.mask | (between < 2 * gap))
    if prior is None or filled.mask.sum() == whole.mask.sum():
        return filled
    shape = SignedDistance.of(filled, image.spacing)
    fitted = match_templates(prior.templates, [shape], None)
    covered = fitted.render(0, Grid.over(whole.box, image.spacing)) < 0
    return _plain(whole, filled.within(whole.box) | (covered & (between <= gap + shape.inradius)))


def dragged(image: Image, item: Object, grip: Array, target: Array) -> Object:
    """An object whose boundary near ``grip`` is moved to ``target``, with a smooth falloff."""
    shape = SignedDistance.of(item, image.spacing)
    target = target * image.spacing
    nearest = shape.boundary[np.square(shape.boundary - grip * image.spacing).sum(1).argmin()]
    shift = target - nearest
    length = float(np.linalg.norm(shift))
    width = max(_DRAG_WIDTH * length, _MIN_DRAG_WIDTH * shape.inradius)
    box = pad_box(item.box, (length + 1) / image.spacing, image.shape)
    positions = Grid.over(box, image.spacing).positions()
    weights = np.exp(-np.square(positions - target).sum(-1, keepdims=True) / (2 * width**2))
    origins = (positions - weights * shift) / image.spacing - bounds(item.box)[0] + 2
    level = sample(mask_to_level_set(np.pad(item.mask, 2)), origins.astype(np.float32))
    before = item.within(box)
    # Only the side that was gripped may change, or a thin object would be bent as a whole.
    is_outward = shape.at(target[None])[0] > 0
    mask = before | (level < 0) if is_outward else before & (level < 0)
    return _plain(replace(item, box=box), mask)
