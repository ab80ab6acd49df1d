"""Measure objects from their whole masks, in the image's own unit of length."""

from typing import Any

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from scipy.special import ellipe
from skimage.measure import mesh_surface_area, regionprops

from ..core.grid import bounds
from ..core.image import Image
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.distance import SignedDistance, crossings, mask_to_level_set, surface_of
from ..shapes.midline import midline
from ..shapes.polygons import along, arc_lengths, rings_of

_WIDTH_PLACES = np.linspace(0.1, 0.9, 17)
"""Where the width is taken, as shares of the midline. The rounded ends are left out."""
_STATISTICS: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "sd": np.std,
    "min": np.min,
    "max": np.max,
    "total": np.sum,
}


def measure(image: Image, item: Object, axes: str = "") -> dict[str, float]:
    """Size, position, form and intensities, named with their units.

    ``axes`` names those of the image, if they are not in the order z, y, x.
    """
    unit, ndim = image.length_unit, image.ndim
    pixel = image.pixel or 1.0
    spacing = image.spacing * pixel
    item = item.cropped()
    size, boundary = item.mask.sum() * spacing.prod(), _boundary(item, spacing)
    shape = SignedDistance.of(item, image.spacing)
    is_line = item.curve is not None and not item.closed
    line = item.curve * image.spacing if is_line else midline(shape)
    width = -2 * np.median(shape.exact_at(along(line, _WIDTH_PLACES)))
    low, high = bounds(item.box)
    centres = dict(zip(axes.lower() or "zyx"[-ndim:], np.argwhere(item.mask).mean(0) + low))
    steps = dict(zip(centres, spacing))
    values = {
        (f"area_{unit}2" if ndim == 2 else f"volume_{unit}3"): size,
        (f"perimeter_{unit}" if ndim == 2 else f"surface_{unit}2"): boundary,
        f"midline_length_{unit}": arc_lengths(line)[-1] * pixel,
        f"width_{unit}": max(width, 0) * pixel,
        **{f"centre_{axis}_{unit}": centres[axis] * steps[axis] for axis in "zyx"[-ndim:]},
        **_form(item.mask, spacing, size, boundary, unit),
        **_intensities(np.asarray(image.data[item.box])[item.mask]),
    }
    touches = bool((low == 0).any() or (high == image.shape).any())
    return {"touches_border": touches} | {name: float(value) for name, value in values.items()}


def _boundary(item: Object, spacing: Array) -> float:
    """The perimeter, or the area of the surface."""
    if item.mask.ndim == 2:
        rings = rings_of(mask_to_level_set(np.pad(item.mask, 2)))
        return sum(arc_lengths(np.r_[ring, ring[:1]] * spacing)[-1] for ring in rings)
    vertices, faces = surface_of(item)
    return float(mesh_surface_area(vertices * spacing, faces))


def _form(mask: Array, spacing: Array, size: float, boundary: float, unit: str) -> dict[str, float]:
    """Axes are those of the ellipse, or the ellipsoid, with the mask's second moments.

    scikit-image has no least Feret diameter, and takes seconds for the hull of a large volume. So
    those come from the convex hull of the middles of the boundary pixels' outer faces.
    """
    (region,) = regionprops(mask.view(np.uint8), spacing=spacing)
    hull = ConvexHull(crossings(0.5 - np.pad(mask, 1).astype(np.float32)) * spacing)
    corners = hull.points[hull.vertices]
    moments = np.array(region.inertia_tensor_eigvals)
    if mask.ndim == 2:
        major, minor = region.axis_major_length, region.axis_minor_length
        own = {
            "eccentricity": region.eccentricity,
            "solidity": region.solidity,
            "circularity": min(4 * np.pi * size / (boundary**2 or np.inf), 1),
            f"ellipse_circumference_{unit}": 2 * major * ellipe(region.eccentricity**2),
        }
    else:  # scikit-image's formula, which rounding takes below zero for a flat object
        minor, middle, major = np.sqrt(10 * np.maximum(moments.sum() - 2 * moments, 0))
        own = {
            f"middle_axis_{unit}": middle,
            "solidity": min(size / hull.volume, 1),
            "sphericity": min(np.cbrt(36 * np.pi * size**2) / (boundary or np.inf), 1),
        }
    return {f"major_axis_{unit}": major, f"minor_axis_{unit}": minor} | own | {
        f"feret_max_{unit}": pdist(corners).max(),
        f"feret_min_{unit}": np.ptp(corners @ hull.equations[:, :-1].T, axis=0).min(),
    }  # fmt: skip


def _intensities(pixels: Array) -> dict[str, float]:
    """For pixels (n,) or (n, channels)."""
    channels = pixels.reshape(len(pixels), -1).T.astype(np.float64)
    return {
        f"{name}_intensity_channel_{number}": statistic(values)
        for number, values in enumerate(channels)
        for name, statistic in _STATISTICS.items()
    }
