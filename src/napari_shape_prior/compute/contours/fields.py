"""What an image says with no model: noise, edges, ridges, and the vector fields made of them."""

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg
from skimage.feature import canny

from ..core.filters import blur
from ..core.runtime import Array

_MEDIAN_SAMPLES = 2000
"""About so many values give a median to within a few percent of their spread."""
_SIGMA_PER_DIFFERENCE = 1.05
"""The standard deviation of Gaussian noise over the median difference of two of its values."""
BLUR_WIDTH = 3.5
"""A Gaussian averages the noise of about this many pixels per axis and sigma: 2 sqrt(pi)."""
_WANTED_SIGNAL_TO_NOISE, _MIN_GAIN = 10, 0.8
"""Denoising aims at this ratio, and is skipped unless the noise is this share of the allowed."""
_SIGMA_RANGE = (0.6, 3.0)
"""In pixels. A narrower blur does nothing, and a wider one rounds corners."""
_EDGE_OVER_MEDIAN, _EDGE_OF_STRONGEST, _STRONGEST_QUANTILE = 2.5, 0.2, 0.995
"""A gradient halves the speed if it is both this multiple of the median, which is noise, and this
share of the strongest."""
_RIDGE_EXPONENT = 1.5
"""Of the scale: it makes a ridge strongest at its own width (Lindeberg, 1998)."""
_CANNY_LOW, _CANNY_HIGH = 0.25, 0.5
"""The thresholds of hysteresis, as shares of the strongest gradient."""


def median(values: Array) -> float:
    """The median of an even sample of at most a few thousand of the values."""
    subsample = values.ravel()[:: values.size // _MEDIAN_SAMPLES | 1]
    return float(np.partition(subsample, len(subsample) // 2)[len(subsample) // 2])


def noise_of(values: Array) -> float:
    """The standard deviation of the noise, from the differences between neighbouring pixels."""
    flat = values.ravel()
    gap = flat.size // _MEDIAN_SAMPLES | 1
    return (
        _SIGMA_PER_DIFFERENCE * median(np.abs(flat[1::gap] - flat[:-1:gap]))
        if flat.size > 1
        else 0.0
    )


def denoising_sigma(noise: float, contrast: float, ndim: int) -> float:
    """The blur, in pixels, that brings noise down to a tenth of the contrast."""
    gain = _WANTED_SIGNAL_TO_NOISE * noise / max(abs(contrast), 1e-30)
    if gain < _MIN_GAIN:
        return 0.0
    return float(np.clip(gain ** (2 / ndim) / BLUR_WIDTH, *_SIGMA_RANGE))


def gradient(values: Array, step: Array) -> Array:
    """Central differences as (ndim, *shape). An axis of one pixel has none."""
    parts = [
        np.gradient(values, np.float32(h), axis=axis) if values.shape[axis] > 1 else 0 * values
        for axis, h in enumerate(step)
    ]
    return np.array(parts)


def edge_strength(channels: Array, step: Array, scale: float) -> Array:
    """The length of the gradient of (channels, *shape), after a blur of length ``scale``."""
    return np.sqrt(sum((gradient(c, step) ** 2).sum(0) for c in blur(channels, scale / step)))


def stopping(strength: Array) -> Array:
    """The edge-stopping function ``1 / (1 + (|grad I| / typical)^4)``, from 0 to 1.

    It is steeper than that of Caselles, Kimmel and Sapiro (1997), and free of the image's gain.
    """
    strongest = float(np.quantile(strength, _STRONGEST_QUANTILE))
    typical = max(_EDGE_OVER_MEDIAN * median(strength), _EDGE_OF_STRONGEST * strongest, 1e-30)
    return 1 / (1 + (strength / np.float32(typical)) ** 4)


def ridge_strength(values: Array, step: Array, scale: float) -> tuple[Array, Array]:
    """How much a 2D image looks like a bright line, and like a dark one, of a given half-width."""
    (yy, yx), (_, xx) = (gradient(g, step) for g in gradient(blur(values, scale / step), step))
    mean, anisotropy = (yy + xx) / 2, np.hypot((yy - xx) / 2, yx)
    weight = scale**_RIDGE_EXPONENT
    return weight * (anisotropy - mean) * (mean < 0), weight * (anisotropy + mean) * (mean > 0)


def edge_distance(strength: Array, values: Array, step: Array, scale: float) -> Array:
    """The distance to the nearest edge of Canny's detector (Cohen and Cohen, 1993)."""
    span = float(np.ptp(values)) or 1.0
    top = 8 * float(strength.max() * step.min()) / span  # Sobel's gain is eight
    scaled = (values - values.min()) / span
    edges = canny(scaled, scale / step.min(), _CANNY_LOW * top, _CANNY_HIGH * top, mode="nearest")
    if not edges.any():
        return np.zeros_like(values)
    return ndimage.distance_transform_edt(~edges, sampling=step).astype(np.float32)


def gradient_vector_flow(edges: Array, step: Array, smoothness: float = 0.2) -> Array:
    """Spread the gradient of an edge map from 0 to 1 over the whole window (Xu and Prince, 1998).

    It minimises ``smoothness |grad v|^2 + |grad f|^2 |v - grad f|^2``, by conjugate gradients
    that are preconditioned with the cosine transform.
    """
    target = gradient(edges, step / step.min()).astype(float)
    weight = (target**2).sum(0)
    weight /= weight.max() or 1
    waves = sum(2 - 2 * np.cos(np.pi * k / n) for k, n in zip(np.indices(edges.shape), edges.shape))

    def apply(flat: Array) -> Array:
        v = flat.reshape(edges.shape)
        return (weight * v - smoothness * ndimage.laplace(v)).ravel()

    def precondition(flat: Array) -> Array:
        spectrum = fft.dctn(flat.reshape(edges.shape))
        return fft.idctn(spectrum / (smoothness * waves + weight.mean() + 1e-9)).ravel()

    system, inverse = (LinearOperator((edges.size,) * 2, f) for f in (apply, precondition))
    flows = [cg(system, (weight * part).ravel(), rtol=1e-3, M=inverse)[0] for part in target]
    return np.reshape(flows, target.shape).astype(np.float32)
