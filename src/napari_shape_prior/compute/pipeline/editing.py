"""Complete a user's corrections of outlines: split, join, and move a boundary. In 2D and 3D.

Points are in pixels. A ``prior`` is that of a model's objects, or None if there is no model yet.
"""

from collections.abc import Sequence
from dataclasses import replace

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
_CENTRAL = 1.5
"""A click counts as central up to this squared radius."""
_RIM_BRIGHTNESS = -2.0
"""In standard deviations within an object. A cut through pixels as dark as this costs nothing."""
_SEAM_WEIGHT, _OFF_CENTRE_WEIGHT = 0.12, 0.04
"""In the cost of a cut. They were fitted on touching pairs of nuclei, bacteria and fibroblasts."""
_MAX_POINTS = 4000
"""The moments of a part are estimated from about so many of its pixels."""
_PIXEL_VARIANCE = 1 / 12
_DRAG_WIDTH, _MIN_DRAG_WIDTH = 1.2, 0.7
"""A drag takes the boundary along over so many times its length, and at least so many inradii."""
_PRIOR_GAIN, _PIN_SHARPNESS = 2.0, 25
"""The prior decides where the boundary moved by half of a drag or more, except within a fifth of
that width around the target. The second is the inverse square of that fifth."""


def _plain(item: Object, mask: Array) -> Object:
    """What is left of an object's identity when its mask, in the same box, is changed."""
    return Object(
        item.label, item.box, mask, frame=item.frame, class_name=item.class_name
    ).cropped()


def split(
    image: Image, item: Object, markers: Sequence[Array], prior: ShapePrior | None
) -> list[Object]:
    """Two parts of an object, each of which holds one set of ``markers`` (n, ndim).

    Several cuts are tried. The best is short, runs where the image looks like a boundary, and
    leaves parts that are like ellipsoids. With a prior, one more cut is tried: its shapes are
    fitted to those parts, and each pixel goes to the one that it lies deeper in.
    """
    low, mask = bounds(item.box)[0], item.mask
    seeds = np.zeros(mask.shape, np.int32)
    for number, pixels in enumerate(markers, 1):
        seeds[tuple((np.round(pixels).astype(int) - low).T)] = number
    if len(np.unique(seeds[mask & (seeds > 0)])) < 2:
        raise ValueError("Click two different places in one object.")
    positions = (np.argwhere(mask) + low) * image.spacing
    marked = seeds[mask]
    depth, brightness = _heights(image, item)
    cuts = [
        watershed(-depth - weight * brightness, seeds, mask=mask)[mask] == 2
        for weight in _INTENSITY_WEIGHTS
    ]
    first, second = (positions[marked == number].mean(0) for number in (1, 2))
    along = (positions - first) @ (second - first) / max(np.square(second - first).sum(), 1e-9)
    cuts += [along > share for share in _PLANE_SHARES]
    thinnest = np.linalg.eigh(_moments(positions, image.spacing)[1])[1][:, 0]
    across = thinnest if thinnest @ (second - first) > 0 else -thinnest
    for middle in ((first + second) / 2, positions.mean(0)):  # for rods that lie side by side
        cuts.append((positions - middle) @ across > 0)
    cuts += [_by_ellipsoids(positions, cut, image.spacing) for cut in cuts]

    def keeps_markers(cut: Array) -> bool:
        return bool(cut[marked == 2].mean() > 0.5 > cut[marked == 1].mean())

    def masks_of(cut: Array) -> tuple[Array, Array]:
        in_second = np.zeros_like(mask)
        in_second[mask] = cut
        return mask & ~in_second, in_second

    def cost(cut: Array) -> float:
        seam = _seam_cost(*masks_of(cut), brightness, image.spacing)
        return _form_cost(positions, (first, second), image.spacing, cut) + _SEAM_WEIGHT * seam

    best = min(filter(keeps_markers, cuts), key=cost)
    if prior is not None:
        shapes = [SignedDistance.of(_plain(item, own), image.spacing) for own in masks_of(best)]
        fitted = match_templates(prior.templates, shapes, None)
        distances = fitted.distance(np.arange(2), np.array([positions, positions]))
        best = min(filter(keeps_markers, [best, distances[1] < distances[0]]), key=cost)
    return [_plain(item, own) for own in masks_of(best)]


def _heights(image: Image, item: Object) -> list[Array]:
    """The depth in an object, and the brightness, each standardised within the object.

    The channels are weighted so that the brightness is high where the object is deep.
    """
    mask, inner = item.mask, (slice(1, -1),) * item.mask.ndim
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), image.spacing)[inner]
    depth = blur(depth.astype(np.float32), 1 / image.spacing)
    channels = np.array([blur(own, 1 / image.spacing) for own in image.read(item.box)[0]])
    centred = channels[:, mask] - channels[:, mask].mean(1, keepdims=True)
    brightness = np.tensordot(centred @ depth[mask], channels, 1)
    return [(own - own[mask].mean()) / (own[mask].std() or 1) for own in (depth, brightness)]


def _seam_cost(first: Array, second: Array, brightness: Array, spacing: Array) -> float:
    """The area in which two masks touch, weighted by brightness, for the size of the smaller."""
    area = 0.0
    for axis, step in enumerate(spacing):
        a, b, height = (np.moveaxis(own, axis, 0) for own in (first, second, brightness))
        faces = (a[:-1] & b[1:]) | (b[:-1] & a[1:])
        above_rim = (height[:-1][faces] + height[1:][faces]) / 2 - _RIM_BRIGHTNESS
        area += np.maximum(above_rim, 0).sum() * spacing.prod() / step
    return float(area / (min(first.sum(), second.sum()) * spacing.prod()) ** (1 - 1 / len(spacing)))


def _moments(positions: Array, spacing: Array) -> tuple[Array, Array]:
    some = positions[:: len(positions) // _MAX_POINTS + 1]
    return some.mean(0), np.cov(some.T, ddof=0) + np.diag(_PIXEL_VARIANCE * spacing**2)


def _squared_radii(points: Array, centre: Array, covariance: Array) -> Array:
    """How far out points lie in a moment ellipsoid. In 2D its edge is at 4."""
    offsets = points - centre
    return (offsets @ np.linalg.inv(covariance) * offsets).sum(-1)


def _form_cost(positions: Array, clicks: Sequence[Array], spacing: Array, cut: Array) -> float:
    """Mainly the volume of both parts' moment ellipsoids, which is least if they are ellipsoids.

    A part should also have its click well inside.
    """
    moments = [_moments(positions[own], spacing) for own in (~cut, cut)]
    volume = sum(np.linalg.det(covariance) ** 0.5 for _, covariance in moments)
    off_centre = sum(
        np.maximum(_squared_radii(c, *own) - _CENTRAL, 0) for c, own in zip(clicks, moments)
    )
    return float(np.log(volume) + _OFF_CENTRE_WEIGHT * off_centre)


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


def dragged(
    image: Image, item: Object, grip: Array, target: Array, prior: ShapePrior | None
) -> Object:
    """An object whose boundary near ``grip`` is moved to ``target``, with a smooth falloff.

    With a prior, the boundary on both sides of the target then follows the nearest of its shapes.
    """
    shape, target = SignedDistance.of(item, image.spacing), target * image.spacing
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
    if prior is not None and (level < 0).any():
        moved = SignedDistance.of(Object(0, box, level < 0).cropped(), image.spacing)
        typical = prior.project([moved]).render(0, Grid.over(box, image.spacing))
        pinned = weights[..., 0] ** _PIN_SHARPNESS
        share = np.minimum(_PRIOR_GAIN * weights[..., 0], 1) * (1 - pinned)
        level = (1 - share) * moved.at(positions) + share * typical
    # Only the side that was gripped may change, or a thin object would be bent as a whole.
    is_outward = shape.at(target[None])[0] > 0
    mask = before | (level < 0) if is_outward else before & (level < 0)
    return _plain(replace(item, box=box), mask)
