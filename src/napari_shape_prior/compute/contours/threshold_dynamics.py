"""Move a level set by threshold dynamics, the Merriman-Bence-Osher scheme.

Blurring a region and cutting it at one half again moves its boundary by its curvature. With the
propagation added before the cut, the boundary comes to rest where::

    propagation = curvature weight * kappa

as it does under the level set equation. This takes a few blurs in place of many small time steps,
and stays accurate on thick slices. It cannot keep the topology, and takes no advection.
"""

import numpy as np

from ..core.filters import blur
from .contour import Contour
from .narrow_band import Force

REACH = 3.0
"""In pixels of the contour's grid: how far one call can move it. It can always cross one slice."""
_ITERATIONS = 3
_PIXEL_BLUR_CURVATURE = 0.25
"""In pixels: the largest curvature weight for a blur of one pixel. More smoothing blurs wider."""
_FIXED_LEVEL = 0.02
"""How far from zero the level stays at pixels that are out of reach."""
_SHARPNESS = 1.5
"""The slope of the cut between iterations. It is gradual, so that fractions of a pixel count."""


def move_by_thresholds(contour: Contour, force: Force) -> Contour:
    """Move a contour towards its resting place under a force, by at most ``REACH``."""
    step, inside = contour.grid.step, contour.phi < 0
    pixel = float(step.min())
    sigma = pixel * max(1.0, force.curvature / pixel / _PIXEL_BLUR_CURVATURE) ** 0.5
    # At the boundary, the blurred region is (1 - sigma * kappa / sqrt(2 pi)) / 2.
    smoothing = float(force.curvature * np.sqrt(2 * np.pi) / sigma)
    fixed = np.abs(contour.phi) >= max(REACH * pixel, 1.01 * step.max())
    lowest = np.where(fixed & inside, np.float32(_FIXED_LEVEL), np.float32(-np.inf))
    highest = np.where(fixed & ~inside, np.float32(-_FIXED_LEVEL), np.float32(np.inf))
    region = np.clip(0.5 - contour.phi / pixel, 0, 1)
    for _ in range(_ITERATIONS):
        level = force.propagation + smoothing * (2 * blur(region, sigma / step) - 1)
        level = np.clip(level, lowest, highest)
        region = np.clip(0.5 + level * (_SHARPNESS / (1 + smoothing)), 0, 1)
    return Contour.at_zero(contour.label, contour.window, -level)
